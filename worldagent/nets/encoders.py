"""From observations to a Gaussian over latents: the encoder, and each part's default."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from worldagent.config.schema import Config, EncoderConfig
from worldagent.errors import UserError
from worldagent.nets.layers import mlp
from worldagent.types import Gaussian, Observation, Shape, Tensors

PATCH = 4  # px
GAIN = 4  # What is left of a frame without the mean frame is faint.
BATCHES_AVERAGED = 100
STATE_LIMIT = 10  # in standard deviations


class PartEncoder(nn.Module):
    """Maps one part of observations, [B, ...], to a Gaussian over [B, latent_size]."""

    def __init__(self, latent_size: int) -> None:
        super().__init__()
        self.latent_size = latent_size

    def track(self, obs: Tensor) -> None:
        """See a training batch, for any statistics that are not learned by gradient."""

    def feature_maps(self, obs: Tensor) -> list[Tensor]:
        """For TensorBoard: each convolution's output, [B, channels, height, width]."""
        return []


class Encoder(nn.Module):
    """Joins the parts' latents. The images' come first, and only they have noise."""

    anchor: Tensor  # lies on the encoder's device

    def __init__(
        self, images: Mapping[str, ImageEncoder], vectors: Mapping[str, PartEncoder]
    ) -> None:
        super().__init__()
        self.by_name: dict[str, PartEncoder] = {**images, **vectors}
        self.parts = nn.ModuleDict(self.by_name)
        self.latent_size = sum(each.latent_size for each in self.by_name.values())
        self.register_buffer("anchor", torch.empty(0), persistent=False)

    def forward(self, obs: Tensors) -> Gaussian:
        encoded = [encoder(obs[name]) for name, encoder in self.by_name.items()]
        if len(encoded) == 1:
            return Gaussian(*encoded[0])
        return Gaussian(*(torch.cat(each, -1) for each in zip(*encoded, strict=True)))

    def track(self, obs: Tensors) -> None:
        for name, encoder in self.by_name.items():
            encoder.track(obs[name])

    def encode(self, obs: Observation | Tensors) -> Tensor:
        """The mean latents [B, Z] of observations [B, ...] on any device."""
        device = self.anchor.device
        return self({name: torch.as_tensor(part, device=device) for name, part in obs.items()}).mean


class ImageEncoder(PartEncoder):
    """Its `forward` takes stacks [B, *shape], from 0 to 255, and ends with `self.gaussian`.

    `shape` is (stack, height, width, channels), with the newest frame last.
    """

    def __init__(self, shape: Shape, latent_size: int, config: Config) -> None:
        super().__init__(latent_size)

    def gaussian(self, outputs: Tensor) -> Gaussian:
        """From [B, 2 latent_size]. The mean is normalised, so that no loss gains by its size."""
        mean, spread = outputs.float().chunk(2, dim=-1)
        return Gaussian(functional.layer_norm(mean, [self.latent_size]), 2 * spread.tanh() - 3)


class ConvolutionalEncoder(ImageEncoder, ABC):
    """A first layer that reads the stack, convolutions, and a head."""

    widening = 1  # of the last maps, against encoder.channels

    def __init__(self, shape: Shape, latent_size: int, config: Config) -> None:
        super().__init__(shape, latent_size, config)
        settings, (stack, size, _, colours) = config.encoder, shape
        self.padding = self.whole_side(settings, size) - size if config.pinned.whole_frame else 0
        padded = (stack, size + self.padding, size + self.padding, colours)
        first, side = self.first_layer(padded, settings.channels)
        others, side = self.layers(settings, side)
        self.convolutions = nn.ModuleList([first, *others])
        if side < 1:
            raise UserError(f"encoder.strides leaves nothing of a frame of {size} px")
        features = side * side * settings.channels * self.widening
        self.head = mlp(features, settings.hidden_size, 2 * latent_size)
        for part, gain in ((self.convolutions, math.sqrt(2)), (self.head, 1)):
            for layer in part.modules():
                if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
                    nn.init.orthogonal_(layer.weight, gain)
                    nn.init.zeros_(layer.bias)

    @staticmethod
    @abstractmethod
    def whole_side(config: EncoderConfig, size: int) -> int:
        """The least side, from `size` up, of which the layers leave no row or column over."""

    @staticmethod
    @abstractmethod
    def first_layer(shape: Shape, channels: int) -> tuple[nn.Module, int]:
        """The one that reads stacks of `shape`, and its maps' side."""

    @staticmethod
    @abstractmethod
    def layers(config: EncoderConfig, side: int) -> tuple[list[nn.Module], int]:
        """Those after the first layer, whose maps have `side`; and their last maps' side."""

    def pad(self, obs: Tensor) -> Tensor:
        if not self.padding:
            return obs
        return functional.pad(obs, (0, 0, 0, self.padding, 0, self.padding))

    def feature_maps(self, obs: Tensor) -> list[Tensor]:
        return [maps.relu() for maps in self._responses(obs)]

    def _responses(self, obs: Tensor) -> list[Tensor]:
        responses: list[Tensor] = []
        for convolution in self.convolutions:
            responses.append(convolution(responses[-1].relu() if responses else self.pad(obs)))
        return responses

    def forward(self, obs: Tensor) -> Gaussian:
        # With a reshape after the ReLU, the compiler would store a mask for it, which is slow.
        features = self._responses(obs)[-1].permute(0, 2, 3, 1).flatten(1).relu()
        return self.gaussian(self.head(features))


class PatchEncoder(ConvolutionalEncoder):
    """It starts from patches, so that its first layer is one matrix product."""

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


class MergingEncoder(PatchEncoder):
    """Its second layer joins each 2 x 2 patches, and so is one matrix product too."""

    widening = 2

    @staticmethod
    def whole_side(config: EncoderConfig, size: int) -> int:
        return size + -size % (2 * PATCH)

    @staticmethod
    def layers(config: EncoderConfig, side: int) -> tuple[list[nn.Module], int]:
        return [PatchMerging(4 * config.channels, 2 * config.channels)], side // 2


class PatchMerging(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        """From [B, channels, 2 rows, 2 columns] to [B, out_features, rows, columns]."""
        squares = input.unflatten(3, (-1, 2)).unflatten(2, (-1, 2)).permute(0, 2, 4, 3, 5, 1)
        return super().forward(squares.flatten(3)).permute(0, 3, 1, 2)


class PatchEmbedding(nn.Linear):
    """Reads each patch of the newest frame, less the mean frame, and of the differences."""

    mixing: Tensor
    mean_patches: Tensor
    batches: Tensor
    word_order: Tensor

    def __init__(self, shape: tuple[int, ...], channels: int) -> None:
        grey = cut_patches(torch.full((1, *shape), 128.0))[0]
        super().__init__(grey.shape[-1], channels)
        self.register_buffer("mixing", GAIN * frame_mixing(shape[0])[..., None], persistent=False)
        self.register_buffer("mean_patches", grey)
        self.side = len(grey) * PATCH
        places = torch.arange(grey.numel()).view(1, shape[0], self.side, self.side, -1)
        self.register_buffer(
            "word_order", cut_patches(places).flatten()[::4] // 4, persistent=False
        )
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
        patches = self._cut(input).float() - self.mean_patches
        return functional.linear(patches, by_frame.flatten(1), self.bias).permute(0, 3, 1, 2)

    def _cut(self, stacks: Tensor) -> Tensor:
        """Moving four bytes at a time is many times as fast, but ONNX cannot express it."""
        if stacks.dtype != torch.uint8 or torch.compiler.is_exporting():
            return cut_patches(stacks)
        words = stacks[:, :, : self.side, : self.side].contiguous().flatten(1).view(torch.int32)
        ordered = words.gather(1, self.word_order.expand(len(words), -1))
        return ordered.view(torch.uint8).unflatten(1, self.mean_patches.shape)


def cut_patches(stacks: Tensor) -> Tensor:
    """[B, stack, height, width, colours] to [B, rows, columns, values]."""
    rows, columns = (side // PATCH for side in stacks.shape[2:4])
    lines = stacks[:, :, : rows * PATCH, : columns * PATCH].flatten(3)
    grid = lines.unflatten(3, (columns, -1)).unflatten(2, (rows, PATCH))
    return grid.permute(0, 2, 4, 1, 3, 5).flatten(3)


def frame_mixing(stack: int) -> Tensor:
    """[stack, stack]: to the doubled differences between neighbouring frames, and the newest.

    Scaling and differencing are linear, so they are folded into a first layer's few weights
    and never computed on the pixels.
    """
    frames = torch.eye(stack)
    return torch.cat([2 * frames.diff(dim=0), frames[-1:]]) / 255


class StateEncoder(PartEncoder):
    """The identity, on states standardised by the statistics of all batches so far."""

    batches: Tensor
    mean: Tensor
    variance: Tensor
    std_floor: Tensor

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.register_buffer("batches", torch.zeros((), dtype=torch.int64))
        self.register_buffer("mean", torch.zeros(size))
        # The square of a float32 need not be one.
        self.register_buffer("variance", torch.ones(size, dtype=torch.float64))
        self.register_buffer("std_floor", torch.tensor(1e-30))

    def track(self, obs: Tensor) -> None:
        obs = self._tamed(obs.double())
        self.batches += 1
        share = 1 / int(self.batches)
        self.mean.copy_(self.mean.double().lerp(obs.mean(0), share))
        self.variance.lerp_((obs - self.mean).square().mean(0), share)

    def _tamed(self, obs: Tensor) -> Tensor:
        """Cut what is both rare in the batch and far out, which would flatten all else for good."""
        rare, ranks = len(obs) // 16, obs.sort(0).values
        least, low, median, high, most = ranks[[0, rare, len(obs) // 2, -1 - rare, -1]]
        reach = STATE_LIMIT * (self.variance.sqrt() if self.batches else high - low)
        centre = self.mean if self.batches else (low + high) / 2
        # Replay may give one step several times, so copies of one value must fill half the batch.
        low, high = low.where(low > least, median), high.where(high < most, median)
        cut = obs.clamp(low.minimum(centre - reach), high.maximum(centre + reach))
        return cut.where(reach > 0, obs)  # What has never moved has no measure yet.

    def forward(self, obs: Tensor) -> Gaussian:
        std = (self.variance.sqrt() + self.std_floor).float()
        standardised = ((obs - self.mean) / std).clamp(-STATE_LIMIT, STATE_LIMIT)
        return Gaussian(standardised, torch.full_like(standardised, -math.inf))
