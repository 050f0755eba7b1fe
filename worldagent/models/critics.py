"""Twin critics that classify the value into bins (HL-Gauss, Farebrother et al., 2024)."""

import math

import torch
from torch import Tensor, nn

from worldagent.config.schema import SacConfig
from worldagent.models.layers import hidden_layers

SMOOTHING = 0.75  # std of the target distribution, in bins


class TwinCritics(nn.Module):
    """Bins are evenly spaced in the signed square root of values within +-max_value."""

    edges: Tensor
    bin_values: Tensor

    def __init__(self, input_size: int, config: SacConfig, max_value: float) -> None:
        super().__init__()
        limit = 1.05 * math.sqrt(max_value)
        edges = torch.linspace(-limit, limit, config.bins + 1)
        centres = (edges[1:] + edges[:-1]) / 2
        self.register_buffer("edges", edges, persistent=False)
        self.register_buffer("bin_values", centres * centres.abs(), persistent=False)
        self.twins = nn.ModuleList(
            _critic(input_size, config.hidden_size, centres) for _ in range(2)
        )

    def logits(self, latent: Tensor, action: Tensor) -> Tensor:
        """[2, ..., bins]"""
        inputs = torch.cat([latent, action], -1)
        return torch.stack([critic(inputs) for critic in self.twins]).float()

    def forward(self, latent: Tensor, action: Tensor) -> Tensor:
        """Each twin's value, [2, ...]."""
        return (self.logits(latent, action).softmax(-1) * self.bin_values).sum(-1)

    def loss(self, latent: Tensor, action: Tensor, target: Tensor) -> Tensor:
        """Cross-entropy [...] against the smoothed target values [...], averaged over the twins."""
        root = (target.sign() * target.abs().sqrt()).clamp(self.edges[0], self.edges[-1])
        std = SMOOTHING * (self.edges[1] - self.edges[0])
        below = torch.erf((self.edges - root[..., None]) / (std * math.sqrt(2)))
        mass = (below[..., 1:] - below[..., :-1]) / (below[..., -1:] - below[..., :1])
        return -(mass * self.logits(latent, action).log_softmax(-1)).sum(-1).mean(0)


def _critic(input_size: int, hidden_size: int, centres: Tensor) -> nn.Module:
    output = nn.Linear(hidden_size, len(centres))
    # Values start near zero.
    nn.init.zeros_(output.weight)
    output.bias = nn.Parameter(-2 * centres.abs())
    return hidden_layers(input_size, hidden_size, hidden_size).append(output)
