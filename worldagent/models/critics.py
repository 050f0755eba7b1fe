"""Twin critics that classify the value into bins (HL-Gauss, Farebrother et al., 2024)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from worldagent.config.schema import SacConfig
from worldagent.models.layers import hidden_layers

SMOOTHING = 0.65  # std of the Gaussian around a bin, in bins
NEW_BIN_LOGIT = -10  # of a bin beyond the former range, against the former last


class TwinCritics(nn.Module):
    """Bins are evenly spaced in the signed square root of values within +-max_value."""

    bin_values: Tensor
    bells: Tensor
    bell_values: Tensor

    def __init__(self, input_size: int, config: SacConfig, max_value: float) -> None:
        super().__init__()
        self.max_value = max_value
        limit = 1.05 * math.sqrt(max_value)
        edges = torch.linspace(-limit, limit, config.bins + 1)
        centres = (edges[1:] + edges[:-1]) / 2
        index = torch.arange(config.bins)
        distance = (index[:, None] - index).abs()
        # Far tails are cut: as denormal numbers they would slow every product.
        bells = (-((distance / SMOOTHING) ** 2) / 2).masked_fill(distance > 4, -math.inf).softmax(1)
        self.register_buffer("bin_values", centres * centres.abs(), persistent=False)
        self.register_buffer("bells", bells, persistent=False)
        self.register_buffer("bell_values", bells @ self.bin_values, persistent=False)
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
        log_mass = self.logits(latent, action).log_softmax(-1)
        return -(self.smooth(target) * log_mass).sum(-1).mean(0)

    def smooth(self, value: Tensor) -> Tensor:
        """The mix [..., bins] of two neighbouring bells whose mean is exactly `value` [...].

        The bins widen outwards, so one bell centred on the value would have a larger mean, and
        bootstrapping would add that error up over the whole horizon.
        """
        passed = ((value[..., None] - self.bell_values[:-1]) / self.bell_values.diff()).clamp(0, 1)
        shares = functional.pad(passed, (1, 0), value=1) - functional.pad(passed, (0, 1))
        with torch.autocast(value.device.type, enabled=False):
            return shares @ self.bells

    @torch.no_grad()
    def multiply_values(self, factor: float) -> None:
        """Give each bin the logit that its value divided by `factor` had."""
        count, stretch = len(self.bin_values), factor**-0.5
        place = torch.arange(count, device=self.bin_values.device) - (count - 1) / 2
        source = (stretch * place).clamp(place[0], place[-1])
        is_new = (stretch * place - source).abs() > stretch / 2
        blend = (1 - (source[:, None] - place).abs() / max(stretch, 1)).clamp(min=0)
        blend /= blend.sum(1, keepdim=True)
        for critic in self.twins:
            *_, output = critic.children()
            assert isinstance(output, nn.Linear)
            output.weight.copy_(blend @ output.weight)
            output.bias.copy_(blend @ output.bias + NEW_BIN_LOGIT * is_new)


def _critic(input_size: int, hidden_size: int, centres: Tensor) -> nn.Module:
    output = nn.Linear(hidden_size, len(centres))
    # Values start near zero.
    nn.init.zeros_(output.weight)
    output.bias = nn.Parameter(-2 * centres.abs())
    return hidden_layers(input_size, hidden_size, hidden_size).append(output)
