"""Brings any environment's rewards into the range that the critics' bins cover."""

import torch
from torch import Tensor, nn

from worldagent.types import REWARD_LIMIT

MAX_REWARD = 4.0
UNKNOWN = 1e-20


class RewardScale(nn.Module):
    """Maps a reward of `magnitude` to MAX_REWARD, and all to 0 until a magnitude is known."""

    magnitude: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("magnitude", torch.tensor(UNKNOWN))

    @property
    def is_known(self) -> Tensor:
        return self.magnitude > UNKNOWN

    def forward(self, reward: Tensor, continues: Tensor, max_value: float) -> Tensor:
        """Wild rewards are clipped. A terminal one stands for all that would follow, as a value."""
        limit = torch.where(continues > 0, REWARD_LIMIT * MAX_REWARD, max_value)
        return (reward / self.magnitude * MAX_REWARD).clamp(-limit, limit) * self.is_known

    def undo(self, scaled: Tensor) -> Tensor:
        return scaled / MAX_REWARD * self.magnitude
