"""Finds run folders and reads their evaluations."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from worldagent.config.resolve import action_repeat, step_unit, task_name
from worldagent.config.schema import Config
from worldagent.errors import UserError
from worldagent.runs.folder import RunFolder

_COLUMNS = ("env_steps", "updates", "seconds", "eval/return")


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
        # An evaluation falls on the first agent step at or past its multiple.
        past, stride = self.steps - steps, 1 if self.counts_updates else action_repeat(self.config)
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
    return Run(name, folder, config, status, *counts, seconds / 60, returns)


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
