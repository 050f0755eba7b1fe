import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch

from worldagent import build
from worldagent.actions.box import BoxActions
from worldagent.config.load import read_config
from worldagent.config.resolve import shift
from worldagent.config.settings import replace, validate
from worldagent.data.replay import Replay
from worldagent.envs.make import as_gymnasium, make_environments
from worldagent.machine import Hardware
from worldagent.types import IMAGE, STATE, Spec

TESTS = Path(__file__).parent
EXAMPLES = TESTS.parent / "examples"
DEBUG = TESTS.parent / "configs" / "debug.yaml"
CPU = Hardware(torch.device("cpu"), bf16=False, threads=1)


def spec_of(shape, action_size, reward_bound=0):
    return Spec(
        {IMAGE if len(shape) == 4 else STATE: tuple(shape)}, BoxActions(action_size), reward_bound
    )


PIXELS = spec_of((3, 16, 16, 3), action_size=2, reward_bound=1)


def make_env(config, env_fn=None, **options):
    return as_gymnasium(make_environments(config, 1, env_fn, **options))


def tiny(**changes):
    """The debug preset, made quicker still. Write `sac__discount` for sac.discount."""
    values = {"steps": 100, "threads": 1, "eval.video": False, "runtime.precision": "fp32"}
    if changes.get("observation") != "state":
        values |= {"pixels.size": 16, "encoder.channels": 8, "encoder.hidden_size": 32}
        values |= {"encoder.latent_size": 8}
    values |= {name.replace("__", "."): value for name, value in changes.items()}
    return replace(validate(read_config(DEBUG)), values)


def random_batch(config, spec=PIXELS):
    random = np.random.default_rng(0)
    replay = Replay(spec, 256, shift(config))

    def observe():
        return {name: random.integers(256, size=shape) for name, shape in spec.parts.items()}

    for _ in range(6):
        replay.start_episode(observe())
        for t in range(10):
            replay.add(
                random.uniform(-1, 1, spec.actions.size),
                random.random(),
                observe(),
                terminal=t == 9,
            )
    return build.build_sampler(config, replay, CPU.device).sample()


def rows(run, key="env_steps"):
    lines = (Path(run) / "metrics.jsonl").read_text().splitlines()
    return [row for row in map(json.loads, lines) if key in row]


def status(run):
    return json.loads((Path(run) / "run.json").read_text())["status"]


def same_weights(run, other):
    first, second = (torch.load(Path(each) / "checkpoint.pt")["networks"] for each in (run, other))
    return all(torch.equal(first[name], second[name]) for name in first)


def launch(*arguments, **options):
    """worldagent in a process of its own, able to import `toys`."""
    environment = (
        os.environ
        | {"PYTHONPATH": f"{TESTS}{os.pathsep}{TESTS.parent}{os.pathsep}{EXAMPLES}"}
        | options.pop("env", {})
    )
    command = [sys.executable, "-m", "worldagent", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, env=environment, text=True, **pipes, **options)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
