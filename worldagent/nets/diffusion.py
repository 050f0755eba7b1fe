"""A diffusion policy over chunks of actions (Chi et al., 2023).

A chunk at noise angle a, from 0 to pi / 2, is cos(a) actions + sin(a) noise. The network predicts
its derivative by a (Salimans and Ho, 2022). Unlike the noise, that still tells of the actions at
pi / 2, which lets sampling take very few steps.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from worldagent.actions.box import normal_rows
from worldagent.actions.kind import Generators
from worldagent.config.schema import Config
from worldagent.nets.heads import PolicyHead
from worldagent.nets.layers import hidden_layers

FREQUENCIES = 6
CONDITION_SIZE = 256
# Of the anchor.
BATCHES_FITTED = 100
RIDGE = 1e-4
LEAST_SCALE = 0.01


class DiffusionHead(PolicyHead):
    draws_at_random = True

    def __init__(
        self, latent_size: int, action_size: int, config: Config, state_size: int = 0
    ) -> None:
        """The last `state_size` entries of a latent are the observation's own vector."""
        super().__init__(latent_size, action_size, config)
        self.chunk, self.executes = config.diffusion.chunk, config.diffusion.execute
        self.denoising_steps = config.pinned.head_denoising_steps
        self.action_size = action_size
        self.condition = hidden_layers(latent_size + 2 * FREQUENCIES, CONDITION_SIZE)
        self.unet = UNet(action_size, config.diffusion.channels, CONDITION_SIZE)
        is_anchored = config.pinned.head_anchored
        self.anchor = Anchor(state_size, self.chunk, action_size) if is_anchored else None

    def track(self, latent: Callable[[], Tensor], actions: Tensor) -> None:
        if self.anchor and self.anchor.batches < BATCHES_FITTED:
            self.anchor.fit(latent(), actions)

    def _centre_and_scale(self, latent: Tensor) -> tuple[Tensor, Tensor]:
        return self.anchor(latent) if self.anchor else (latent.new_zeros(()), latent.new_ones(()))

    def forward(self, noisy: Tensor, angle: Tensor, latent: Tensor) -> Tensor:
        """The derivative [T, B, A] of noisy chunks [T, B, A] at their angles [B]."""
        phases = angle[:, None] * 2 ** torch.arange(FREQUENCIES, device=angle.device)
        condition = self.condition(torch.cat([latent, phases.sin(), phases.cos()], -1))
        return self.unet(noisy.permute(1, 2, 0), condition).permute(2, 0, 1).float()

    def loss(self, latent: Tensor, actions: Tensor) -> Tensor:
        centre, scale = self._centre_and_scale(latent)
        actions = (actions - centre) / scale
        angle = torch.rand(len(latent), device=latent.device) * math.pi / 2
        noise = torch.randn_like(actions)
        cos, sin = angle.cos()[:, None], angle.sin()[:, None]
        predicted = self(cos * actions + sin * noise, angle, latent)
        return (predicted - (cos * noise - sin * actions)).square().mean()

    def act(self, latent: Tensor, generators: Generators) -> Tensor:
        """DDIM, from pure noise, by even steps of the angle."""
        noise = (
            normal_rows(generators, self.chunk, self.action_size).to(latent.device).transpose(0, 1)
        )
        actions, (centre, scale) = torch.zeros_like(noise), self._centre_and_scale(latent)
        low, high = (-1 - centre) / scale, (1 - centre) / scale
        for remaining in range(self.denoising_steps, 0, -1):
            angle = remaining / self.denoising_steps * math.pi / 2
            cos, sin = math.cos(angle), math.sin(angle)
            noisy = cos * actions + sin * noise
            derivative = self(noisy, latent.new_full([len(latent)], angle), latent)
            actions = (cos * noisy - sin * derivative).clamp(low, high)
            noise = (noisy - cos * actions) / sin
        return (centre + scale * actions)[: self.executes]


class Anchor(nn.Module):
    """A linear guess at a chunk from the state, and the std of what that leaves to diffuse.

    A robot's action is often a target close to its present position. Beside the whole range of
    positions, that offset would be lost in the noise.
    """

    batches: Tensor
    products: Tensor
    weights: Tensor
    scale: Tensor

    def __init__(self, state_size: int, chunk: int, action_size: int) -> None:
        super().__init__()
        self.inputs, outputs = state_size + 1, chunk * action_size
        self.register_buffer("batches", torch.zeros((), dtype=torch.int64))
        self.register_buffer("products", torch.zeros(2 * [self.inputs + outputs]))
        self.register_buffer("weights", torch.zeros(self.inputs, outputs))
        self.register_buffer("scale", torch.ones(chunk, 1, action_size))

    def _features(self, latent: Tensor) -> Tensor:
        return functional.pad(latent.detach().float(), (0, 1), value=1)[:, -self.inputs :]

    def fit(self, latent: Tensor, actions: Tensor) -> None:
        """By least squares, over all batches so far. It then stays: the U-Net adapts to it."""
        rows, n = torch.hstack([self._features(latent), *actions]), self.inputs
        self.batches += 1
        self.products.lerp_(rows.T @ rows / len(rows), 1 / self.batches)
        products = self.products.double()
        ridge = RIDGE * torch.eye(n, device=rows.device)
        weights = torch.linalg.solve(products[:n, :n] + ridge, products[:n, n:])
        left = products.diagonal()[n:] - (weights * products[:n, n:]).sum(0)
        self.weights.copy_(weights)
        self.scale.copy_(left.clamp(min=LEAST_SCALE**2).sqrt().view_as(self.scale))

    def forward(self, latent: Tensor) -> tuple[Tensor, Tensor]:
        """[T, B, A] and [T, 1, A]."""
        with torch.autocast(latent.device.type, enabled=False):
            centre = self._features(latent) @ self.weights
        return centre.unflatten(1, (len(self.scale), -1)).transpose(0, 1), self.scale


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


class ResidualBlock(nn.Module):
    """Two convolutions over time. Between them, the condition scales and shifts each channel."""

    def __init__(self, inputs: int, outputs: int, condition_size: int) -> None:
        super().__init__()
        self.first = _convolution(inputs, outputs)
        self.modulation = nn.Linear(condition_size, 2 * outputs)
        self.second = _convolution(outputs, outputs)
        self.skip = nn.Identity() if inputs == outputs else nn.Conv1d(inputs, outputs, 1)

    def forward(self, values: Tensor, condition: Tensor) -> Tensor:
        # Inductor builds a broken backward pass for these halves in bf16.
        scale, shift = self.modulation(condition).float()[..., None].chunk(2, dim=1)
        return self.second(self.first(values) * (1 + scale) + shift) + self.skip(values)


def _convolution(inputs: int, outputs: int) -> nn.Module:
    groups = math.gcd(outputs, outputs // 2, 4)  # of at least two channels each
    return nn.Sequential(
        nn.Conv1d(inputs, outputs, 3, padding=1), nn.GroupNorm(groups, outputs), nn.Mish()
    )
