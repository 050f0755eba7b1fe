"""A conditional U-Net over short sequences (Chi et al., 2023)."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional


class ResidualBlock(nn.Module):
    """Two convolutions over time. Between them, the condition scales and shifts each channel."""

    def __init__(self, inputs: int, outputs: int, condition_size: int) -> None:
        super().__init__()
        self.first = _convolution(inputs, outputs)
        self.modulation = nn.Linear(condition_size, 2 * outputs)
        self.second = _convolution(outputs, outputs)
        self.skip = nn.Identity() if inputs == outputs else nn.Conv1d(inputs, outputs, 1)

    def forward(self, values: Tensor, condition: Tensor) -> Tensor:
        scale, shift = self.modulation(condition)[..., None].chunk(2, dim=1)
        return self.second(self.first(values) * (1 + scale) + shift) + self.skip(values)


class UNet(nn.Module):
    """From [B, size, T] and a condition [B, C] to [B, size, T], for any T."""

    def __init__(self, size: int, channels: Sequence[int], condition_size: int) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            ResidualBlock(*sizes, condition_size) for sizes in pairwise([size, *channels])
        )
        self.up = nn.ModuleList(
            ResidualBlock(coarse + fine, fine, condition_size)
            for coarse, fine in pairwise(reversed(channels))
        )
        self.output = nn.Conv1d(channels[0], size, 1)

    def forward(self, values: Tensor, condition: Tensor) -> Tensor:
        levels: list[Tensor] = []
        for block in self.down:
            halved = functional.avg_pool1d(values, 2, ceil_mode=True) if levels else values
            values = block(halved, condition)
            levels.append(values)
        for block, fine in zip(self.up, reversed(levels[:-1]), strict=True):
            doubled = values.repeat_interleave(2, dim=-1)[..., : fine.shape[-1]]
            values = block(torch.cat([doubled, fine], dim=1), condition)
        return self.output(values)


def _convolution(inputs: int, outputs: int) -> nn.Module:
    groups = math.gcd(outputs, outputs // 2, 4)  # of at least two channels each
    return nn.Sequential(
        nn.Conv1d(inputs, outputs, 3, padding=1), nn.GroupNorm(groups, outputs), nn.Mish()
    )
