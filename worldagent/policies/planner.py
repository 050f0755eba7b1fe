"""The cross-entropy method over action sequences, scored by a latent model."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from worldagent.config.schema import PlannerConfig
from worldagent.ops.distributions import SquashedNormal
from worldagent.ops.elites import draw_candidates, fit_elites, select_elites
from worldagent.types import LatentModel, LatentState

MIN_STD = 0.05
# Scored by the model alone, plans exploit its errors and do worse than the actor.
CRITIC_SHARE = 0.5


@dataclass(frozen=True)
class Planner:
    """The actor seeds the search, and the critics value a plan's start and its end."""

    model: LatentModel
    actor: Callable[[Tensor], SquashedNormal]
    critics: Callable[[Tensor, Tensor], Tensor]
    config: PlannerConfig
    discount: float

    def plan(self, state: LatentState, generator: torch.Generator) -> Tensor:
        """The mean [T, A] of the best plans from one state."""
        config = self.config
        proposals = self._propose(_tile(state, config.actor_samples), generator)
        mean = proposals.mean(0)
        std = torch.full_like(mean, config.initial_std)
        starts = _tile(state, config.actor_samples + config.samples)
        for _ in range(config.rounds):
            drawn = draw_candidates(mean, std, config.samples, generator)
            plans = torch.cat([proposals, drawn.clamp(-1, 1)])
            first_value = self.critics(starts.latent, plans[:, 0]).mean(0)
            scores = self._predict_return(starts, plans).lerp(first_value, CRITIC_SHARE)
            mean, std = fit_elites(select_elites(plans, scores, config.elites), MIN_STD)
        return mean

    def _propose(self, state: LatentState, generator: torch.Generator) -> Tensor:
        """The actor's own plans, [N, T, A]."""
        actions = [self.actor(state.latent).sample(generator)[0]]
        while len(actions) < self.config.horizon:
            state = self.model.step(state, actions[-1])[0]
            actions.append(self.actor(state.latent).sample(generator)[0])
        return torch.stack(actions, dim=1)

    def _predict_return(self, state: LatentState, plans: Tensor) -> Tensor:
        total, weight = plans.new_zeros(len(plans)), plans.new_ones(len(plans))
        for action in plans.unbind(1):
            state, reward, continues = self.model.step(state, action)
            total = total + weight * reward
            weight = weight * self.discount * continues
        return total + weight * self.critics(state.latent, self.actor(state.latent).mode()).mean(0)


def _tile(state: LatentState, count: int) -> LatentState:
    memory = tuple(part.expand(count, -1) for part in state.memory)
    return LatentState(state.latent.expand(count, -1), memory)
