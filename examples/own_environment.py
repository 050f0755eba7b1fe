"""Train on an environment of your own: python examples/own_environment.py"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

import worldagent

SIDE = 32
EPISODE_STEPS = 25


class Chase(gymnasium.Env[np.ndarray, np.ndarray]):
    """Steer the red spot onto the green one. The reward grows from 0 to 1 as they meet."""

    def __init__(self) -> None:
        self.observation_space = Box(0, 255, (SIDE, SIDE, 3), np.uint8)
        self.action_space = Box(-0.1, 0.1, (2,), np.float32)  # in frame widths a step

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        # Random numbers from np_random let a run repeat and resume exactly.
        self._spot, self._goal = self.np_random.uniform(0.1, 0.9, (2, 2))
        self._steps = 0
        return self._draw(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._spot = (self._spot + action).clip(0, 1)
        self._steps += 1
        reward = max(0.0, 1 - 2 * float(np.linalg.norm(self._spot - self._goal)))
        # Running out of time is a truncation, not a termination.
        return self._draw(), reward, False, self._steps == EPISODE_STEPS, {}

    def _draw(self) -> np.ndarray:
        grid = np.moveaxis(np.mgrid[0 : 1 : SIDE * 1j, 0 : 1 : SIDE * 1j], 0, -1)
        red, green = (
            np.exp(-np.square((grid - centre) / 0.1).sum(-1)) for centre in (self._spot, self._goal)
        )
        return (255 * np.stack([red, green, np.zeros_like(red)], -1)).astype(np.uint8)


def main() -> None:
    settings = {"steps": 8000, "eval": {"every": 2000}, "runtime": {"compile": False}}
    run = worldagent.train(worldagent.Config.model_validate(settings), env_fn=Chase)

    policy, env = worldagent.load(run), Chase()
    obs, _ = env.reset(seed=0)
    policy.reset()
    total = 0.0
    for _ in range(EPISODE_STEPS):
        obs, reward, *_ = env.step(policy.drive(obs))
        total += float(reward)
    print(f"A new episode earned {total:.1f} of at most {EPISODE_STEPS}. Videos: {run / 'videos'}")


if __name__ == "__main__":
    main()
