"""Times a search's generation in one batch, and one policy at a time."""

import argparse
import timeit

import torch

from worldagent.config.resolve import resolve_search
from worldagent.tools.search import Search
from worldagent.tools.search.scorers import STARTS, ModelScorer, replay_starts
from worldagent.training.trained import TrainedAgent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", metavar="RUN", help="A run folder with its replay.")
    source = TrainedAgent(run := parser.parse_args().run)
    config = resolve_search(source.config, run, {})
    torch.set_num_threads(1)
    scorer = Search(config, source, replay_starts(source, config.seed)).scorer
    assert isinstance(scorer, ModelScorer) and config.search.population
    weights = torch.randn(config.search.population, scorer.policies.weight_count)
    rows = torch.arange(STARTS)

    batched, singly = (
        min(timeit.repeat(way, number=1, repeat=7))
        for way in (
            lambda: scorer.score_from(rows, weights),
            lambda: [scorer.score_from(rows, each[None]) for each in weights],
        )
    )
    print(f"{len(weights)} policies from {len(rows)} states, on one thread, the best of 7 tries")
    print(f"batched {1e3 * batched:.1f} ms, singly {1e3 * singly:.1f} ms: {singly / batched:.1f}x")


if __name__ == "__main__":
    main()
