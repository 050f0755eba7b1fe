"""Minari's data sets, through its own library, and the environment that they name."""

import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium
import h5py
import numpy as np

from worldagent.actions import MAX_BOUND, kind_of
from worldagent.config.inherited import Values
from worldagent.config.schema import Config
from worldagent.data.formats.arrays import check_bytes, check_group, naming, own_group
from worldagent.data.formats.reader import Episode, StepReader, actions_in_range
from worldagent.data.formats.recording import BOUNDS, KIND, read_recording
from worldagent.errors import UserError, import_extra
from worldagent.files import read_text

METADATA, HDF5_FILE = "metadata.json", "main_data.hdf5"
MAX_METADATA_BYTES = 256 * 2**20  # It lists both bounds of each pixel.
# These change nothing that an agent meets.
_ONLOOKERS = ("RecordVideo", "RecordEpisodeStatistics", "HumanRendering", "RenderCollection")


def library() -> ModuleType:
    return import_extra("minari.dataset.minari_storage", "Minari's format", "datasets")


def root() -> Path:
    """Where Minari keeps data sets. Its own function for this would make the folder."""
    return Path(os.environ.get("MINARI_DATASETS_PATH", Path.home() / ".minari" / "datasets"))


def locate(name: str) -> Path:
    """A local data set, by its ID."""
    if not data_folder(root() / name):
        is_id = name.rpartition("-v")[2].isdecimal()
        mend = f". For a Minari ID, run first: minari download {name}" if is_id else ""
        raise UserError(f"there are no episodes at {name}: it does not exist{mend}")
    return root() / name


def data_folder(path: Path) -> Path | None:
    """Given a data set's folder, its `data`, or a file in that."""
    for folder in (path / "data", path.parent if path.name in (METADATA, HDF5_FILE) else path):
        if (folder / METADATA).is_file() and any((folder / n).exists() for n in (HDF5_FILE, "0")):
            return folder
    return None


class Minari(StepReader):
    layout = "Minari"

    def __init__(self, folder: Path, config: Config) -> None:
        self.path, storages = folder.parent, library()
        self.files = sorted(path for path in folder.rglob("*") if path.is_file())
        # One that `collect` wrote from pictures holds just the parts that an agent sees.
        self.recording = read_recording(self.path) or {}
        self.recording = {n: v for n, v in self.recording.items() if n not in (BOUNDS, KIND)}
        text = read_text(folder / METADATA, MAX_METADATA_BYTES)
        with naming(folder / METADATA):
            self._metadata = metadata = json.loads(text)
            if not {"observation_space", "action_space"} <= metadata.keys():
                raise UserError("it lacks the spaces, for which Minari would run the env's code")
            self._storage = storages.MinariStorage.read(folder)
            self._count = int(metadata["total_episodes"])
            self._steps = int(metadata["total_steps"])
            self.rows = self._steps + self._count
            self.describe(self._storage.observation_space, Config() if self.recording else config)
            space = self._storage.action_space
            is_box = isinstance(space, gymnasium.spaces.Box)
            if is_box and np.abs([space.low, space.high]).max() > MAX_BOUND:
                self.actions = actions_in_range((e.name, e.actions) for e in self.episodes())
            else:
                self.actions = kind_of(space)

    def episodes(self) -> Iterator[Episode]:
        stored, steps = self._storage.get_episodes(range(self._count)), 0
        for index in range(self._count):
            with naming(where := self._place(index)):
                self._check_size(index)
                episode = next(stored)
                terminal = bool(np.any(episode["terminations"][-1:]))
                if np.any(episode["terminations"][:-1]):
                    terminal = False  # Some tasks flag each success, and go on to the time limit.
                steps += len(episode["actions"])
            yield Episode(
                where, episode["observations"], episode["actions"], episode["rewards"], terminal
            )
        if steps != self._steps:
            raise UserError(f"{self.path} holds {steps:,} steps, but its metadata {self._steps:,}")

    def _place(self, index: int) -> str:
        folder, is_hdf5 = self._storage.data_path, self._storage.FORMAT == "hdf5"
        return f"{folder / HDF5_FILE}, episode {index}" if is_hdf5 else str(folder / str(index))

    def _check_size(self, index: int) -> None:
        if self._storage.FORMAT == "hdf5":
            with h5py.File(self._storage.data_path / HDF5_FILE, "r") as file:
                check_group(group := own_group(file, f"episode_{index}"))
                steps = len(group["rewards"])
        else:
            steps = next(self._storage.get_episode_metadata([index]))["total_steps"]
        check_bytes(steps * sum(map(math.prod, self.observation_shape.values())), "it")

    def environment(self) -> Values:
        """Only an ID that is registered already, and Gymnasium's own wrappers: no import."""
        if said := self.recording:
            is_safe = "domain" in said or (
                _is_known(said.get("env")) and "env_wrappers" not in said
            )
            names = ("domain", "task", "env", "env_kwargs") if is_safe else ()
            return {name: said[name] for name in names if name in said}
        text = self._metadata.get("eval_env_spec") or self._metadata.get("env_spec")
        with naming(self._storage.data_path / METADATA):
            return _settings(json.loads(text)) if text else {}


def _is_known(env_id: Any) -> bool:
    """The two IDs that stand for old gym environments import what their arguments name."""
    return env_id in gymnasium.registry and not env_id.startswith("GymV")


def _settings(spec: Values) -> Values:
    if not _is_known(spec["id"]):
        raise UserError(f"its environment {spec['id']!r} is not registered; give --env module:ID")
    usual = gymnasium.registry[spec["id"]]
    kwargs = {
        name: value
        for name, value in spec["kwargs"].items()
        if name != "render_mode" and (name, value) not in usual.kwargs.items()
    }
    if (limit := spec["max_episode_steps"]) not in (None, usual.max_episode_steps):
        kwargs["max_episode_steps"] = limit
    wrappers = []
    for wrapper in spec["additional_wrappers"][len(usual.additional_wrappers) :]:
        module, _, name = wrapper["entry_point"].partition(":")
        is_stock = module.startswith("gymnasium.wrappers") and name in gymnasium.wrappers.__all__
        if is_stock and name in _ONLOOKERS:
            continue
        # A wrapper that normalises has statistics, which are not stored.
        if not is_stock or name.startswith("Normalize") or wrapper["kwargs"] is None:
            raise UserError(f"its wrapper {name!r} cannot be made again; give --env and wrappers")
        wrappers.append(f"gymnasium.wrappers:{name} {json.dumps(wrapper['kwargs'])}")
    return {"env": spec["id"], "env_kwargs": kwargs, "env_wrappers": wrappers}
