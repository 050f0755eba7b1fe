"""What every kind of action offers. All else asks the kind, and never looks at which one it is.

An action is always a float vector [..., A] within [-1, 1], as the networks read it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

import numpy as np
import torch
from torch import Tensor

Generators = Sequence[torch.Generator]
Valuation = Callable[[Tensor], Tensor]  # from actions [..., B, A] to their values [..., B]


class Distribution(Protocol):
    """What an actor gives, over actions [..., A]."""

    def mode(self) -> Tensor:
        """The action without noise."""

    def draw(self, generators: Generators) -> Tensor:
        """Actions [N, A] for N environments."""

    def sample(self, generator: torch.Generator | None = None) -> tuple[Tensor, Tensor]:
        """An action [..., A] and an estimate [...] of minus the entropy."""

    def soft_loss(self, value_of: Valuation, temperature: Tensor) -> tuple[Tensor, Tensor]:
        """A loss [B] that is least at exp(value / temperature), and minus the entropy [B]."""

    def missed_gradient(self, value_of: Valuation, temperature: Tensor) -> Tensor:
        """Zeros [B] that carry a gradient to climb, if a sampled action has none of its own."""

    def cloning_error(self, action: Tensor) -> Tensor:
        """[...], against recorded actions."""


@dataclass(frozen=True)
class ActionKind(ABC):
    name: ClassVar[str]  # in files
    can_saturate: ClassVar[bool] = False  # whether -1 and 1 are bounds to press against

    size: int
    bounds: list[Any] = field(default_factory=list, compare=False)
    """[low, high] in the environment's own units and shape, or empty where not known."""
    dtype: str = field(default="float32", compare=False)
    """Of the environment's own actions."""

    @property
    @abstractmethod
    def actor_outputs(self) -> int: ...

    def undecided(self) -> Tensor:
        """The outputs [actor_outputs] with which an actor starts."""
        return torch.zeros(self.actor_outputs)

    @abstractmethod
    def distribution(self, outputs: Tensor) -> Distribution:
        """From an actor's outputs [..., actor_outputs]."""

    @abstractmethod
    def entropy_and_target(self, entropy: Tensor, setting: Tensor) -> tuple[Tensor, Tensor]:
        """A whole action's entropy, and sac.target_entropy, on one scale."""

    @abstractmethod
    def random(self, generators: Generators) -> Tensor:
        """Uniform actions [N, A]."""

    @abstractmethod
    def perturb(self, action: Tensor, std: float, generators: Generators) -> Tensor:
        """Actions [N, A] with noise."""

    @abstractmethod
    def around(self, mean: Tensor, std: Tensor, count: int, generator: torch.Generator) -> Tensor:
        """Actions [count, ..., A], for a planner that has fitted `mean` and `std` [..., A]."""

    @abstractmethod
    def nearest(self, vector: Tensor) -> Tensor:
        """The action that is closest to any vector."""

    @abstractmethod
    def to_env(self, action: np.ndarray) -> Any:
        """One action [A], in the environment's own units, shape and type."""

    @abstractmethod
    def from_env(self, own: np.ndarray) -> np.ndarray:
        """The inverse of `to_env`, from [T, ...] to [T, A]. What is out of bounds stays so."""

    @abstractmethod
    def as_layer(self) -> Callable[[Tensor], Tensor]:
        """`to_env` for a batch [N, A] inside a graph."""
