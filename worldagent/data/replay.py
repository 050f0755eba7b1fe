"""A ring of experience with a stream for each environment, and batches of windows from it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from worldagent.errors import RunError
from worldagent.types import Batch, Observation, Shape, Spec, Tensors, Window

Rows = dict[str, np.ndarray]
Augmentation = Callable[[torch.Tensor, np.random.Generator], torch.Tensor]
RowDrawer = Callable[[np.random.Generator, int], np.ndarray]

MAX_DRAWS = 1000
LOST = -1  # a row from before all that was loaded


class Replay:
    """Row t holds an observation, with the action and the reward that led to it.

    Rows are numbered from the start of the run; row r lies at r % capacity. The streams' rows
    alternate as they arrive, and each is linked to its neighbours in its episode. `position` counts
    from the episode's first row, whose action and reward are zero. A frame is stored once, with
    `padding` pixels of repeated edge, so that a random shift is a slice.
    """

    def __init__(self, spec: Spec, capacity: int, padding: int = 0) -> None:
        self.spec = spec
        self.capacity = capacity
        self.padding = padding
        self.count = 0
        self.columns: Rows = {
            name: np.zeros((capacity, *shape), dtype)
            for name, (shape, dtype) in _layout(spec, padding).items()
        }
        # At an episode's ends a row is its own neighbour. An episode is known by its first row.
        self.previous, self.following, self.episode = np.zeros((3, capacity), np.int64)
        self._newest: dict[int, tuple[int, int, int]] = {}  # by stream: row, episode and position
        self._with_edges = {
            f"observation.{name}": np.arange(-padding, side + padding).clip(0, side - 1)
            for name, (_, side, _, _) in spec.images.items()
        }

    @staticmethod
    def bytes_needed(spec: Spec, capacity: int, padding: int) -> int:
        row = sum(np.empty(shape, dtype).nbytes for shape, dtype in _layout(spec, padding).values())
        return capacity * (row + 3 * 8)

    @property
    def oldest(self) -> int:
        return max(0, self.count - self.capacity)

    def start_episode(self, observation: Observation, stream: int = 0) -> None:
        self._append(observation, stream, position=0, action=0, reward=0, terminal=False)

    def add(
        self,
        action: np.ndarray,
        reward: float,
        observation: Observation,
        stream: int = 0,
        *,
        terminal: bool,
    ) -> None:
        position = self._newest[stream][2] + 1
        self._append(observation, stream, position, action=action, reward=reward, terminal=terminal)

    def read(self, start: int, stop: int) -> Rows:
        """A copy of rows start to stop - 1, without padding."""
        slots = np.arange(start, stop) % self.capacity
        rows = {name: column[slots] for name, column in self.columns.items()}
        inside = slice(self.padding, -self.padding or None)
        return rows | {name: rows[name][:, inside, inside] for name in self._with_edges}

    def write(self, start: int, rows: Rows) -> None:
        """Put back what `read` gave, as the newest rows."""
        slots = np.arange(start, start + len(rows["position"])) % self.capacity
        for name, values in rows.items():
            self.columns[name][slots] = self._pad(name, values)
        self.count = start
        for stream, position in zip(
            rows["stream"].tolist(), rows["position"].tolist(), strict=True
        ):
            self._link(stream, position)

    def walk(self, rows: np.ndarray, links: np.ndarray, length: int) -> np.ndarray:
        """[length + 1, ...]: `rows`, and those that `previous` or `following` leads to."""
        path = [rows]
        for _ in range(length):
            path.append(links.take(path[-1] % self.capacity))
        return np.stack(path)

    def can_start(self, rows: np.ndarray, history: int) -> np.ndarray:
        """Whether an action was taken at each, and its `history` rows before are not forgotten."""
        remembered = self.walk(rows, self.previous, history).min(0) >= self.oldest
        return np.asarray(remembered & (self.following.take(rows % self.capacity) > rows))

    def column(self, name: str, rows: np.ndarray) -> np.ndarray:
        return self.columns[name].take(rows % self.capacity, axis=0)

    def observations(
        self, rows: np.ndarray, random: np.random.Generator | None = None, chance: float = 1.0
    ) -> Observation:
        """Those at `rows`, as the environment gave them or, with `random`, shifted by `chance`."""
        parts = {}
        for name, shape in self.spec.parts.items():
            if name not in self.spec.images:
                parts[name] = self.column(f"observation.{name}", rows)
                continue
            frames = np.moveaxis(self.walk(rows, self.previous, shape[0] - 1)[::-1], 0, -1)
            corner = np.full((2, *rows.shape, 1), self.padding)
            if random:
                drawn = random.integers(2 * self.padding + 1, size=corner.shape)
                corner = np.where(random.random(corner.shape[1:]) < chance, drawn, corner)
            padded, places = self._frames(f"observation.{name}", np.ascontiguousarray(frames))
            crops = sliding_window_view(padded, shape[1:], axis=(1, 2, 3))
            parts[name] = crops[places, *corner, 0]
        return parts

    def _frames(self, column: str, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Padded frames, and where among them those of `rows` lie."""
        return self.columns[column], rows % self.capacity

    def _append(self, observation: Observation, stream: int, position: int, **values: Any) -> None:
        for name, part in observation.items():
            values[f"observation.{name}"] = part[-1] if name in self.spec.images else part
        for name, value in (values | {"stream": stream, "position": position}).items():
            self.columns[name][self.count % self.capacity] = self._pad(name, value)
        self._link(stream, position)

    def _link(self, stream: int, position: int) -> None:
        row, slot = self.count, self.count % self.capacity
        previous, episode, _ = (
            self._newest.get(stream, (LOST, LOST - stream, 0)) if position else (row, row, 0)
        )
        self.count += 1
        self.previous[slot], self.following[slot], self.episode[slot] = previous, row, episode
        if previous >= self.oldest:
            self.following[previous % self.capacity] = row
        self._newest[stream] = (row, episode, position)

    def _pad(self, name: str, values: Any) -> Any:
        if not (self.padding and name in self._with_edges):
            return values
        return values.take(self._with_edges[name], axis=-3).take(self._with_edges[name], axis=-2)


def _layout(spec: Spec, padding: int) -> dict[str, tuple[Shape, type]]:
    parts: dict[str, tuple[Shape, type]] = {
        name: (shape, np.float32) for name, shape in spec.parts.items()
    }
    for name, (_, height, width, colours) in spec.images.items():
        parts[name] = ((height + 2 * padding, width + 2 * padding, colours), np.uint8)
    return {f"observation.{name}": each for name, each in parts.items()} | {
        "action": ((spec.actions.size,), np.float32),
        "reward": ((), np.float32),
        "terminal": ((), np.bool_),
        "position": ((), np.int64),
        "stream": ((), np.int16),
    }


@dataclass(frozen=True)
class BatchShape:
    size: int
    horizon: int
    n_step: int  # 0 where no loss needs a later observation
    warmup: int
    full_horizon_share: float = 0.0
    recall: int = 0  # windows in a sequence, each one step after the last
    whole_path: bool = False  # The model gets every later observation up to the horizon.
    shift_chance: float = 1.0


@dataclass(frozen=True)
class RecentRows:
    """A RowDrawer. A row's chance grows as its place from the oldest, to the power `recency`.

    A share of the draws is kept for the run's first rows, until replay has forgotten them.
    """

    replay: Replay
    recency: float
    first_rows: int = 0
    first_share: float = 0.0

    def __call__(self, random: np.random.Generator, size: int) -> np.ndarray:
        places = random.random(size) ** (1 / (1 + self.recency))
        oldest, count = self.replay.oldest, self.replay.count
        rows = oldest + (places * (count - oldest)).astype(np.int64)
        if self.first_share and oldest < self.first_rows:
            first = random.integers(oldest, min(self.first_rows, count), size)
            return np.where(random.random(size) < self.first_share, first, rows)
        return rows


class Sampler:
    """Transitions start a window equally often, or as `draw` says. Steps past an end are masked.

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
        augment: Augmentation | None = None,
        draw: RowDrawer | None = None,
    ) -> None:
        self.replay = replay
        self.random = np.random.default_rng(seed)
        self._shape = shape
        self._device = device
        self._augment = augment
        self._draw = draw or RecentRows(replay, recency=0)

    def sample(self) -> Batch:
        replay, shape = self.replay, self._shape
        start, follows = self._draw_starts(), np.zeros(shape.size, bool)
        if shape.recall:
            start, follows = self._sequences_through(start)
        ahead = replay.walk(start, replay.following, shape.horizon)
        behind = replay.walk(start, replay.previous, max(replay.spec.stack - 1, shape.warmup))[::-1]
        longest = (ahead[1:] > ahead[:-1]).sum(0)
        if shape.recall:  # The memory at a later observation is known only within the sequence.
            longest = np.minimum(longest, _steps_to_a_break(follows))
        offsets = self._draw_offsets(longest)
        return Batch(
            obs=self._observations(start),
            future=self._window(ahead),
            past=self._window(behind),
            past_obs=self._observations(behind[len(behind) - 1 - shape.warmup : -1]),
            later_obs=self._observations(np.take_along_axis(ahead, offsets, 0)),
            later_offset=self._tensor(offsets),
            follows=self._tensor(follows.astype(np.float32)),
        )

    def _draw_starts(self) -> np.ndarray:
        starts, history = np.empty(0, np.int64), self.replay.spec.stack - 1 + self._shape.warmup
        for _ in range(MAX_DRAWS):
            drawn = self._draw(self.random, self._shape.size + 16)
            starts = np.concatenate([starts, drawn[self.replay.can_start(drawn, history)]])
            if len(starts) >= self._shape.size:
                return starts[: self._shape.size]
        raise RunError("replay holds no transitions: every episode ended before its first step")

    def _sequences_through(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A batch's starts, in runs around `rows`, and whether each follows the one before it.

        Where an episode ends another run goes on, so no window is spent on padding.
        """
        replay, size, length = self.replay, self._shape.size, self._shape.recall
        earlier = replay.walk(rows, replay.previous, length - 1)
        first = earlier[self.random.integers(length, size=size), np.arange(size)]
        first = np.where(replay.can_start(first, replay.spec.stack - 1), first, rows)
        paths = replay.walk(first, replay.following, length).T
        acted = paths[:, 1:] > paths[:, :-1]
        lengths = acted.sum(1)
        # Whole runs come first, so that each fills one sequence and is not cut in two.
        needed = np.argsort(-lengths[: lengths.cumsum().searchsorted(size) + 1], kind="stable")
        run, time = (each[:size] for each in acted[needed].nonzero())
        return paths[needed[run], time], (time > 0) & (np.arange(size) % length > 0)

    def _draw_offsets(self, longest: np.ndarray) -> np.ndarray:
        shape = self._shape
        if not shape.n_step:
            return np.empty((0, shape.size), np.int64)
        offset = np.minimum(self.random.integers(1, shape.horizon + 1, shape.size), longest)
        offset = np.where(
            self.random.random(shape.size) < shape.full_horizon_share, longest, offset
        )
        for_critics = np.minimum(offset, shape.n_step)
        if shape.whole_path:
            path = np.minimum(np.arange(1, shape.horizon + 1)[:, None], longest)
            return np.stack([for_critics, *path])
        return np.stack([for_critics, offset] if shape.horizon > shape.n_step else [offset])

    def _window(self, path: np.ndarray) -> Window:
        """The steps along rows [T + 1, B]. Where the path stands still, the episode has none."""
        rows, valid, column = path[1:], path[1:] > path[:-1], self.replay.column
        return Window(
            action=self._tensor(column("action", rows) * valid[..., None]),
            reward=self._tensor(column("reward", rows) * valid),
            continues=self._tensor((valid & ~column("terminal", rows)).astype(np.float32)),
            valid=self._tensor(valid.astype(np.float32)),
        )

    def _observations(self, rows: np.ndarray) -> Tensors:
        shifted = self.replay.observations(rows, self.random, self._shape.shift_chance)
        parts = {name: self._tensor(part) for name, part in shifted.items()}
        if self._augment:
            for name in self.replay.spec.images:
                parts[name] = self._augment(parts[name].flatten(0, -5), self.random).view_as(
                    parts[name]
                )
        return parts

    def _tensor(self, values: np.ndarray) -> torch.Tensor:
        tensor = torch.from_numpy(np.ascontiguousarray(values))
        if self._device.type == "cuda":  # Only a copy from pinned memory does not wait for the GPU.
            tensor = tensor.pin_memory()
        return tensor.to(self._device, non_blocking=True)


def _steps_to_a_break(follows: np.ndarray) -> np.ndarray:
    """From each row to the next that does not follow, or to the end."""
    rows, breaks = np.arange(len(follows)), np.append(np.flatnonzero(~follows), len(follows))
    return np.asarray(breaks[breaks.searchsorted(rows, "right")] - rows)
