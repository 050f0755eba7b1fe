"""Times a search's generation in one batch, and one policy at a time."""

import argparse
import timeit

import torch

from worldagent.search.model_scorer import ModelScorer
from worldagent.search.searcher import Searcher
from worldagent.search.session import search_config
from worldagent.search.starts import replay_starts
from worldagent.trained import TrainedAgent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", metavar="RUN", help="A run folder with its replay.")
    source = TrainedAgent(parser.parse_args().run)
    config = search_config(source, {})
    torch.set_num_threads(1)
    scorer = Searcher.in_model(config, source, replay_starts(source, config.seed)).scorer
    assert isinstance(scorer, ModelScorer) and config.search.population
    weights = torch.randn(config.search.population, scorer.policies.weight_count)
    rows = torch.arange(config.search.starts)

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
