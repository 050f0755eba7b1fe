"""Acting on the first step of a fresh plan: the cross-entropy method, scored by a latent model."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from worldagent.actions.kind import ActionKind, Distribution
from worldagent.agent.policies import recalled
from worldagent.config.schema import PinnedConfig, PlannerConfig
from worldagent.nets.networks import ModelNetworks
from worldagent.nets.transition import TransitionModel
from worldagent.types import Carry, LatentModel, LatentState, Policy, Tensors

MIN_STD = 0.05
# Scored by the model alone, plans exploit its errors and do worse than the actor.
CRITIC_SHARE = 0.5


@dataclass(frozen=True)
class Planner:
    """The actor seeds the search, and the critics value a plan's start and its end."""

    model: LatentModel
    actions: ActionKind
    actor: Callable[[Tensor], Distribution]
    critics: Callable[[Tensor, Tensor], Tensor]
    config: PlannerConfig
    discount: float
    pinned: PinnedConfig

    def plan(self, state: LatentState, generator: torch.Generator) -> Tensor:
        """The mean [T, A] of the best plans from one state."""
        config, pinned = self.config, self.pinned
        proposals = self._propose(_tile(state, pinned.planner_actor_samples), generator)
        mean = proposals.mean(0)
        std = torch.full_like(mean, pinned.planner_initial_std)
        starts = _tile(state, len(proposals) + config.samples)
        for _ in range(pinned.planner_rounds):
            drawn = self.actions.around(mean, std, config.samples, generator)
            plans = torch.cat([proposals, drawn])
            first_value = self.critics(self.model.features(starts), plans[:, 0]).mean(0)
            scores = self._predict_return(starts, plans).lerp(first_value, CRITIC_SHARE)
            elites = select_elites(plans, scores, min(pinned.planner_elites, config.samples))
            mean, std = fit_elites(elites, MIN_STD)
        return mean

    def _propose(self, state: LatentState, generator: torch.Generator) -> Tensor:
        """The actor's own plans, [N, T, A]."""
        actions = [self.actor(self.model.features(state)).sample(generator)[0]]
        while len(actions) < self.config.horizon:
            state = self.model.step(state, actions[-1])[0]
            actions.append(self.actor(self.model.features(state)).sample(generator)[0])
        return torch.stack(actions, dim=1)

    def _predict_return(self, state: LatentState, plans: Tensor) -> Tensor:
        total, weight = plans.new_zeros(len(plans)), plans.new_ones(len(plans))
        for action in plans.unbind(1):
            state, reward, continues = self.model.step(state, action)
            total = total + weight * reward
            weight = weight * self.discount * continues
        features = self.model.features(state)
        return total + weight * self.critics(features, self.actor(features).mode()).mean(0)


def _tile(state: LatentState, count: int) -> LatentState:
    memory = tuple(part.expand(count, -1) for part in state.memory)
    return LatentState(state.latent.expand(count, -1), memory)


@dataclass(frozen=True)
class PlanningPolicy(Policy):
    """Shows the model its last `warmup` real steps or the whole episode, as in training."""

    networks: ModelNetworks
    planner: Planner
    warmup: int
    explore: bool
    bf16: bool

    def act(self, observation: Tensors, carry: Carry, is_first: Tensor) -> tuple[Tensor, Carry]:
        latent, model = self.networks.encoder.encode(observation), self.networks.transition
        arrive = recalled if model.recall else self._warmed_up
        with torch.autocast(latent.device.type, torch.bfloat16, enabled=self.bf16):
            state, carry = arrive(model, latent, carry, is_first)
            plans = [
                self.planner.plan(_row(state, row), own) for row, own in enumerate(carry.random)
            ]
        nearest = self.planner.actions.nearest
        action = nearest(torch.stack([plan[0] for plan in plans]))
        if self.explore:
            # The actor's own noise, which the temperature keeps at the target entropy.
            choices = self.networks.actor(model.features(state))
            action = nearest(action + choices.draw(carry.random) - choices.mode())
        return action, carry._replace(action=action)

    def _warmed_up(
        self, model: TransitionModel, latent: Tensor, carry: Carry, is_first: Tensor
    ) -> tuple[LatentState, Carry]:
        """It carries [N, warmup + 1, ...] latents, the actions that led to them, and validity."""
        newest = {
            "latents": latent,
            "actions": carry.action.to(latent),
            "valid": latent.new_ones(len(latent)),
        }
        memory = {}
        for name, value in newest.items():
            blank = value.new_zeros(len(value), self.warmup + 1, *value.shape[1:])
            earlier = carry.memory.get(name, blank)[:, 1:].to(value)
            memory[name] = torch.cat([earlier, value[:, None]], 1)
        memory["valid"][is_first, :-1] = 0
        latents, actions, valid = (each.transpose(0, 1) for each in memory.values())
        return model.observe(latents, actions[1:], valid[:-1]), carry._replace(memory=memory)


def _row(state: LatentState, row: int) -> LatentState:
    return LatentState(state.latent[row, None], tuple(part[row, None] for part in state.memory))


def select_elites(candidates: Tensor, scores: Tensor, count: int) -> Tensor:
    """Those with the highest scores [N], the best first."""
    return candidates[scores.topk(count).indices]


def fit_elites(elites: Tensor, min_std: float) -> tuple[Tensor, Tensor]:
    """The mean and std of the next candidates."""
    mean = elites.mean(0)
    return mean, (elites - mean).square().mean(0).sqrt().clamp(min=min_std)
