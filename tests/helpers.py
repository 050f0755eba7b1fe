import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch

from worldagent import build
from worldagent.config import files
from worldagent.config.merge import replace, validate
from worldagent.data.replay import Replay
from worldagent.machine.hardware import Hardware
from worldagent.types import EnvSpec

TESTS = Path(__file__).parent
DEBUG = TESTS.parent / "configs" / "debug.yaml"
CPU = Hardware(torch.device("cpu"), bf16=False, threads=1)
PIXELS = EnvSpec((3, 16, 16, 3), action_size=2, reward_bound=1)


def tiny(**changes):
    """The debug preset, made quicker still. Write `sac__discount` for sac.discount."""
    values = {"steps": 100, "threads": 1, "eval.video": False, "runtime.precision": "fp32"}
    if changes.get("observation") != "state":
        values |= {"pixels.size": 16, "encoder.channels": 8, "encoder.hidden_size": 32}
        values |= {"encoder.latent_size": 8}
    values |= {name.replace("__", "."): value for name, value in changes.items()}
    return replace(validate(files.read(DEBUG)), values)


def random_batch(config, spec=PIXELS):
    random = np.random.default_rng(0)
    replay = Replay(spec, 256, config.pixels.shift)
    for _ in range(6):
        replay.start_episode(random.integers(256, size=spec.observation_shape))
        for t in range(10):
            obs = random.integers(256, size=spec.observation_shape)
            replay.add(
                random.uniform(-1, 1, spec.action_size), random.random(), obs, terminal=t == 9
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
        os.environ | {"PYTHONPATH": f"{TESTS}{os.pathsep}{TESTS.parent}"} | options.pop("env", {})
    )
    command = [sys.executable, "-m", "worldagent", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, env=environment, text=True, **pipes, **options)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
