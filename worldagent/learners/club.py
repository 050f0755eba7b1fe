"""Penalties on the information that the latent holds, by the CLUB bound."""

import math

import torch
from torch import Tensor, nn

from worldagent.learners.scheduled import Scheduled
from worldagent.models.layers import mlp
from worldagent.ops.club import club_bound
from worldagent.ops.distributions import log_density
from worldagent.types import Batch, Gaussian, Metrics

# How far a budget may move the weight, so that it can come back soon from either end.
MAX_LOG_FACTOR = math.log(1e4)
MIN_SPREAD = 1e-3


class Budget(nn.Module):
    """A factor on a bound's weight, which grows while the bound is over `nats` and else shrinks."""

    def __init__(self, nats: float) -> None:
        super().__init__()
        self.nats = nats
        self.log_factor = nn.Parameter(torch.zeros(()))

    def forward(self, bound: Tensor) -> tuple[Tensor, Tensor]:
        """The factor, and the loss that tunes it."""
        log_factor = self.log_factor.detach()
        direction = (bound.detach() - self.nats).sign()
        direction = torch.where(direction * log_factor < MAX_LOG_FACTOR, direction, 0)
        return log_factor.exp(), -direction * self.log_factor


class ClubLoss(nn.Module):
    """Penalises I(observation; latent). The encoder is the true conditional: nothing is fitted."""

    def __init__(self, budget: float | None) -> None:
        super().__init__()
        self.budget = None if budget is None else Budget(budget)

    def bound(self, encoded: Gaussian, latent: Tensor) -> tuple[Tensor, Metrics]:
        """The bound in nats, and the losses of any network that it needs."""
        return club_bound(encoded, latent), {}

    def forward(
        self, encoded: Gaussian, latent: Tensor, batch: Batch, scheduled: Scheduled
    ) -> tuple[Tensor, Metrics]:
        bound, fitting = self.bound(encoded, latent)
        metrics = fitting | {"loss/club": bound}
        if self.budget is None:
            return scheduled.club_weight * bound + sum(fitting.values()), metrics
        factor, tuning = self.budget(bound)
        weight = factor * scheduled.club_weight
        loss = weight * bound + sum(fitting.values()) + tuning
        return loss, metrics | {"agent/club_weight": weight}


class EpisodeClubLoss(ClubLoss):
    """Penalises what distant latents of one episode share, such as its background.

    The batch's second half must hold the partners of its first, in order.
    """

    def __init__(self, budget: float | None, latent_size: int, hidden_size: int) -> None:
        super().__init__(budget)
        self.guess = mlp(latent_size, hidden_size, 2 * latent_size)

    def bound(self, encoded: Gaussian, latent: Tensor) -> tuple[Tensor, Metrics]:
        partner = latent.detach().roll(len(latent) // 2, 0)
        mean, spread = self.guess(partner).float().chunk(2, -1)
        guessed = Gaussian(mean, 1.5 * spread.tanh() - 1)
        # The guess learns by likelihood alone: if it descended the bound, it would bound nothing.
        fit = -log_density(guessed, latent.detach()).mean()
        bound = club_bound(Gaussian(*(each.detach() for each in guessed)), latent)
        # Below zero the encoder would only be fooling a stale guess.
        return bound.clamp(min=0), {"loss/club_fit": fit}


class CorrelationClubLoss(ClubLoss):
    """As EpisodeClubLoss, but the guess is the partner itself, give or take the batch's spread.

    The bound is then the sum of each dimension's correlation between partners. The encoder
    cannot lower that by shrinking the latent or by outrunning a fitted guess.
    """

    def bound(self, encoded: Gaussian, latent: Tensor) -> tuple[Tensor, Metrics]:
        standardised = (latent - latent.mean(0)) / (latent.std(0) + MIN_SPREAD)
        partner = standardised.roll(len(latent) // 2, 0)
        guessed = Gaussian(partner, torch.zeros_like(partner))
        return club_bound(guessed, standardised).clamp(min=0), {}
