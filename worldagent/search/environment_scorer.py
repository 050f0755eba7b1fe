"""Scores candidates by real episodes."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from worldagent.models.networks import Networks
from worldagent.models.searched import SmallPolicies
from worldagent.seeds import derive_seed
from worldagent.types import Env

SURVEY_LATENTS = 1024


class EnvironmentScorer:
    """A candidate is worth one episode's return."""

    def __init__(self, env: Env, networks: Networks, policies: SmallPolicies, seed: int) -> None:
        self._env = env
        self._networks = networks
        self._policies = policies
        self._seed = seed
        self._trials = 0
        self.env_steps = 0

    def score(self, weights: Tensor) -> Tensor:
        self._trials += 1
        seed = derive_seed(self._seed, "search trial", self._trials)
        return torch.tensor([self._return_of(each[None], seed) for each in weights])

    def examine(self, members: Tensor) -> float:
        return self._return_of(members, derive_seed(self._seed, "search exam"))

    def survey(self) -> Tensor:
        """Latents [N, Z] under random actions, in place of a replay's."""
        latents: list[Tensor] = []
        random = np.random.default_rng(derive_seed(self._seed, "search survey"))

        def act(latent: Tensor) -> Tensor:
            latents.append(latent)
            return torch.tensor(random.uniform(-1, 1, (1, *(self._env.action_space.shape or ()))))

        while len(latents) < SURVEY_LATENTS:
            self._play(act, int(random.integers(2**31)))
        return torch.cat(latents)

    def _return_of(self, members: Tensor, seed: int) -> float:
        return self._play(lambda latent: self._policies.together(members, latent), seed)

    @torch.no_grad()
    def _play(self, act: Callable[[Tensor], Tensor], seed: int) -> float:
        obs, _ = self._env.reset(seed=seed)
        total, over = 0.0, False
        while not over:
            action = act(self._networks.encode(obs[None]))[0].numpy()
            obs, reward, terminated, truncated, info = self._env.step(action)
            self.env_steps += info["env_steps"]
            total, over = total + float(reward), terminated or truncated
        return total
