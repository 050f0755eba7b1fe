"""Writes a run's episodes as a Minari data set."""

import copy
import dataclasses
import re
import shutil
from collections.abc import Generator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

from worldagent.data.formats import minari_sets
from worldagent.data.formats.recording import write_recording
from worldagent.envs.environments import AnyEnv, space_of
from worldagent.envs.gymnasium_envs import CheckedEnv
from worldagent.errors import UserError
from worldagent.runs.folder import RunFolder
from worldagent.tools.collect import Played, Recorder
from worldagent.types import IMAGE

Steps = dict[str, Any]  # an episode, by the names of Minari's buffer


def collect_minari(recorder: Recorder, out: Path, episodes: int) -> Generator[float]:
    """A Gymnasium env's own steps or, where the pictures are rendered, the agent's.

    Minari adds to its file in place, so the set gets its name only once it has been closed.
    """
    library, envs = minari_sets.library(), recorder.envs
    if out.exists() and (not out.is_dir() or any(out.glob("[!.]*"))):
        raise UserError(f"{out} is not an empty folder: choose another --out")
    (member,), tape = envs.members, None
    action_space = member.env.action_space
    if envs.senses and not envs.senses.renders:
        member.env = tape = Tape(member.env)
    with RunFolder(out).locked():
        partial = out.absolute() / ".partial"  # Minari fails on a relative path.
        shutil.rmtree(partial, ignore_errors=True)
        storage, is_whole = None, False
        try:
            for index in range(episodes):
                played = recorder.play(index)
                space, steps = tape.episode() if tape else _agent_steps(played, recorder)
                is_whole = False
                if storage is None:
                    spec = _env_spec(tape, recorder.config.time_limit) if tape else None
                    storage = library.MinariStorage.new(
                        partial, space, action_space, spec, jpeg_encoding=False
                    )
                    storage.update_metadata(_metadata(out))
                storage.update_episodes([library.EpisodeBuffer(seed=played.seed, **steps)])
                is_whole = True
                yield float(played.reward.sum())
        finally:
            if is_whole:
                if not tape:
                    write_recording(out, recorder.recording)
                partial.rename(out / "data")


class Tape(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Keeps the latest episode as the env gave it."""

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**options)
        self._seen, self._steps = [copy.deepcopy(observation)], list[tuple[Any, ...]]()
        return observation, info

    def step(self, action: Any) -> Any:
        taken, outcome = np.copy(action), self.env.step(action)
        self._seen.append(copy.deepcopy(outcome[0]))
        self._steps.append((taken, *outcome[1:4]))
        return outcome

    def episode(self) -> tuple[spaces.Space[Any], Steps]:
        space, names = self.observation_space, ("actions", "rewards", "terminations", "truncations")
        blank: Any = create_empty_array(space, len(self._seen))
        seen = concatenate(space, self._seen, blank)
        columns = map(np.array, zip(*self._steps, strict=True))
        return space, dict(zip(names, columns, strict=True), observations=seen)


def _agent_steps(played: Played, recorder: Recorder) -> tuple[spaces.Space[Any], Steps]:
    seen = {name.removeprefix(f"{IMAGE}_"): part for name, part in played.seen.items()}
    space = spaces.Dict({name: space_of(part[0]) for name, part in seen.items()})
    terminal, to_env = played.terminal[1:], recorder.envs.spec.actions.to_env
    return space, {
        "observations": seen,
        "actions": np.stack([to_env(action) for action in played.action[1:]]),
        "rewards": played.reward[1:],
        "terminations": terminal,
        "truncations": ~terminal & (np.arange(len(terminal)) == len(terminal) - 1),
    }


def _env_spec(env: AnyEnv, time_limit: int) -> Any:
    """Of the user's own env, without the wrappers that check and cut it here."""
    while not isinstance(env, CheckedEnv):
        assert isinstance(env, gymnasium.Wrapper)
        env = env.env
    spec = env.env.spec
    assert spec
    limit = min(spec.max_episode_steps or time_limit, time_limit)
    if callable(maker := spec.entry_point):  # Minari stores text.
        maker = f"{maker.__module__}:{getattr(maker, '__qualname__', '')}"
    return dataclasses.replace(spec, max_episode_steps=limit, entry_point=maker)


def _metadata(out: Path) -> dict[str, str]:
    """Minari's IDs are paths below its root, and end in a version."""
    place, root = out.resolve(), minari_sets.root().resolve()
    name = place.relative_to(root).as_posix() if root in place.parents else place.name
    name = re.sub(r"[^-\w/]", "_", name)
    return {
        "dataset_id": name if re.search(r".-v\d+$", name) else f"{name}-v0",
        "minari_version": version("minari"),
        "algorithm_name": f"worldagent {version('worldagent')}",
    }
