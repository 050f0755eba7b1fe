"""Diagonal Gaussians, plain and squashed."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

from worldagent.types import Gaussian


def sample(gaussian: Gaussian, generator: torch.Generator | None = None) -> Tensor:
    """A reparameterised draw."""
    mean, log_std = gaussian
    if generator is None:
        return mean + log_std.exp() * torch.randn_like(mean)
    return mean + log_std.exp() * torch.randn(mean.shape, generator=generator).to(mean.device)


def log_density(gaussian: Gaussian, value: Tensor) -> Tensor:
    """Of each dimension on its own."""
    standardised = (value - gaussian.mean) * torch.exp(-gaussian.log_std)
    return -standardised.square() / 2 - gaussian.log_std - math.log(2 * math.pi) / 2


def unsquash(action: Tensor) -> Tensor:
    """The inverse of tanh, kept finite for the many recorded actions that lie on a bound."""
    return action.clamp(-0.99, 0.99).atanh()


class SquashedNormal(NamedTuple):
    """tanh of a diagonal Gaussian over [..., A]."""

    base: Gaussian

    def mode(self) -> Tensor:
        """The action without noise."""
        return self.base.mean.tanh()

    def sample(self, generator: torch.Generator | None = None) -> tuple[Tensor, Tensor]:
        """A reparameterised action [..., A] and its log-probability [...]."""
        unsquashed = sample(self.base, generator)
        return unsquashed.tanh(), self.log_prob(unsquashed)

    def log_prob(self, unsquashed: Tensor) -> Tensor:
        """Of the action tanh(unsquashed)."""
        # log(1 - tanh(x)^2), in a form that stays finite where tanh rounds to 1.
        log_slope = 2 * (math.log(2) - unsquashed - softplus(-2 * unsquashed))
        return (log_density(self.base, unsquashed) - log_slope).sum(-1)
