"""The cross-entropy method over weight vectors, with a memory of its elites."""

from collections import deque
from typing import Protocol

import torch
from torch import Tensor

from worldagent.config.schema import SearchConfig
from worldagent.ops.elites import draw_candidates, fit_elites, select_elites


class Scorer(Protocol):
    def score(self, weights: Tensor) -> Tensor:
        """Scores [P] of weights [P, W], on a fresh trial that they all share."""

    def examine(self, members: Tensor) -> float:
        """The score of members [P, W] acting together, on a trial that never changes."""


class Evolution:
    def __init__(self, size: int, config: SearchConfig, generator: torch.Generator) -> None:
        assert config.population
        self._config = config
        self._generator = generator
        self._population = config.population
        self._elite_count = max(1, round(config.elite_share * config.population))
        self._recent: deque[Tensor] = deque(maxlen=config.memory)
        self._all_time: list[tuple[float, Tensor]] = []  # examined champions, the best first
        self.mean, self.std = torch.zeros(size), torch.ones(size)
        self.generations = 0

    @property
    def best(self) -> tuple[float, Tensor]:
        return self._all_time[0]

    def advance(self, scorer: Scorer) -> Tensor:
        """Run one generation, and give its elites [E, W]."""
        candidates = draw_candidates(self.mean, self.std, self._population, self._generator)
        elites = select_elites(candidates, scorer.score(candidates), self._elite_count)
        self._all_time.append((scorer.examine(elites[:1]), elites[0].clone()))
        self._all_time.sort(key=lambda champion: -champion[0])
        self._recent.append(elites)

        recent, share = torch.cat(list(self._recent)), self._config.best_share
        kept = round(len(recent) * share / (1 - share))
        del self._all_time[max(1, kept) :]
        fitted = torch.cat([recent, *(weights[None] for _, weights in self._all_time[:kept])])
        self.mean, self.std = fit_elites(fitted, self._config.min_std)
        self.generations += 1
        return elites
