"""What every reader offers, and the one for formats that store steps as Gymnasium gives them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from worldagent.actions import MAX_BOUND, kind_of
from worldagent.actions.box import BoxActions
from worldagent.actions.kind import ActionKind
from worldagent.config.inherited import Values
from worldagent.config.schema import Config
from worldagent.config.settings import given_values, replace
from worldagent.data.formats.arrays import check_bytes, naming
from worldagent.data.formats.layouts import ACTION_TOLERANCE, Rewards, check_finite
from worldagent.data.formats.recording import Recording
from worldagent.data.replay import Rows
from worldagent.envs.environments import resize
from worldagent.envs.senses import Senses
from worldagent.errors import UserError, notify
from worldagent.types import Shape, Spec

_CHOICE_OF_PARTS = ("parts", "pixels.source", "pinned.one_part")


class Reader(ABC):
    """Of one data set. Making one decodes no frame, and no file is ever changed."""

    path: Path
    layout: str
    files: list[Path]
    rows: int  # at most
    observation_shape: dict[str, Shape]  # by part: a frame's (height, width, channels), or (size,)
    actions: ActionKind
    recording: Recording
    usual_repeat: int | None = None  # of the data sets that were published in this layout
    senses: Senses | None = None  # known where observations are stored as an env gave them
    needs_task = False  # whether rewards must be recomputed, for a task that the user names
    why_no_rewards: str | None = None
    knows_units = True  # whether `actions` has the bounds that -1 and 1 stand for

    def environment(self) -> Values:
        """The settings that name the environment, if it is known and safe to make."""
        return {}

    @abstractmethod
    def blocks(self, spec: Spec, rewards: Rewards | None) -> Iterator[Rows]:
        """Replay's rows, with frames at `spec`'s size and actions between its bounds."""


class Episode(NamedTuple):
    """Action t was taken at observation t, in the environment's units, and earned reward t."""

    name: str  # for messages
    observations: Any  # nested like the space, with time first; an image may be an iterator
    actions: np.ndarray
    rewards: np.ndarray | None
    terminal: bool


class StepReader(Reader):
    """A subclass calls `describe`, and gives episodes with or without their last observation."""

    usual_repeat = 1
    senses: Senses

    @abstractmethod
    def episodes(self) -> Iterator[Episode]: ...

    def describe(self, observations: spaces.Space[Any], config: Config, hidden: str = "") -> None:
        """`hidden` is an entry that only a simulator knows. Beside images, it must be asked for."""
        given = given_values(config)
        choice = replace(
            Config(), {name: given[name] for name in _CHOICE_OF_PARTS if name in given}
        )
        on_states, is_hidden = config.observation == "state", False
        if on_states or Senses.of(observations, choice, can_render=True).renders:
            choice = replace(choice, {"observation": "state"})
        elif isinstance(observations, spaces.Dict) and hidden not in choice.parts:
            is_hidden = hidden in observations.spaces
            observations = spaces.Dict([each for each in observations.items() if each[0] != hidden])
        self.senses = Senses.of(observations, choice, can_render=False)
        self.senses.left_out += [hidden] * is_hidden
        self.observation_shape = self.senses.shapes()
        check_bytes(4 * sum(map(math.prod, self.observation_shape.values())), "an observation")

    def blocks(self, spec: Spec, rewards: Rewards | None) -> Iterator[Rows]:
        check_bounds(self.actions, spec.actions, self.path)
        size, clipped = max((shape[1] for shape in spec.images.values()), default=0), 0
        for episode in self.episodes():
            if len(episode.actions):
                with naming(episode.name):
                    rows = self._rows(episode, spec.actions, size)
                clipped += int((np.abs(rows["action"]) > 1 + ACTION_TOLERANCE).any(1).sum())
                yield rows | {"action": rows["action"].clip(-1, 1)}
        if clipped:
            notify(f"{self.path}: {clipped:,} actions lie outside their bounds, and are clipped.")

    def _rows(self, episode: Episode, actions: ActionKind, size: int) -> Rows:
        taken, steps = np.asarray(episode.actions), len(episode.actions)
        earned = np.zeros(steps) if episode.rewards is None else np.ravel(episode.rewards)
        earned = earned.astype(np.float32)
        check_finite({"action": taken, "reward": earned})
        parts = self.senses.read_episode(episode.observations, partial(resize, size=size))
        lengths = {len(each) for each in parts.values()}
        if lengths not in ({steps}, {steps + 1}) or len(earned) != steps:
            found = " and ".join(map(str, sorted(lengths)))
            raise UserError(f"it has {steps} actions, {len(earned)} rewards, {found} observations")
        # Nothing is learned from what a terminal state looks like, so any observation stands in
        # for a missing one. At another end, the last action has nothing to lead to.
        pays_at_the_end = len(set(earned[:-1])) == 1 and earned[-1] != earned[0]
        terminal = episode.terminal or (lengths == {steps} and pays_at_the_end)
        position = np.arange(steps + 1 if terminal else min(lengths))
        rows = {
            f"observation.{name}": part.take(position, axis=0, mode="clip")
            for name, part in parts.items()
        }
        return rows | {
            "action": np.insert(actions.from_env(taken), 0, 0, axis=0)[position],
            "reward": np.insert(earned, 0, 0)[position],
            "terminal": (position == steps) & terminal,
            "position": position,
            "stream": np.zeros(len(position), np.int16),
        }


def actions_in_range(pieces: Iterable[tuple[object, np.ndarray]]) -> ActionKind:
    """Between the least and the largest of these actions [T, ...], each with its file's name."""
    ends: list[np.ndarray] = []
    for name, actions in pieces:
        with naming(name):
            check_finite({"action": actions})
            if ends and actions.shape[1:] != ends[0].shape:
                raise UserError(f"its actions have shape {actions.shape[1:]}, not {ends[0].shape}")
            ends += [actions.min(0), actions.max(0)] if len(actions) else []
    if not ends:
        raise UserError("it holds no steps")
    low, high = np.min(ends, 0), np.max(ends, 0)
    if np.abs([low, high]).max() > MAX_BOUND:
        raise UserError(f"its actions reach {np.abs(ends).max():g}; the limit is {MAX_BOUND:g}")
    dtype = np.float32 if low.dtype.kind == "f" else np.int64
    return kind_of(spaces.Box(np.array(low, dtype), np.array(high, dtype), dtype=dtype))


def check_bounds(recorded: ActionKind, wanted: ActionKind, path: Path) -> None:
    """Actions in other units than the environment's would all be clipped."""
    if not isinstance(recorded, BoxActions):
        return
    if np.abs(wanted.from_env(recorded.limits)).max() > 1 + ACTION_TOLERANCE:
        ours, theirs = (np.round(each.bounds or [-1, 1], 3) for each in (recorded, wanted))
        raise UserError(
            f"{path} holds actions from {ours[0]} to {ours[1]}, but this run's go from "
            f"{theirs[0]} to {theirs[1]}; are they in other units?"
        )
