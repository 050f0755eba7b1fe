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
from worldagent.envs.environments import Environments
from worldagent.envs.make import QUICK_VIDEO
from worldagent.errors import UserError
from worldagent.files import write_atomically
from worldagent.machine import torch_threads
from worldagent.runs.folder import RunFolder
from worldagent.seeds import derive_seed
from worldagent.training.rollout import play
from worldagent.training.trained import TrainedAgent
from worldagent.types import Policy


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
        recording = recording_of(config, envs.spec.actions.bounds)
        _check_folder(out, recording)
        resources.enter_context(RunFolder(out).locked())
        resources.enter_context(torch_threads(1))
        write_recording(out, recording)
        numbers = (path.name.partition("-")[0] for path in out.glob("*.npz"))
        start = 1 + max((int(number) for number in numbers if number.isdecimal()), default=-1)
        for index in range(start, start + episodes):
            seed = derive_seed(config.seed, "collected episode", index)
            arrays = _record(envs, policy, seed, as_rendered=bool(config.domain))
            if index == start > 0:
                _check_shape(out, arrays["image" if agent.spec.images else "observation"])
            # Dreamer's loaders read the number of rows from the end of the name.
            name = f"{index:06d}-{seed}-{len(arrays['reward'])}.npz"
            with write_atomically(out / name) as file:
                np.savez_compressed(file, allow_pickle=False, **arrays)
            yield float(arrays["reward"].sum())


def _check_folder(out: Path, recording: Recording) -> None:
    if out.exists() and not out.is_dir():
        raise UserError(f"--out must name a folder, and {out} is a file")
    earlier = read_recording(out)
    if earlier is None and any(path.suffix in SUFFIXES for path in out.glob("[!.]*")):
        raise UserError(f"{out} holds files that collect did not write: choose another --out")
    if earlier and (difference := first_difference(earlier, recording)):
        raise UserError(f"{out} holds episodes whose {difference}: choose another --out")


def _check_shape(out: Path, observations: np.ndarray) -> None:
    if (earlier := Dataset(str(out)).observation_shape) != observations.shape[1:]:
        raise UserError(
            f"{out} holds observations of shape {earlier}, not {observations.shape[1:]}: "
            "choose another --out"
        )


def _record(
    envs: Environments, policy: Policy, seed: int, *, as_rendered: bool
) -> dict[str, np.ndarray]:
    """dm_control's frames are kept as rendered, before they are averaged down."""
    rows, (part,) = [], envs.spec.parts
    for _, observation, taken, outcome in play(envs, policy, [seed]):
        seen = observation[part]
        if part in envs.spec.images:
            seen = envs.members[0].unscaled[part] if as_rendered else seen[-1]
        rows.append((seen, taken, np.float32(outcome.reward), outcome.terminal))
    seen, action, reward, terminal = map(np.stack, zip(*rows, strict=True))
    index = np.arange(len(rows))
    return {
        "image" if seen.ndim > 2 else "observation": seen,
        "action": action,
        "reward": reward,
        "discount": (~terminal).astype(np.float32),
        "is_first": index == 0,
        "is_last": index == index[-1],
        "is_terminal": terminal,
    }
