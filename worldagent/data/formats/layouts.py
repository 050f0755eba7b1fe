"""The layouts of episode files, read as rows that hold observation t and what led to it."""

import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from worldagent.config import migrate
from worldagent.data.formats.arrays import Arrays, blocks, check_unpacked_size
from worldagent.data.replay import Rows
from worldagent.envs.images import MAX_CHANNELS, MAX_COLOURS, MIN_SIDE
from worldagent.errors import UserError
from worldagent.types import IMAGE, STATE, Shape

ACTION_TOLERANCE = 1e-3
_FLAGS = ("is_first", "is_terminal", "step_type", "discount", "position", "terminal", "stream")

Rewards = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from `physics` and actions


class Layout(NamedTuple):
    name: str
    observation_key: str
    channels_first: bool
    usual_repeat: int | None  # of the data sets that were published in it


DREAMER = Layout("Dreamer", "image", False, 2)
DREAMER_V3 = Layout("DreamerV3 replay", "image", False, 2)
V_D4RL = Layout("V-D4RL", "observation", True, 2)
DRQ = Layout("DrQ-v2", "observation", True, 2)
EXORL = Layout("ExORL", "observation", False, 1)
STATES = Layout("state", "observation", False, 1)
REPLAY = Layout("replay", "observation", False, None)


class Contents(NamedTuple):
    layout: Layout
    rows: int
    observation_shape: dict[
        str, Shape
    ]  # by part: one frame's (height, width, channels), or (size,)
    action_size: int


# TIME-ID-SUCCESSOR-LENGTH, as the official DreamerV3 names the chunks of its replay.
_DREAMER_NAME = re.compile(r"\d{8}T\d{6}\w*-(\w+)-(\w+)-(\d+)")


class DreamerChunk(NamedTuple):
    id: Path  # with its folder, so that a copy elsewhere is another stream
    successor: Path
    length: int  # Early releases store a whole chunk's rows, of which only these were written.


def _part_keys(arrays: Arrays, layout: Layout) -> dict[str, str]:
    """Each part's array. Our own files name their parts, where the other layouts have one."""
    named = {
        name.partition(".")[2]: name
        for name in arrays
        if re.fullmatch(rf"observation\.({IMAGE}(_[A-Za-z0-9_]*)?|{STATE})", name)
    }
    key = layout.observation_key
    is_state = key in arrays and key == "observation" and len(arrays[key].shape) == 2
    return named or {STATE if is_state else IMAGE: key}


def describe(arrays: Arrays, chunk: DreamerChunk | None) -> Contents | None:
    """From the shapes alone. None for a file that has nothing to do with episodes."""
    if len(arrays.keys() & {"image", "observation", "action", "reward"}) < 2:
        return None
    layout = DREAMER_V3 if chunk or "stepid" in arrays else _recognise(arrays)
    keys = _part_keys(arrays, layout)
    names = [*keys.values(), "action", "reward", *(n for n in _FLAGS if n in arrays)]
    names += ["physics"] if layout == EXORL else []
    if missing := [name for name in names if name not in arrays]:
        raise UserError(f"it has no array named {missing[0]!r}")
    check_unpacked_size([arrays[name] for name in names])
    rows = arrays[names[0]].shape[:1]
    for name in names:
        shape, dtype = arrays[name].shape, arrays[name].dtype
        if dtype.kind not in "biuf":
            raise UserError(f"{name} holds {dtype}, not numbers; nothing is unpickled")
        if shape[:1] != rows:
            raise UserError(
                f"{name} has shape {shape}, but {names[0]} has {arrays[names[0]].shape}"
            )
        if name in ("reward", *_FLAGS) and shape[1:] not in ((), (1,)):
            raise UserError(f"{name} has shape {shape}, not one value a row")
    if len(action_shape := arrays["action"].shape) != 2 or not action_shape[1]:
        raise UserError(f"action has shape {action_shape}, not [rows, action size]")
    if chunk and chunk.length > rows[0]:
        raise UserError(f"its name promises {chunk.length} rows, but it has {rows[0]}")
    count = chunk.length if chunk else rows[0]
    shapes = {part: _part_shape(arrays, part, key, layout) for part, key in keys.items()}
    return Contents(layout, count, shapes, action_shape[1])


def _recognise(arrays: Arrays) -> Layout:
    if "format_version" in arrays and "position" in arrays:
        if arrays["format_version"].shape:
            raise UserError("its format_version is not a number")
        migrate.is_current("replay", arrays["format_version"][...], "it")
        return REPLAY
    if "image" in arrays or "observation" not in arrays:
        return DREAMER
    if len(arrays["observation"].shape) <= 2:
        return EXORL if "physics" in arrays else STATES
    return V_D4RL if "step_type" in arrays else DRQ


def _part_shape(arrays: Arrays, part: str, name: str, layout: Layout) -> Shape:
    array, most = arrays[name], MAX_COLOURS if name == layout.observation_key else MAX_CHANNELS
    shape = array.shape[1:]
    if len(shape) == 1 and shape[0] and part == STATE:
        return shape
    if len(shape) == 3 and layout.channels_first:
        shape = (*shape[1:], 3 if shape[0] % 3 == 0 else shape[0])
    if len(shape) != 3 or min(shape[:2]) < MIN_SIDE or not 0 < shape[2] <= most or part == STATE:
        raise UserError(f"{name} has shape {array.shape}, which the {layout.name} layout lacks")
    if array.dtype != np.uint8:
        raise UserError(f"{name} holds {array.dtype}, but frames must be uint8")
    return shape


def read_blocks(
    arrays: Arrays, contents: Contents, last_action: np.ndarray | None, rewards: Rewards | None
) -> Iterator[Rows]:
    """Checked rows, with `first` for `position`.

    `last_action` is in the last row of the file that this one continues, if there is one.
    ExORL's stored rewards belong to another task, so they come from `rewards`, or are zero.
    """
    layout, keys = contents.layout, _part_keys(arrays, contents.layout)
    for whole in blocks(arrays[next(iter(keys.values()))]):
        block = slice(whole.start, min(whole.stop or contents.rows, contents.rows))
        seen = {f"observation.{part}": arrays[key][block] for part, key in keys.items()}
        if layout.channels_first:  # The newest frame of a stack is the last.
            colours = contents.observation_shape[IMAGE][-1]
            seen = {name: each[:, -colours:].transpose(0, 2, 3, 1) for name, each in seen.items()}
        flags = {name: arrays[name][block].reshape(-1) for name in _FLAGS if name in arrays}
        action, reward = arrays["action"][block], arrays["reward"][block].reshape(-1)
        first, terminal = _boundaries(flags, len(action), opens_file=block.start == 0)
        if layout == DREAMER_V3:  # It stores the action taken at each row, before clipping.
            before = action[0] if last_action is None else last_action
            before = arrays["action"][block.start - 1 : block.start] if block.start else before
            action = np.vstack([before, action[:-1]]).clip(-1, 1)
        misplaced = first & np.nan_to_num(action).any(1) & (layout not in (REPLAY, DREAMER_V3))
        first[:1] |= block.start == 0 and last_action is None
        action = np.where(first[:, None], 0, action).astype(np.float32)
        if layout == EXORL:
            physics = arrays["physics"][block]
            _check_values({"physics": physics, "action": action}, block.start)
            reward = rewards(physics, action) if rewards else np.zeros(len(action))
        reward = np.where(first, 0, reward).astype(np.float32)
        rows = seen | {"action": action, "reward": reward}
        _check_values(rows | flags, block.start)
        _check_alignment(misplaced, block.start)
        rows["stream"] = flags.get("stream", np.zeros(len(first))).astype(np.int16)
        yield rows | {"action": action.clip(-1, 1), "first": first, "terminal": terminal & ~first}


def _check_alignment(misplaced: np.ndarray, offset: int) -> None:
    if len(bad := np.flatnonzero(misplaced)):
        raise UserError(
            f"row {offset + bad[0]} starts an episode but holds an action. Row t must hold the "
            "action that led to observation t, and zeros at a start; if it holds the one taken "
            "there, shift the actions by a row"
        )


def _boundaries(flags: Rows, count: int, *, opens_file: bool) -> tuple[np.ndarray, np.ndarray]:
    """Which rows start an episode, and which are terminal states."""
    unmarked = flags.get("discount", np.ones(count)) == 0
    terminal = flags.get("is_terminal", flags.get("terminal", unmarked)) != 0
    first = np.zeros(count, bool)
    if "is_first" in flags:
        first |= flags["is_first"] != 0
    elif "step_type" in flags:
        first |= flags["step_type"] == 0
    elif "position" in flags:
        first |= flags["position"] == 0
    else:
        first[:1], first[2:] = opens_file, terminal[1:-1]
    return first, terminal


def check_finite(columns: Rows, offset: int = 0) -> None:
    for name, values in columns.items():
        if values.dtype.kind == "f" and len(bad := np.argwhere(~np.isfinite(values))):
            raise UserError(f"{name} is {values[tuple(bad[0])]} in row {offset + bad[0, 0]}")


def _check_values(columns: Rows, offset: int) -> None:
    check_finite(columns, offset)
    actions = columns["action"]
    if len(bad := np.argwhere(np.abs(actions) > 1 + ACTION_TOLERANCE)):
        found = f"{actions[tuple(bad[0])]:g} in row {offset + bad[0, 0]}"
        raise UserError(f"action is {found}; actions must lie in [-1, 1]")


def dreamer_chunk(path: Path) -> DreamerChunk | None:
    name = _DREAMER_NAME.fullmatch(path.stem)
    return (
        DreamerChunk(path.parent / name[1], path.parent / name[2], int(name[3])) if name else None
    )


def in_stream_order(paths: Iterable[Path]) -> list[Path]:
    """Each DreamerV3 chunk just before its successor, and once, though it was saved as it grew."""
    named = {path: dreamer_chunk(path) for path in paths}
    chunks = sorted(((c.length, c, path) for path, c in named.items() if c))
    left = {chunk.id: (chunk, path) for _, chunk, path in chunks}
    successors = {chunk.successor for chunk, _ in left.values()}
    ordered = [path for path, chunk in named.items() if chunk is None]
    for link in sorted(left, key=lambda each: (each in successors, left[each][1])):
        while link in left:
            chunk, path = left.pop(link)
            ordered.append(path)
            link = chunk.successor
    return ordered


def continues(path: Path, previous: Path) -> bool:
    """For DreamerV3's chunks and our own, which are named START-STOP."""
    if (chunk := dreamer_chunk(path)) and (before := dreamer_chunk(previous)):
        return before.successor == chunk.id
    same_folder = previous.parent == path.parent
    return same_folder and previous.stem.partition("-")[2] == path.stem.partition("-")[0]
