"""What is read from a replay as a whole: returns, the rewards' size, and recent windows."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from worldagent.data.replay import Replay
from worldagent.types import REWARD_LIMIT, Observation, StateDict

WILD_COUNT = 10
WILD_SHARE = 0.002
NEWEST_ROWS = 5000
HORIZON = 14
PIXEL_WINDOWS, STATE_WINDOWS = 128, 1024


def _episodes(replay: Replay) -> np.ndarray:
    """For each slot in use, its episode's number among those that replay holds."""
    return np.unique(replay.episode[: replay.count], return_inverse=True)[1]


def summarise(replay: Replay, *, has_rewards: bool = True) -> str:
    episode = _episodes(replay)
    lengths = np.bincount(episode) - 1
    returns = np.bincount(episode, replay.columns["reward"][: replay.count])[lengths > 0]
    counts = f"{len(returns):,} episodes, {lengths.sum():,} agent steps"
    listed = ", ".join(f"{value:.1f}" for value in np.percentile(returns, [0, 25, 50, 75, 100]))
    spread = f"\nreturn: mean {returns.mean():.1f}; least, quartiles and most: {listed}"
    return counts + spread if has_rewards else counts


def held_out_rows(replay: Replay, share: float) -> np.ndarray:
    """For each row, whether it lies in one of that share of episodes, which are evenly spread."""
    episode = _episodes(replay)
    with_steps = np.flatnonzero(np.bincount(episode) > 1)
    count = min(round(share * len(with_steps)), len(with_steps) // 2)
    places = (np.arange(count) + 0.5) * len(with_steps) / max(count, 1)
    return np.isin(episode, with_steps[places.astype(int)])


class KeptRows:
    """Draws evenly from a replay that no longer grows, but never from its held-out episodes."""

    def __init__(self, replay: Replay, held_out: float) -> None:
        self._replay = replay
        self._held_out = held_out

    @cached_property
    def _rows(self) -> np.ndarray:
        return np.flatnonzero(~held_out_rows(self._replay, self._held_out))

    def __call__(self, random: np.random.Generator, size: int) -> np.ndarray:
        return self._rows[(random.random(size) * len(self._rows)).astype(np.int64)]


class RankedRows:
    """Draws from a replay that no longer grows, favouring its better episodes (Hong et al., 2023).

    A row of the best episode is e^`bias` times as likely as one of the worst. The weight follows
    the return's rank, so that one outlier cannot take every draw.
    """

    def __init__(self, replay: Replay, bias: float) -> None:
        self._replay = replay
        self._bias = bias

    @cached_property
    def _cumulative(self) -> np.ndarray:
        replay, episode = self._replay, _episodes(self._replay)
        returns, terminals = (
            np.bincount(episode, replay.columns[name][: replay.count])
            for name in ("reward", "terminal")
        )
        # An episode is no worse for having been cut short, so it counts as if it had gone on alike.
        lengths = (np.bincount(episode) - 1).clip(min=1)
        returns *= np.where(terminals, 1, lengths.max() / lengths)
        ordered = np.sort(returns)
        rank = (ordered.searchsorted(returns) + ordered.searchsorted(returns, "right") - 1) / 2
        weights = np.exp(self._bias * rank / max(len(returns) - 1, 1))[episode]
        return np.asarray(weights.cumsum() / weights.sum())

    def __call__(self, random: np.random.Generator, size: int) -> np.ndarray:
        return self._cumulative.searchsorted(random.random(size))


def reward_size(replay: Replay, discount: float) -> float:
    """The largest usual magnitude, or 0 while every reward is.

    A rare prize that recurs raises it just enough to be neither clipped nor beyond any value.
    """
    sizes = np.abs(replay.columns["reward"][: replay.count])
    usual = _largest_without(sizes[sizes > 0], max(WILD_COUNT, WILD_SHARE * (sizes > 0).sum()))
    episode = _episodes(replay)
    peaks = np.zeros(episode.max(initial=0) + 1, sizes.dtype)
    if len(peaks) < 2:
        return usual
    np.maximum.at(peaks, episode, sizes)
    recurring = _largest_without(peaks, WILD_COUNT)
    return max(usual, recurring / REWARD_LIMIT, recurring * (1 - discount))


def _largest_without(sizes: np.ndarray, top: float) -> float:
    """Once the `top` largest are left out, but no more than half."""
    if not len(sizes):
        return 0.0
    rank = len(sizes) - 1 - min(int(top), len(sizes) // 2)
    return float(np.partition(sizes, rank)[rank])


@torch.no_grad()
def recent_windows(
    replay: Replay, encode: Callable[[Observation], Tensor], *, offline: bool
) -> StateDict | None:
    """Windows of the newest rows, or of all if `offline`, as an acting agent sees them.

    It has `latent` [T + 1, N, Z], `action` [T, N, A] and `valid` [T, N].
    """
    rows = np.arange(max(replay.oldest, 0 if offline else replay.count - NEWEST_ROWS), replay.count)
    starts = rows[replay.can_start(rows, replay.spec.stack - 1)]
    if not len(starts):
        return None
    count = min(PIXEL_WINDOWS if replay.spec.images else STATE_WINDOWS, len(starts))
    starts = np.random.default_rng(0).choice(starts, count, replace=False)
    path = replay.walk(starts, replay.following, HORIZON)
    return {
        "latent": torch.stack([encode(replay.observations(each)).cpu() for each in path]),
        "action": torch.tensor(replay.column("action", path[1:])),
        "valid": torch.tensor(path[1:] > path[:-1]),
    }
