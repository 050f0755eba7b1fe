"""Data too large for memory: decoded once into replay's own files, whose frames stay there.

Frames are read and not mapped, since mapped pages count as the run's memory.
"""

import dataclasses
import hashlib
import json
import math
import os
import shutil
import struct
import zipfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path

from worldagent.config.schema import Config
from worldagent.data.formats.arrays import naming
from worldagent.data.replay import Replay, Rows
from worldagent.data.store import CHUNK_ROWS, Chunk, ReplayStore, write_chunk
from worldagent.errors import UserError, notify
from worldagent.files import write_atomically, write_text_atomically
from worldagent.types import Spec

MAX_FRAME_BYTES_IN_MEMORY = 10**9
COUNTS = "counts.json"  # written last, so it marks a whole cache


def frame_bytes(spec: Spec, rows: int) -> int:
    return rows * sum(math.prod(shape[1:]) for shape in spec.images.values())


def stays_on_disk(config: Config, spec: Spec) -> bool:
    too_large = frame_bytes(spec, config.replay.capacity) > MAX_FRAME_BYTES_IN_MEMORY
    return bool(config.data) and too_large


def in_memory(config: Config, spec: Spec) -> Spec:
    """With the parts that replay holds in memory."""
    return _without_images(spec) if stays_on_disk(config, spec) else spec


def new_replay(config: Config, spec: Spec, capacity: int, padding: int = 0) -> Replay:
    return (DiskReplay if stays_on_disk(config, spec) else Replay)(spec, capacity, padding)


def store_of(folder: Path, replay: Replay) -> ReplayStore:
    return (DiskStore if isinstance(replay, DiskReplay) else ReplayStore)(folder, replay)


def _without_images(spec: Spec) -> Spec:
    parts = {name: shape for name, shape in spec.parts.items() if name not in spec.images}
    return dataclasses.replace(spec, parts=parts)


class DiskReplay(Replay):
    """A DiskStore fills it, and it never grows after that."""

    def __init__(self, spec: Spec, capacity: int, padding: int = 0) -> None:
        super().__init__(_without_images(spec), capacity)
        self.spec, self.padding = spec, padding
        self.chunks: list[Chunk] = []
        self.shapes = {f"observation.{name}": shape[1:] for name, shape in spec.images.items()}
        self.offsets: dict[str, list[int]] = {name: [] for name in self.shapes}  # in each chunk

    def _frames(self, column: str, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        wanted, places = np.unique(rows, return_inverse=True)
        frames = np.empty((len(wanted), *self.shapes[column]), np.uint8)
        owners = np.searchsorted([chunk.stop for chunk in self.chunks], wanted, "right")
        # A stack's frames are mostly neighbours, and take one read.
        firsts = np.flatnonzero(
            (np.diff(wanted, prepend=-2) > 1) | (np.diff(owners, prepend=0) > 0)
        )
        for first, stop in zip(firsts, [*firsts[1:], len(wanted)], strict=False):
            chunk, offset = self.chunks[owners[first]], self.offsets[column][owners[first]]
            with open(chunk.path, "rb", buffering=0) as file:
                file.seek(offset + int(wanted[first] - chunk.start) * frames[0].nbytes)
                if file.readinto(frames[first:stop].data) < frames[first:stop].nbytes:
                    raise OSError(f"{chunk.path} was cut short while the run read it")
        edges = np.arange(-self.padding, frames.shape[1] + self.padding)
        return frames.take(edges, 1, mode="clip").take(edges, 2, mode="clip"), places


class DiskStore(ReplayStore):
    _replay: DiskReplay

    def save(self) -> None:
        """The run gets the cache's files as its own, and where it can as links, which are free."""
        self._folder.mkdir(exist_ok=True)
        for index, chunk in enumerate(self._replay.chunks):
            if not (own := self._folder / chunk.path.name).exists():
                try:
                    os.link(chunk.path, own)
                except OSError:
                    with chunk.path.open("rb") as source, write_atomically(own) as copy:
                        shutil.copyfileobj(source, copy)
            self._replay.chunks[index] = chunk._replace(path=own)

    def _take(self, chunk: Chunk) -> None:
        super()._take(chunk)
        self._replay.chunks.append(chunk)
        for column, shape in self._replay.shapes.items():
            offset = _offset(chunk.path, column, (chunk.stop - chunk.start, *shape))
            self._replay.offsets[column].append(offset)


def _offset(path: Path, column: str, shape: tuple[int, ...]) -> int:
    """Of an array's first byte in an npz file that is not compressed."""
    with naming(path), zipfile.ZipFile(path) as archive, path.open("rb") as file:
        # Format 1 had one part, with no name.
        name = next(n for n in (f"{column}.npy", "observation.npy") if n in archive.namelist())
        file.seek(archive.getinfo(name).header_offset + 26)  # to the lengths of two fields
        file.seek(sum(struct.unpack("<HH", file.read(4))), os.SEEK_CUR)
        np.lib.format.read_magic(file)
        if np.lib.format.read_array_header_1_0(file) != (shape, False, np.dtype(np.uint8)):
            raise ValueError(f"{column} is not {shape} uint8")
        return file.tell()


def fill_from_cache(
    replay: DiskReplay, blocks: Iterable[Rows], files: Iterable[Path], recipe: object
) -> None:
    """`blocks` are read only if these `files` have not been decoded by this `recipe` yet."""
    stamps = [(path.resolve(), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    key = hashlib.sha256(repr((stamps, recipe)).encode()).hexdigest()[:24]
    folder = user_cache_path("worldagent") / "data" / key
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):  # A sweep's runs all ask for the same one.
        if not _is_whole(folder):
            _write_cache(folder, blocks, frame_bytes(replay.spec, replay.capacity))
    notify(f"The frames are read from {folder}, which can be deleted between runs.")
    DiskStore(folder, replay).load(json.loads((folder / COUNTS).read_text())["rows"])


def _is_whole(folder: Path) -> bool:
    marker, files = folder / COUNTS, len(list(folder.glob("*.npz")))
    return marker.exists() and json.loads(marker.read_text())["files"] == files


def _write_cache(folder: Path, blocks: Iterable[Rows], size: int) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if size > (free := shutil.disk_usage(folder.parent).free):
        raise UserError(
            f"the frames need {size / 1e9:,.1f} GB in {folder.parent}, which has "
            f"{free / 1e9:,.1f} GB free; set XDG_CACHE_HOME to another disk, or lower pixels.size"
        )
    folder.mkdir()
    written, held, waiting = 0, 0, list[Rows]()

    def flush() -> None:
        joined = {name: np.concatenate([each[name] for each in waiting]) for name in waiting[0]}
        write_chunk(folder, written, {n: np.ascontiguousarray(v) for n, v in joined.items()})

    try:
        for rows in blocks:
            waiting.append(rows)
            if (held := held + len(rows["position"])) >= CHUNK_ROWS:
                flush()
                written, held, waiting = written + held, 0, []
        if waiting:
            flush()
    except BaseException:
        shutil.rmtree(folder)
        raise
    counts = {"rows": written + held, "files": len(list(folder.glob("*.npz")))}
    write_text_atomically(folder / COUNTS, json.dumps(counts))
