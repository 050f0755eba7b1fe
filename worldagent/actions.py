"""Kinds of action. All else asks the kind, and never looks at which one it is.

An action is always a float vector [..., A], as the networks read it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor
from torch.nn.functional import softplus

from worldagent.errors import UserError

Generators = Sequence[torch.Generator]

# Some simulators write "unbounded" as 1e10.
MAX_BOUND = 1e9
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
        """The action without noise."""
        return self.mean.tanh()

    def draw(self, generators: Generators) -> Tensor:
        """Actions [N, A] for N environments."""
        noise = normal_rows(generators, self.mean.shape[-1]).to(self.mean.device)
        return (self.mean + self.log_std.exp() * noise).tanh()

    def sample(self, generator: torch.Generator | None = None) -> tuple[Tensor, Tensor]:
        """A reparameterised action [..., A] and its log-probability [...]."""
        if generator is None:
            noise = torch.randn_like(self.mean)
        else:
            noise = torch.randn(self.mean.shape, generator=generator).to(self.mean.device)
        unsquashed = self.mean + self.log_std.exp() * noise
        return unsquashed.tanh(), self.log_prob(unsquashed)

    def log_prob(self, unsquashed: Tensor) -> Tensor:
        """Of the action tanh(unsquashed)."""
        # log(1 - tanh(x)^2), in a form that stays finite where tanh rounds to 1.
        log_slope = 2 * (math.log(2) - unsquashed - softplus(-2 * unsquashed))
        return (log_density(unsquashed, self.mean, self.log_std) - log_slope).sum(-1)

    def cloning_error(self, action: Tensor) -> Tensor:
        """[...]. Before the tanh: the mean of squashed actions is weaker than what took them."""
        return (self.mean - unsquash(action)).square().mean(-1)


def unsquash(action: Tensor) -> Tensor:
    """The inverse of tanh, kept finite for the many recorded actions that lie on a bound."""
    return action.clamp(-0.99, 0.99).atanh()


@dataclass(frozen=True)
class BoxActions:
    """Continuous actions, which the agent sees in [-1, 1]."""

    size: int
    bounds: list[Any] = field(default_factory=list, compare=False)
    """[low, high] in the environment's own units and shape, or empty where not known."""

    def __str__(self) -> str:
        return f"actions of size {self.size}"

    @property
    def actor_outputs(self) -> int:
        return 2 * self.size

    def undecided(self) -> Tensor:
        """The outputs [actor_outputs] with which an actor starts: a std of 0.84 around zero."""
        return torch.tensor([0.0, 0.4]).repeat_interleave(self.size)

    def distribution(self, outputs: Tensor) -> SquashedNormal:
        """From an actor's outputs [..., actor_outputs]."""
        mean, spread = outputs.chunk(2, dim=-1)
        log_std = MIN_LOG_STD + (MAX_LOG_STD - MIN_LOG_STD) * (spread.tanh() + 1) / 2
        return SquashedNormal(mean, log_std)

    def random(self, generators: Generators) -> Tensor:
        """Uniform actions [N, A]."""
        return 2 * torch.stack([torch.rand(self.size, generator=each) for each in generators]) - 1

    def perturb(self, action: Tensor, std: float, generators: Generators) -> Tensor:
        return self.nearest(action + std * normal_rows(generators, self.size).to(action.device))

    def nearest(self, vector: Tensor) -> Tensor:
        """The action that is closest to any vector."""
        return vector.clamp(-1, 1)

    @cached_property
    def limits(self) -> np.ndarray:
        """[2, *shape]: `bounds` or, where they are not known, -1 and 1."""
        return np.array(self.bounds or [[-1.0] * self.size, [1.0] * self.size], np.float64)

    def to_env(self, action: np.ndarray) -> np.ndarray:
        """One action [A], in the environment's own units and shape."""
        return np.asarray(_stretch(action.reshape(self.limits.shape[1:]), *self.limits))

    def as_layer(self) -> Callable[[Tensor], Tensor]:
        """`to_env` for a batch [N, A] inside a graph."""
        low, high = torch.tensor(self.limits, dtype=torch.float32)
        return lambda action: _stretch(action.reshape(-1, *low.shape), low, high)


def _stretch(unit: Any, low: Any, high: Any) -> Any:
    return ((high + low) / 2 + (high - low) / 2 * unit).clip(low, high)


ActionKind = BoxActions


def kind_of(space: spaces.Space[Any]) -> ActionKind:
    if not isinstance(space, spaces.Box) or not np.issubdtype(space.dtype, np.floating):
        raise UserError(
            f"the action space is {space}; worldagent needs continuous actions in a Box"
        )
    if max(np.abs(space.low).max(), np.abs(space.high).max()) > MAX_BOUND:
        raise UserError(f"the action space {space} is unbounded; worldagent needs finite bounds")
    return BoxActions(space.low.size, [space.low.tolist(), space.high.tolist()])


def stored_kind(kind: ActionKind) -> dict[str, Any]:
    return {"kind": "box"} | asdict(kind)


def kind_from_stored(stored: dict[str, Any]) -> ActionKind:
    return {"box": BoxActions}[stored["kind"]](stored["size"], stored["bounds"])
