"""The actor, the twin critics, and the scale that brings rewards into the critics' range."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from worldagent.actions.kind import ActionKind, Distribution
from worldagent.nets.layers import hidden_layers
from worldagent.types import REWARD_LIMIT

SMOOTHING = 0.65  # std of the Gaussian around a bin, in bins
NEW_BIN_LOGIT = -10  # of a bin beyond the former range, against the former last
MAX_REWARD = 4.0
UNKNOWN = 1e-20


class Actor(nn.Module):
    def __init__(self, latent_size: int, actions: ActionKind, hidden_size: int) -> None:
        super().__init__()
        self.actions = actions
        output = nn.Linear(hidden_size, actions.actor_outputs)
        # It starts wide, and the same everywhere.
        output.weight.data *= 0.02
        output.bias.data = actions.undecided()
        self.layers = hidden_layers(latent_size, hidden_size, hidden_size).append(output)

    def forward(self, latent: Tensor) -> Distribution:
        return self.actions.distribution(self.layers(latent).float())


class TwinCritics(nn.Module):
    """They classify the value into bins (HL-Gauss, Farebrother et al., 2024).

    Bins are evenly spaced in the signed square root of values within +-max_value.
    """

    bin_values: Tensor
    bells: Tensor
    bell_values: Tensor

    def __init__(self, input_size: int, hidden_size: int, bins: int, max_value: float) -> None:
        super().__init__()
        self.max_value = max_value
        limit = 1.05 * math.sqrt(max_value)
        # Where a network is only sized, on the meta device, sums there would import the compiler.
        edges = torch.linspace(-limit, limit, bins + 1, device="cpu")
        centres = (edges[1:] + edges[:-1]) / 2
        index = torch.arange(bins, device="cpu")
        distance = (index[:, None] - index).abs()
        # Far tails are cut: as denormal numbers they would slow every product.
        bells = (-((distance / SMOOTHING) ** 2) / 2).masked_fill(distance > 4, -math.inf).softmax(1)
        self.register_buffer("bin_values", centres * centres.abs(), persistent=False)
        self.register_buffer("bells", bells, persistent=False)
        self.register_buffer("bell_values", bells @ self.bin_values, persistent=False)
        self.twins = nn.ModuleList(_critic(input_size, hidden_size, centres) for _ in range(2))

    def logits(self, latent: Tensor, action: Tensor) -> Tensor:
        """[2, ..., bins]. Several actions [..., B, A] may share the latents [B, Z]."""
        inputs = torch.cat([latent.expand(*action.shape[:-1], -1), action], -1)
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


class RewardScale(nn.Module):
    """Maps a reward of `magnitude` to MAX_REWARD, and all to 0 until a magnitude is known."""

    magnitude: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("magnitude", torch.tensor(UNKNOWN))

    @property
    def is_known(self) -> Tensor:
        return self.magnitude > UNKNOWN

    def forward(self, reward: Tensor, continues: Tensor, max_value: float) -> Tensor:
        """Wild rewards are clipped. A terminal one stands for all that would follow, as a value."""
        limit = torch.where(continues > 0, REWARD_LIMIT * MAX_REWARD, max_value)
        return (reward / self.magnitude * MAX_REWARD).clamp(-limit, limit) * self.is_known

    def undo(self, scaled: Tensor) -> Tensor:
        return scaled / MAX_REWARD * self.magnitude
