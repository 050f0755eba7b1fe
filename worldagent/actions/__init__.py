"""Kinds of action, from an environment's space and from files."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from gymnasium import spaces

from worldagent.actions.box import BoxActions, IntegerActions
from worldagent.actions.choices import ChoiceActions
from worldagent.actions.kind import ActionKind
from worldagent.errors import UserError

KINDS: dict[str, type[ActionKind]] = {
    kind.name: kind for kind in (BoxActions, IntegerActions, ChoiceActions)
}
# Some simulators write "unbounded" as 1e10.
MAX_BOUND = 1e9
# The critics value every option at each update.
MAX_OPTIONS = 1024


def kind_of(space: spaces.Space[Any], pinned_bounds: Sequence[float] = ()) -> ActionKind:
    """`pinned_bounds`, the lows and then the highs, stand in for those of a Box that they fit."""
    if isinstance(space, spaces.Discrete):
        return _choices(space, space.start, space.n)
    if isinstance(space, spaces.MultiDiscrete):
        return _choices(space, space.start, space.nvec)
    if isinstance(space, spaces.MultiBinary):
        return _choices(space, np.zeros(space.shape), np.full(space.shape, 2))
    if not isinstance(space, spaces.Box):
        raise UserError(
            f"the action space is {space}; wrap the environment so that it takes a Box, Discrete, "
            "MultiDiscrete or MultiBinary"
        )
    bounds = np.array([space.low, space.high], np.float64)
    if len(pinned_bounds) == bounds.size:
        (low, high), bounds = bounds, np.reshape(pinned_bounds, bounds.shape)
        # Recorded actions may overshoot a little, where an environment clips them.
        if (np.maximum(low - bounds, bounds - high) > (high - low) / 10).any():
            raise UserError(
                f"the recorded actions go from {bounds[0].round(3)} to {bounds[1].round(3)}, but "
                f"the action space is {space}; are they in other units?"
            )
    if np.abs(bounds).max() > MAX_BOUND:
        raise UserError(f"the action space {space} is unbounded; worldagent needs finite bounds")
    kind = BoxActions if np.issubdtype(space.dtype, np.floating) else IntegerActions
    return kind(space.low.size, bounds.tolist(), str(space.dtype))


def _choices(space: spaces.Space[Any], first: Any, counts: Any) -> ActionKind:
    first, counts = np.asarray(first, np.int64), np.asarray(counts, np.int64)
    if (size := int(counts.sum())) > MAX_OPTIONS:
        raise UserError(
            f"the action space {space} has {size:,} options; the limit is {MAX_OPTIONS:,}. "
            "If they have an order, make it a Box of integers"
        )
    return ChoiceActions(size, [first.tolist(), (first + counts - 1).tolist()], str(space.dtype))


def widest(kinds: Sequence[ActionKind]) -> ActionKind:
    """The first, with bounds that hold those of all the others that are like it."""
    first = kinds[0]
    if not isinstance(first, BoxActions):
        return first
    alike = [each.bounds for each in kinds if each == first and each.bounds]
    lows, highs = np.stack([np.reshape(each, first.limits.shape) for each in alike], 1)
    return replace(first, bounds=[lows.min(0).tolist(), highs.max(0).tolist()])


def stored_kind(kind: ActionKind) -> dict[str, Any]:
    return {"kind": kind.name} | asdict(kind)


def kind_from_stored(stored: dict[str, Any]) -> ActionKind:
    fields = dict(stored)
    return KINDS[fields.pop("kind")](**fields)
