"""The built-in image encoders besides the default: lip, plain, resnet and palette."""

import math
from itertools import count

import torch
from torch import Tensor, nn
from torch.nn import functional

from worldagent.config.schema import EncoderConfig
from worldagent.nets.encoders import (
    GAIN,
    PATCH,
    ConvolutionalEncoder,
    MergingEncoder,
    PatchEncoder,
    cut_patches,
    frame_mixing,
)
from worldagent.types import Shape

LAST_SIDE = 6  # Residual blocks are added until the maps are no larger.
MAX_LOGIT = 12  # of a position's importance
# Of the palette.
TABLE_BITS = 12
WIDTH = 32
MIN_POOLED_SIDE = 24  # px


class ImportancePoolingEncoder(MergingEncoder):
    """It pools neighbouring patches by how much each matters, in place of joining them."""

    @staticmethod
    def layers(config: EncoderConfig, side: int) -> tuple[list[nn.Module], int]:
        widen = nn.Conv2d(config.channels, 2 * config.channels, kernel_size=1)
        return [nn.Sequential(ImportancePooling(config.channels), widen)], side // 2


class ImportancePooling(nn.Module):
    """Local importance pooling (Gao et al., 2019): a weighted mean of 3 x 3, at a stride of 2."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.logits = nn.Conv2d(channels, channels, kernel_size=1)

    def forward(self, maps: Tensor) -> Tensor:
        weights = (MAX_LOGIT * self.logits(maps).float().sigmoid()).exp()
        weighted, total = (
            functional.avg_pool2d(each, 3, stride=2, padding=1)
            for each in (maps * weights, weights)
        )
        return weighted / total


class PlainEncoder(ConvolutionalEncoder):
    """Overlapping convolutions, as in DrQ-v2."""

    @staticmethod
    def whole_side(config: EncoderConfig, size: int) -> int:
        field, jump = 4, 2  # in px: what one output sees, and how far apart outputs are
        for stride in config.strides:
            field, jump = field + 2 * jump, jump * stride
        # Strides that would leave nothing stay an error.
        return size + (field - size) % jump if size >= field else size

    @staticmethod
    def first_layer(shape: Shape, channels: int) -> tuple[nn.Module, int]:
        stack, height, _, colours = shape
        return StackConvolution(stack, colours, channels), height // 2 - 1

    @staticmethod
    def layers(config: EncoderConfig, side: int) -> tuple[list[nn.Module], int]:
        layers: list[nn.Module] = []
        for stride in config.strides:
            layers.append(nn.Conv2d(config.channels, config.channels, kernel_size=3, stride=stride))
            side = (side - 3) // stride + 1
        return layers, side


class StackConvolution(nn.Conv2d):
    """Convolves the newest frame and the differences between frames."""

    mixing: Tensor

    def __init__(self, stack: int, colours: int, channels: int) -> None:
        super().__init__(stack * colours, channels, kernel_size=4, stride=2)
        self.register_buffer("mixing", frame_mixing(stack)[..., None, None, None], persistent=False)

    def forward(self, input: Tensor) -> Tensor:
        """From uint8 [B, stack, height, width, colours]."""
        batch, stack, height, width, colours = input.shape
        # Channels-last would interleave the frames byte by byte, which costs as much as the
        # convolution. So whole rows are interleaved, and pairs of pixels act as channels.
        rows = input[:, :, :, : width // 2 * 2].transpose(1, 2).float() - 128  # exact in bf16
        image = rows.reshape(batch, height * stack, -1, 2 * colours).permute(0, 3, 1, 2)
        by_frame = (self.weight.unflatten(1, (stack, 1, colours)) * self.mixing).sum(1)
        kernel = by_frame.permute(0, 3, 1, 4, 2).reshape(-1, 4 * stack, 2, 2 * colours)
        return functional.conv2d(image, kernel.permute(0, 3, 1, 2), self.bias, (2 * stack, 1))


class ResNetEncoder(PlainEncoder):
    """Residual blocks with GroupNorm, for larger frames."""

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


class PaletteEncoder(ConvolutionalEncoder):
    """It first learns which colours matter, for frames with a busy background."""

    @staticmethod
    def whole_side(config: EncoderConfig, size: int) -> int:
        return next(side for side in count(size) if side % (PATCH * _pool(side)) == 0)

    @staticmethod
    def first_layer(shape: tuple[int, ...], channels: int) -> tuple[nn.Module, int]:
        embedding = PaletteEmbedding(shape, channels)
        return embedding, shape[1] // embedding.pool // PATCH

    @staticmethod
    def layers(config: EncoderConfig, side: int) -> tuple[list[nn.Module], int]:
        return PatchEncoder.layers(config, side)

    def feature_maps(self, obs: Tensor) -> list[Tensor]:
        """The first are the scores of each frame's pixels."""
        embedding = self.convolutions[0]
        assert isinstance(embedding, PaletteEmbedding)
        return [embedding.palette(obs), *super().feature_maps(obs)]


def _pool(side: int) -> int:
    return max(1, side // MIN_POOLED_SIDE)


class PaletteEmbedding(nn.Linear):
    """Reads each patch of the newest frame's scores, and of their differences.

    Scores are averaged down, not pixels: a thin limb would take on the background's colour.
    """

    mixing: Tensor

    def __init__(self, shape: tuple[int, ...], channels: int) -> None:
        stack, side, _, colours = shape
        super().__init__(stack * PATCH**2, channels)
        self.palette = Palette(colours)
        self.pool = _pool(side)
        mixing = 255 * GAIN * frame_mixing(stack)  # Scores span 1, where pixels span 255.
        self.register_buffer("mixing", mixing[..., None], persistent=False)

    def forward(self, input: Tensor) -> Tensor:
        """From uint8 [B, stack, height, width, colours] to [B, channels, rows, columns]."""
        by_frame = (self.weight.unflatten(1, (len(self.mixing), 1, -1)) * self.mixing).sum(1)
        scores = functional.avg_pool2d(self.palette(input), self.pool)
        patches = cut_patches(scores[..., None])
        return functional.linear(patches, by_frame.flatten(1), self.bias).permute(0, 3, 1, 2)


class Palette(nn.Module):
    """From pixels [..., colours] to how much each matters, [...] in (0, 1).

    A small network scores a table of colours, and the many pixels only look theirs up.
    """

    table: Tensor

    def __init__(self, colours: int) -> None:
        super().__init__()
        self.bits = min(8, TABLE_BITS // colours)
        centres = (torch.arange(2**self.bits) + 0.5) * 2 ** (8 - self.bits)
        table = torch.cartesian_prod(*[centres] * colours).reshape(-1, colours)
        self.register_buffer("table", table, persistent=False)
        self.layers = nn.Sequential(
            nn.Linear(colours, WIDTH),
            nn.ReLU(),
            nn.Linear(WIDTH, WIDTH),
            nn.ReLU(),
            nn.Linear(WIDTH, 1),
        )

    def score(self, colours: Tensor) -> Tensor:
        # The two gains let it draw a sharp border around a colour early in a run.
        logits: Tensor = self.layers(3 * (colours / 128 - 1))[..., 0]
        return (2 * logits.float()).sigmoid()

    def forward(self, pixels: Tensor) -> Tensor:
        if pixels.requires_grad:  # Saliency needs a slope, which a table lacks.
            return self.score(pixels)
        index, *levels = (pixels.int() // 2 ** (8 - self.bits)).unbind(-1)
        for level in levels:
            index = index * 2**self.bits + level
        # Unlike indexing, gather sums its gradient in a fixed order on any number of threads.
        return self.score(self.table).gather(0, index.flatten().long()).view(index.shape)
