"""Random actions at first, then another policy's, with noise."""

import numpy as np

from worldagent.config.schedule import value_at
from worldagent.config.schema import ExploreConfig
from worldagent.seeds import derive_seed
from worldagent.types import Policy, StateDict


class ExploringPolicy:
    def __init__(
        self, inner: Policy, config: ExploreConfig, action_size: int, action_repeat: int
    ) -> None:
        self._inner = inner
        self._config = config
        self._action_size = action_size
        self._action_repeat = action_repeat
        self._agent_steps = 0
        self._random = np.random.default_rng(0)

    def reset(self, seed: int | None = None) -> None:
        self._inner.reset(seed)
        if seed is not None:
            self._random = np.random.default_rng(derive_seed(seed, "exploration"))

    def act(self, obs: np.ndarray) -> np.ndarray:
        if self._agent_steps < self._config.random_agent_steps:
            action = self._random.uniform(-1, 1, self._action_size)
        else:
            std = value_at(self._config.noise, self._agent_steps * self._action_repeat)
            action = self._inner.act(obs) + self._random.normal(0, std, self._action_size)
        self._agent_steps += 1
        return action.clip(-1, 1).astype(np.float32)

    def state_dict(self) -> StateDict:
        return {
            "inner": self._inner.state_dict(),
            "agent_steps": self._agent_steps,
            "random": self._random.bit_generator.state,
        }

    def load_state_dict(self, state: StateDict) -> None:
        self._inner.load_state_dict(state["inner"])
        self._agent_steps = state["agent_steps"]
        self._random.bit_generator.state = state["random"]
