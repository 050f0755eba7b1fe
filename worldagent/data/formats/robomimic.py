"""robomimic's HDF5 files (Mandlekar et al., 2021): a group for each demonstration."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from gymnasium import spaces

from worldagent.config.schema import Config
from worldagent.data.formats.arrays import check_group, naming, own_group
from worldagent.data.formats.reader import Episode, StepReader, actions_in_range
from worldagent.errors import UserError, unknown


def holds(path: Path) -> bool:
    if not path.is_file():
        return False
    with naming(path):
        if not h5py.is_hdf5(path):
            return False
        with h5py.File(path, "r", locking=False) as file:
            is_stored = isinstance(file.get("data", getlink=True), h5py.HardLink)
            return is_stored and isinstance(file["data"], h5py.Group) and bool(_demos(file))


class Robomimic(StepReader):
    """`mask` names one of the file's subsets."""

    layout = "robomimic"

    def __init__(self, path: Path, config: Config, mask: str | None = None) -> None:
        self.path, self.files, self.recording = path, [path], {}
        self.layout += f" ({mask})" if mask else ""
        taken, lacks_rewards = [], False
        with self._open() as file:
            self._names = _demos(file) if mask is None else _masked(file, mask)
            for name in self._names:
                with naming(where := f"{path}, {name}"):
                    check_group(demo := own_group(file["data"], name))
                    taken.append((where, demo["actions"][()]))
                    lacks_rewards |= "rewards" not in demo
            self.actions = actions_in_range(taken)
            if "obs" not in (first := file["data"][self._names[0]]):
                raise UserError("it holds no `obs`; robomimic's dataset_states_to_obs.py adds them")
            entries = [(key, _space(key, first["obs"][key])) for key in sorted(first["obs"])]
            self.describe(spaces.Dict(entries), config, hidden="object")
        self.rows = sum(len(actions) + 1 for _, actions in taken)
        self.why_no_rewards = f"{path} has no `rewards`" if lacks_rewards else None

    def episodes(self) -> Iterator[Episode]:
        keys = [entry.name for entry in self.senses.images + self.senses.vectors]
        with self._open() as file:
            for name in self._names:
                with naming(where := f"{self.path}, {name}"):
                    demo = file["data"][name]
                    seen = {key: demo["obs"][key][()] for key in keys}
                    if all(f"next_obs/{key}" in demo for key in keys):
                        last = {key: demo["next_obs"][key][-1:] for key in keys}
                        seen = {key: np.concatenate([seen[key], last[key]]) for key in keys}
                    rewards = demo["rewards"][()] if "rewards" in demo else None
                    # `dones` may mark success on several rows, and the demonstration goes on.
                    terminal = "dones" in demo and bool(demo["dones"][-1:].any())
                    yield Episode(where, seen, demo["actions"][()], rewards, terminal)

    @contextmanager
    def _open(self) -> Iterator[h5py.File]:
        with naming(self.path), h5py.File(self.path, "r", locking=False) as file:
            yield file


def _demos(file: h5py.File) -> list[str]:
    names = [name for name in file["data"] if re.fullmatch(r"demo_\d+", name)]
    return sorted(names, key=lambda name: int(name.removeprefix("demo_")))


def _masked(file: h5py.File, mask: str) -> list[str]:
    if "mask" not in file:
        raise UserError(f"it has no masks, so leave out :{mask}")
    check_group(masks := own_group(file, "mask"))
    if mask not in list(masks):
        raise unknown("mask", mask, masks)
    chosen = {name.decode() for name in masks[mask][()]}
    if absent := chosen.difference(_demos(file)):
        raise UserError(f"the mask {mask} names {min(absent)}, which the file lacks")
    return [name for name in _demos(file) if name in chosen]


def _space(key: str, array: Any) -> spaces.Space[Any]:
    shape = array.shape[1:]
    if array.dtype == np.uint8:
        return spaces.Box(0, 255, shape, np.uint8)
    return spaces.Box(0 if key.endswith("depth") else -np.inf, np.inf, shape, np.float32)
