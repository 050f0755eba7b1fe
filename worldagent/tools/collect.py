"""Records a run's episodes in Dreamer's layout."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from worldagent.agent.policies import NoisyPolicy, RandomPolicy
from worldagent.data.formats import Dataset
from worldagent.data.formats.arrays import SUFFIXES
from worldagent.data.formats.recording import (
    Recording,
    first_difference,
    read_recording,
    recording_of,
    write_recording,
)
from worldagent.envs.environments import Environments, stack_observations
from worldagent.envs.images import MAX_COLOURS
from worldagent.envs.make import QUICK_VIDEO
from worldagent.errors import UserError
from worldagent.files import write_atomically
from worldagent.machine import torch_threads
from worldagent.runs.folder import RunFolder
from worldagent.seeds import derive_seed
from worldagent.training.evaluation import play
from worldagent.training.trained import TrainedAgent
from worldagent.types import IMAGE, Observation, Policy


def collect(
    agent: TrainedAgent, out: Path, episodes: int, *, noise: float, at_random: bool
) -> Iterator[float]:
    """Gives each episode's return once its file is whole. Episodes already in `out` stay."""
    config, actions = agent.config, agent.spec.actions
    policy = RandomPolicy(actions) if at_random else agent.policy()
    policy = NoisyPolicy(policy, actions, noise) if noise else policy
    agent.require_outside(out)
    with ExitStack() as resources:
        envs = resources.enter_context(
            closing(agent.make_environments(QUICK_VIDEO, held_out=False))
        )
        recording = recording_of(config, envs.spec.actions)
        _check_folder(out, recording)
        resources.enter_context(RunFolder(out).locked())
        resources.enter_context(torch_threads(1))
        write_recording(out, recording)
        numbers = (path.name.partition("-")[0] for path in out.glob("*.npz"))
        start = 1 + max((int(number) for number in numbers if number.isdecimal()), default=-1)
        for index in range(start, start + episodes):
            seed = derive_seed(config.seed, "collected episode", index)
            seen, arrays = _record(envs, policy, seed, as_rendered=bool(config.domain))
            if index == start > 0:
                _check_shapes(out, seen)
            # Dreamer's loaders read the number of rows from the end of the name.
            name = f"{index:06d}-{seed}-{len(arrays['reward'])}.npz"
            with write_atomically(out / name) as file:
                np.savez_compressed(file, allow_pickle=False, **_named(seen), **arrays)
            yield float(arrays["reward"].sum())


def _check_folder(out: Path, recording: Recording) -> None:
    if out.exists() and not out.is_dir():
        raise UserError(f"--out must name a folder, and {out} is a file")
    earlier = read_recording(out)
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


def _record(
    envs: Environments, policy: Policy, seed: int, *, as_rendered: bool
) -> tuple[Observation, dict[str, np.ndarray]]:
    """dm_control's frames are kept as rendered, before they are averaged down."""
    seen, rows, images = [], [], envs.spec.images
    for _, observation, taken, outcome in play(envs, policy, [seed]):
        newest = {name: part[-1] if name in images else part for name, part in observation.items()}
        seen.append(envs.members[0].unscaled if as_rendered else newest)
        rows.append((taken, np.float32(outcome.reward), outcome.terminal))
    action, reward, terminal = map(np.stack, zip(*rows, strict=True))
    index = np.arange(len(rows))
    return stack_observations(seen), {
        "action": action,
        "reward": reward,
        "discount": (~terminal).astype(np.float32),
        "is_first": index == 0,
        "is_last": index == index[-1],
        "is_terminal": terminal,
    }
