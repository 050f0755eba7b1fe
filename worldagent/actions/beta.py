"""The Beta policy for bounded actions (Chou et al., 2017), which needs no squashing."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from worldagent.actions.box import BoxActions
from worldagent.actions.kind import Distribution, Generators, Valuation

MAX_LOG_COUNT = 7  # Beyond it, float32 loses the entropy's gradient.


class StretchedBeta(NamedTuple):
    """Over [-1, 1]. Its parameters are 1 + `upper` and 1 + `lower`, so it has one peak."""

    upper: Tensor
    lower: Tensor

    def mode(self) -> Tensor:
        return (self.upper - self.lower) / (self.upper + self.lower)

    def draw(self, generators: Generators) -> Tensor:
        rows = zip(self.upper, self.lower, generators, strict=True)
        return torch.stack([StretchedBeta(*row).sample(own)[0] for *row, own in rows])

    def sample(self, generator: torch.Generator | None = None) -> tuple[Tensor, Tensor]:
        counts = 1 + torch.stack(self)
        # torch.distributions takes no generator. This is what it calls, with implicit gradients.
        drawn = torch._standard_gamma(counts.cpu() if generator else counts, generator)
        upper, lower = drawn.to(counts.device)
        return (upper - lower) / (upper + lower), -self.entropy()

    def soft_loss(self, value_of: Valuation, temperature: Tensor) -> tuple[Tensor, Tensor]:
        action, log_prob = self.sample()
        return temperature * log_prob - value_of(action), log_prob

    def missed_gradient(self, value_of: Valuation, temperature: Tensor) -> Tensor:
        return torch.zeros_like(self[0][:, 0])

    def entropy(self) -> Tensor:
        beta = torch.distributions.Beta(1 + self.upper, 1 + self.lower, validate_args=False)
        return (beta.entropy() + math.log(2)).sum(-1)

    def cloning_error(self, action: Tensor) -> Tensor:
        return (self.mode() - action).square().mean(-1)


class BetaActions(BoxActions):
    def undecided(self) -> Tensor:
        return torch.zeros(self.actor_outputs)

    def distribution(self, outputs: Tensor) -> Distribution:
        counts = (MAX_LOG_COUNT * (outputs / MAX_LOG_COUNT).tanh()).exp()
        return StretchedBeta(*counts.chunk(2, dim=-1))
