"""Finds run folders, and reads their evaluations and other curves."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from worldagent.config.resolve import (
    action_repeat,
    env_count,
    step_unit,
    task_name,
)
from worldagent.config.schema import Config
from worldagent.errors import UserError, unknown
from worldagent.runs.folder import RunFolder, SweepFolder, file_name
from worldagent.runs.health import Health

_COLUMNS = ("env_steps", "updates", "seconds", "eval/return")
_INFO = "eval/info/"
RETURN = "eval/return"


class Curve(NamedTuple):
    steps: np.ndarray  # as the run counts them, ascending
    minutes: np.ndarray
    values: np.ndarray


@dataclass(frozen=True, eq=False)
class Run:
    name: str
    title: str  # of its variant, if the user gave one
    folder: RunFolder
    config: Config
    status: str
    env_steps: np.ndarray  # of each evaluation, ascending
    updates: np.ndarray
    minutes: np.ndarray
    returns: np.ndarray
    info: dict[str, float]  # of the last evaluation: the mean of the episodes' last values
    curves: dict[str, Curve]  # by metric
    changes: Curve  # where a resume changed how it learns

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


def read_runs(roots: Sequence[str], metrics: Sequence[str], notes: list[str]) -> list[Run]:
    """Every run at or under `roots`, each DIR or NAME=DIR. What looks wrong is added to `notes`."""
    runs: dict[Path, Run] = {}
    logged: set[str] = set()
    for title, root in map(_titled, roots):
        folders = {
            path.parent for name in ("metrics.jsonl", "run.json") for path in root.rglob(name)
        }
        if not folders:
            raise UserError(f"there is no run in {root}")
        for path in sorted(folders, key=lambda each: (_place_in_sweep(each), each)):
            name, folder = (
                (root.resolve().name / path.relative_to(root)).as_posix(),
                RunFolder(path),
            )
            try:
                if path.resolve() not in runs:
                    rows = folder.read_metrics()
                    runs[path.resolve()] = _read_run(name, title, folder, rows, metrics, notes)
                    logged.update(key for row in rows for key in row or () if _is_number(row, key))
            except UserError as error:
                notes.append(f"{name} is left out: {error}")
    if not runs:
        raise UserError(notes[0])
    if absent := set(metrics) - logged:
        raise unknown("metric", min(absent), logged)
    return list(runs.values())


def _titled(text: str) -> tuple[str, Path]:
    """A grid's folders have an equals sign in their own names."""
    splits = [(text[:at], text[at + 1 :]) for at, symbol in enumerate(text) if symbol == "="]
    for title, path in [("", text), *splits]:
        if path and Path(path).expanduser().is_dir():
            return title, Path(path).expanduser()
    raise UserError(f"{text} is not a folder")


def _place_in_sweep(run: Path) -> tuple[int, bool]:
    variant = run.resolve().parent.parent
    order = [*SweepFolder(variant.parent).titles(), variant.name]
    return order.index(variant.name), variant.name != "default"


def _title_in_sweep(run: Path, config: Config) -> str:
    if (path := run.resolve()).parts[-2:] != (file_name(task_name(config)), f"seed{config.seed}"):
        return ""
    variant = path.parent.parent
    return SweepFolder(variant.parent).titles().get(variant.name, variant.name)


def _is_number(row: Any, key: str) -> bool:
    return isinstance(value := row.get(key), int | float) and math.isfinite(value)


def _curve(logged: list[Any], metric: str, counter: str) -> Curve:
    """Rows of one step, such as those of episodes that end together, count by their mean."""
    by_steps = defaultdict(list)
    for row in logged:
        if row and _is_number(row, metric) and _is_number(row, counter):
            by_steps[row[counter]].append((row[counter], row["seconds"] / 60, row[metric]))
    means = [np.mean(by_steps[steps], axis=0) for steps in sorted(by_steps)]
    return Curve(*np.reshape(means, (-1, 3)).T)


def _read_run(
    name: str,
    title: str,
    folder: RunFolder,
    logged: list[dict[str, Any] | None],
    metrics: Sequence[str],
    notes: list[str],
) -> Run:
    config = folder.read_config()
    counter = 0 if step_unit(config) == "steps" else 1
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
    findings = Health(config, logged).findings(has_ended=status == "finished")
    notes += [f"{name}: {line}" for line in findings.values()]
    notes += [f"{name}: a resume changed {change}." for change in config.pinned.changes]
    curves = {metric: _curve(logged, metric, _COLUMNS[counter]) for metric in metrics}
    curves[RETURN] = Curve(counts[counter], seconds / 60, returns)
    changes = _curve(logged, "run/changes", _COLUMNS[counter])
    title, minutes = title or _title_in_sweep(folder.path, config), seconds / 60
    return Run(
        name, title, folder, config, status, *counts, minutes, returns, info, curves, changes
    )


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
        except ValueError, KeyError, TypeError:
            values = (math.nan,)
        if all(map(math.isfinite, values)):
            yield values
        elif number < len(logged):  # A killed run may tear its last line.
            notes.append(f"{name}: line {number} of metrics.jsonl is damaged and left out.")
