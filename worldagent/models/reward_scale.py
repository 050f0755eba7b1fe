"""Brings any environment's rewards into the range that the critics' bins cover."""

import torch
from torch import Tensor, nn

MAX_REWARD = 4.0


class RewardScale(nn.Module):
    """Maps the largest reward magnitude known or seen so far to MAX_REWARD."""

    magnitude: Tensor

    def __init__(self, known_bound: float) -> None:
        super().__init__()
        self.register_buffer("magnitude", torch.tensor(max(float(known_bound), 1e-20)))

    def track(self, reward: Tensor) -> None:
        self.magnitude.clamp_(min=reward.abs().max())

    def forward(self, reward: Tensor) -> Tensor:
        return reward / self.magnitude * MAX_REWARD

    def undo(self, scaled: Tensor) -> Tensor:
        return scaled / MAX_REWARD * self.magnitude
