"""An encoder that starts from patches, so that its first layer is one matrix product."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from worldagent.config.schema import EncoderConfig
from worldagent.models.encoder import PixelEncoder, frame_mixing

PATCH = 4  # px
GAIN = 4  # What is left of a frame without the mean frame is faint.
BATCHES_AVERAGED = 100


class PatchEncoder(PixelEncoder):
    @staticmethod
    def whole_side(config: EncoderConfig, size: int) -> int:
        return size + -size % PATCH

    @staticmethod
    def first_layer(shape: tuple[int, ...], channels: int) -> tuple[nn.Module, int]:
        return PatchEmbedding(shape, channels), shape[1] // PATCH

    @staticmethod
    def layers(config: EncoderConfig, side: int) -> tuple[list[nn.Module], int]:
        return [nn.Conv2d(config.channels, config.channels, kernel_size=3)], side - 2

    def track(self, obs: Tensor) -> None:
        embedding = self.convolutions[0]
        assert isinstance(embedding, PatchEmbedding)
        embedding.track(self.pad(obs))


class PatchEmbedding(nn.Linear):
    """Reads each patch of the newest frame, less the mean frame, and of the differences."""

    mixing: Tensor
    mean_patches: Tensor
    batches: Tensor

    def __init__(self, shape: tuple[int, ...], channels: int) -> None:
        grey = cut_patches(torch.full((1, *shape), 128.0))[0]
        super().__init__(grey.shape[-1], channels)
        self.register_buffer("mixing", GAIN * frame_mixing(shape[0])[..., None], persistent=False)
        self.register_buffer("mean_patches", grey)
        self.register_buffer("batches", torch.zeros((), dtype=torch.int64))

    def track(self, obs: Tensor) -> None:
        """The mean frame settles early and then stays, since the weights adapt to it."""
        if self.batches < BATCHES_AVERAGED:
            self.batches += 1
            mean = obs.float().mean((0, 1), keepdim=True).expand_as(obs[:1])
            self.mean_patches.lerp_(cut_patches(mean)[0], 1 / self.batches)

    def forward(self, input: Tensor) -> Tensor:
        """From uint8 [B, stack, height, width, colours] to [B, channels, rows, columns]."""
        by_frame = (self.weight.unflatten(1, (len(self.mixing), 1, -1)) * self.mixing).sum(1)
        patches = cut_patches(input).float() - self.mean_patches
        return functional.linear(patches, by_frame.flatten(1), self.bias).permute(0, 3, 1, 2)


def cut_patches(stacks: Tensor) -> Tensor:
    """[B, stack, height, width, colours] to [B, rows, columns, values]."""
    rows, columns = (side // PATCH for side in stacks.shape[2:4])
    lines = stacks[:, :, : rows * PATCH, : columns * PATCH].flatten(3)
    # Moving four bytes at a time is ten times as fast, but ONNX cannot express it.
    in_words = stacks.dtype == torch.uint8 and not torch.compiler.is_exporting()
    if in_words:
        lines = lines.contiguous().view(torch.int32)
    grid = lines.unflatten(3, (columns, -1)).unflatten(2, (rows, PATCH))
    patches = grid.permute(0, 2, 4, 1, 3, 5).flatten(3)
    return patches.contiguous().view(torch.uint8) if in_words else patches
