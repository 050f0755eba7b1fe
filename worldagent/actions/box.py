"""Actions between bounds, which the agent sees in [-1, 1], and the squashed normal over them."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from worldagent.actions.kind import ActionKind, Distribution, Generators, Valuation

MIN_LOG_STD, MAX_LOG_STD = -5, 2


def normal_rows(generators: Generators, *shape: int) -> Tensor:
    """[N, *shape]. A row comes from its own generator, so no environment's depends on another's."""
    return torch.stack([torch.randn(shape, generator=each) for each in generators])


def log_density(value: Tensor, mean: Tensor, log_std: Tensor) -> Tensor:
    """Under a Gaussian, of each dimension on its own."""
    standardised = (value - mean) * torch.exp(-log_std)
    return -standardised.square() / 2 - log_std - math.log(2 * math.pi) / 2


class SquashedNormal(NamedTuple):
    """tanh of a diagonal Gaussian over [..., A]."""

    mean: Tensor
    log_std: Tensor

    def mode(self) -> Tensor:
        return self.mean.tanh()

    def draw(self, generators: Generators) -> Tensor:
        noise = normal_rows(generators, self.mean.shape[-1]).to(self.mean.device)
        return (self.mean + self.log_std.exp() * noise).tanh()

    def sample(self, generator: torch.Generator | None = None) -> tuple[Tensor, Tensor]:
        if generator is None:
            noise = torch.randn_like(self.mean)
        else:
            noise = torch.randn(self.mean.shape, generator=generator).to(self.mean.device)
        unsquashed = self.mean + self.log_std.exp() * noise
        return unsquashed.tanh(), self.log_prob(unsquashed)

    def soft_loss(self, value_of: Valuation, temperature: Tensor) -> tuple[Tensor, Tensor]:
        action, log_prob = self.sample()
        return temperature * log_prob - value_of(action), log_prob

    def missed_gradient(self, value_of: Valuation, temperature: Tensor) -> Tensor:
        return torch.zeros_like(self[0][:, 0])

    def log_prob(self, unsquashed: Tensor) -> Tensor:
        """Of the action tanh(unsquashed)."""
        # log(1 - tanh(x)^2), in a form that stays finite where tanh rounds to 1.
        log_slope = 2 * (math.log(2) - unsquashed - softplus(-2 * unsquashed))
        return (log_density(unsquashed, self.mean, self.log_std) - log_slope).sum(-1)

    def cloning_error(self, action: Tensor) -> Tensor:
        """Before the tanh: the mean of squashed actions is weaker than what took them."""
        return (self.mean - unsquash(action)).square().mean(-1)


def unsquash(action: Tensor) -> Tensor:
    """The inverse of tanh, kept finite for the many recorded actions that lie on a bound."""
    return action.clamp(-0.99, 0.99).atanh()


class BoxActions(ActionKind):
    name = "box"
    can_saturate = True
    _margin = 0.0  # by which [-1, 1] reaches beyond each bound

    def __str__(self) -> str:
        return f"actions of size {self.size}"

    @property
    def actor_outputs(self) -> int:
        return 2 * self.size

    def undecided(self) -> Tensor:
        """A std of 0.84 around zero."""
        return torch.tensor([0.0, 0.4]).repeat_interleave(self.size)

    def distribution(self, outputs: Tensor) -> Distribution:
        mean, spread = outputs.chunk(2, dim=-1)
        log_std = MIN_LOG_STD + (MAX_LOG_STD - MIN_LOG_STD) * (spread.tanh() + 1) / 2
        return SquashedNormal(mean, log_std)

    def entropy_and_target(self, entropy: Tensor, setting: Tensor) -> tuple[Tensor, Tensor]:
        return entropy / self.size, setting

    def random(self, generators: Generators) -> Tensor:
        return 2 * torch.stack([torch.rand(self.size, generator=each) for each in generators]) - 1

    def perturb(self, action: Tensor, std: float, generators: Generators) -> Tensor:
        return self.nearest(action + std * normal_rows(generators, self.size).to(action.device))

    def around(self, mean: Tensor, std: Tensor, count: int, generator: torch.Generator) -> Tensor:
        noise = torch.randn((count, *mean.shape), generator=generator).to(mean.device)
        return self.nearest(mean + std * noise)

    def nearest(self, vector: Tensor) -> Tensor:
        return vector.clamp(-1, 1)

    @cached_property
    def limits(self) -> np.ndarray:
        """[2, *shape]: `bounds` or, where they are not known, -1 and 1."""
        return np.array(self.bounds or [[-1.0] * self.size, [1.0] * self.size], np.float64)

    def to_env(self, action: np.ndarray) -> Any:
        own = self._stretch(action.reshape(self.limits.shape[1:]), *self.limits)
        return np.asarray(own, self.dtype)

    def from_env(self, own: np.ndarray) -> np.ndarray:
        low, high = self.limits.reshape(2, -1)
        reach = (high - low) / 2 + self._margin
        centred = own.reshape(len(own), self.size) - (high + low) / 2
        return np.asarray(centred / np.where(reach > 0, reach, 1), np.float32)

    def as_layer(self) -> Callable[[Tensor], Tensor]:
        low, high = torch.tensor(self.limits, dtype=torch.float32)
        return lambda action: self._stretch(action.reshape(-1, *low.shape), low, high)

    @staticmethod
    def _stretch(unit: Any, low: Any, high: Any) -> Any:
        return ((high + low) / 2 + (high - low) / 2 * unit).clip(low, high)


class IntegerActions(BoxActions):
    """Whole numbers have an order, so they are learned as continuous ones, and rounded."""

    name = "integers"
    _margin = 0.5

    def __str__(self) -> str:
        return f"integer actions of size {self.size}"

    def as_layer(self) -> Callable[[Tensor], Tensor]:
        stretch = super().as_layer()
        return lambda action: stretch(action).long()

    @staticmethod
    def _stretch(unit: Any, low: Any, high: Any) -> Any:
        """Each number gets an equal share of [-1, 1]."""
        return ((high + low) / 2 + (high - low + 1) / 2 * unit).round().clip(low, high)
