"""The networks that a run keeps for acting and planning."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn

from worldagent.models.actor import Actor
from worldagent.models.critics import TwinCritics
from worldagent.models.encoder import Encoder
from worldagent.models.heads import PolicyHead
from worldagent.models.reward_scale import RewardScale
from worldagent.models.transition import TransitionModel


@dataclass(frozen=True)
class Networks:
    """Not a Module, so that learners can share it without each owning its parameters."""

    encoder: Encoder

    def as_module(self) -> nn.ModuleDict:
        return nn.ModuleDict(vars(self))

    @property
    def device(self) -> torch.device:
        return next(chain(self.encoder.parameters(), self.encoder.buffers())).device

    def encode(self, obs: np.ndarray) -> Tensor:
        """The mean latents [B, Z] of observations [B, ...]."""
        latent: Tensor = self.encoder(torch.tensor(obs, device=self.device)).mean
        return latent


@dataclass(frozen=True)
class ModelNetworks(Networks):
    transition: TransitionModel
    actor: Actor
    critics: TwinCritics
    reward_scale: RewardScale


@dataclass(frozen=True)
class HeadNetworks(Networks):
    """What imitation and search leave: a policy on the encoder, with no model or critics."""

    head: PolicyHead


@contextmanager
def frozen(module: nn.Module) -> Iterator[None]:
    """Let gradients pass through `module` without computing any for its parameters."""
    module.requires_grad_(False)
    try:
        yield
    finally:
        module.requires_grad_(True)
