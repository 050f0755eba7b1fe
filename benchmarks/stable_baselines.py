"""Stable-Baselines3's SAC with its CNN policy, on our environment. side_by_side.py runs it."""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import torch
from gymnasium.spaces import Box
from gymnasium.wrappers import TransformObservation
from stable_baselines3 import SAC
from torch import Tensor

from worldagent.config.resolve import action_repeat
from worldagent.config.settings import labelled, validate
from worldagent.envs.make import as_gymnasium, make_environments
from worldagent.training.evaluation import evaluate
from worldagent.types import IMAGE, Carry, Policy, Tensors

SMALLEST_IMAGE = 36  # Its CNN leaves nothing of a smaller one.


def as_channels(stack: np.ndarray) -> np.ndarray:
    return np.concatenate(np.moveaxis(stack, -1, 1))


class Greedy(Policy):
    def __init__(self, model: SAC) -> None:
        self._model = model

    def act(self, observation: Tensors, carry: Carry, is_first: Tensor) -> tuple[Tensor, Carry]:
        stacks = np.stack([as_channels(stack) for stack in observation[IMAGE].numpy()])
        return torch.tensor(self._model.predict(stacks, deterministic=True)[0]), carry


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ("--domain", "--task", "--seed", "--eval.episodes", "--minutes"):
        parser.add_argument(flag, required=True)
    parser.add_argument("--logdir", type=Path, required=True)
    config = validate(labelled(vars(parser.parse_args()) | {"pixels.size": SMALLEST_IMAGE}, "flag"))
    assert config.minutes and config.logdir
    started, budget = time.monotonic(), 60 * config.minutes

    space = Box(0, 255, (3 * config.pixels.stack, SMALLEST_IMAGE, SMALLEST_IMAGE), np.uint8)
    env = TransformObservation(as_gymnasium(make_environments(config, 1)), as_channels, space)
    # Its own defaults, but for a replay that fits in memory.
    model = SAC("CnnPolicy", env, buffer_size=100_000, seed=config.seed)
    rows = []

    def within_budget(*_: object) -> bool:
        env_steps, seconds = model.num_timesteps * action_repeat(config), time.monotonic() - started
        rows.append({"env_steps": env_steps, "updates": model._n_updates, "seconds": seconds})
        return seconds < budget

    model.learn(2**62, callback=within_budget)
    result = evaluate(
        make_environments(config, 1), Greedy(model), config.eval.episodes, config.seed
    )
    config.logdir.mkdir(parents=True)
    rows.append(rows[-1] | {"eval/return": result.mean})
    (config.logdir / "metrics.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))


if __name__ == "__main__":
    main()
