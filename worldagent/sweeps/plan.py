"""Tasks x seeds x variants x grid, as a list of runs."""

import itertools
import math
from collections import Counter
from collections.abc import Callable
from functools import cache
from pathlib import Path

from worldagent.config.former import FORMER_DEFAULTS, former_protocol
from worldagent.config.idle import check_flags_act
from worldagent.config.merge import Setting, Settings, differences, labelled, validate
from worldagent.config.presets import weigh_suggestions
from worldagent.config.resolve import task_name
from worldagent.config.schema import Config
from worldagent.errors import UserError, notify
from worldagent.runs.folder import RunFolder, file_name
from worldagent.sweeps.job import Job
from worldagent.training.settle import settle

MAX_RUNS = 10_000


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
    jobs, say_once = [], cache(notify)
    # Whole comparisons finish first: the earliest axis changes slowest.
    for chosen, (name, variant), values in itertools.product(
        itertools.product(*axes), (variants or {"": {}}).items(), itertools.product(*grid.values())
    ):
        point = dict(zip(grid, values, strict=True))
        settings = weigh_suggestions(
            files | variant | flags | {k: v for each in chosen for k, v in each.items()} | point
        )
        config = settle(validate(settings, complete=False), say_once)
        if not (config.domain or config.env or config.data):
            raise UserError("name the environments: --tasks DOMAIN-TASK..., --env ID... or --data")
        parts = [name, *(f"{field}={setting.value}" for field, setting in point.items())]
        label = file_name("+".join(filter(None, parts))) or "default"
        folder = logdir / label / file_name(task_name(config)) / f"seed{config.seed}"
        jobs.append(Job(_keep_former_defaults(config, settings, folder, say_once), folder))
    first_values = {name: values[0] for name, values in grid.items()}
    check_flags_act([job.config for job in jobs], flags | first_values)
    folder, count = Counter(job.folder for job in jobs).most_common(1)[0]
    if count > 1:
        raise UserError(
            f"{count} runs would share {folder}: a task, seed or variant is given twice"
        )
    return jobs


def _keep_former_defaults(
    config: Config, given: Settings, folder: Path, say: Callable[[str], None]
) -> Config:
    """A run that an earlier release began is still skipped or resumed by the same command."""
    try:
        stored = RunFolder(folder).read_config()
    except UserError:  # There is no run yet, or one whose job will say what is wrong with it.
        return config
    changed = differences(stored, config)
    kept = {
        name: former
        for name, former in [*FORMER_DEFAULTS.items(), *former_protocol(stored).items()]
        if name not in given and name in changed and changed[name][0] == former
    }
    kept |= {name: changed[name][0] for name in changed if name in given and given[name].suggested}
    for name, former in kept.items():
        say(f"Runs that began with {name} {former} keep it.")
    if not kept:
        return config
    return settle(validate(given | labelled(kept, str(folder)), complete=False), say)
