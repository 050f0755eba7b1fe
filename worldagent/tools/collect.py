"""Plays a run's episodes for the record, and writes them in Dreamer's layout."""

from collections.abc import Generator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from worldagent.agent.policies import NoisyPolicy, RandomPolicy
from worldagent.config.settings import replace
from worldagent.data.formats import Dataset
from worldagent.data.formats.arrays import SUFFIXES
from worldagent.data.formats.recording import (
    Recording,
    first_difference,
    read_recording,
    recording_of,
    write_recording,
)
from worldagent.envs.environments import stack_observations
from worldagent.envs.images import MAX_COLOURS
from worldagent.envs.make import QUICK_VIDEO, make_environments
from worldagent.errors import UserError
from worldagent.files import write_atomically
from worldagent.machine import torch_threads
from worldagent.runs.folder import RunFolder
from worldagent.seeds import derive_seed
from worldagent.training.evaluation import play
from worldagent.training.trained import TrainedAgent
from worldagent.types import IMAGE, Observation


class Played(NamedTuple):
    """An episode's rows, aligned as in replay."""

    seed: int
    seen: Observation
    action: np.ndarray
    reward: np.ndarray
    terminal: np.ndarray


class Recorder:
    """`envs` are those on record. To film an agent on states, a second one repeats its actions."""

    def __init__(
        self,
        agent: TrainedAgent,
        resources: ExitStack,
        noise: float,
        at_random: bool,
        observation: str | None,
    ) -> None:
        policy = RandomPolicy(agent.spec.actions) if at_random else agent.policy()
        self._policy = NoisyPolicy(policy, agent.spec.actions, noise) if noise else policy
        self._acting = agent.make_environments(QUICK_VIDEO, held_out=False)
        self.config, self.envs = agent.config, resources.enter_context(closing(self._acting))
        if observation not in (None, self.config.observation):
            self.config = replace(self.config, {"observation": observation, "parts": ()})
            self.envs = resources.enter_context(closing(make_environments(self.config, 1)))
        self.recording = recording_of(self.config, self.envs.spec.actions)
        resources.enter_context(torch_threads(1))

    def play(self, index: int) -> Played:
        """dm_control's frames are kept as rendered, before they are averaged down."""
        seed, envs = derive_seed(self.config.seed, "collected episode", index), self.envs
        seen, rows, images = [], list[tuple[Any, ...]](), envs.spec.images
        for _, _, taken, outcome in play(self._acting, self._policy, [seed]):
            if envs is not self._acting and not rows:
                envs.reset(0, seed)
            elif envs is not self._acting and envs.step({0: taken})[0][:3] != outcome[:3]:
                raise UserError("cannot record pixels: a seed does not repeat this env's episodes")
            newest = {n: part[-1] if n in images else part for n, part in envs.latest[0].items()}
            seen.append(envs.members[0].unscaled if self.config.domain else newest)
            rows.append((taken, np.float32(outcome.reward), outcome.terminal))
        return Played(seed, stack_observations(seen), *map(np.stack, zip(*rows, strict=True)))


def collect(recorder: Recorder, out: Path, episodes: int) -> Generator[float]:
    """Gives each episode's return once its file is whole. Episodes already in `out` stay."""
    _check_folder(out, recorder.recording)
    with RunFolder(out).locked():
        write_recording(out, recorder.recording)
        numbers = (path.name.partition("-")[0] for path in out.glob("*.npz"))
        start = 1 + max((int(number) for number in numbers if number.isdecimal()), default=-1)
        for index in range(start, start + episodes):
            played = recorder.play(index)
            if index == start > 0:
                _check_shapes(out, played.seen)
            # Dreamer's loaders read the number of rows from the end of the name.
            name = f"{index:06d}-{played.seed}-{len(played.reward)}.npz"
            with write_atomically(out / name) as file:
                np.savez_compressed(file, allow_pickle=False, **_arrays(played))
            yield float(played.reward.sum())


def _check_folder(out: Path, recording: Recording) -> None:
    if out.exists() and not out.is_dir():
        raise UserError(f"--out must name a folder, and {out} is a file")
    earlier = read_recording(out)
    if (out / "data").is_dir() and earlier:
        raise UserError(f"{out} holds a Minari data set: choose another --out")
    if earlier is None and any(path.suffix in SUFFIXES for path in out.glob("[!.]*")):
        raise UserError(f"{out} holds files that collect did not write: choose another --out")
    if earlier and (difference := first_difference(earlier, recording)):
        raise UserError(f"{out} holds episodes whose {difference}: choose another --out")


def _check_shapes(out: Path, seen: Observation) -> None:
    shapes = {name: part.shape[1:] for name, part in seen.items()}
    if (earlier := Dataset(str(out)).observation_shape) != shapes:
        raise UserError(
            f"{out} holds observations of shape {earlier}, not {shapes}: choose another --out"
        )


def _named(seen: Observation) -> Observation:
    """As Dreamer names them, where its layout can hold them."""
    (name, part), *others = seen.items()
    if others or (name == IMAGE and part.shape[-1] > MAX_COLOURS):
        return {f"observation.{name}": part for name, part in seen.items()}
    return {"image" if name == IMAGE else "observation": part}


def _arrays(played: Played) -> dict[str, np.ndarray]:
    index = np.arange(len(played.reward))
    return _named(played.seen) | {
        "action": played.action,
        "reward": played.reward,
        "discount": (~played.terminal).astype(np.float32),
        "is_first": index == 0,
        "is_last": index == index[-1],
        "is_terminal": played.terminal,
    }
