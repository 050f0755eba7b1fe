"""Steps one environment and fills replay."""

from dataclasses import asdict, dataclass

import numpy as np
import torch

from worldagent.data.replay import Replay
from worldagent.errors import notify
from worldagent.seeds import derive_seed
from worldagent.types import Env, Policy, StateDict


@dataclass
class Counts:
    env_steps: int = 0
    agent_steps: int = 0
    episodes: int = 0  # begun
    physics_errors: int = 0


class Collector:
    """An episode in progress is saved as its seed and actions, and restored by acting again."""

    def __init__(self, env: Env, policy: Policy, replay: Replay, seed: int) -> None:
        self._env = env
        self._policy = policy
        self._replay = replay
        self._seed = seed
        self.counts = Counts()
        self._obs: np.ndarray | None = None  # None between episodes
        self._actions: list[np.ndarray] = []
        self._return = 0.0

    @property
    def is_between_episodes(self) -> bool:
        return self._obs is None

    def step(self) -> float | None:
        """Take one agent step. If that ends the episode, give its return."""
        action = self._policy.act(self._begin_episode() if self._obs is None else self._obs)
        obs, reward, terminated, truncated, info = self._env.step(action)
        self.counts.agent_steps += 1
        self.counts.env_steps += info["env_steps"]
        if errors := info.get("physics_errors", 0):
            self.counts.physics_errors += errors  # What a diverged step shows is not worth keeping.
        else:
            self._replay.add(action, float(reward), obs, terminal=terminated)
        self._actions.append(action)
        self._return += float(reward)
        self._obs = None if terminated or truncated else obs
        return self._return if self._obs is None else None

    def _begin_episode(self) -> np.ndarray:
        self.counts.episodes += 1
        obs, info = self._env.reset(seed=self._episode_seed())
        self._policy.reset(derive_seed(self._episode_seed(), "policy"))
        self.counts.physics_errors += info.get("physics_errors", 0)
        self._replay.start_episode(obs)
        self._actions, self._return = [], 0.0
        return obs

    def _episode_seed(self) -> int:
        return derive_seed(self._seed, "training episode", self.counts.episodes)

    def state_dict(self) -> StateDict:
        episode = None
        if self._obs is not None:
            actions, obs = torch.tensor(np.stack(self._actions)), torch.tensor(self._obs)
            episode = {"actions": actions, "obs": obs, "return": self._return}
        return {
            "counts": asdict(self.counts),
            "policy": self._policy.state_dict(),
            "episode": episode,
        }

    def load_state_dict(self, state: StateDict) -> None:
        self.counts = Counts(**state["counts"])
        self._policy.load_state_dict(state["policy"])
        if episode := state["episode"]:
            self._actions, self._return = list(episode["actions"].numpy()), episode["return"]
            self._obs = self._act_again()
            if self._obs is None or not np.array_equal(self._obs, episode["obs"].numpy()):
                self._obs = None
                notify(
                    "The environment did not repeat the episode in progress, so a new one begins."
                )

    def _act_again(self) -> np.ndarray | None:
        obs, _ = self._env.reset(seed=self._episode_seed())
        for action in self._actions:
            obs, _, terminated, truncated, _ = self._env.step(action)
            if terminated or truncated:
                return None
        return obs
