"""A ring of experience in which each frame is stored once."""

import numpy as np

from worldagent.types import EnvSpec

Rows = dict[str, np.ndarray]


class Replay:
    """Row t holds observation t, with the action and the reward that led to it.

    Rows are numbered from the start of the run; row r lies at r % capacity. `position` counts
    from the episode's first row, whose action and reward are zero. Frames are kept with `padding`
    pixels of repeated edge, so that a random shift is a slice.
    """

    def __init__(self, spec: EnvSpec, capacity: int, padding: int = 0) -> None:
        self.spec = spec
        self.capacity = capacity
        self.padding = padding if spec.has_pixels else 0
        self.count = 0
        self.columns: Rows = {
            name: np.zeros((capacity, *shape), dtype)
            for name, (shape, dtype) in _layout(spec, self.padding).items()
        }
        if spec.has_pixels:
            side = spec.observation_shape[1]
            self._with_edges = np.arange(-padding, side + padding).clip(0, side - 1)

    @staticmethod
    def bytes_needed(spec: EnvSpec, capacity: int, padding: int) -> int:
        row = sum(np.empty(shape, dtype).nbytes for shape, dtype in _layout(spec, padding).values())
        return capacity * row

    @property
    def oldest(self) -> int:
        return max(0, self.count - self.capacity)

    def start_episode(self, obs: np.ndarray) -> None:
        self._append(obs, action=0, reward=0, terminal=False, position=0)

    def add(self, action: np.ndarray, reward: float, obs: np.ndarray, *, terminal: bool) -> None:
        position = self.columns["position"][(self.count - 1) % self.capacity] + 1
        self._append(obs, action=action, reward=reward, terminal=terminal, position=position)

    def read(self, start: int, stop: int) -> Rows:
        """A copy of rows start to stop - 1, without padding."""
        slots = np.arange(start, stop) % self.capacity
        rows = {name: column[slots] for name, column in self.columns.items()}
        if pad := self.padding:
            rows["observation"] = rows["observation"][:, pad:-pad, pad:-pad]
        return rows

    def observations(self, rows: np.ndarray) -> np.ndarray:
        """Those at rows [B], as the environment gave them."""
        if not self.spec.has_pixels:
            return self.columns["observation"].take(rows % self.capacity, axis=0)
        inside = slice(self.padding, self.padding + self.spec.observation_shape[1])
        return self.columns["observation"][self.stack_slots(rows), inside, inside]

    def stack_slots(self, rows: np.ndarray) -> np.ndarray:
        """Where the frames [..., stack] of rows [...] lie. An episode's first fills its stack."""
        position = self.columns["position"].take(rows % self.capacity)
        back = np.minimum(np.arange(self.spec.observation_shape[0])[::-1], position[..., None])
        return np.asarray((rows[..., None] - back) % self.capacity)

    def write(self, start: int, rows: Rows) -> None:
        """Put back what `read` gave, as the newest rows."""
        self.count = start + len(rows["position"])
        slots = np.arange(start, self.count) % self.capacity
        for name, values in (rows | {"observation": self._pad(rows["observation"])}).items():
            self.columns[name][slots] = values

    def _append(self, obs: np.ndarray, **values: np.ndarray | float) -> None:
        values["observation"] = self._pad(obs[-1]) if self.spec.has_pixels else obs
        for name, value in values.items():
            self.columns[name][self.count % self.capacity] = value
        self.count += 1

    def _pad(self, frames: np.ndarray) -> np.ndarray:
        if not self.padding:
            return frames
        return frames.take(self._with_edges, axis=-3).take(self._with_edges, axis=-2)


def _layout(spec: EnvSpec, padding: int) -> dict[str, tuple[tuple[int, ...], type]]:
    observation: tuple[tuple[int, ...], type] = (spec.observation_shape, np.float32)
    if spec.has_pixels:
        _, height, width, colours = spec.observation_shape
        observation = ((height + 2 * padding, width + 2 * padding, colours), np.uint8)
    return {
        "observation": observation,
        "action": ((spec.action_size,), np.float32),
        "reward": ((), np.float32),
        "terminal": ((), np.bool_),
        "position": ((), np.int64),
    }
