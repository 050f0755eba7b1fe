"""From observations to a Gaussian over latents."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from worldagent.config.schema import EncoderConfig
from worldagent.errors import UserError
from worldagent.models.layers import mlp
from worldagent.types import Gaussian

STATE_LIMIT = 10  # in standard deviations


class Encoder(nn.Module):
    """Maps observations [B, ...] to a Gaussian over latents [B, latent_size]."""

    latent_size: int

    def track(self, obs: Tensor) -> None:
        """See a training batch, for any statistics that are not learned by gradient."""

    def feature_maps(self, obs: Tensor) -> list[Tensor]:
        """Each convolution's output, [B, channels, height, width]."""
        return []


def frame_mixing(stack: int) -> Tensor:
    """[stack, stack]: to the doubled differences between neighbouring frames, and the newest.

    Scaling and differencing are linear, so they are folded into a first layer's few weights
    and never computed on the pixels.
    """
    frames = torch.eye(stack)
    return torch.cat([2 * frames.diff(dim=0), frames[-1:]]) / 255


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


class PixelEncoder(Encoder):
    def __init__(self, shape: tuple[int, ...], config: EncoderConfig, latent_size: int) -> None:
        super().__init__()
        self.latent_size = latent_size
        stack, size, _, colours = shape
        self.padding = self.whole_side(config, size) - size if config.whole_frame else 0
        padded = (stack, size + self.padding, size + self.padding, colours)
        first, side = self.first_layer(padded, config.channels)
        others, side = self.layers(config, side)
        self.convolutions = nn.ModuleList([first, *others])
        if side < 1:
            raise UserError(f"encoder.strides leaves nothing of a frame of {shape[1]} px")
        self.head = mlp(side * side * config.channels, config.hidden_size, 2 * latent_size)
        for part, gain in ((self.convolutions, math.sqrt(2)), (self.head, 1)):
            for layer in part.modules():
                if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
                    nn.init.orthogonal_(layer.weight, gain)
                    nn.init.zeros_(layer.bias)

    @staticmethod
    def whole_side(config: EncoderConfig, size: int) -> int:
        """The least side, from `size` up, of which the layers leave no row or column over."""
        field, jump = 4, 2  # in px: what one output sees, and how far apart outputs are
        for stride in config.strides:
            field, jump = field + 2 * jump, jump * stride
        # Strides that would leave nothing stay an error.
        return size + (field - size) % jump if size >= field else size

    def pad(self, obs: Tensor) -> Tensor:
        if not self.padding:
            return obs
        return functional.pad(obs, (0, 0, 0, self.padding, 0, self.padding))

    @staticmethod
    def first_layer(shape: tuple[int, ...], channels: int) -> tuple[nn.Module, int]:
        """The one that reads stacks of `shape`, and its maps' side."""
        stack, height, _, colours = shape
        return StackConvolution(stack, colours, channels), height // 2 - 1

    @staticmethod
    def layers(config: EncoderConfig, side: int) -> tuple[list[nn.Module], int]:
        """Those after the first layer, whose maps have `side`; and their last maps' side."""
        layers: list[nn.Module] = []
        for stride in config.strides:
            layers.append(nn.Conv2d(config.channels, config.channels, kernel_size=3, stride=stride))
            side = (side - 3) // stride + 1
        return layers, side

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
        mean, spread = self.head(features).float().chunk(2, dim=-1)
        return Gaussian(functional.layer_norm(mean, [self.latent_size]), 2 * spread.tanh() - 3)


class StateEncoder(Encoder):
    """The identity, on states standardised by the statistics of all batches so far."""

    batches: Tensor
    mean: Tensor
    variance: Tensor
    std_floor: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.latent_size = size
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
        rare = len(obs) // 16
        low, high = obs.sort(0).values[[rare, -1 - rare]]
        reach = STATE_LIMIT * (self.variance.sqrt() if self.batches else high - low)
        centre = self.mean if self.batches else (low + high) / 2
        cut = obs.clamp(low.minimum(centre - reach), high.maximum(centre + reach))
        return cut.where(reach > 0, obs)  # What has never moved has no measure yet.

    def forward(self, obs: Tensor) -> Gaussian:
        std = (self.variance.sqrt() + self.std_floor).float()
        standardised = ((obs - self.mean) / std).clamp(-STATE_LIMIT, STATE_LIMIT)
        return Gaussian(standardised, torch.full_like(standardised, -math.inf))
