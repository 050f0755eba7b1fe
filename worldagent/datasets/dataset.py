"""A folder or file of episodes, and its way into replay."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from worldagent.data.replay import Replay, Rows
from worldagent.datasets.arrays import SUFFIXES, open_arrays
from worldagent.datasets.layouts import REPLAY, Contents, describe, read_blocks
from worldagent.datasets.recording import Recording, first_difference, read_recording, recording_of
from worldagent.envs.images import resize
from worldagent.errors import UserError, notify
from worldagent.runs.folder import RunFolder


class Dataset:
    """Making one reads only the files' headers. The files are never changed."""

    def __init__(self, name: str) -> None:
        self.path = Path(name).expanduser()
        self._files = dict(_described(_candidates(self.path)))
        if not self._files:
            raise UserError(f"{self.path} holds no episodes in any known layout")
        (first_path, first), *others = self._files.items()
        for path, contents in others:
            for what in ("observation_shape", "action_size"):
                if (theirs := getattr(contents, what)) != (ours := getattr(first, what)):
                    what = what.replace("_", " ")
                    raise UserError(f"{path} has the {what} {theirs}, but {first_path} has {ours}")
        self.layout = first.layout
        self.observation_shape = first.observation_shape
        self.action_size = first.action_size
        self.rows = sum(contents.rows for contents in self._files.values())
        self.recording = self._agreed_recording()

    @property
    def has_pixels(self) -> bool:
        return len(self.observation_shape) == 3

    def fill(self, replay: Replay) -> None:
        """Frames are resized block by block, so memory follows replay's size."""
        previous: Path | None = None
        suspect: Path | None = None
        for path, contents in self._files.items():
            continued = contents.layout == REPLAY and _is_next_chunk(path, previous)
            with open_arrays(path) as arrays:
                for rows in read_blocks(arrays, contents, continued=continued):
                    if (
                        np.nan_to_num(rows.pop("dropped_action")).any()
                        and contents.layout != REPLAY
                    ):
                        suspect = suspect or path
                    _append(replay, rows)
            previous = path
        if suspect:
            notify(
                f"{suspect} has an action in an episode's first row. Row t must hold the action "
                "that led to observation t; if it holds the one taken there, shift it by a row."
            )
        if not replay.columns["position"][: replay.count].any():
            raise UserError(f"{self.path} holds no transitions: each episode has only one row")

    def _agreed_recording(self) -> Recording:
        agreed: Recording = {}
        for folder, contents in {path.parent: each for path, each in self._files.items()}.items():
            recording = _recording_beside(folder, contents)
            if agreed and recording and (difference := first_difference(recording, agreed)):
                raise UserError(f"{folder} differs from the episodes before it: {difference}")
            agreed = agreed or recording
        return agreed


def _candidates(path: Path) -> Iterator[Path]:
    if not path.exists():
        raise UserError(f"there are no episodes at {path}: it does not exist")
    if path.is_file():
        yield path
    seen = set()
    for folder, folders, names in os.walk(path, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        for name in sorted(names):
            if name.lower().endswith(SUFFIXES) and not name.startswith("."):
                yield Path(folder, name)


def _described(paths: Iterator[Path]) -> Iterator[tuple[Path, Contents]]:
    for path in paths:
        with open_arrays(path) as arrays:
            contents = describe(arrays)
        if contents and contents.rows:
            yield path, contents


def _recording_beside(folder: Path, contents: Contents) -> Recording:
    run = RunFolder(folder.resolve().parent)
    if contents.layout == REPLAY and run.config.is_file():
        return recording_of(run.read_config())
    return read_recording(folder) or {}


def _is_next_chunk(path: Path, previous: Path | None) -> bool:
    if previous is None or previous.parent != path.parent:
        return False
    return previous.stem.partition("-")[2] == path.stem.partition("-")[0]


def _append(replay: Replay, rows: Rows) -> None:
    first = rows.pop("first")
    index = np.arange(len(first))
    carried = replay.columns["position"][replay.count - 1] + 1
    rows["position"] = index - np.maximum.accumulate(np.where(first, index, -carried))
    frames, shape = rows["observation"], replay.spec.observation_shape[1:]
    if replay.spec.has_pixels and frames.shape[1:] != shape:
        rows["observation"] = np.stack([resize(frame, shape[0]) for frame in frames])
    replay.write(replay.count, rows)


def summarise(replay: Replay) -> str:
    """Of a replay that has not wrapped."""
    position, reward = (replay.columns[name][: replay.count] for name in ("position", "reward"))
    starts = np.flatnonzero(position == 0)
    returns = np.add.reduceat(reward, starts, dtype=np.float64)
    returns = returns[np.diff(starts, append=replay.count) > 1]
    quartiles = np.percentile(returns, [0, 25, 50, 75, 100])
    return (
        f"{len(returns):,} episodes, {replay.count - len(starts):,} agent steps\n"
        f"return: mean {returns.mean():.1f}; least, quartiles and most: "
        + ", ".join(f"{value:.1f}" for value in quartiles)
    )
