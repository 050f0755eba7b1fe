"""Finds run folders, reads their evaluations, and groups those that differ in task and seed."""

import itertools
import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from worldagent.config.resolve import (
    action_repeat,
    camera,
    discount,
    env_count,
    random_agent_steps,
    resolve,
    step_budget,
    step_unit,
    task_name,
    zoom,
)
from worldagent.config.schema import Config
from worldagent.config.settings import replace, values_of
from worldagent.errors import UserError
from worldagent.runs.folder import RunFolder, file_name

_COLUMNS = ("env_steps", "updates", "seconds", "eval/return")
_INFO = "eval/info/"

_NOT_PART_OF_A_VARIANT = (
    "domain", "task", "env", "seed", "device", "threads", "log.every", "checkpoint.every",
    "checkpoint.keep_at", "eval.every", "eval.episodes", "eval.video", "eval.same_env",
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
}
_BY_TASK = "by task"
MAX_NAME_LENGTH = 45


@dataclass(frozen=True, eq=False)
class Run:
    name: str
    folder: RunFolder
    config: Config
    status: str
    env_steps: np.ndarray  # of each evaluation, ascending
    updates: np.ndarray
    minutes: np.ndarray
    returns: np.ndarray
    info: dict[str, float]  # of the last evaluation: the mean of the episodes' last values

    @property
    def task(self) -> str:
        return task_name(self.config)

    @property
    def finished(self) -> bool:
        return self.status == "finished"

    @property
    def counts_updates(self) -> bool:
        return step_unit(self.config) != "steps"

    @property
    def steps(self) -> np.ndarray:
        return self.updates if self.counts_updates else self.env_steps

    def score(self, steps: int | None) -> float | None:
        """The evaluation at `steps` or, for None, a finished run's last. Never estimated."""
        if steps is None:
            return float(self.returns[-1]) if self.finished and len(self.returns) else None
        # An evaluation falls on the first step of all environments at or past its multiple.
        past, stride = (
            self.steps - steps,
            1 if self.counts_updates else action_repeat(self.config) * env_count(self.config),
        )
        matches = self.returns[(past >= 0) & (past < stride)]
        return float(matches[0]) if len(matches) else None


def read_runs(roots: Sequence[Path], notes: list[str]) -> list[Run]:
    """Every run at or under `roots`. What had to be left out is added to `notes`."""
    runs: dict[Path, Run] = {}
    for root in roots:
        if not root.is_dir():
            raise UserError(f"{root} is not a folder")
        folders = {
            path.parent for name in ("metrics.jsonl", "run.json") for path in root.rglob(name)
        }
        if not folders:
            raise UserError(f"there is no run in {root}")
        for path in sorted(folders):
            name = (root.resolve().name / path.relative_to(root)).as_posix()
            try:
                runs.setdefault(path.resolve(), _read_run(name, RunFolder(path), notes))
            except UserError as error:
                notes.append(f"{name} is left out: {error}")
    if not runs:
        raise UserError(notes[0])
    return list(runs.values())


def _read_run(name: str, folder: RunFolder, notes: list[str]) -> Run:
    config = folder.read_config()
    counter = 0 if step_unit(config) == "steps" else 1
    logged = folder.read_metrics()
    rows = {row[counter]: row for row in _evaluations(name, logged, notes)}
    env_steps, updates, seconds, returns = np.array(sorted(rows.values())).reshape(-1, 4).T
    record = folder.read_record()
    status = str(record.get("status", "unknown"))
    if sum(len(json.dumps(row)) + 1 for row in logged if row) < _bytes_logged(folder, record):
        notes.append(f"{name}: metrics.jsonl has lost rows, so the run counts as unfinished.")
        status = "lost rows"
    elif record.get("lost_metrics"):
        notes.append(f"{name}: metrics.jsonl lost rows before the run was resumed.")
    counts = env_steps.astype(int), updates.astype(int)
    evaluations = [row for row in logged if row and "eval/return" in row]
    info = {
        key.removeprefix(_INFO): value
        for key, value in (evaluations[-1] if evaluations else {}).items()
        if key.startswith(_INFO) and isinstance(value, int | float)
    }
    return Run(name, folder, config, status, *counts, seconds / 60, returns, info)


def _bytes_logged(folder: RunFolder, record: dict[str, Any]) -> int:
    """What metrics.jsonl is known to have held. The checkpoint is slower to ask."""
    if isinstance(recorded := record.get("metrics_bytes"), int):
        return recorded
    if not folder.checkpoint.exists():
        return 0
    from worldagent.runs import checkpoint

    with suppress(UserError):
        if training := checkpoint.load(folder.checkpoint).training:
            return int(training["log_position"][0])
    return 0


def _evaluations(
    name: str, logged: list[dict[str, Any] | None], notes: list[str]
) -> Iterator[tuple[float, ...]]:
    for number, row in enumerate(logged, start=1):
        if row and "eval/return" not in row:
            continue
        try:
            values = tuple(float(({"updates": 0} | (row or {}))[key]) for key in _COLUMNS)
        except (ValueError, KeyError, TypeError):
            values = (math.nan,)
        if all(map(math.isfinite, values)):
            yield values
        elif number < len(logged):  # A killed run may tear its last line.
            notes.append(f"{name}: line {number} of metrics.jsonl is damaged and left out.")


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
    """A variant is named after a sweep's folder, or else by the settings that set it apart."""
    settings = _comparable_settings(runs)
    differing = [
        name for name in settings[runs[0]] if len({each[name] for each in settings.values()}) > 1
    ]
    groups = defaultdict(list)
    for run in runs:
        groups[_sweep_label(run), tuple((name, settings[run][name]) for name in differing)].append(
            run
        )
    labels = Counter(label for label, _ in groups)
    variants = []
    for number, ((label, values), members) in enumerate(groups.items(), start=1):
        spelled = ", ".join(f"{name}={value}" for name, value in values)
        if len(spelled) > MAX_NAME_LENGTH:
            spelled = f"settings {number}"
        name = label if label and labels[label] == 1 else f"{label} {spelled}".strip()
        variants.append(Variant(name or "runs", dict(values), members))
    return sorted(variants, key=lambda variant: (variant.name != "default", variant.name))


def _sweep_label(run: Run) -> str:
    path = run.folder.path.resolve()
    in_sweep = path.parts[-2:] == (file_name(run.task), f"seed{run.config.seed}")
    return path.parent.parent.name if in_sweep else ""


def _comparable_settings(runs: list[Run]) -> dict[Run, dict[str, str]]:
    """A default that depends on the task reads "by task", so that it does not split a variant.

    The exceptions are a value that a sweep's variant sets on purpose for all its tasks, and one
    that tells its runs of one task apart.
    """
    settings = {}
    values = {run: values_of(resolve(run.config)) for run in runs}
    # So does a source, unless runs of one task are told apart by it.
    seen: dict[tuple[str, str], set[object]] = defaultdict(set)
    for run, name in itertools.product(runs, _SOURCES):
        seen[run.task, name] |= {str(values[run][name])} if values[run][name] else set()
    labels, unusual = (
        {run: _sweep_label(run) for run in runs},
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
