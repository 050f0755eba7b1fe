"""Draws from a replay that no longer grows, favouring its better episodes (Hong et al., 2023)."""

from functools import cached_property

import numpy as np

from worldagent.data.replay import Replay


class RankedRows:
    """A row of the best episode is e^`bias` times as likely as one of the worst.

    The weight follows the return's rank, so that one outlier cannot take every draw.
    """

    def __init__(self, replay: Replay, bias: float) -> None:
        self._replay = replay
        self._bias = bias

    @cached_property
    def _cumulative(self) -> np.ndarray:
        columns, count = self._replay.columns, self._replay.count
        episode = np.cumsum(columns["position"][:count] == 0) - 1
        returns = np.bincount(episode, columns["reward"][:count])
        ordered = np.sort(returns)
        rank = (ordered.searchsorted(returns) + ordered.searchsorted(returns, "right") - 1) / 2
        weights = np.exp(self._bias * rank / max(len(returns) - 1, 1))[episode]
        return np.asarray(weights.cumsum() / weights.sum())

    def draw(self, random: np.random.Generator, size: int) -> np.ndarray:
        return self._cumulative.searchsorted(random.random(size))
