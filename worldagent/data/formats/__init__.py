"""Recorded episodes, from any paths and in any known layout, as one stream of replay's rows."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from worldagent.actions import widest
from worldagent.config.inherited import Recorded, Values
from worldagent.config.schema import Config
from worldagent.data.formats import lerobot, minari_sets, robomimic
from worldagent.data.formats.array_files import ArrayFiles
from worldagent.data.formats.arrays import SUFFIXES
from worldagent.data.formats.layouts import Rewards
from worldagent.data.formats.reader import Reader, StepReader
from worldagent.data.formats.recording import Recording, first_difference
from worldagent.data.replay import Replay, Rows
from worldagent.errors import UserError
from worldagent.types import Spec


class Dataset:
    """Making one decodes no frame. `config` picks among the entries of stored observations."""

    def __init__(self, names: str | Sequence[str], config: Config | None = None) -> None:
        names = [names] if isinstance(names, str) else list(dict.fromkeys(names))
        self.readers = [each for name in names for each in _readers(name, config or Config())]
        self.name = " and ".join(names)
        first, *others = self.readers
        self.recording: Recording = dict(first.recording)
        for reader in others:
            _check_agreement(reader, first, self.recording)
            self.recording |= reader.recording
        self.layout = " and ".join(dict.fromkeys(each.layout for each in self.readers))
        self.observation_shape = first.observation_shape
        self.rows = sum(each.rows for each in self.readers)
        self.needs_task = any(each.needs_task for each in self.readers)
        self.why_no_rewards = next(filter(None, (r.why_no_rewards for r in self.readers)), None)
        self.in_own_units = all(isinstance(each, StepReader) for each in self.readers)
        if all(each.knows_units for each in self.readers):
            self.actions, self.knows_units = widest([each.actions for each in self.readers]), True
        else:
            # Actions of unknown units can only be taken to share the other array files' bounds.
            scaled = [each for each in self.readers if not isinstance(each, StepReader)]
            self.actions = max(scaled, key=lambda each: each.knows_units).actions
            self.knows_units = any(each.knows_units for each in scaled)
        self.senses = None if self.recording else first.senses

    @property
    def facts(self) -> Recorded:
        frames = (shape for shape in self.observation_shape.values() if len(shape) == 3)
        largest, repeat = max(frames, default=None), self.readers[0].usual_repeat
        return Recorded(self.name, self.recording, largest, self.rows, repeat, self.in_own_units)

    def environment(self) -> Values:
        first, *others = (each.environment() for each in self.readers)
        return first if all(each == first for each in others) else {}

    def spec(self, config: Config) -> Spec:
        pixels, actions = config.pixels, self.actions
        if np.size(actions.bounds) == len(pinned := config.pinned.action_bounds) > 0:
            actions = replace(actions, bounds=np.reshape(pinned, np.shape(actions.bounds)).tolist())
        parts = {
            name: (pixels.stack, pixels.size, pixels.size, shape[-1]) if len(shape) == 3 else shape
            for name, shape in self.observation_shape.items()
        }
        return Spec(parts, actions, senses=self.senses.stored() if self.senses else {})

    def blocks(self, spec: Spec, rewards: Rewards | None = None) -> Iterator[Rows]:
        """Frames are resized block by block, so little memory is needed."""
        has_transitions = False
        with tqdm(None, "Reading", self.rows, False, unit=" rows", delay=3, disable=None) as bar:
            for reader in self.readers:
                left = reader.rows
                for rows in reader.blocks(spec, rewards):
                    if (left := left - len(rows["position"])) < 0:
                        raise UserError(f"{reader.path} holds more steps than its metadata says")
                    has_transitions |= bool(rows["position"].any())
                    bar.update(len(rows["position"]))
                    yield rows
        if not has_transitions:
            raise UserError(f"{self.name} holds no transitions: each episode has only one row")

    def fill(self, replay: Replay, rewards: Rewards | None = None) -> None:
        for rows in self.blocks(replay.spec, rewards):
            replay.write(replay.count, rows)


def _readers(name: str, config: Config) -> list[Reader]:
    path = Path(name).expanduser()
    if not path.exists():
        file, _, mask = name.rpartition(":")
        if robomimic.holds(masked := Path(file).expanduser()):
            return [robomimic.Robomimic(masked, config, mask)]
        path = minari_sets.locate(name)
    readers, array_files = list[Reader](), []
    for found in _candidates(path):
        if folder := minari_sets.data_folder(found):
            readers.append(minari_sets.Minari(folder, config))
        elif lerobot.holds(found):
            readers.append(lerobot.LeRobot(found, config))
        elif robomimic.holds(found):
            readers.append(robomimic.Robomimic(found, config))
        else:
            array_files.append(found)
    readers += filter(None, [ArrayFiles.among(array_files, path)])
    if not readers:
        raise UserError(f"{path} holds no episodes in any known layout")
    return readers


def _candidates(path: Path) -> Iterator[Path]:
    """Files that may hold episodes, and folders that are one data set."""
    if path.is_file():
        yield path
    seen = set()
    for place, folders, names in os.walk(path, followlinks=True):
        if (real := os.path.realpath(folder := Path(place))) in seen:
            folders.clear()
            continue
        seen.add(real)
        if minari_sets.data_folder(folder) or lerobot.holds(folder):
            folders.clear()
            yield folder
            continue
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        for name in sorted(names):
            if name.lower().endswith(SUFFIXES) and not name.startswith("."):
                yield folder / name


def _check_agreement(reader: Reader, first: Reader, recording: Recording) -> None:
    for what, theirs, ours in [
        ("observations", reader.observation_shape, first.observation_shape),
        ("actions", reader.actions, first.actions),
    ]:
        if theirs != ours:
            raise UserError(f"{reader.path} has the {what} {theirs}, but {first.path} has {ours}")
    differences = [
        recording and reader.recording and first_difference(reader.recording, recording),
        reader.senses and first.senses and reader.senses.state_difference(first.senses),
    ]
    if difference := next(filter(None, differences), None):
        raise UserError(f"{reader.path} differs from the episodes before it: {difference}")
