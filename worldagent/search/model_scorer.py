"""Scores candidates inside the world model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from worldagent.config.schema import SearchConfig
from worldagent.models.networks import ModelNetworks
from worldagent.models.searched import SmallPolicies
from worldagent.policies.planner import CRITIC_SHARE
from worldagent.types import LatentState

EXAM_STARTS = 512


@dataclass(frozen=True)
class ModelScorer:
    """Scores as the planner does, but the candidate itself chooses the action at the horizon."""

    networks: ModelNetworks
    policies: SmallPolicies
    starts: LatentState
    config: SearchConfig
    discount: float
    generator: torch.Generator
    bf16: bool
    env_steps = 0

    def score(self, weights: Tensor) -> Tensor:
        rows = torch.randint(
            len(self.starts.latent), [self.config.starts], generator=self.generator
        )
        return self.score_from(rows, weights)

    def score_from(self, rows: Tensor, weights: Tensor) -> Tensor:
        return self._roll_out(rows, len(weights), partial(self.policies, weights))

    def examine(self, members: Tensor) -> float:
        rows = torch.arange(min(EXAM_STARTS, len(self.starts.latent)))
        return self._roll_out(rows, 1, partial(self.policies.together, members)).item()

    def predicted_return(self, members: Tensor, agent_steps: float) -> float:
        """That of an episode which earns, at every step, the steady reward that the score means."""
        steady = torch.tensor(self.examine(members) * (1 - self.discount))
        return self.networks.reward_scale.undo(steady).item() * agent_steps

    @torch.no_grad()
    def _roll_out(self, rows: Tensor, count: int, act: Callable[[Tensor], Tensor]) -> Tensor:
        """Scores [count]. All policies go through the model together, as count x rows."""
        rows = rows.repeat(count)
        state = LatentState(self.starts.latent[rows], tuple(m[rows] for m in self.starts.memory))
        total, weight = torch.zeros(len(rows)), torch.ones(len(rows))

        def choose(state: LatentState) -> Tensor:
            return act(state.latent.unflatten(0, (count, -1))).flatten(0, -2)

        with torch.autocast("cpu", torch.bfloat16, enabled=self.bf16):
            action = choose(state)
            first_value = self.networks.critics(state.latent, action).mean(0)
            for _ in range(self.config.horizon):
                state, reward, continues = self.networks.transition.step(state, action)
                total, weight = total + weight * reward, weight * self.discount * continues
                action = choose(state)
            total = total + weight * self.networks.critics(state.latent, action).mean(0)
        return total.lerp(first_value, CRITIC_SHARE).unflatten(0, (count, -1)).mean(1)
