import numpy as np
import pytest

from worldagent.tools.report.statistics import (
    estimate,
    interquartile_mean,
    mean,
    probability_of_improvement,
)

STATISTICS = (mean, interquartile_mean, probability_of_improvement)


def tasks(*scores):
    return [np.array(each, float) for each in scores]


def test_the_mean_weighs_tasks_equally():
    assert mean(tasks([1, 2, 3], [10])) == 6


def test_the_interquartile_mean_drops_a_quarter_at_each_end():
    assert interquartile_mean(tasks([0, 4, 5, 1000], [-50, 3, 8, 9])) == (3 + 4 + 5 + 8) / 4


def test_probability_of_improvement_counts_ties_as_half():
    # First task: 1 loses twice, 2 ties once and loses once, 5 wins twice. Second: X always wins.
    x, y = tasks([1, 2, 5], [9]), tasks([2, 3], [0, 1])
    assert probability_of_improvement(x + y) == pytest.approx((2.5 / 6 + 1) / 2)
    assert probability_of_improvement(y + x) == pytest.approx(1 - (2.5 / 6 + 1) / 2)


def test_too_few_seeds_give_no_interval():
    assert estimate(mean, tasks([1, 2, 3], [4, 6])) == (3.5, None)


def test_seeds_are_redrawn_only_within_their_task():
    assert estimate(mean, tasks([0, 0, 0], [100, 100, 100])).interval == (50, 50)


@pytest.mark.parametrize(
    ("statistic", "seeds", "centres"),
    [
        (mean, 3, [5]),
        *((each, seeds, [4, 6, 4, 6]) for each in STATISTICS for seeds in (3, 20)),
    ],
)
@pytest.mark.slow
def test_coverage_is_near_95_percent_with_few_seeds_and_with_many(statistic, seeds, centres):
    random = np.random.default_rng(0)
    # The centres are symmetric about 5, and the last two tasks repeat the first two.
    truth = 0.5 if statistic is probability_of_improvement else 5
    intervals = [
        estimate(statistic, [random.normal(centre, 2, seeds) for centre in centres]).interval
        for _ in range(300)
    ]
    assert 0.92 <= np.mean([low <= truth <= high for low, high in intervals]) <= 0.99
