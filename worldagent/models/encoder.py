"""From observations to a Gaussian over latents."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from worldagent.config.schema import EncoderConfig
from worldagent.models.layers import mlp
from worldagent.types import Gaussian


class Encoder(nn.Module):
    """Maps observations [B, ...] to a Gaussian over latents [B, latent_size]."""

    latent_size: int

    def track(self, obs: Tensor) -> None:
        """See a training batch, for any statistics that are not learned by gradient."""

    def feature_maps(self, obs: Tensor) -> list[Tensor]:
        """Each convolution's output, [B, channels, height, width]."""
        return []


class StackConvolution(nn.Conv2d):
    """Convolves the newest frame and the doubled differences between neighbouring frames.

    Scaling and differencing are linear, so they are folded into the small weight tensor
    and never computed on the pixels.
    """

    mixing: Tensor

    def __init__(self, stack: int, colours: int, channels: int) -> None:
        super().__init__(stack * colours, channels, kernel_size=4, stride=2)
        frames = torch.eye(stack)
        mixing = torch.cat([2 * frames.diff(dim=0), frames[-1:]]) / 255
        self.register_buffer("mixing", torch.kron(mixing, torch.eye(colours)), persistent=False)

    def forward(self, input: Tensor) -> Tensor:
        """From uint8 [B, stack, height, width, colours]."""
        channels_last = input.permute(0, 2, 3, 1, 4).flatten(3).permute(0, 3, 1, 2)
        weight = (self.weight[:, :, None] * self.mixing[:, :, None, None]).sum(1)
        # bf16 holds these whole numbers exactly.
        return functional.conv2d(channels_last.float() - 128, weight, self.bias, self.stride)


class PixelEncoder(Encoder):
    def __init__(self, shape: tuple[int, ...], config: EncoderConfig, latent_size: int) -> None:
        super().__init__()
        stack, height, _, colours = shape
        channels = config.channels
        self.latent_size = latent_size
        self.convolutions = nn.ModuleList(
            [
                StackConvolution(stack, colours, channels),
                nn.Conv2d(channels, channels, kernel_size=3, stride=2),
                nn.Conv2d(channels, channels, kernel_size=3, stride=1),
            ]
        )
        side = (height // 2 - 2) // 2 - 2
        self.head = mlp(side * side * channels, config.hidden_size, 2 * latent_size)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
                gain = math.sqrt(2) if isinstance(layer, nn.Conv2d) else 1
                nn.init.orthogonal_(layer.weight, gain)
                nn.init.zeros_(layer.bias)

    def feature_maps(self, obs: Tensor) -> list[Tensor]:
        maps = [obs]
        for convolution in self.convolutions:
            maps.append(convolution(maps[-1]).relu())
        return maps[1:]

    def forward(self, obs: Tensor) -> Gaussian:
        features = self.feature_maps(obs)[-1].permute(0, 2, 3, 1).flatten(1)
        mean, spread = self.head(features).float().chunk(2, dim=-1)
        return Gaussian(functional.layer_norm(mean, [self.latent_size]), 2 * spread.tanh() - 3)


class StateEncoder(Encoder):
    """The identity, on states standardised by the statistics of all batches so far."""

    batches: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.latent_size = size
        self.register_buffer("batches", torch.zeros((), dtype=torch.int64))
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("variance", torch.ones(size))

    def track(self, obs: Tensor) -> None:
        self.batches += 1
        share = 1 / self.batches
        self.mean.lerp_(obs.mean(0), share)
        self.variance.lerp_((obs - self.mean).square().mean(0), share)

    def forward(self, obs: Tensor) -> Gaussian:
        standardised = ((obs - self.mean) / (self.variance.sqrt() + 1e-6)).clamp(-10, 10)
        return Gaussian(standardised, torch.full_like(standardised, -math.inf))
