"""Tasks x seeds x variants x grid as a list of runs, and their share of this machine."""

import itertools
import math
import os
from collections import Counter
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from queue import SimpleQueue

from worldagent.actions.box import BoxActions
from worldagent.config.idle import check_flags_act
from worldagent.config.resolve import task_name
from worldagent.config.schema import Config
from worldagent.config.settings import Setting, Settings, validate
from worldagent.errors import UserError, notify
from worldagent.machine import MAX_DEFAULT_THREADS, available_cores, memory_limit, usable_gpus
from worldagent.runs.folder import RunFolder, SweepFolder, file_name
from worldagent.tools.jobs import Ending, Job
from worldagent.training.memory import replay_bytes
from worldagent.training.progress import StopRequest
from worldagent.training.sources import settle
from worldagent.types import Spec

MAX_RUNS = 10_000
PROCESS_BYTES = 10**9
LIKELY_STATE_SIZE = 250


def plan_jobs(
    logdir: Path,
    files: Settings,
    flags: Settings,
    variants: dict[str, Settings],
    axes: list[list[Settings]],
    grid: dict[str, list[Setting]],
) -> list[Job]:
    """Later sources win: config files, the variant's file, flags, then the axes and the grid.

    A run lives in logdir/VARIANT/TASK/seedN. Its grid values are part of VARIANT.
    """
    sizes = [len(variants) or 1, *map(len, axes), *map(len, grid.values())]
    if math.prod(sizes) > MAX_RUNS:
        raise UserError(f"this sweep has {math.prod(sizes):,} runs; the limit is {MAX_RUNS:,}")
    jobs, titles, say_once = [], {}, cache(notify)

    @cache
    def settle_once(config: Config) -> Config:
        with ExitStack() as resources:
            return settle(config, resources, say=say_once)[0]

    # Whole comparisons finish first: the earliest axis changes slowest.
    for chosen, (name, variant), values in itertools.product(
        itertools.product(*axes), (variants or {"": {}}).items(), itertools.product(*grid.values())
    ):
        point = dict(zip(grid, values, strict=True))
        settings = (
            files | variant | flags | {k: v for each in chosen for k, v in each.items()} | point
        )
        asked = validate(settings, complete=False)
        if not (asked.domain or asked.env or asked.recorded or asked.init):
            raise UserError("name the environments: --tasks DOMAIN-TASK..., --env ID... or --data")
        if asked.init:
            asked = asked.model_copy(update={"init": _same_seed(asked.init, asked)})
        config = settle_once(asked.model_copy(update={"seed": 0}))
        config = config.model_copy(update={"seed": asked.seed})
        parts = [name, *(f"{field}={setting.value}" for field, setting in point.items())]
        label = file_name(title := "+".join(filter(None, parts))) or "default"
        folder = logdir / label / file_name(task_name(config)) / f"seed{config.seed}"
        jobs.append(Job(config, folder))
        titles[label] = title or label
    first_values = {name: values[0] for name, values in grid.items()}
    check_flags_act([job.config for job in jobs], flags | first_values)
    folder, count = Counter(job.folder for job in jobs).most_common(1)[0]
    if count > 1:
        raise UserError(
            f"{count} runs would share {folder}: a task, seed or variant is given twice"
        )
    SweepFolder(logdir).add_titles(titles)
    return jobs


def _same_seed(init: str, config: Config) -> str:
    """If `init` is a sweep's folder, its run of this seed and, where it has that, of this task."""
    folder = RunFolder(Path(init))
    if not folder.path.is_dir() or folder.config.exists() or folder.checkpoint.exists():
        return init
    runs = sorted(path.parent for path in folder.path.rglob(f"seed{config.seed}/config.yaml"))
    runs = [run for run in runs if run.parent.name == file_name(task_name(config))] or runs
    if len(runs) != 1:
        mend = "; name one variant's or one task's folder" * bool(runs)
        raise UserError(f"{init} has {len(runs)} runs of seed {config.seed} to start from{mend}")
    if RunFolder(runs[0]).read_record().get("status") != "finished":
        raise UserError(f"{runs[0]} has not finished, so no run starts from it")
    return str(runs[0])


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
        return PROCESS_BYTES + replay_bytes(
            config, Spec({config.observation: shape}, BoxActions(1))
        )

    return max(1, memory // max(needed(job.config) for job in jobs))


def _visible_gpus() -> list[str | None]:
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [listed.split(",")[index] if listed else str(index) for index in range(usable_gpus())]


def run_locally(jobs: list[Job]) -> Generator[tuple[Job, Ending]]:
    workers, threads = share_cores(jobs, available_cores())
    workers = min(workers, runs_that_fit(jobs, memory_limit()))
    notify(f"{len(jobs)} runs, {min(workers, len(jobs))} at a time, each with a .log file.")
    places: SimpleQueue[str | None] = SimpleQueue()
    for gpu in itertools.islice(itertools.cycle(_visible_gpus() or [None]), workers):
        places.put(gpu)

    def run(job: Job) -> Ending:
        gpu = places.get()
        try:
            return job.run(threads, gpu if job.config.device in ("auto", "cuda") else None)
        finally:
            places.put(gpu)

    with StopRequest().listening(), ThreadPoolExecutor(workers) as pool:
        try:
            running = {pool.submit(run, job): job for job in jobs}
            for future in as_completed(running):
                yield running[future], future.result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            for job in jobs:
                job.stop()
