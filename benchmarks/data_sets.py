"""Three measures of learning from data sets. Each works in FOLDER, and reuses what is there.

minari: episodes of a half-trained agent, through Minari's collector, teach two offline agents.
demonstrations: the time to solve a task with a sparse reward, with ten demonstrations and without.
large: the time to open many frames, and the memory of a run on them.

It needs minari[create].
"""

import argparse
import os
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import h5py
import minari
import numpy as np
import psutil

import worldagent

COMMAND = [sys.executable, "-m", "worldagent"]
SOLVED = 90  # MountainCarContinuous pays 100 at the flag, less a little for fuel.
ORANGE = np.array([255, 99, 0], np.uint8)


def record(name: str, env_id: str, act: Callable[[Any], Any], episodes: int) -> None:
    if name not in minari.list_local_datasets():
        env = minari.DataCollector(gymnasium.make(env_id))
        for seed in range(episodes):
            observation, over = env.reset(seed=seed)[0], False
            while not over:
                observation, _, *ends, _ = env.step(np.float32(act(observation)).clip(-1, 1))
                over = any(ends)
        with warnings.catch_warnings(action="ignore"):  # It asks for an author.
            env.create_dataset(name)
    returns = [episode.rewards.sum() for episode in minari.load_dataset(name)]
    print(f"{name}: {len(returns)} episodes, return {np.mean(returns):.0f}", flush=True)


def offline(folder: Path, seeds: list[int]) -> None:
    if not (teacher := folder / "teacher").exists():
        settings: dict[str, Any] = {"observation": "state", "eval": {"video": False, "every": 1e6}}
        worldagent.train(
            worldagent.Config(env="HalfCheetah-v5", steps=30_000, logdir=teacher, **settings)
        )
    policy, random = worldagent.load(teacher), np.random.default_rng(0)
    record("cheetah-v0", "HalfCheetah-v5", lambda seen: random.normal(policy.drive(seen), 0.1), 100)
    flags = ["--data=cheetah-v0", "--eval.video=false", "--eval.every=5000", "--eval.episodes=20"]
    for name, preset in {"offline": [], "diffusion": ["--config", "diffusion"]}.items():
        for seed in seeds:
            run = folder / f"{name}-seed{seed}"
            arguments = ["train", *flags, *preset, f"--seed={seed}", f"--logdir={run}"]
            subprocess.run([*COMMAND, *arguments, "--threads=1"], check=True, capture_output=True)
            last = worldagent.metrics(run).dropna(subset="eval/return").iloc[-1]
            print(f"{run.name}: {last['eval/return']:.0f} in {last.seconds:.0f} s", flush=True)


def demonstrations(folder: Path, seeds: list[int]) -> None:
    env = "MountainCarContinuous-v0"
    record("car-v0", env, lambda seen: [np.sign(seen[1]) or 1], 10)
    for seed in seeds:
        for name, prefill in {"with": "car-v0", "without": None}.items():
            config = worldagent.Config(
                env=env,
                observation="state",
                seed=seed,
                minutes=1,
                threads=1,
                replay={"prefill": prefill},  # type: ignore[arg-type]
                eval={"every": 2000, "video": False},  # type: ignore[arg-type]
                logdir=folder / f"{name}-seed{seed}",
            )
            run = worldagent.train(config, callback=lambda row: row.get("eval/return", 0) < SOLVED)
            last = worldagent.metrics(run).dropna(subset="eval/return").iloc[-1]
            when = f"{last.seconds:.0f} s, {last.env_steps:,} steps"
            print(f"{run.name}: {last['eval/return']:.1f} after {when}", flush=True)


def write_frames(path: Path, count: int) -> None:
    """In robomimic's layout: a square that drifts over 64 px, in episodes of 1,000 steps."""
    random, side = np.random.default_rng(0), np.arange(64)
    with h5py.File(path, "w") as file:
        for index in range(count // 1000):
            actions = random.uniform(-1, 1, (1000, 2))
            places = (32 + actions.cumsum(0)) % 64
            rows, columns = (np.abs(side - each[:, None]) < 4 for each in places.T)
            frames = (rows[:, :, None, None] & columns[:, None, :, None]) * ORANGE
            demo = file.create_group(f"data/demo_{index}")
            demo.create_dataset("obs/image", data=frames, chunks=(50, 64, 64, 3), compression="lzf")
            demo["actions"], demo["rewards"] = actions, places[:, 0] / 64


def measured(*arguments: object) -> str:
    began, peak = time.monotonic(), 0
    with psutil.Popen([*COMMAND, *map(str, arguments)], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.05)
    if process.returncode:
        sys.exit(process.returncode)
    return f"{time.monotonic() - began:.0f} s, {peak / 1e9:.2f} GB"


def large(folder: Path, seeds: list[int]) -> None:
    os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
    for count in (200_000, 2_000_000):
        if not (path := folder / f"{count}.hdf5").exists():
            write_frames(path, count)
        print(f"{count:,} frames, opened: {measured('inspect', path)}", flush=True)
    print(f"opened again: {measured('inspect', path)}", flush=True)
    flags = ["--steps=1000", "--threads=1", f"--seed={seeds[0]}", f"--logdir={folder / 'run'}"]
    print(f"1,000 updates: {measured('train', '--data', path, *flags)}")


if __name__ == "__main__":
    measures = {"minari": offline, "demonstrations": demonstrations, "large": large}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    os.environ["MINARI_DATASETS_PATH"] = str(args.folder.resolve() / "minari")
    measures[args.measure](args.folder.resolve(), args.seeds)
