"""Discrete, MultiDiscrete and MultiBinary actions: one or more choices, each among its options.

The agent sees a one-hot vector for each choice, in a row. A switch is a choice of two, over which
a categorical distribution is a Bernoulli one.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from worldagent.actions.kind import ActionKind, Distribution, Generators, Valuation
from worldagent.errors import UserError

ABSENT = -1e9  # the logit of an option that a choice lacks


class Categoricals(NamedTuple):
    """Independent, one for each choice."""

    log_probs: Tensor  # [..., choices, most options]
    kind: ChoiceActions

    def mode(self) -> Tensor:
        return self.kind.one_hot(self.log_probs)

    def draw(self, generators: Generators) -> Tensor:
        noise = torch.stack([_gumbel(self.log_probs.shape[1:], each) for each in generators])
        return self.kind.one_hot(self.log_probs + noise.to(self.log_probs.device))

    def sample(self, generator: torch.Generator | None = None) -> tuple[Tensor, Tensor]:
        log_probs = self.log_probs
        noise = _gumbel(log_probs.shape, generator, None if generator else log_probs.device)
        action = self.kind.one_hot(log_probs + noise.to(log_probs.device))
        return action, (log_probs.exp() * log_probs).sum((-2, -1))

    def soft_loss(self, value_of: Valuation, temperature: Tensor) -> tuple[Tensor, Tensor]:
        """Each choice tries all its options, while the others keep to one sample."""
        action, log_prob = self.sample()
        with torch.no_grad():
            owner = torch.tensor(self.kind.owners, device=action.device)
            tried = torch.eye(len(owner), device=action.device)[:, None]
            values = value_of(torch.where((owner[:, None] == owner)[:, None], tried, action)).T
            sampled = (action * values).sum(-1, keepdim=True) / len(self.kind.counts)
            wanted = (self.kind.by_choice(values) / temperature).softmax(-1)
        gains = self.kind.in_a_row(self.log_probs.exp()) * (values - sampled)
        # Only this term still has a gradient once the actor is certain, and perhaps wrong.
        cross_entropy = -(wanted * self.log_probs).sum((-2, -1))
        return temperature * (log_prob + cross_entropy) - sampled[:, 0] - gains.sum(-1), log_prob

    def missed_gradient(self, value_of: Valuation, temperature: Tensor) -> Tensor:
        loss, log_prob = self.soft_loss(value_of, temperature)
        gain = temperature * log_prob - loss
        return gain - gain.detach()

    def cloning_error(self, action: Tensor) -> Tensor:
        return -(self.kind.in_a_row(self.log_probs) * action).sum(-1) / len(self.kind.counts)


def _gumbel(
    shape: tuple[int, ...], generator: torch.Generator | None, device: torch.device | None = None
) -> Tensor:
    return -(-torch.rand(shape, generator=generator, device=device).clamp(min=1e-20).log()).log()


class ChoiceActions(ActionKind):
    """`bounds` are each choice's first and last option."""

    name = "choices"

    def __str__(self) -> str:
        return f"choices among {', '.join(map(str, self.counts))} options"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ChoiceActions) and self.counts == other.counts

    @cached_property
    def counts(self) -> list[int]:
        low, high = np.array(self.bounds, np.int64)
        return list(np.ravel(high - low + 1).tolist())

    @cached_property
    def owners(self) -> list[int]:
        """For each entry of an action, the choice that it belongs to."""
        return [choice for choice, count in enumerate(self.counts) for _ in range(count)]

    @cached_property
    def _exists(self) -> np.ndarray:
        """[choices, most options]"""
        return np.arange(max(self.counts)) < np.array(self.counts)[:, None]

    @cached_property
    def _entries(self) -> np.ndarray:
        """[choices, most options]: where each lies in an action."""
        return self._exists.cumsum().reshape(self._exists.shape) - 1

    def by_choice(self, vector: Tensor) -> Tensor:
        """From [..., A] to [..., choices, most options]."""
        if self._exists.all():
            return vector.unflatten(-1, self._exists.shape)
        exists = torch.tensor(self._exists, device=vector.device)
        return vector[..., torch.tensor(self._entries, device=vector.device)].where(exists, ABSENT)

    def in_a_row(self, table: Tensor) -> Tensor:
        """The inverse of `by_choice`."""
        if self._exists.all():
            return table.flatten(-2)
        places = torch.tensor(np.flatnonzero(self._exists), device=table.device)
        return table.flatten(-2)[..., places]

    def one_hot(self, scores: Tensor) -> Tensor:
        """The action that takes the best of each choice's scores [..., choices, most options]."""
        options = torch.arange(scores.shape[-1], device=scores.device)
        return self.in_a_row((scores.argmax(-1, keepdim=True) == options).float())

    @property
    def actor_outputs(self) -> int:
        return self.size

    def distribution(self, outputs: Tensor) -> Distribution:
        return Categoricals(self.by_choice(outputs).log_softmax(-1), self)

    def entropy_and_target(self, entropy: Tensor, setting: Tensor) -> tuple[Tensor, Tensor]:
        """As shares of the most. A uniform density of that entropy covers this share of [-1, 1]."""
        most = sum(map(math.log, self.counts))
        return entropy / max(most, math.log(2)), setting.exp() / 2 * (most > 0)

    def random(self, generators: Generators) -> Tensor:
        return self.distribution(torch.zeros(len(generators), self.size)).draw(generators)

    def perturb(self, action: Tensor, std: float, generators: Generators) -> Tensor:
        """Each choice is made at random with the chance `std`."""
        draws = torch.stack([torch.rand(len(self.counts), generator=each) for each in generators])
        is_random = (draws < std)[:, self.owners].to(action.device)
        return self.random(generators).to(action.device).where(is_random, action)

    def around(self, mean: Tensor, std: Tensor, count: int, generator: torch.Generator) -> Tensor:
        odds = (mean + std).expand(count, *mean.shape)
        return self.distribution(odds.log()).sample(generator)[0]

    def nearest(self, vector: Tensor) -> Tensor:
        return self.one_hot(self.by_choice(vector))

    def to_env(self, action: np.ndarray) -> Any:
        """A single choice is a scalar, which an environment may use as a key."""
        low = np.array(self.bounds[0])
        chosen = np.where(self._exists, action.ravel()[self._entries], ABSENT).argmax(-1)
        return np.asarray(low + chosen.reshape(low.shape), self.dtype)[()]

    def from_env(self, own: np.ndarray) -> np.ndarray:
        chosen = own.reshape(len(own), len(self.counts)) - np.ravel(self.bounds[0])
        taken = (chosen[..., None] == np.arange(max(self.counts))) & self._exists
        if len(bad := np.flatnonzero(~taken.any(-1).all(-1))):
            raise UserError(f"the action {own[bad[0]]} in row {bad[0]} is none of the {self}")
        return np.asarray(taken[:, self._exists], np.float32)

    def as_layer(self) -> Callable[[Tensor], Tensor]:
        low = torch.tensor(self.bounds[0], dtype=torch.int64)
        return lambda action: low + self.by_choice(action).argmax(-1).reshape(-1, *low.shape)
