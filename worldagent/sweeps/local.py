"""A sweep on this machine's cores."""

from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor, as_completed

from worldagent.config.schema import Config
from worldagent.errors import notify
from worldagent.machine.limits import MAX_DEFAULT_THREADS, available_cores, memory_limit
from worldagent.machine.stopping import StopRequest
from worldagent.sweeps.job import Job, Outcome
from worldagent.training.memory import replay_bytes
from worldagent.types import EnvSpec

PROCESS_BYTES = 10**9
LIKELY_STATE_SIZE = 250


def share_cores(jobs: list[Job], cores: int) -> tuple[int, int]:
    """How many runs go at once, and the threads of a run that does not set its own."""
    threads = max(1, min(cores // len(jobs), MAX_DEFAULT_THREADS))
    widest = max(job.config.threads or threads for job in jobs)
    return max(1, cores // widest), threads


def runs_that_fit(jobs: list[Job], memory: int) -> int:
    """By an estimate that takes frames to be in colour and states to be small."""

    def needed(config: Config) -> int:
        pixels = config.pixels
        frames = (pixels.stack, pixels.size, pixels.size, 3)
        shape = frames if config.observation == "pixels" else (LIKELY_STATE_SIZE,)
        return PROCESS_BYTES + replay_bytes(config, EnvSpec(shape, action_size=1, reward_bound=0))

    return max(1, memory // max(needed(job.config) for job in jobs))


def run_locally(jobs: list[Job]) -> Generator[tuple[Job, Outcome], None, None]:
    workers, threads = share_cores(jobs, available_cores())
    workers = min(workers, runs_that_fit(jobs, memory_limit()))
    notify(f"{len(jobs)} runs, {min(workers, len(jobs))} at a time, each with a .log file.")
    with StopRequest().listening(), ThreadPoolExecutor(workers) as pool:
        try:
            running = {pool.submit(job.run, threads): job for job in jobs}
            for future in as_completed(running):
                yield running[future], future.result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            for job in jobs:
                job.stop()
