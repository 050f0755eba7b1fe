"""Small policies whose weights are one vector, and the networks that a search leaves."""

import math

import torch
from torch import Tensor, nn

from worldagent.config.schema import SearchConfig
from worldagent.models.heads import PolicyHead

NOISE_SIZE = 8
HYPERNETWORK_WIDTH = 32
ENSEMBLE_SIZE = 10


class SmallPolicies(nn.Module):
    """Runs many policies at once: one tanh layer on the latent's whitened principal components.

    Weights of about 1 give moderate actions, so that one std suits them all.
    """

    centre: Tensor
    whitening: Tensor

    def __init__(self, latent_size: int, action_size: int, config: SearchConfig) -> None:
        super().__init__()
        features, hidden = min(config.features, latent_size), config.hidden_size
        self.shapes = [(features, hidden), (1, hidden), (hidden, action_size), (1, action_size)]
        self.weight_count = sum(map(math.prod, self.shapes))
        self.register_buffer("centre", torch.zeros(latent_size))
        self.register_buffer("whitening", torch.eye(latent_size, features))

    def whiten_like(self, latents: Tensor) -> None:
        self.centre.copy_(latents.mean(0))
        centred = latents - self.centre
        variances, directions = torch.linalg.eigh(centred.T @ centred / len(latents))
        largest = slice(-self.whitening.shape[1], None)
        floor = 1e-3 * variances[-1] + 1e-12
        self.whitening.copy_(directions[:, largest] / (variances[largest] + floor).sqrt())

    def forward(self, weights: Tensor, latent: Tensor) -> Tensor:
        """Actions [P, B, A] of the policies weights [P, W], at latents [P, B, Z] or [B, Z]."""
        parts = weights.split(list(map(math.prod, self.shapes)), dim=-1)
        first, first_bias, second, second_bias = (
            part.unflatten(-1, shape) for part, shape in zip(parts, self.shapes, strict=True)
        )
        features = (latent - self.centre) @ self.whitening
        hidden = ((features @ first + first_bias) / math.sqrt(first.shape[1] + 1)).tanh()
        return ((hidden @ second + second_bias) / math.sqrt(second.shape[1] + 1)).tanh()

    def together(self, members: Tensor, latent: Tensor) -> Tensor:
        """The mean action [B, A] of the policies members [P, W]."""
        return self(members, latent).mean(0)


class Hypernetwork(nn.Sequential):
    """From noise [N, NOISE_SIZE] to policy weights [N, W]."""

    def __init__(self, weight_count: int) -> None:
        super().__init__(
            nn.Linear(NOISE_SIZE, HYPERNETWORK_WIDTH),
            nn.Tanh(),
            nn.Linear(HYPERNETWORK_WIDTH, weight_count),
        )


class SearchedHead(PolicyHead):
    """Holds a search's three results, and acts by the one that `choice` names."""

    mean: Tensor
    best: Tensor
    ensemble_noise: Tensor

    def __init__(self, latent_size: int, action_size: int, config: SearchConfig) -> None:
        super().__init__()
        self.choice = config.policy
        self.policies = SmallPolicies(latent_size, action_size, config)
        self.hypernetwork = Hypernetwork(self.policies.weight_count)
        self.register_buffer("mean", torch.zeros(self.policies.weight_count))
        self.register_buffer("best", torch.zeros(self.policies.weight_count))
        self.register_buffer("ensemble_noise", torch.randn(ENSEMBLE_SIZE, NOISE_SIZE))

    def draw(self, noise: Tensor) -> Tensor:
        """Weights [N, W]. As offsets from the mean, they never lag behind the search."""
        return self.mean + self.hypernetwork(noise)

    def members(self) -> Tensor:
        """The weights [P, W] of the policies whose actions are averaged."""
        if self.choice == "ensemble":
            return self.draw(self.ensemble_noise)
        return (self.mean if self.choice == "mean" else self.best)[None]

    def act(self, latent: Tensor, generator: torch.Generator | None = None) -> Tensor:
        return self.policies.together(self.members(), latent)[None]
