"""The networks that a run keeps for acting and planning."""

import torch
from torch import nn

from worldagent.nets.actor_critic import Actor, RewardScale, TwinCritics
from worldagent.nets.encoders import Encoder
from worldagent.nets.heads import PolicyHead
from worldagent.nets.transition import TransitionModel


class Networks(nn.Module):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder

    @property
    def device(self) -> torch.device:
        return self.encoder.anchor.device


class ModelNetworks(Networks):
    def __init__(
        self, encoder: Encoder, transition: TransitionModel, actor: Actor, critics: TwinCritics
    ) -> None:
        super().__init__(encoder)
        self.transition = transition
        self.actor = actor
        self.critics = critics
        self.reward_scale = RewardScale()


class HeadNetworks(Networks):
    """What imitation and search leave: a policy on the encoder, with no model or critics."""

    def __init__(self, encoder: Encoder, head: PolicyHead) -> None:
        super().__init__(encoder)
        self.head = head
