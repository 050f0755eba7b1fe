"""Replay on disk: chunks of rows that are written once and never changed."""

import re
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from worldagent.config import migrate
from worldagent.data.replay import Replay, Rows
from worldagent.errors import UserError, first_line
from worldagent.files import write_atomically

CHUNK_ROWS = 5000


class Chunk(NamedTuple):
    start: int
    stop: int
    path: Path


def write_chunk(folder: Path, start: int, rows: Rows) -> None:
    with write_atomically(
        folder / f"{start:012d}-{start + len(rows['position']):012d}.npz"
    ) as file:
        np.savez(file, allow_pickle=False, format_version=migrate.VERSION, **rows)


class ReplayStore:
    def __init__(self, folder: Path, replay: Replay) -> None:
        self._folder = folder
        self._replay = replay
        self._saved = 0

    def save(self) -> None:
        """Write the rows that are new since the last save."""
        self._folder.mkdir(exist_ok=True)
        replay = self._replay
        for start in range(max(self._saved, replay.oldest), replay.count, CHUNK_ROWS):
            stop = min(start + CHUNK_ROWS, replay.count)
            write_chunk(self._folder, start, replay.read(start, stop))
            self._saved = stop

    def prune(self) -> None:
        """Delete chunks that replay has forgotten, or that lie ahead of it."""
        for chunk in self._chunks():
            if chunk.stop <= self._replay.oldest or chunk.stop > self._replay.count:
                chunk.path.unlink()

    def load(self, count: int) -> None:
        """Bring replay back to when it had `count` rows."""
        needed = max(0, count - self._replay.capacity)
        for chunk in self._chunks():
            if chunk.start <= needed < chunk.stop <= count:
                self._take(chunk)
                needed = chunk.stop
        if needed < count:
            raise UserError(
                f"{self._folder} lacks row {needed} of {count}: restore its files to resume"
            )
        self._saved = count

    def _take(self, chunk: Chunk) -> None:
        self._replay.write(chunk.start, self._read(chunk))

    def _chunks(self) -> list[Chunk]:
        names = (
            (re.fullmatch(r"(\d+)-(\d+)", path.stem), path) for path in self._folder.glob("*.npz")
        )
        return sorted(Chunk(int(name[1]), int(name[2]), path) for name, path in names if name)

    def _read(self, chunk: Chunk) -> Rows:
        try:
            with chunk.path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
                current = migrate.is_current("replay", stored["format_version"], chunk.path)
                arrays = stored if current else migrate.replay(dict(stored))
                return self._checked({name: arrays[name] for name in self._replay.columns}, chunk)
        except UserError:
            raise
        except (OSError, ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile) as error:
            raise UserError(f"{chunk.path} is damaged: {first_line(error)}") from None

    def _checked(self, rows: Rows, chunk: Chunk) -> Rows:
        for name, empty in self._replay.read(0, 0).items():
            if rows[name].shape != (chunk.stop - chunk.start, *empty.shape[1:]):
                raise ValueError(f"{name} has shape {rows[name].shape}")
        return rows
