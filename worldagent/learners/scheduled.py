"""The settings that losses read and that may change between updates."""

from typing import NamedTuple

import torch
from torch import Tensor

from worldagent.config.resolve import discount
from worldagent.config.schedule import value_at
from worldagent.config.schema import Config


class Scheduled(NamedTuple):
    """Scalar tensors: a Python float would be baked into the compiled update."""

    discount: Tensor
    club_weight: Tensor
    target_entropy: Tensor
    imagination_weight: Tensor

    @classmethod
    def at(cls, config: Config, steps: int, device: torch.device) -> "Scheduled":
        schedules = (
            discount(config),
            config.encoder.club_weight,
            config.sac.target_entropy,
            config.imagination.weight,
        )
        return cls(*(torch.tensor(value_at(each, steps), device=device) for each in schedules))
