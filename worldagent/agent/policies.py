"""Ways to act, on a batch of environments. The planner has its own module."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from worldagent.actions.kind import ActionKind
from worldagent.nets.networks import HeadNetworks, ModelNetworks
from worldagent.nets.transition import TransitionModel
from worldagent.types import Carry, LatentState, Observation, Policy, Tensors


@dataclass(frozen=True)
class ActorPolicy(Policy):
    """Samples the actor when it explores, and otherwise takes the mode."""

    networks: ModelNetworks
    explore: bool

    def act(self, observation: Tensors, carry: Carry, is_first: Tensor) -> tuple[Tensor, Carry]:
        features, model = self.networks.encoder.encode(observation), self.networks.transition
        if model.recall:
            state, carry = recalled(model, features, carry, is_first)
            features = model.features(state)
        choices = self.networks.actor(features)
        action = choices.draw(carry.random) if self.explore else choices.mode()
        return action, carry._replace(action=action)


def recalled(
    model: TransitionModel, latent: Tensor, carry: Carry, is_first: Tensor
) -> tuple[LatentState, Carry]:
    """The state at `latent`. The GRU reads the last step only now, with its action's noise."""
    memory = model.core.blank_memory(latent)
    if carry.memory:
        last = model.begin(carry.memory["latent"].to(latent), carry.memory["gru"].to(latent))
        memory = model(last, carry.action.to(latent)).state.memory[0]
        memory = memory.masked_fill(is_first[:, None].to(latent.device), 0)
    return model.begin(latent, memory), carry._replace(memory={"latent": latent, "gru": memory})


@dataclass(frozen=True)
class HeadPolicy(Policy):
    """Takes all the actions that a head gave before it looks again."""

    networks: HeadNetworks
    actions: ActionKind

    def act(self, observation: Tensors, carry: Carry, is_first: Tensor) -> tuple[Tensor, Carry]:
        head, encode = self.networks.head, self.networks.encoder.encode
        if head.executes == 1:
            action = self.actions.nearest(head.act(encode(observation), carry.random)[0])
            return action, carry._replace(action=action)
        count, size = carry.action.shape
        chunk = carry.memory.get("chunk", torch.zeros(count, head.executes, size)).clone()
        taken = carry.memory.get("taken", torch.zeros(count, dtype=torch.int64)) * ~is_first
        if spent := (taken == 0).nonzero()[:, 0].tolist():
            fresh = head.act(encode(observation)[spent], [carry.random[row] for row in spent])
            chunk[spent] = fresh.transpose(0, 1).cpu()
        action = self.actions.nearest(chunk[torch.arange(count), taken])
        return action, Carry(
            action, {"chunk": chunk, "taken": (taken + 1) % head.executes}, carry.random
        )


@dataclass(frozen=True)
class RandomPolicy(Policy):
    actions: ActionKind

    def act(self, observation: Tensors, carry: Carry, is_first: Tensor) -> tuple[Tensor, Carry]:
        action = self.actions.random(carry.random)
        return action, carry._replace(action=action)


@dataclass(frozen=True)
class NoisyPolicy(Policy):
    inner: Policy
    actions: ActionKind
    std: float

    def act(self, observation: Tensors, carry: Carry, is_first: Tensor) -> tuple[Tensor, Carry]:
        action, carry = self.inner.act(observation, carry, is_first)
        action = self.actions.perturb(action, self.std, carry.random)
        return action, carry._replace(action=action)


@torch.inference_mode()
def act_on_arrays(
    policy: Policy, observation: Observation, carry: Carry, is_first: Sequence[bool]
) -> tuple[np.ndarray, Carry]:
    tensors = {name: torch.tensor(part) for name, part in observation.items()}
    action, carry = policy.act(tensors, carry, torch.tensor(is_first))
    return action.cpu().numpy().copy(), carry
