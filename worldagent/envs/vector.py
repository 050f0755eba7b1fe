"""A user's Gymnasium vector environment, under any of its three ways to reset."""

from collections.abc import Mapping
from functools import cache, partial
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import iterate

from worldagent.actions import kind_of
from worldagent.config.resolve import action_repeat
from worldagent.config.schema import Config
from worldagent.envs.environments import (
    Environments,
    FrameStacks,
    Outcome,
    finite,
    first_picture,
    numbers_in,
    steps_per_second,
)
from worldagent.envs.gymnasium_envs import checked_info, one_number, users_code
from worldagent.envs.images import checked_frame
from worldagent.envs.senses import Senses
from worldagent.errors import UserError
from worldagent.types import Observation, Spec


class VectorEnvironments(Environments):
    """All step at once, and most begin their next episode by themselves, with no seed.

    Its first observation waits in `_fresh` until `reset` asks for it.
    """

    can_repeat = False
    senses: Senses

    def __init__(self, env: VectorEnv[Any, Any, Any], config: Config) -> None:
        if action_repeat(config) > 1 or config.env_workers:
            raise UserError(
                "a vector environment does its own stepping, so it takes no action_repeat or "
                "env_workers; for those, let env_fn make one environment, and set envs"
            )
        self.env, self._config, self.members = env, config, []
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        renders = env.render_mode == "rgb_array"
        self.senses = Senses.of(env.single_observation_space, config, can_render=renders)
        if self.senses.renders and self._mode == AutoresetMode.SAME_STEP:
            raise UserError("with SAME_STEP resets, render() never shows an episode's last frame")
        self.fps, self.can_render = steps_per_second(env), renders or bool(self.senses.images)
        self.latest = [{} for _ in range(env.num_envs)]
        self._stacks: dict[int, FrameStacks] = {}
        self._unscaled: dict[int, Observation] = {}
        self._lengths = [0] * env.num_envs
        self.abandon()
        self.reset(0, seed=0)
        parts = {name: part.shape for name, part in self.latest[0].items()}
        actions = kind_of(env.single_action_space, config.pinned.action_bounds)
        self.spec = Spec(parts, actions, senses=self.senses.stored())
        self.step({})
        self.abandon()

    def abandon(self) -> None:
        self._fresh: dict[int, Observation] = {}
        self._ended: set[int] = set()

    def can_reset(self, index: int) -> bool:
        return not (index in self._ended and self._mode == AutoresetMode.NEXT_STEP)

    def reset(self, index: int, seed: int) -> int:
        if index not in self._fresh:  # All begin, or else those that have ended.
            starting = self._ended or set(range(len(self)))
            mask = np.array([each in starting for each in range(len(self))])
            with users_code():
                obs, _ = self.env.reset(
                    seed=seed, options={"reset_mask": mask} if self._ended else None
                )
            seen = self._read(obs)
            self._fresh |= {each: seen[each] for each in starting}
            self._ended = set()
        self._stacks[index], self._lengths[index] = FrameStacks(self._config.pixels), 0
        self._show(index, self._fresh.pop(index))
        return 0

    def step(self, actions: Mapping[int, np.ndarray]) -> dict[int, Outcome]:
        """One that has no action takes a neutral one, of which nothing is kept."""
        kind, everyone = self.spec.actions, range(len(self))
        if self._ended and self._mode == AutoresetMode.DISABLED:
            self.reset(min(self._ended), seed=0)  # It may not be stepped as it is.
        own = [kind.to_env(finite(actions.get(each, np.zeros(kind.size)))) for each in everyone]
        with users_code():
            obs, rewards, terminated, truncated, infos = self.env.step(np.stack(own))
        seen, infos, outcomes = self._read(obs), checked_info(infos), {}
        self._fresh = {index: seen[index] for index in self._ended}
        ended = {index for index in everyone if terminated[index] or truncated[index]}
        resets_at_once = self._mode == AutoresetMode.SAME_STEP
        self._ended = set() if resets_at_once else ended
        for index in actions:
            last, info = seen[index], _own_info(infos, index)
            self._lengths[index] += 1
            over = index in ended or self._lengths[index] >= self._config.time_limit
            if over and index not in self._ended:  # At our own time limit, it just goes on.
                self._fresh[index] = last
            if index in ended and resets_at_once:
                if "final_obs" not in info:
                    raise UserError("with SAME_STEP resets, info must hold final_obs")
                last = self.senses.read(info["final_obs"], self.env.render)
                info = _own_info(infos.get("final_info", {}), index)
            self._show(index, last)
            reward = one_number(rewards[index], "reward")
            outcomes[index] = Outcome(reward, bool(terminated[index]), over, 1, 0, numbers_in(info))
        return outcomes

    def _read(self, obs: Any) -> list[Observation]:
        frames = cache(self._frames)
        with users_code():
            each_own = list(iterate(self.env.observation_space, obs))
        return [
            self.senses.read(own, partial(lambda index: frames()[index], index))
            for index, own in enumerate(each_own)
        ]

    def _frames(self) -> Any:
        with users_code():
            return self.env.render()

    def _show(self, index: int, unscaled: Observation) -> None:
        self._unscaled[index] = unscaled
        self.latest[index] = self._stacks[index].push(unscaled)

    def render(self) -> np.ndarray:
        if self.env.render_mode == "rgb_array":
            return checked_frame(self._frames()[0]).copy()
        return checked_frame(first_picture(self._unscaled[0]))

    def close(self) -> None:
        if not self.env.closed:
            self.env.close()


def _own_info(infos: Mapping[str, Any], index: int) -> dict[str, Any]:
    """Each entry has a value for every environment, and `_name` says which of those are meant."""
    return {
        name: values[index]
        for name, values in infos.items()
        if not name.startswith("_")
        and len(getattr(values, "shape", ()))
        and (f"_{name}" not in infos or infos[f"_{name}"][index])
    }
