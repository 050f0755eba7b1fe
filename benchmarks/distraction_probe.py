"""Compares how much of the body and of the background the latents of distracted runs hold.

Every run encodes the same episodes, which the runs take turns to play on unseen backgrounds.
"""

import argparse
from contextlib import closing
from typing import Any

import numpy as np
import torch
from torch import Tensor

from worldagent.envs.make import QUICK_VIDEO
from worldagent.tools.dream.measures import r_squared
from worldagent.training.evaluation import play
from worldagent.training.trained import TrainedAgent
from worldagent.types import IMAGE

EPISODES = 80
HELD_OUT_SHARE = 0.25


def record(agents: list[TrainedAgent]) -> tuple[np.ndarray, dict[str, Tensor]]:
    """The observations, and the truth at each."""
    with closing(agents[0].make_environments(QUICK_VIDEO)) as envs:
        simulator: Any = envs.members[0].unwrapped
        rows = [
            (moment.observation[IMAGE], simulator.truth_for_probes())
            for seed in range(EPISODES)
            for moment in play(envs, agents[seed % len(agents)].policy(explore=True), [seed])
        ]
    obs, truths = zip(*rows, strict=True)
    truth = {name: torch.tensor(np.stack([each[name] for each in truths])) for name in truths[0]}
    return np.stack(obs), truth


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", metavar="RUN", help="Runs of one dm_control task.")
    runs = parser.parse_args().runs
    torch.set_num_threads(1)
    agents = [TrainedAgent(run) for run in runs]
    if len({(each.config.domain, each.config.task, each.config.pixels) for each in agents}) > 1:
        parser.error("the runs differ in their task or their pixels")
    obs, truth = record(agents)
    cut = round(len(obs) * (1 - HELD_OUT_SHARE))

    print("".join(f"{name:>12}" for name in truth), " held-out R^2 of a linear probe")
    for run, agent in zip(runs, agents, strict=True):
        latent = torch.cat(
            [agent.networks.encoder.encode({IMAGE: part}) for part in np.array_split(obs, EPISODES)]
        )
        scores = (
            r_squared((latent[:cut], values[:cut]), (latent[cut:], values[cut:]))
            for values in truth.values()
        )
        print("".join(f"{score:12.2f}" for score in scores), "", run)


if __name__ == "__main__":
    main()
