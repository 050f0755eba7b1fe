"""How episodes were recorded: the settings that make the same environment again."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from worldagent.actions import KINDS
from worldagent.actions.box import BoxActions
from worldagent.actions.choices import ChoiceActions
from worldagent.actions.kind import ActionKind
from worldagent.config.inherited import ENV_OPTIONS, TASK
from worldagent.config.resolve import render_size, resolve
from worldagent.config.schema import Config
from worldagent.config.settings import labelled, validate, values_of
from worldagent.errors import UserError
from worldagent.files import read_text, write_text_atomically

FILE_NAME = "recording.json"
FORMAT_VERSION = 1
MAX_BYTES = 64 * 1024
# The entries that are not settings: [low, high], and the kind unless it is a box.
BOUNDS, KIND = "action_bounds", "action_kind"
_PICTURE = ("pixels.camera", "pixels.zoom", "pixels.rendering", "pixels.render_size", "distract")
_DISTRACTION = ("distraction.kinds", "distraction.dynamic")
ONE_PART = "pinned.one_part"
_ALWAYS = (*TASK, *ENV_OPTIONS, "parts", "action_repeat", "time_limit")
_NAMES = (*_ALWAYS, ONE_PART, "pixels.source", *_PICTURE, *_DISTRACTION)

Recording = dict[str, Any]


def recording_of(config: Config, actions: ActionKind | None) -> Recording:
    values = values_of(resolve(config)) | {"pixels.render_size": render_size(config)}
    names = [*_ALWAYS] if config.domain else [*_ALWAYS, ONE_PART]
    if config.observation == "pixels":
        names += ["pixels.source"] if config.env else _PICTURE if config.domain else []
    if config.distract != "none":
        names += _DISTRACTION
    settings = {name: values[name] for name in names if values[name] not in (None, [])}
    if not (actions and actions.bounds):
        return settings
    kind = {} if actions.name == BoxActions.name else {KIND: actions.name}
    return settings | {BOUNDS: actions.bounds} | kind


def take_actions(recording: Recording, size: int, where: Path) -> ActionKind:
    """The kind of recorded actions of this size. Only settings are left in `recording`."""
    bounds, name = recording.pop(BOUNDS, []), recording.pop(KIND, BoxActions.name)
    if name not in list(KINDS):
        raise UserError(f"{where}: {KIND} must be one of {', '.join(KINDS)}")
    actions = KINDS[name](size, bounds)
    fits = np.size(bounds) == 2 * size or (not bounds and name == BoxActions.name)
    if isinstance(actions, ChoiceActions):
        fits = bool(bounds) and sum(actions.counts) == size
    if not fits:
        raise UserError(f"{where}: {BOUNDS} does not fit actions of size {size}")
    return actions


def first_difference(recording: Recording, other: Recording) -> str | None:
    """Bounds may be missing from either. Which parts were read shows in the files' shapes."""
    for name in recording | other:
        if name == ONE_PART:
            continue
        if name in (BOUNDS, KIND) and not (name in recording and name in other):
            continue
        if recording.get(name) != other.get(name):
            return f"{name} is {recording.get(name)}, not {other.get(name)}"
    return None


def write_recording(folder: Path, recording: Recording) -> None:
    stored = {"format_version": FORMAT_VERSION} | recording
    write_text_atomically(folder / FILE_NAME, json.dumps(stored, indent=2) + "\n")


def read_recording(folder: Path) -> Recording | None:
    path = folder / FILE_NAME
    if not path.is_file():
        return None
    text = read_text(path, MAX_BYTES)
    try:
        stored = dict(json.loads(text))
    except ValueError, TypeError, RecursionError:
        raise UserError(f"{path} is not a JSON object") from None
    if (version := stored.get("format_version")) != FORMAT_VERSION:
        raise UserError(
            f"{path} has episode format {version}, and this worldagent reads format "
            f"{FORMAT_VERSION}; upgrade worldagent"
        )
    known = {name: stored[name] for name in _NAMES if stored.get(name) is not None}
    if "time_limit" in known and "domain" not in known:  # as 0.1.0's collect wrote it
        known.setdefault(ONE_PART, True)
    if "pixels.camera" in known:
        known.setdefault("pixels.zoom", 1)
    values = values_of(validate(labelled(known, str(path))))
    bounds = {BOUNDS: _checked_bounds(stored[BOUNDS], path)} if stored.get(BOUNDS) else {}
    kind = {KIND: stored[KIND]} if stored.get(KIND) else {}
    return {name: values[name] for name in known} | bounds | kind


def _checked_bounds(stored: Any, path: Path) -> list[Any]:
    with suppress(ValueError, TypeError, OverflowError):
        low, high = bounds = np.array(stored, np.float64)
        if np.isfinite(bounds).all() and (low <= high).all():
            return [low.tolist(), high.tolist()]
    raise UserError(f"{path}: {BOUNDS} must be [low, high], finite, and of one shape")
