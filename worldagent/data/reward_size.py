"""How large the rewards in replay are, whatever a few wild ones say."""

import numpy as np

from worldagent.data.replay import Replay
from worldagent.types import REWARD_LIMIT

WILD_COUNT = 10
WILD_SHARE = 0.002


def reward_size(replay: Replay, discount: float) -> float:
    """The largest usual magnitude, or 0 while every reward is.

    A rare prize that recurs raises it just enough to be neither clipped nor beyond any value.
    """
    if replay.spec.reward_bound:
        return replay.spec.reward_bound
    sizes = np.abs(replay.columns["reward"][: replay.count])
    usual = _largest_without(sizes[sizes > 0], max(WILD_COUNT, WILD_SHARE * (sizes > 0).sum()))
    starts = np.flatnonzero(replay.columns["position"][: replay.count] == 0)
    if len(starts) < 2:
        return usual
    recurring = _largest_without(np.maximum.reduceat(sizes, starts), WILD_COUNT)
    return max(usual, recurring / REWARD_LIMIT, recurring * (1 - discount))


def _largest_without(sizes: np.ndarray, top: float) -> float:
    """Once the `top` largest are left out, but no more than half."""
    if not len(sizes):
        return 0.0
    rank = len(sizes) - 1 - min(int(top), len(sizes) // 2)
    return float(np.partition(sizes, rank)[rank])
