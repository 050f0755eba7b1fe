"""The cross-entropy method over weight vectors, with a memory of its elites."""

import heapq
import math
from collections import deque
from operator import attrgetter
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from worldagent.config.schedule import value_at
from worldagent.config.schema import SearchConfig
from worldagent.ops.elites import draw_candidates, fit_elites, select_elites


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
        self._elite_count = max(1, round(config.elite_share * 2 * self._pairs))
        self._recent: deque[Tensor] = deque(maxlen=config.memory)
        self._examine_every = examine_every
        self._all_time: list[Examined] = []
        self.mean, self.std = torch.zeros(size), torch.ones(size)
        self.best = Examined(-math.inf, self.mean)
        self.generations = 0

    def advance(self, scorer: Scorer) -> Tensor:
        """Run one generation, and give the recent elites [E, W]."""
        config = self._config
        drawn = draw_candidates(self.mean, self.std, self._pairs, self._generator)
        # In mirrored pairs, whose chance deviations cancel.
        candidates = torch.cat([drawn, 2 * self.mean - drawn])
        elites = select_elites(candidates, scorer.score(candidates), self._elite_count)
        self._recent.append(elites)
        recent = torch.cat(list(self._recent))
        kept = round(len(recent) * config.best_share / (1 - config.best_share))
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
