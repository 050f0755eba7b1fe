"""Actions in [-1, 1], repeated."""

from numbers import Real
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from worldagent.errors import RunError, UserError

# Some simulators write "unbounded" as 1e10.
MAX_ACTION_BOUND = 1e9
MAX_FRAME_SECONDS = 1  # Nobody watches a building's hourly steps in real time.


class RepeatedUnitActions(gymnasium.Wrapper[Any, np.ndarray, Any, np.ndarray]):
    """Maps a flat action in [-1, 1] onto the env's bounds, repeats it and sums the rewards.

    The repeat stops where the episode ends; `info["env_steps"]` says how many steps it took.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], repeat: int) -> None:
        super().__init__(env)
        self._space = _checked(env.action_space)
        self._repeat = repeat
        low, high = self._space.low.astype(np.float64), self._space.high.astype(np.float64)
        self.action_bounds = [low.tolist(), high.tolist()]
        self._centre, self._radius = (high + low) / 2, (high - low) / 2
        self.action_space = Box(-1, 1, (low.size,), np.float32)
        self.metadata = env.metadata | {"render_fps": _steps_per_second(env) / repeat}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not np.isfinite(action).all():
            raise RunError("the policy gave an action that is not finite")
        space = self._space
        scaled = self._centre + self._radius * np.reshape(action, space.shape)
        scaled = np.asarray(scaled.clip(space.low, space.high), space.dtype)
        total, env_steps = 0.0, 0
        while True:
            obs, reward, terminated, truncated, info = self.env.step(scaled.copy())
            total += np.asarray(reward, np.float64).item()
            env_steps += 1
            if terminated or truncated or env_steps == self._repeat:
                break
        if not abs(total) < 1e30:
            raise UserError(f"the environment gave a reward of {total}; rewards must be finite")
        return obs, total, bool(terminated), bool(truncated), info | {"env_steps": env_steps}


def _steps_per_second(env: gymnasium.Env[Any, Any]) -> float:
    """In simulated time. `render_fps` is often only the pace of a window, as on Pendulum."""
    declared = env.metadata.get("render_fps") or 0
    dt = getattr(env.unwrapped, "dt", None)
    # A dt that fits twice into a declared frame is that of the physics inside a step.
    if (
        isinstance(dt, Real)
        and 0 < float(dt) <= MAX_FRAME_SECONDS
        and not 0 < float(dt) * declared <= 0.5
    ):
        return 1 / float(dt)
    return float(declared or 30)


def _checked(space: gymnasium.Space[Any]) -> Box:
    if not isinstance(space, Box) or not np.issubdtype(space.dtype, np.floating):
        raise UserError(
            f"the action space is {space}; worldagent needs continuous actions in a Box"
        )
    if max(np.abs(space.low).max(), np.abs(space.high).max()) > MAX_ACTION_BOUND:
        raise UserError(f"the action space {space} is unbounded; worldagent needs finite bounds")
    return space
