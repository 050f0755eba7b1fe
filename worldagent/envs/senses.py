"""From a user's own observation, nested at will, to the agent's parts.

Each image is a part. All other entries are flattened and joined into one more, the state.
"""

import re
from collections.abc import Callable, Iterator
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from gymnasium.spaces import Box, Space
from torch import Tensor

from worldagent.config.schema import Config
from worldagent.envs.images import MAX_COLOURS, ImageReader, checked_frame, frame_shape
from worldagent.errors import UserError, first_line, unknown
from worldagent.types import IMAGE, STATE, Observation, Shape, StateDict

RENDER = "render"
# The spaces that a checkpoint can describe, with the arguments that make them again.
_STORABLE = {
    "Box": ("low", "high", "shape", "dtype"),
    "Discrete": ("n", "start"),
    "MultiDiscrete": ("nvec", "start"),
    "MultiBinary": ("n",),
}


class Entry(NamedTuple):
    """A leaf of an observation."""

    path: tuple[str | int, ...]
    space: Space[Any]

    @property
    def name(self) -> str:
        return ".".join(map(str, self.path)) or "observation"

    def lies_in(self, name: str) -> bool:
        return f"{self.name}.".startswith(f"{name}.")

    def take(self, observation: Any) -> Any:
        value = observation
        try:
            for key in self.path:
                value = value[key]
        except LookupError, TypeError, ValueError:
            kind = type(observation).__name__
            raise UserError(f"the environment gave a {kind} without {self.name!r}") from None
        return value.detach().cpu().numpy() if isinstance(value, Tensor) else value


class Senses:
    """What is read: `images` and `vectors` of the observation and, if it `renders`, a picture."""

    def __init__(
        self, images: list[Entry], vectors: list[Entry], config: Config, *, renders: bool
    ) -> None:
        self.images, self.vectors, self.renders = images, vectors, renders
        names = [each.name for each in images] + [RENDER] * renders
        parts = [f"{IMAGE}_{re.sub('[^A-Za-z0-9]', '_', name)}" for name in names]
        if len(set(parts)) < len(parts):
            parts = [f"{part}_{number}" for number, part in enumerate(parts)]
        self.sources = dict(zip([IMAGE] if len(names) == 1 else parts, names, strict=True))
        if vectors:
            self.sources[STATE] = ", ".join(each.name for each in vectors)
        plainly = config.pinned.one_part
        self._readers = [ImageReader(each.space, plainly=plainly) for each in images]  # type: ignore[arg-type]
        self.left_out: list[str] = []

    @classmethod
    def of(cls, space: Space[Any], config: Config, *, can_render: bool) -> Senses:
        entries = list(_entries(space))
        for name in config.parts:
            if not any(each.lies_in(name) for each in entries):
                raise unknown("part", name, (each.name for each in entries))
        picked = [each for each in entries if any(map(each.lies_in, config.parts))]
        images, renders = list[Entry](), False
        if config.observation == "pixels":
            images, others, renders = _for_pixels(entries, picked, config)
        else:
            others = [each for each in picked or entries if not _is_no_state(each, config)]
        vectors = [each for each in others if _is_numeric(each.space, config)]
        if renders and not can_render:
            raise UserError(
                f"there are no pixels: the observation space {space} holds no image and "
                'render_mode is not "rgb_array"; to learn from states, set observation to state'
            )
        if not (images or vectors or renders):
            raise UserError(
                f"the observation space {space} holds no state of a fixed size; "
                "to learn from images, set observation to pixels"
            )
        senses, used = cls(images, vectors, config, renders=renders), {*_names(images + vectors)}
        if unused := [each for each in picked if each.name not in used]:
            raise UserError(f"parts names {unused[0].name}, but {unused[0].space} is no state")
        senses.left_out = [name for name in _names(entries) if name not in used]
        return senses

    def read(self, observation: Any, render: Callable[[], Any]) -> Observation:
        """Frames [H, W, C] of any size, and a float32 vector."""
        values = [
            read(entry.take(observation))
            for entry, read in zip(self.images, self._readers, strict=True)
        ]
        if self.renders:
            values.append(checked_frame(render()))
        if self.vectors:
            values.append(np.concatenate([_flat(each, observation) for each in self.vectors]))
        return dict(zip(self.sources, values, strict=True))

    def read_episode(self, stored: Any, shrink: Callable[[np.ndarray], np.ndarray]) -> Observation:
        """As `read`, with time first in each entry. One frame at a time is held at full size."""
        values = [
            np.stack([shrink(read(frame)) for frame in entry.take(stored)])
            for entry, read in zip(self.images, self._readers, strict=True)
        ]
        columns = [_flat_rows(each, each.take(stored)) for each in self.vectors]
        if len({len(each) for each in columns}) > 1:
            raise UserError(f"{self.sources[STATE]} differ in length")
        values += [np.hstack(columns)] if columns else []
        return dict(zip(self.sources, values, strict=True))

    def shapes(self) -> dict[str, Shape]:
        """Of what `read` gives, where nothing is rendered."""
        frames = [frame_shape(each.space) or () for each in self.images]
        return dict(zip(self.sources, [*frames, (sum(self._sizes().values()),)], strict=False))

    def state_difference(self, other: Senses) -> str | None:
        """Two states of one size may still join their entries in another order."""
        ours, theirs = self._sizes(), other._sizes()
        if min(len(ours), len(theirs)) < 2:
            return None
        by_name = ours.keys() == theirs.keys()
        if list(ours if by_name else ours.values()) == list(theirs if by_name else theirs.values()):
            return None
        return f"its state joins entries of the sizes {ours}, not {theirs}"

    def _sizes(self) -> dict[str, int]:
        return {each.name: spaces.flatdim(each.space) for each in self.vectors}

    def stored(self) -> StateDict:
        """In plain values, or empty where an entry cannot be described."""
        for path, space in self.images + self.vectors:
            if not (_kind(space) and all(isinstance(key, str | Integral) for key in path)):
                return {}
        images, vectors = (list(map(_describe, each)) for each in (self.images, self.vectors))
        return {"images": images, "vectors": vectors, "renders": self.renders}

    @classmethod
    def from_stored(cls, stored: StateDict, config: Config) -> Senses:
        images, vectors = (list(map(_rebuild, stored[kind])) for kind in ("images", "vectors"))
        return cls(images, vectors, config, renders=stored["renders"])


def _entries(space: Space[Any], path: tuple[str | int, ...] = ()) -> Iterator[Entry]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, inner in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _entries(inner, (*path, key))
    else:
        yield Entry(path, space)


def _names(entries: list[Entry]) -> list[str]:
    return [each.name for each in entries]


def _for_pixels(
    entries: list[Entry], picked: list[Entry], config: Config
) -> tuple[list[Entry], list[Entry], bool]:
    """The images, the other entries, and whether to render. A rendering hides the state."""
    source, all_images = config.pixels.source, [each for each in entries if _is_image(each, config)]
    if source not in (choices := ["auto", RENDER, *_names(all_images)]):
        raise unknown("pixels.source", source, choices)
    if source == "auto" and not picked and all_images:
        picked = all_images if config.pinned.one_part else entries
    images = [each for each in all_images if each.name in (source, *_names(picked))]
    if picked and not images and source == "auto":
        raise UserError("parts names no image; set observation to state or pixels.source to render")
    others = [each for each in picked if each.name not in _names(images)]
    return images, others, not images or (source == RENDER and RENDER not in _names(images))


def _is_image(entry: Entry, config: Config) -> bool:
    """Signed values without bounds are features, unless they are shaped like colours or depth."""
    if not (isinstance(space := entry.space, Box) and frame_shape(space)):
        return False
    if config.pinned.one_part:
        return _is_plain_image(space) and _is_at_top(entry)
    return space.is_bounded("below") or (len(space.shape) == 3 and _is_plain_image(space))


def _is_no_state(entry: Entry, config: Config) -> bool:
    """A matrix of floats may be a grey image, but where states are asked for it is a state."""
    space = entry.space
    is_picture = _is_plain_image(space) and (len(space.shape or ()) == 3 or space.dtype == np.uint8)
    if config.pinned.one_part:
        return is_picture and _is_at_top(entry)
    return is_picture or bool(entry.path and frame_shape(space) and space.dtype == np.uint8)


def _is_plain_image(space: Space[Any]) -> bool:
    shape = frame_shape(space)
    return bool(shape and shape[2] <= MAX_COLOURS and len(space.shape or ()) < 4)


def _is_at_top(entry: Entry) -> bool:
    return len(entry.path) <= 1 and all(isinstance(key, str) for key in entry.path)


def _is_numeric(space: Space[Any], config: Config) -> bool:
    if isinstance(space, spaces.Text):
        return config.pinned.one_part
    try:
        return space.is_np_flattenable and spaces.flatdim(space) > 0
    except NotImplementedError:  # a user's own kind of space
        return False


def _flat(entry: Entry, observation: Any) -> np.ndarray:
    value, space = entry.take(observation), entry.space
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        # An index outside its range would wrap around, or set another's entry.
        offset = np.asarray(value) - space.start
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        if offset.size != np.size(counts) or ((offset < 0) | (offset >= counts)).any():
            raise UserError(f"the environment gave {value!r:.60} for {entry.name}, a {space}")
    try:
        flat = np.array(spaces.flatten(space, value), np.float32)
    except (LookupError, TypeError, ValueError, AssertionError) as error:
        raise UserError(f"{entry.name} does not fit {space}: {first_line(error)}") from None
    if flat.size != spaces.flatdim(space):
        raise UserError(f"the environment gave {flat.size} values for {entry.name}, a {space}")
    if not np.isfinite(flat).all():
        raise UserError(f"the environment's {entry.name} is not finite")
    return flat


def _flat_rows(entry: Entry, values: Any) -> np.ndarray:
    if not isinstance(entry.space, Box):
        alone = Entry((entry.name,), entry.space)
        return np.stack([_flat(alone, {entry.name: each}) for each in values])
    rows = np.asarray(values, np.float32).reshape(len(values), -1)
    if rows.shape[1] != spaces.flatdim(entry.space):
        raise UserError(f"{entry.name} has {rows.shape[1]} values a row, for {entry.space}")
    if len(bad := np.flatnonzero(~np.isfinite(rows).all(1))):
        raise UserError(f"{entry.name} is not finite in row {bad[0]}")
    return rows


def _kind(space: Space[Any]) -> str:
    return next((name for name in _STORABLE if isinstance(space, getattr(spaces, name))), "")


def _describe(entry: Entry) -> StateDict:
    kind, arguments = _kind(entry.space), {}
    for name in _STORABLE[kind]:
        value = np.asarray(getattr(entry.space, name))
        is_even = name in ("low", "high") and value.min() == value.max()
        arguments[name] = (
            str(value) if name == "dtype" else (value.min() if is_even else value).tolist()
        )
    # A subclass, such as an enumeration, would keep the checkpoint from loading.
    path = [str.__str__(key) if isinstance(key, str) else int(key) for key in entry.path]
    return {"path": path, "space": kind, "arguments": arguments}


def _rebuild(stored: StateDict) -> Entry:
    arguments = {name: stored["arguments"][name] for name in _STORABLE[stored["space"]]}
    for name in arguments.keys() & {"low", "high"}:
        arguments[name] = np.full(arguments["shape"], arguments[name], arguments["dtype"])
    return Entry(tuple(stored["path"]), getattr(spaces, stored["space"])(**arguments))
