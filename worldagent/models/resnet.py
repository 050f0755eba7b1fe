"""A small residual encoder with GroupNorm, for larger frames."""

import math

from torch import Tensor, nn

from worldagent.config.schema import EncoderConfig
from worldagent.models.encoder import PixelEncoder

LAST_SIDE = 6  # Blocks are added until the maps are no larger.


class ResNetEncoder(PixelEncoder):
    @staticmethod
    def whole_side(config: EncoderConfig, size: int) -> int:
        return size + size % 2

    @staticmethod
    def layers(config: EncoderConfig, side: int) -> tuple[list[nn.Module], int]:
        blocks: list[nn.Module] = []
        while side > LAST_SIDE:
            blocks.append(ResidualBlock(config.channels))
            side = math.ceil(side / 2)
        return blocks, side


class ResidualBlock(nn.Module):
    """Halves the side."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        groups = math.gcd(channels, 4)
        self.shortcut = nn.Conv2d(channels, channels, kernel_size=1, stride=2)
        self.change = nn.Sequential(
            nn.Conv2d(channels, channels, kernel_size=3, stride=2, padding=1),
            nn.GroupNorm(groups, channels),
            nn.ReLU(),
            nn.Conv2d(channels, channels, kernel_size=3, padding=1),
            nn.GroupNorm(groups, channels),
        )

    def forward(self, maps: Tensor) -> Tensor:
        return self.shortcut(maps) + self.change(maps)
