"""Two tasks that a stack of three frames cannot solve, and their fully observed twins.

PYTHONPATH=benchmarks worldagent train --env memory_tasks:Cue-v0 --config memory
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from worldagent import Config
from worldagent.envs.make import as_gymnasium, make_environments

Step = tuple[np.ndarray, float, bool, bool, dict[str, Any]]


class Cue(gymnasium.Env[np.ndarray, np.ndarray]):
    """One frame shows a goal on a line. From 20 steps later, five actions are paid for its place.

    Each pays 1 at the goal and 0 from 0.5 away, so the best return is 5, and a blind one about 1.7.
    """

    WAIT, PAID = 20, 5
    observation_space = Box(0, 255, (16, 16, 3), np.uint8)
    action_space = Box(-1, 1, (1,), np.float32)

    def __init__(self, render_mode: str | None = None, observed: bool = False) -> None:
        self._stays = observed

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._goal, self._time = self.np_random.uniform(-1, 1), 0
        return self._look(), {}

    def step(self, action: np.ndarray) -> Step:
        nearness = max(0.0, 1 - 4 * float(action[0] - self._goal) ** 2)
        reward, self._time = nearness * (self._time >= self.WAIT), self._time + 1
        return self._look(), reward, self._time == self.WAIT + self.PAID, False, {}

    def _look(self) -> np.ndarray:
        frame = np.zeros((16, 16, 3), np.uint8)
        if self._time == 0 or self._stays:
            frame[..., 0] = 255 * np.exp(-(((np.linspace(-1.2, 1.2, 16) - self._goal) / 0.2) ** 2))
        frame[..., 2] = 255 * (self._time >= self.WAIT)
        return frame


class Flicker(gymnasium.Env[np.ndarray, np.ndarray]):
    """cartpole-swingup's agent steps, with half of the frames black."""

    observation_space = Box(0, 255, (32, 32, 3), np.uint8)
    action_space = Box(-1, 1, (1,), np.float32)

    def __init__(self, render_mode: str | None = None, observed: bool = False) -> None:
        self._lost = 0 if observed else 0.5
        self._env = as_gymnasium(make_environments(Config(domain="cartpole", task="swingup"), 1))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        return self._seen(self._env.reset(seed=int(self.np_random.integers(2**31)))[0]), {}

    def step(self, action: np.ndarray) -> Step:
        stack, reward, terminated, truncated, _ = self._env.step(action)
        return self._seen(stack), float(reward), terminated, truncated, {}

    def _seen(self, stack: np.ndarray) -> np.ndarray:
        return np.asarray(stack[-1] * (self.np_random.random() >= self._lost))

    def close(self) -> None:
        self._env.close()


gymnasium.register("Cue-v0", f"{__name__}:Cue", max_episode_steps=Cue.WAIT + Cue.PAID)
gymnasium.register("Flicker-v0", f"{__name__}:Flicker")
