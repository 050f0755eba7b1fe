"""The settings that a run takes from the run it starts from, and from recorded episodes."""

from collections.abc import Callable
from typing import Any, NamedTuple

from worldagent.config.fields import (
    HEAD_SETTINGS,
    LEARNING_SETTINGS,
    NETWORK_SETTINGS,
    TASK_SETTINGS,
)
from worldagent.config.schema import MIN_CAPACITY, MIN_FRAME_SIZE, Config
from worldagent.config.settings import differences, given_values
from worldagent.errors import UserError

Values = dict[str, Any]

TASK = ("domain", "task", "env")
ENV_OPTIONS = ("env_kwargs", "env_wrappers")
_SET_BY_PROTOCOL = ("action_repeat", "pixels.camera", "pixels.zoom", "sac.discount")


class Recorded(NamedTuple):
    """What is known of a run's recorded episodes."""

    path: str
    settings: Values  # that they say they were recorded with
    frame_shape: tuple[int, ...] | None  # None for states
    rows: int
    usual_repeat: int | None  # of published data in their layout
    in_own_units: bool = False  # as an environment took and gave them, by no protocol of ours


def from_initial(config: Config, initial: Config) -> Values:
    """An `env` is never inherited, since making it may import a module."""
    names = NETWORK_SETTINGS + (HEAD_SETTINGS if config.data else ())
    # What suits one way of learning would mislead another, and its schedules count other steps.
    imitates = config.imitates or (config.imitation.head is None and initial.imitates)
    if config.data:
        learns_alike = bool(initial.data) and imitates == initial.imitates
    else:
        learns_alike = not initial.data
    if learns_alike and not initial.search.source:
        names += LEARNING_SETTINGS
    domain = config.domain or (initial.domain if config.task else None)
    ours, theirs = (domain, config.task, config.env), (initial.domain, initial.task, initial.env)
    same_task = ours == theirs or not (any(ours) and any(theirs))
    if same_task and not config.recorded:
        names += TASK_SETTINGS
    values = {name: each for name, each in given_values(initial).items() if name.startswith(names)}
    values |= {"domain": domain} if domain else {}
    if config.protocol not in (None, initial.protocol):
        return {name: each for name, each in values.items() if name not in _SET_BY_PROTOCOL}
    return values


def not_inherited(asked: Config, settled: Config, initial: Config) -> list[str]:
    """The initial run's settings that this one lacks, though the user chose nothing else."""
    chosen = given_values(asked).keys()
    return [
        f"{name} {theirs}"
        for name, (theirs, _) in differences(initial, settled).items()
        if name.startswith((*LEARNING_SETTINGS, *TASK_SETTINGS))
        and name not in chosen
        and theirs not in (None, [])
    ]


def from_recorded(
    config: Config, recorded: Recorded, so_far: Values, say: Callable[[str], None]
) -> Values:
    given = given_values(config)
    assumed = _assumed_recording(config, recorded, given)
    listed = ", ".join(f"{name} {value}" for name, value in assumed.items())
    # Only dm_control has protocols.
    if listed and (config.domain or not (recorded.settings or recorded.in_own_units)):
        say(f"The data does not say how it was recorded. Assuming the usual: {listed}.")
    values = assumed | _stated_recording(recorded, given)
    return values | _frame_size(recorded, so_far | values) | _replay_for(recorded, config)


def _assumed_recording(config: Config, recorded: Recorded, given: Values) -> Values:
    """Episodes that do not say how they were recorded are taken to be like published ones."""
    said, usual = recorded.settings, dict[str, Any]()
    if recorded.in_own_units and not (said or config.domain):
        return {} if "action_repeat" in given else {"action_repeat": recorded.usual_repeat}
    lacks_camera = recorded.frame_shape and "pixels.camera" not in said
    lacks_repeat = "action_repeat" not in said and (said or not recorded.usual_repeat)
    if (lacks_camera or lacks_repeat) and not (config.env or "env" in said):
        usual["protocol"] = "published"
    if not said and recorded.usual_repeat:
        usual["action_repeat"] = recorded.usual_repeat
        if recorded.frame_shape and not config.env:
            usual["pixels.rendering"] = "stock"
            if "pixels.supersample" not in given:
                usual["pixels.render_size"] = max(recorded.frame_shape[0], MIN_FRAME_SIZE)
    return {name: value for name, value in usual.items() if name not in given}


def _stated_recording(recorded: Recorded, given: Values) -> Values:
    found = recorded.settings | {"observation": "pixels" if recorded.frame_shape else "state"}
    recorded_task, asked_task = (
        "-".join(each[name] for name in TASK if name in each) for each in (found, given)
    )
    if recorded_task and asked_task and recorded_task != asked_task:
        raise UserError(f"{recorded.path} was recorded on {recorded_task}, not {asked_task}")
    if "pinned.one_part" in given:
        found.pop("pinned.one_part", None)
    for name in ENV_OPTIONS:
        theirs, ours = found.pop(name, None) or None, given.get(name) or None
        if "env" in found and "env" in given and theirs != ours:
            raise UserError(f"{recorded.path} was recorded with {name} {theirs}, not {ours}")
    # Only a user's flags ask for a simulator.
    left_out = TASK if "domain" in given else (*TASK, "distract")
    found = {name: value for name, value in found.items() if not name.startswith(left_out)}
    for name, value in found.items():
        if given.get(name, value) != value:
            raise UserError(f"{recorded.path} was recorded with {name} {value}, not {given[name]}")
    return found


def _frame_size(recorded: Recorded, values: Values) -> Values:
    """Enlarged frames would be blurrier than those that an evaluation shows."""
    if not recorded.frame_shape:
        return {}
    largest = max(*recorded.frame_shape[:2], MIN_FRAME_SIZE)
    size = values.get("pixels.size", min(Config().pixels.size, largest))
    if size > largest:
        raise UserError(f"pixels.size is {size}, but {recorded.path} has frames of {largest} px")
    return {"pixels.size": size}


def _replay_for(recorded: Recorded, config: Config) -> Values:
    if config.data:
        return {"replay.capacity": max(recorded.rows, MIN_CAPACITY)}
    if recorded.rows > config.replay.capacity:
        raise UserError(
            f"{recorded.path} has {recorded.rows:,} rows; raise replay.capacity to hold them"
        )
    return {"pinned.prefill_rows": recorded.rows}
