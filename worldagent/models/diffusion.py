"""A diffusion policy over chunks of actions (Chi et al., 2023).

A chunk at noise angle a, from 0 to pi / 2, is cos(a) actions + sin(a) noise. The network predicts
its derivative by a (Salimans and Ho, 2022). Unlike the noise, that still tells of the actions at
pi / 2, which lets sampling take very few steps.
"""

import math

import torch
from torch import Tensor

from worldagent.config.schema import DiffusionConfig
from worldagent.models.heads import PolicyHead
from worldagent.models.layers import hidden_layers
from worldagent.models.unet import UNet

FREQUENCIES = 6
CONDITION_SIZE = 256


class DiffusionHead(PolicyHead):
    draws_at_random = True

    def __init__(self, latent_size: int, action_size: int, config: DiffusionConfig) -> None:
        super().__init__()
        self.config = config
        self.action_size = action_size
        self.condition = hidden_layers(latent_size + 2 * FREQUENCIES, CONDITION_SIZE)
        self.unet = UNet(action_size, config.channels, CONDITION_SIZE)

    def forward(self, noisy: Tensor, angle: Tensor, latent: Tensor) -> Tensor:
        """The derivative [T, B, A] of noisy chunks [T, B, A] at their angles [B]."""
        phases = angle[:, None] * 2 ** torch.arange(FREQUENCIES, device=angle.device)
        condition = self.condition(torch.cat([latent, phases.sin(), phases.cos()], -1))
        return self.unet(noisy.permute(1, 2, 0), condition).permute(2, 0, 1).float()

    def loss(self, latent: Tensor, actions: Tensor) -> Tensor:
        angle = torch.rand(len(latent), device=latent.device) * math.pi / 2
        noise = torch.randn_like(actions)
        cos, sin = angle.cos()[:, None], angle.sin()[:, None]
        predicted = self(cos * actions + sin * noise, angle, latent)
        return (predicted - (cos * noise - sin * actions)).square().mean()

    def act(self, latent: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """DDIM, from pure noise, by even steps of the angle."""
        shape = (self.config.chunk, len(latent), self.action_size)
        noise = torch.randn(shape, generator=generator).to(latent.device)
        actions = torch.zeros_like(noise)
        for remaining in range(self.config.sampling_steps, 0, -1):
            angle = remaining / self.config.sampling_steps * math.pi / 2
            cos, sin = math.cos(angle), math.sin(angle)
            noisy = cos * actions + sin * noise
            derivative = self(noisy, latent.new_full([len(latent)], angle), latent)
            actions = (cos * noisy - sin * derivative).clamp(-1, 1)
            noise = (noisy - cos * actions) / sin
        return actions[: self.config.execute]
