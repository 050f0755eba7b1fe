"""A run's folder: its paths, its lock and its status. It holds no absolute path."""

import errno
import itertools
import json
import math
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from worldagent.config.load import dump_config, read_config
from worldagent.config.resolve import action_repeat, env_count
from worldagent.config.schema import Config
from worldagent.config.settings import validate
from worldagent.errors import UserError
from worldagent.files import write_text_atomically

LOGS = Path("logs")
# What may lie in a folder that counts as empty.
_LEFTOVERS = {".lock", "config.yaml.partial", ".DS_Store"}
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


def file_name(text: str) -> str:
    return re.sub(r"[^\w.=+-]+", "_", text).strip("._")


def _row(line: str) -> dict[str, Any] | None:
    try:
        row = dict(json.loads(line))
        return row if math.isfinite(row["seconds"]) else None
    except ValueError, KeyError, TypeError:
        return None


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path = path.expanduser()
        self.config = path / "config.yaml"
        self.checkpoint = path / "checkpoint.pt"
        self.metrics = path / "metrics.jsonl"
        self.record = path / "run.json"
        self.replay = path / "replay"
        self.videos = path / "videos"
        self.weights = path / "weights"
        self.best = path / "best.pt"
        self.held_out = path / "held_out.png"

    @classmethod
    def holding(cls, run: Path) -> RunFolder:
        """From a run folder or the checkpoint in it."""
        return cls(run.parent if run.name == "checkpoint.pt" else run)

    @classmethod
    @contextmanager
    def claimed(cls, logdir: Path | None, task: str, seed: int) -> Iterator[RunFolder]:
        """An unused folder, locked: `logdir`, or else a new one under logs/."""
        folder = cls(logdir) if logdir else cls.under_logs(task, seed)
        with folder.locked():
            folder.require_unused()
            yield folder

    @classmethod
    def under_logs(cls, task: str, seed: int) -> RunFolder:
        name = f"{file_name(task)}-seed{seed}-{time.strftime('%Y%m%d-%H%M%S')}"
        for attempt in itertools.count(1):
            path = LOGS / (name if attempt == 1 else f"{name}-{attempt}")
            try:
                path.mkdir(parents=True)
            except FileExistsError:
                continue
            break
        return cls(path)

    def require_unused(self) -> None:
        path = self.path
        if self.config.exists():
            raise UserError(
                f"{path} holds a run: continue it with --resume, or choose another --logdir"
            )
        if path.exists() and (not path.is_dir() or {p.name for p in path.iterdir()} - _LEFTOVERS):
            raise UserError(f"{path} is not an empty folder: choose another --logdir")

    def read_config(self) -> Config:
        if not self.config.is_file():
            raise UserError(f"{self.path} is not a run folder: it has no {self.config.name}")
        return validate(read_config(self.config))

    def write_config(self, config: Config) -> None:
        write_text_atomically(self.config, dump_config(config))

    def lock(self, *, wait: bool = False) -> filelock.BaseFileLock:
        return filelock.FileLock(self.path / ".lock", blocking=wait)

    @contextmanager
    def locked(self, *, wait: bool = False) -> Iterator[None]:
        """The kernel releases the lock when its process ends, so none is ever stale."""
        lock = self.lock(wait=wait)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise UserError(f"another process is writing {self.path}") from None
        except (OSError, NotImplementedError) as error:
            if isinstance(error, OSError) and error.errno not in _NO_LOCKS:
                raise UserError(f"cannot write to {self.path}: {error.strerror}") from None
            raise UserError(
                f"the file system of {self.path} has no file locks, which keep two processes from "
                "writing one run; use another disk, or mount this one with locks"
            ) from None
        try:
            yield
        finally:
            lock.release()

    def read_record(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self.record.read_text()))
        except OSError, ValueError, TypeError:
            return {}

    def update_record(self, **entries: Any) -> None:
        write_text_atomically(
            self.record, json.dumps(self.read_record() | entries, indent=2) + "\n"
        )

    def read_metrics(self) -> list[dict[str, Any] | None]:
        """A row for each line that is not blank; None where the line is damaged."""
        text = self.metrics.read_text("utf-8-sig", "replace") if self.metrics.exists() else ""
        return [_row(line) for line in text.splitlines() if line.strip()]

    def video(self, steps: int) -> Path:
        return self.videos / f"{steps:09d}.mp4"

    def kept_weights(self, steps: int) -> Path:
        return self.weights / f"{steps:09d}.pt"

    def weights_named(self, name: str | int) -> Path:
        """`last`, `best`, or a step of checkpoint.keep_at."""
        config = self.read_config()
        stride = action_repeat(config) * env_count(config)
        kept = {int(each.stem): each for each in self.weights.glob("*.pt") if each.stem.isdigit()}
        named = {"last": self.checkpoint} | ({"best": self.best} if self.best.exists() else {})
        # Several environments pass a chosen step together, and the file has the step they reached.
        for chosen in config.checkpoint.keep_at:
            if reached := [steps for steps in kept if 0 <= steps - chosen < stride]:
                named[str(chosen)] = kept[min(reached)]
        named |= {str(steps): path for steps, path in kept.items()}
        with suppress(ValueError):
            name = f"{float(name):.15g}"
        if str(name) not in named:
            raise UserError(f"{self.path} has no weights {name!r}; it has: {', '.join(named)}")
        return named[str(name)]

    def drop_after(self, steps: int) -> None:
        """Remove what a killed process wrote after its last checkpoint."""
        for path in [*self.videos.glob("*.mp4"), *self.weights.glob("*.pt")]:
            if path.stem.isdigit() and int(path.stem) > steps:
                path.unlink()
        for path in self.path.rglob("*.partial"):
            path.unlink()


class SweepFolder:
    """Knows its variants by their folders' names, in the order and the words of the user."""

    def __init__(self, path: Path) -> None:
        self._record = path / "variants.json"

    def titles(self) -> dict[str, str]:
        try:
            return {name: str(each) for name, each in json.loads(self._record.read_bytes()).items()}
        except OSError, ValueError, AttributeError:
            return {}

    def add_titles(self, titles: dict[str, str]) -> None:
        with RunFolder(self._record.parent).locked(wait=True):
            write_text_atomically(self._record, json.dumps(self.titles() | titles, indent=2) + "\n")
