"""The reader of npz and HDF5 files whose arrays have a row for each observation."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from worldagent.actions.box import BoxActions
from worldagent.data.formats.arrays import open_arrays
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
from worldagent.data.formats.reader import Reader, check_bounds
from worldagent.data.formats.recording import (
    Recording,
    first_difference,
    read_recording,
    recording_of,
    take_actions,
)
from worldagent.data.replay import Rows
from worldagent.envs.environments import resize
from worldagent.errors import UserError
from worldagent.runs import checkpoint
from worldagent.runs.folder import RunFolder
from worldagent.types import Spec


class ArrayFiles(Reader):
    @classmethod
    def among(cls, candidates: list[Path], path: Path) -> ArrayFiles | None:
        files = {}
        for file in in_stream_order(candidates):
            with open_arrays(file) as arrays:
                contents = describe(arrays, dreamer_chunk(file))
            if contents and contents.rows:
                files[file] = contents
        return cls(path, files) if files else None

    def __init__(self, path: Path, files: dict[Path, Contents]) -> None:
        self.path, self.files, self._files = path, list(files), files
        (first_path, first), *others = files.items()
        for file, contents in others:
            for what in ("observation_shape", "action_size"):
                if (theirs := getattr(contents, what)) != (ours := getattr(first, what)):
                    what = what.replace("_", " ")
                    raise UserError(f"{file} has the {what} {theirs}, but {first_path} has {ours}")
        self.layout, self.usual_repeat = first.layout.name, first.layout.usual_repeat
        self.observation_shape = first.observation_shape
        self.rows = sum(contents.rows for contents in files.values())
        self.recording = self._agreed_recording()
        self.actions = take_actions(self.recording, first.action_size, path)
        # A stored run that never met an environment may hold -1 and 1 for want of its bounds.
        placeholder = BoxActions(first.action_size).limits.tolist()
        self.knows_units = self.actions.bounds not in ([], placeholder)
        self.needs_task = any(contents.layout == EXORL for contents in files.values())
        replays = {file.parent for file, each in files.items() if each.layout == REPLAY}
        runs = (RunFolder(folder.resolve().parent) for folder in replays)
        if any(run.read_record().get("lacks_rewards") for run in runs):
            self.why_no_rewards = f"{path} holds no rewards, since it imitated data without its own"

    def blocks(self, spec: Spec, rewards: Rewards | None) -> Iterator[Rows]:
        if rescales := self.knows_units and spec.actions.bounds != self.actions.bounds:
            check_bounds(self.actions, spec.actions, self.path)
        previous, last_action = self.path, None
        positions: dict[int, int] = {}  # of each stream's last row
        for path, contents in self._files.items():
            if not (contents.layout in (REPLAY, DREAMER_V3) and continues(path, previous)):
                last_action, positions = None, {}
            with open_arrays(path) as arrays:
                for rows in read_blocks(arrays, contents, last_action, rewards):
                    if rescales:
                        own = self.actions.as_layer()(torch.from_numpy(rows["action"])).numpy()
                        rows["action"] = spec.actions.from_env(own).clip(-1, 1)
                    yield _for_replay(rows, spec, positions)
                last_action = arrays["action"][contents.rows - 1 : contents.rows][0]
            previous = path

    def _agreed_recording(self) -> Recording:
        agreed: Recording = {}
        for folder, contents in {path.parent: each for path, each in self._files.items()}.items():
            recording = _recording_beside(folder, contents)
            if agreed and recording and (difference := first_difference(recording, agreed)):
                raise UserError(f"{folder} differs from the episodes before it: {difference}")
            agreed |= recording
        return agreed


def _recording_beside(folder: Path, contents: Contents) -> Recording:
    run = RunFolder(folder.resolve().parent)
    if contents.layout == REPLAY and run.config.is_file():
        actions = None
        with suppress(UserError):  # The episodes serve without their checkpoint.
            actions = checkpoint.load(run.checkpoint).spec.actions
        return recording_of(run.read_config(), actions)
    return read_recording(folder) or {}


def _for_replay(rows: Rows, spec: Spec, positions: dict[int, int]) -> Rows:
    """A stream whose earlier rows are missing starts an episode."""
    counted = []
    for stream, first in zip(rows["stream"].tolist(), rows.pop("first").tolist(), strict=True):
        positions[stream] = 0 if first else positions.get(stream, -1) + 1
        counted.append(positions[stream])
    rows["position"] = np.array(counted)
    for name in ("action", "reward", "terminal"):
        rows[name][rows["position"] == 0] = 0
    for part, (_, *frame) in spec.images.items():
        if list((seen := rows[f"observation.{part}"]).shape[1:]) != frame:
            rows[f"observation.{part}"] = np.stack([resize(each, frame[0]) for each in seen])
    return rows
