"""Memory after replay wraps, and the update rate at ten times the usual size. Needs 11 GB."""

import resource
import time

import numpy as np
import torch

from worldagent import Config, build
from worldagent.actions.box import BoxActions
from worldagent.config.resolve import shift
from worldagent.data.replay import Replay
from worldagent.machine import choose_hardware, keep_freed_memory
from worldagent.training.compiler import compile_stages
from worldagent.types import IMAGE, Spec

CONFIG = Config(domain="cheetah", task="run")
SPEC = Spec({IMAGE: (3, 32, 32, 3)}, BoxActions(6), reward_bound=4)
EPISODE_ROWS = 250
ROUNDS, UPDATES = 10, 25


def add_episodes(replay: Replay, rows: int) -> None:
    random = np.random.default_rng(0)
    obs = {IMAGE: random.integers(256, size=SPEC.parts[IMAGE], dtype=np.uint8)}
    for row in range(rows):
        if row % EPISODE_ROWS:
            replay.add(random.uniform(-1, 1, SPEC.actions.size), 1, obs, terminal=False)
        else:
            replay.start_episode(obs)


def main() -> None:
    hardware = choose_hardware(CONFIG)
    torch.set_num_threads(1)
    keep_freed_memory()
    agent = build.build_agent(CONFIG, SPEC, hardware)
    compile_stages(agent, SPEC, *agent.stages)
    usual, large = (Replay(SPEC, n * CONFIG.replay.capacity, shift(CONFIG)) for n in (1, 10))
    samplers = [build.build_sampler(CONFIG, each, hardware.device) for each in (usual, large)]

    def time_updates(index: int) -> float:
        began = time.perf_counter()
        for _ in range(UPDATES):
            agent.update(samplers[index].sample(), 0)
        return time.perf_counter() - began

    for lap in range(1, 4):
        add_episodes(usual, usual.capacity)
        time_updates(0)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"peak memory after {lap} x capacity: {peak:.0f} MiB", flush=True)

    rows = usual.read(usual.oldest, usual.count)
    while large.count < large.capacity:
        large.write(large.count, rows)
    # In turns, so that a change in the machine's speed falls on both.
    seconds = np.sum([[time_updates(0), time_updates(1)] for _ in range(ROUNDS)], axis=0)
    small_rate, large_rate = ROUNDS * UPDATES / seconds
    print(f"updates/s: {small_rate:.1f} usual, {large_rate:.1f} at ten times the size")


if __name__ == "__main__":
    main()
