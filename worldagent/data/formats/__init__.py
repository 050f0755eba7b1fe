"""Recorded episodes, in a folder or a file, and their way into replay."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from tqdm import tqdm

from worldagent.config.inherited import Recorded
from worldagent.config.schema import PixelsConfig
from worldagent.data.formats.arrays import SUFFIXES, open_arrays
from worldagent.data.formats.layouts import (
    DREAMER_V3,
    EXORL,
    REPLAY,
    Contents,
    Rewards,
    continues,
    describe,
    dreamer_chunk,
    in_stream_order,
    read_blocks,
)
from worldagent.data.formats.recording import (
    Recording,
    first_difference,
    read_recording,
    recording_of,
    take_actions,
)
from worldagent.data.replay import Replay, Rows
from worldagent.envs.environments import resize
from worldagent.errors import UserError
from worldagent.runs import checkpoint
from worldagent.runs.folder import RunFolder
from worldagent.types import Spec


class Dataset:
    """Making one reads only the files' headers. The files are never changed."""

    def __init__(self, name: str) -> None:
        self.path = Path(name).expanduser()
        self._files = dict(_described(in_stream_order(_candidates(self.path))))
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
        self.rows = sum(contents.rows for contents in self._files.values())
        self.recording = self._agreed_recording()
        self.actions = take_actions(self.recording, first.action_size, self.path)

    @property
    def facts(self) -> Recorded:
        frames = (shape for shape in self.observation_shape.values() if len(shape) == 3)
        largest = max(frames, default=None)
        return Recorded(self.path, self.recording, largest, self.rows, self.layout.usual_repeat)

    def spec(self, pixels: PixelsConfig) -> Spec:
        parts = {
            name: (pixels.stack, pixels.size, pixels.size, shape[-1]) if len(shape) == 3 else shape
            for name, shape in self.observation_shape.items()
        }
        return Spec(parts, self.actions)

    @property
    def needs_task(self) -> bool:
        """Whether rewards must be recomputed, for a task that the user names."""
        return any(contents.layout == EXORL for contents in self._files.values())

    @property
    def lacks_rewards(self) -> bool:
        """True of the replay of a run that imitated such files."""
        replays = {path.parent for path, each in self._files.items() if each.layout == REPLAY}
        runs = (RunFolder(folder.resolve().parent) for folder in replays)
        return any(run.read_record().get("lacks_rewards") for run in runs)

    def fill(self, replay: Replay, rewards: Rewards | None = None) -> None:
        """Frames are resized block by block, so memory follows replay's size."""
        previous, last_action = self.path, None
        positions: dict[int, int] = {}  # of each stream's last row
        files = tqdm(
            self._files.items(), "Reading", unit="file", delay=3, leave=False, disable=None
        )
        for path, contents in files:
            if not (contents.layout in (REPLAY, DREAMER_V3) and continues(path, previous)):
                last_action, positions = None, {}
            with open_arrays(path) as arrays:
                for rows in read_blocks(arrays, contents, last_action, rewards):
                    _append(replay, rows, positions)
                last_action = arrays["action"][contents.rows - 1 : contents.rows][0]
            previous = path
        if not replay.columns["position"][: replay.count].any():
            raise UserError(f"{self.path} holds no transitions: each episode has only one row")

    def _agreed_recording(self) -> Recording:
        agreed: Recording = {}
        for folder, contents in {path.parent: each for path, each in self._files.items()}.items():
            recording = _recording_beside(folder, contents)
            if agreed and recording and (difference := first_difference(recording, agreed)):
                raise UserError(f"{folder} differs from the episodes before it: {difference}")
            agreed |= recording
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


def _described(paths: list[Path]) -> Iterator[tuple[Path, Contents]]:
    for path in paths:
        with open_arrays(path) as arrays:
            contents = describe(arrays, dreamer_chunk(path))
        if contents and contents.rows:
            yield path, contents


def _recording_beside(folder: Path, contents: Contents) -> Recording:
    run = RunFolder(folder.resolve().parent)
    if contents.layout == REPLAY and run.config.is_file():
        actions = None
        with suppress(UserError):  # The episodes serve without their checkpoint.
            actions = checkpoint.load(run.checkpoint).spec.actions
        return recording_of(run.read_config(), actions)
    return read_recording(folder) or {}


def _append(replay: Replay, rows: Rows, positions: dict[int, int]) -> None:
    """A stream whose earlier rows are missing starts an episode."""
    counted = []
    for stream, first in zip(rows["stream"].tolist(), rows.pop("first").tolist(), strict=True):
        positions[stream] = 0 if first else positions.get(stream, -1) + 1
        counted.append(positions[stream])
    rows["position"] = np.array(counted)
    for name in ("action", "reward", "terminal"):
        rows[name][rows["position"] == 0] = 0
    for part, (_, *frame) in replay.spec.images.items():
        if list((seen := rows[f"observation.{part}"]).shape[1:]) != frame:
            rows[f"observation.{part}"] = np.stack([resize(each, frame[0]) for each in seen])
    replay.write(replay.count, rows)
