"""The cross-entropy method over weight vectors, and a hypernetwork that follows its elites."""

import heapq
import math
from collections import deque
from operator import attrgetter
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from worldagent.agent.planner import fit_elites, select_elites
from worldagent.config.schedule import value_at
from worldagent.config.schema import SearchConfig
from worldagent.nets.heads import NOISE_SIZE, SearchedHead

ELITE_SHARE = 0.25
RECENT_GENERATIONS = 2
# Of the all-time best among the elites that are fitted. A larger share holds the mean back.
BEST_SHARE = 0.01

# Of one update of the hypernetwork.
DRAWS = 8
MATCHED_ELITES = 16
LATENTS = 32
LEARNING_RATE = 3e-3
DISCRIMINATOR_SIZE = 32


class Scorer(Protocol):
    def score(self, weights: Tensor) -> Tensor:
        """Scores [P] of weights [P, W], on a fresh trial that they all share."""

    def examine(self, members: Tensor) -> float:
        """The score of members [P, W] acting together, on a trial that never changes."""


class Examined(NamedTuple):
    score: float
    weights: Tensor


class Evolution:
    def __init__(
        self, size: int, config: SearchConfig, generator: torch.Generator, examine_every: int = 1
    ) -> None:
        assert config.population
        self._config = config
        self._generator = generator
        self._pairs = config.population // 2
        self._elite_count = max(1, round(ELITE_SHARE * 2 * self._pairs))
        self._recent: deque[Tensor] = deque(maxlen=RECENT_GENERATIONS)
        self._examine_every = examine_every
        self._all_time: list[Examined] = []
        self.mean, self.std = torch.zeros(size), torch.ones(size)
        self.best = Examined(-math.inf, self.mean)
        self.generations = 0

    def advance(self, scorer: Scorer) -> Tensor:
        """Run one generation, and give the recent elites [E, W]."""
        config = self._config
        noise = torch.randn(self._pairs, len(self.mean), generator=self._generator)
        drawn = self.mean + self.std * noise
        # In mirrored pairs, whose chance deviations cancel.
        candidates = torch.cat([drawn, 2 * self.mean - drawn])
        elites = select_elites(candidates, scorer.score(candidates), self._elite_count)
        self._recent.append(elites)
        recent = torch.cat(list(self._recent))
        kept = round(len(recent) * BEST_SHARE / (1 - BEST_SHARE))
        if self.generations % self._examine_every == 0:
            self._examine(scorer, elites, kept)
        fitted = torch.cat([recent, *(each.weights[None] for each in self._all_time)])
        self.mean, self.std = fit_elites(fitted, value_at(config.min_std, self.generations))
        self.generations += 1
        return recent

    def _examine(self, scorer: Scorer, elites: Tensor, kept: int) -> None:
        """The elites' centre competes too: single elites are too noisy to keep up with the mean."""
        first, centre = (
            Examined(scorer.examine(each[None]), each)
            for each in (elites[0].clone(), elites.mean(0))
        )
        by_score = attrgetter("score")
        self.best = max(self.best, first, key=by_score)
        self._all_time = heapq.nlargest(kept, [*self._all_time, first, centre], key=by_score)


class HypernetworkLearner:
    """Each elite pulls only the draw that already acts most like it.

    Were elites and draws paired at random, all draws would settle on the elites' mean.
    """

    def __init__(
        self,
        head: SearchedHead,
        latents: Tensor,
        generator: torch.Generator,
        adversarial_weight: float = 0,
    ) -> None:
        self._head = head
        self._adversarial_weight = adversarial_weight
        self._discriminator = Discriminator(len(head.mean))
        self._latents = latents
        self._generator = generator
        self._optimiser = torch.optim.Adam(
            head.hypernetwork.parameters(), LEARNING_RATE, fused=True
        )

    def update(self, elites: Tensor) -> Tensor:
        """Gives the mean squared error of the actions."""
        head, generator = self._head, self._generator
        latent = self._latents[torch.randint(len(self._latents), [LATENTS], generator=generator)]
        elites = elites[torch.randperm(len(elites), generator=generator)[:MATCHED_ELITES]]
        draws = head.draw(torch.randn(DRAWS, NOISE_SIZE, generator=generator))
        difference = head.policies(elites, latent)[:, None] - head.policies(draws, latent)
        errors = difference.square().mean((2, 3))  # [elites, draws]
        # The second term leaves no draw without an elite.
        loss = (errors.amin(1).mean() + errors.amin(0).mean()) / 2
        total = loss
        if self._adversarial_weight:
            offsets = draws - head.mean
            self._discriminator.learn(elites - head.mean, offsets.detach())
            total = loss + self._adversarial_weight * self._discriminator.suspicion(offsets)
        self._optimiser.zero_grad()
        total.backward()
        self._optimiser.step()
        return loss.detach()


class Discriminator:
    """Tells the elites' weights from drawn ones, as in CEM-AH. Both are offsets from the mean."""

    def __init__(self, size: int) -> None:
        # With a LayerNorm it could not see the weights' size, and the draws would run away.
        self._logit = nn.Sequential(
            nn.Linear(size, DISCRIMINATOR_SIZE), nn.LeakyReLU(0.2), nn.Linear(DISCRIMINATOR_SIZE, 1)
        )
        self._optimiser = torch.optim.Adam(
            self._logit.parameters(), LEARNING_RATE, (0.0, 0.99), fused=True
        )

    def suspicion(self, weights: Tensor) -> Tensor:
        """The mean of -log(the chance that it takes each of `weights` [N, W] for an elite)."""
        return softplus(-self._logit(weights)).mean()

    def learn(self, elites: Tensor, draws: Tensor) -> None:
        self._optimiser.zero_grad()
        (self.suspicion(elites) + softplus(self._logit(draws)).mean()).backward()
        self._optimiser.step()
