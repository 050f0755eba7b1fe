"""Aggregates over tasks and seeds, after Agarwal et al. (2021).

Each function takes one array of scores per task, with seeds on the last axis.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

MIN_SEEDS = 3
RESAMPLES = 2000

Scores = Sequence[np.ndarray]


class Estimate(NamedTuple):
    value: float
    interval: tuple[float, float] | None  # 95%; None with too few seeds


def mean(scores: Scores) -> np.ndarray:
    """The mean of the tasks' means."""
    return np.mean([task.mean(-1) for task in scores], axis=0)


def interquartile_mean(scores: Scores) -> np.ndarray:
    """The mean of the middle half of all runs."""
    return stats.trim_mean(np.concatenate(scores, axis=-1), 0.25, axis=-1)


def probability_of_improvement(scores: Scores) -> np.ndarray:
    """The chance that a run of X beats one of Y on a random task; a tie counts half.

    The first half of `scores` is X's tasks, and the second half is Y's.
    """
    half = len(scores) // 2
    wins = [
        (np.sign(x[..., :, None] - y[..., None, :]).mean((-2, -1)) + 1) / 2
        for x, y in zip(scores[:half], scores[half:], strict=True)
    ]
    return np.mean(wins, axis=0)


def estimate(statistic: Callable[[Scores], np.ndarray], scores: Scores) -> Estimate:
    """With a widened percentile interval, from a bootstrap that redraws seeds within each task."""
    value = float(statistic(scores))
    if min(map(len, scores)) < MIN_SEEDS:
        return Estimate(value, None)
    result = stats.bootstrap(
        scores,
        lambda *resampled, axis: statistic(resampled),
        n_resamples=RESAMPLES,
        batch=500,
        method="percentile",
        rng=np.random.default_rng(0),
    )
    ends = value + _widening(scores) * (np.array(result.confidence_interval) - value)
    low, high = ends.clip(0, 1) if statistic is probability_of_improvement else ends
    return Estimate(value, (float(low), float(high)))


def band(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Student's 95% interval of the mean, at each point of curves [seeds, points]."""
    seeds, mean = len(values), values.mean(0)
    reach = stats.t.ppf(0.975, seeds - 1) * values.std(0, ddof=1) / np.sqrt(seeds)
    return mean - reach, mean + reach


def _widening(scores: Scores) -> float:
    """A bootstrap takes the seeds' spread for the true one, and so is too sure of a few seeds.

    This is the ratio of Student's interval, with Welch's degrees of freedom, to the bootstrap's.
    """
    seeds = np.array([len(task) for task in scores])
    variances = np.array([task.var(ddof=1) for task in scores]) / seeds
    if not variances.any():
        return 1.0
    shares = variances / variances.sum()
    freedom = 1 / (shares**2 / (seeds - 1)).sum()
    seen = (shares * (seeds - 1) / seeds).sum()
    return float(stats.t.ppf(0.975, freedom) / stats.norm.ppf(0.975) / np.sqrt(seen))
