"""Batches of windows from replay, each inside one episode."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from worldagent.data.ranking import RankedRows
from worldagent.data.replay import Replay
from worldagent.errors import RunError
from worldagent.types import Batch, StateDict, Window

MAX_DRAWS = 1000
PARTNER_GAPS = (20, 80)  # agent steps: long enough for a body to forget its pose

Augmentation = Callable[[torch.Tensor, np.random.Generator], torch.Tensor]


@dataclass(frozen=True)
class BatchShape:
    size: int
    horizon: int
    n_step: int  # 0 where no loss needs a later observation
    warmup: int
    paired: bool = False  # The second half lies in the first half's episodes, in order.
    full_horizon_share: float = 0.0


class Sampler:
    """Transitions start a window equally often, unless `ranked`. Steps past an end are masked.

    The later observation lies a random 1 to `horizon` steps ahead. So every step of an open-loop
    prediction gets a target, at the price of one encoded observation. A share of the windows
    takes the whole horizon, since longer returns lean less on a noisy latent's value.
    """

    def __init__(
        self,
        replay: Replay,
        shape: BatchShape,
        seed: int,
        device: torch.device,
        augment: Augmentation = lambda stacks, _: stacks,
        ranked: RankedRows | None = None,
    ) -> None:
        self._augment = augment
        self._ranked = ranked
        self.replay = replay
        self._shape = shape
        self._device = device
        self._random = np.random.default_rng(seed)
        self._stack = replay.spec.observation_shape[0] if replay.spec.has_pixels else 1

    def sample(self) -> Batch:
        shape = self._shape
        start = self._pair(self._draw_starts()) if shape.paired else self._draw_starts()
        position = self._column("position", start)

        ahead = np.arange(1, shape.horizon + 1)[:, None]
        in_future = self._follows(start, ahead)
        back = np.arange(max(self._stack - 1, shape.warmup))[::-1, None]
        offsets = self._draw_offsets(longest=in_future.sum(0))
        earlier = np.minimum(np.arange(shape.warmup, 0, -1)[:, None], position)
        return Batch(
            obs=self._observations(start),
            future=self._window(start + ahead, in_future),
            past=self._window(start - back, back < position),
            past_obs=self._observations(start - earlier),
            later_obs=self._observations(start + offsets),
            later_offset=self._tensor(offsets),
        )

    @property
    def _first_start(self) -> int:
        """The oldest rows may have lost the frames before them."""
        oldest = self.replay.oldest
        return oldest + self._stack + self._shape.warmup if oldest else 0

    def _draw_starts(self) -> np.ndarray:
        starts = np.empty(0, np.int64)
        for _ in range(MAX_DRAWS):
            drawn = self._draw_rows(self._shape.size + 16)
            starts = np.concatenate([starts, drawn[self._follows(drawn, 1)]])
            if len(starts) >= self._shape.size:
                return starts[: self._shape.size]
        raise RunError("replay holds no transitions: every episode ended before its first step")

    def _draw_rows(self, size: int) -> np.ndarray:
        if self._ranked:
            return self._ranked.draw(self._random, size)
        return self._random.integers(self._first_start, max(self.replay.count, 1), size)

    def _pair(self, starts: np.ndarray) -> np.ndarray:
        """Where an episode is too short for a partner, an unrelated start stays."""
        first, partner = np.split(starts, 2)
        gap = self._random.integers(*PARTNER_GAPS, len(first))
        gap *= self._random.choice([-1, 1], len(first))
        for away in (gap, -gap):
            fits = self._follows(first, away) & self._follows(first, away + 1)
            partner = np.where(fits & (first + away >= self._first_start), first + away, partner)
        return np.concatenate([first, partner])

    def _draw_offsets(self, longest: np.ndarray) -> np.ndarray:
        shape = self._shape
        if not shape.n_step:
            return np.empty((0, shape.size), np.int64)
        offset = np.minimum(self._random.integers(1, shape.horizon + 1, shape.size), longest)
        if shape.full_horizon_share:  # Without it, stored runs resume with the same draws.
            is_full = self._random.random(shape.size) < shape.full_horizon_share
            offset = np.where(is_full, longest, offset)
        for_critics = [np.minimum(offset, shape.n_step)] if shape.horizon > shape.n_step else []
        return np.stack([*for_critics, offset])

    def _follows(self, start: np.ndarray, ahead: np.ndarray | int) -> np.ndarray:
        """Whether the row `ahead` of `start` exists and belongs to the same episode."""
        later = start + ahead
        same_episode = self._column("position", later) == self._column("position", start) + ahead
        return np.asarray(same_episode & (later < self.replay.count))

    def _window(self, rows: np.ndarray, valid: np.ndarray) -> Window:
        return Window(
            action=self._tensor(self._column("action", rows) * valid[..., None]),
            reward=self._tensor(self._column("reward", rows) * valid),
            continues=self._tensor((valid & ~self._column("terminal", rows)).astype(np.float32)),
            valid=self._tensor(valid.astype(np.float32)),
        )

    def _observations(self, rows: np.ndarray) -> torch.Tensor:
        replay = self.replay
        if not replay.spec.has_pixels:
            return self._tensor(self._column("observation", rows))
        frames = replay.stack_slots(rows)
        top, left = self._random.integers(2 * replay.padding + 1, size=(2, *rows.shape, 1))
        crops = sliding_window_view(
            replay.columns["observation"], replay.spec.observation_shape[1:], axis=(1, 2, 3)
        )
        stacks = self._tensor(crops[frames, top, left, 0])
        return self._augment(stacks.flatten(0, -5), self._random).view_as(stacks)

    def _column(self, name: str, rows: np.ndarray) -> np.ndarray:
        return self.replay.columns[name].take(rows % self.replay.capacity, axis=0)

    def _tensor(self, values: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.ascontiguousarray(values)).to(self._device)

    def state_dict(self) -> StateDict:
        return {"random": self._random.bit_generator.state}

    def load_state_dict(self, state: StateDict) -> None:
        self._random.bit_generator.state = state["random"]
