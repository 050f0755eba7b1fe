"""Groups the runs that differ only in task and seed, and names each group."""

import itertools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np

from worldagent.config.resolve import (
    action_repeat,
    camera,
    discount,
    env_count,
    random_agent_steps,
    resolve,
    shift,
    step_budget,
    zoom,
)
from worldagent.config.schema import Config
from worldagent.config.settings import replace, values_of
from worldagent.tools.report.runs import Run

_NOT_PART_OF_A_VARIANT = (
    "domain", "task", "env", "seed", "device", "threads", "log.every", "checkpoint.every",
    "checkpoint.keep_at", "eval.every", "eval.episodes", "eval.video", "eval.same_env", "eval.seed",
    "env_workers", "pinned.episode_steps", "pinned.steps_per_second", "pinned.action_bounds",
    "pinned.prefill_rows",
)  # fmt: skip
_SOURCES = ("data", "init", "replay.prefill", "search.source")
_USUAL: dict[str, Callable[[Config], object]] = {
    "action_repeat": action_repeat,
    "envs": env_count,
    "steps": step_budget,
    "explore.random_agent_steps": random_agent_steps,
    "sac.discount": discount,
    "pixels.camera": camera,
    "pixels.zoom": zoom,
    "pixels.shift": shift,
}
_BY_TASK = "by task"
MAX_NAME_LENGTH = 45


@dataclass(frozen=True, eq=False)
class Variant:
    name: str
    settings: dict[str, str]  # those on which the variants differ
    runs: list[Run]

    def runs_of(self, task: str) -> list[Run]:
        return sorted(
            (run for run in self.runs if run.task == task), key=lambda run: run.config.seed
        )

    def scores(self, task: str, env_steps: int | None) -> np.ndarray:
        scores = (run.score(env_steps) for run in self.runs_of(task))
        return np.array([score for score in scores if score is not None])


def group_variants(runs: list[Run]) -> list[Variant]:
    """In the order of `runs`."""
    settings = _comparable_settings(runs)
    differing = [
        name for name in settings[runs[0]] if len({each[name] for each in settings.values()}) > 1
    ]
    groups = defaultdict(list)
    for run in runs:
        groups[run.title, tuple((name, settings[run][name]) for name in differing)].append(run)
    choices = [_possible_names(members, dict(values)) for (_, values), members in groups.items()]
    uses = Counter(name for names in choices for name in set(names))
    return [
        Variant(next((n for n in names if n and uses[n] == 1), names[-1]), dict(values), members)
        for names, ((_, values), members) in zip(choices, groups.items(), strict=True)
    ]


def _possible_names(runs: list[Run], settings: dict[str, str]) -> list[str]:
    """Best first: what the user called them, and then what their folders have in common."""
    first = runs[0]
    if first.title:
        spelled = ", ".join(f"{name}={value}" for name, value in settings.items())
        told_apart = f"{first.title} {spelled}" if len(spelled) <= MAX_NAME_LENGTH else ""
        return [first.title, told_apart, f"{first.title} {first.name}", str(first.folder.path)]
    paths = [PurePosixPath(run.name) for run in runs]
    start = os.path.commonprefix([path.name for path in paths])  # noqa: RUF071
    if len({path.name for path in paths}) > 1:  # It may end in the middle of a word.
        start = re.sub(r"[-_. ]*(seed|s(?<![a-z]s))?[-_. =]*\d*$", "", start)
    parents = [each.name for each in paths[0].parents if all(each in p.parents for p in paths)]
    return [start, *parents, paths[0].name, first.name, str(first.folder.path)]


def _comparable_settings(runs: list[Run]) -> dict[Run, dict[str, str]]:
    """A default that depends on the task reads "by task", so that it does not split a variant.

    The exceptions are a value that a sweep's variant sets on purpose for all its tasks, and one
    that tells its runs of one task apart.
    """
    settings = {}
    values = {run: values_of(resolve(run.config)) for run in runs}
    for run, name in itertools.product(runs, _SOURCES):
        if source := values[run][name]:  # A sweep may start each seed from its own run.
            values[run][name] = re.sub(rf"\bseed{run.config.seed}\b", "seedN", str(source))
    # So does a source, unless runs of one task are told apart by it.
    seen: dict[tuple[str, str], set[object]] = defaultdict(set)
    for run, name in itertools.product(runs, _SOURCES):
        seen[run.task, name] |= {values[run][name]} - {None}
    labels, unusual = (
        {run: run.title for run in runs},
        {run: _unusual(run.config) for run in runs},
    )
    telling = set()  # of runs and settings
    for label, name in itertools.product(set(labels.values()), _USUAL):
        peers = [run for run in runs if labels[run] == label]
        chosen = [run for run in peers if name in unusual[run]]
        found = {(run.task, values[run][name]) for run in peers}
        if len(found) > len(dict(found)):
            telling |= {(run, name) for run in chosen}
        elif chosen and len({value for _, value in found}) == 1:
            telling |= {(run, name) for run in peers}
    for run in runs:
        shown = {
            name: str(value)
            for name, value in values[run].items()
            if name not in _NOT_PART_OF_A_VARIANT
        }
        for name in _SOURCES:
            if values[run][name] and len(seen[run.task, name]) == 1:
                shown[name] = _BY_TASK
        # Seeds that were stopped by the clock make one change at different steps.
        shown["pinned.changes"] = re.sub(r" at [\d,]+ \w+", "", shown["pinned.changes"])
        if run.config.data:
            shown["replay.capacity"] = _BY_TASK
        shown |= {name: _BY_TASK for name in _USUAL if (run, name) not in telling}
        settings[run] = shown
    return settings


def _unusual(config: Config) -> list[str]:
    bare = replace(config, dict.fromkeys(name for name in _USUAL if name != "sac.discount"))
    return [
        name
        for name, value_of in _USUAL.items()
        if value_of(config)
        != value_of(replace(config, {name: None}) if name == "sac.discount" else bare)
    ]
