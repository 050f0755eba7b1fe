"""Fills in the settings that follow from a run's sources: `init`, and recorded episodes."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from worldagent.config.inherited import (
    HEAD_SETTINGS,
    NETWORK_SETTINGS,
    OFFLINE_DEFAULTS,
    PREFILL_DEFAULTS,
    TASK_SETTINGS,
)
from worldagent.config.merge import given_values, replace
from worldagent.config.resolve import resolve
from worldagent.config.schema import MIN_CAPACITY, MIN_FRAME_SIZE, Config
from worldagent.datasets.dataset import Dataset
from worldagent.datasets.recording import TASK
from worldagent.errors import UserError, notify
from worldagent.runs import checkpoint

Values = dict[str, Any]

_SET_BY_PROTOCOL = ("action_repeat", "pixels.camera", "pixels.zoom", "sac.discount")


def settle(config: Config, say: Callable[[str], None] = notify) -> Config:
    """What the user gave wins over `init`, and must agree with the data. Twice is as once."""
    if config.search.source:
        raise UserError("these are the settings of a search; repeat it with worldagent search")
    given = given_values(config)
    defaults = (
        OFFLINE_DEFAULTS if config.data else PREFILL_DEFAULTS if config.replay.prefill else {}
    )
    values = dict(defaults) | _from_init(config) | given
    if recorded := config.data or config.replay.prefill:
        dataset = Dataset(recorded)
        assumed = _usual_protocol(dataset, given)
        if listed := ", ".join(f"{name} {value}" for name, value in assumed.items()):
            say(f"The data does not say how it was recorded. Assuming the usual: {listed}.")
        values |= assumed | _recorded_settings(dataset, given)
        values |= _frame_size(dataset, values) | _replay_for(dataset, config)
    settled = resolve(replace(Config(logdir=config.logdir), values))
    if recorded and not settled.imitates:
        _check_rewards(dataset, settled)
    return settled


def _check_rewards(dataset: Dataset, config: Config) -> None:
    if dataset.lacks_rewards:
        raise UserError(f"{dataset.path} imitated ExORL files and holds no rewards; give those")
    if not dataset.needs_task:
        return
    if not config.domain:
        raise UserError(
            f"{dataset.path} holds ExORL files, whose stored rewards belong to another task; "
            "name yours with --domain and --task, or imitate with --config cloning"
        )
    if config.action_repeat != 1:
        raise UserError("rewards can be recomputed from `physics` only at an action_repeat of 1")


def _from_init(config: Config) -> Values:
    """An `env` is never inherited, since making it may import a module."""
    if not config.init:
        return {}
    source = checkpoint.load(Path(config.init)).config
    names = NETWORK_SETTINGS + (HEAD_SETTINGS if config.data else ())
    ours, theirs = ((each.domain, each.task, each.env) for each in (config, source))
    same_task = ours == theirs or not (any(ours) and any(theirs))
    if same_task and not (config.data or config.replay.prefill):
        names += TASK_SETTINGS
    values = {name: each for name, each in given_values(source).items() if name.startswith(names)}
    if config.protocol not in (None, source.protocol):
        return {name: each for name, each in values.items() if name not in _SET_BY_PROTOCOL}
    return values


def _recorded_settings(dataset: Dataset, given: Values) -> Values:
    found = dataset.recording | {"observation": "pixels" if dataset.has_pixels else "state"}
    recorded_task, asked_task = (
        "-".join(each[name] for name in TASK if name in each) for each in (found, given)
    )
    if recorded_task and asked_task and recorded_task != asked_task:
        raise UserError(f"{dataset.path} was recorded on {recorded_task}, not {asked_task}")
    # Only a user's flags ask for a simulator.
    left_out = TASK if "domain" in given else (*TASK, "distract")
    found = {name: value for name, value in found.items() if not name.startswith(left_out)}
    for name, value in found.items():
        if given.get(name, value) != value:
            raise UserError(f"{dataset.path} was recorded with {name} {value}, not {given[name]}")
    return found


def _usual_protocol(dataset: Dataset, given: Values) -> Values:
    if dataset.recording or dataset.layout.usual_repeat is None:
        return {}
    usual: Values = {"action_repeat": dataset.layout.usual_repeat}
    if dataset.has_pixels and "env" not in given:
        usual["pixels.rendering"] = "stock"
        if "pixels.supersample" not in given:
            usual["pixels.render_size"] = max(dataset.observation_shape[0], MIN_FRAME_SIZE)
    return {name: value for name, value in usual.items() if name not in given}


def _frame_size(dataset: Dataset, values: Values) -> Values:
    """Enlarged frames would be blurrier than those that an evaluation shows."""
    if not dataset.has_pixels:
        return {}
    largest = max(*dataset.observation_shape[:2], MIN_FRAME_SIZE)
    size = values.get("pixels.size", min(Config().pixels.size, largest))
    if size > largest:
        raise UserError(f"pixels.size is {size}, but {dataset.path} has frames of {largest} px")
    return {"pixels.size": size}


def _replay_for(dataset: Dataset, config: Config) -> Values:
    if config.data:
        return {"replay.capacity": max(dataset.rows, MIN_CAPACITY)}
    if dataset.rows > config.replay.capacity:
        raise UserError(
            f"{dataset.path} has {dataset.rows:,} rows; raise replay.capacity to hold them"
        )
    return {}
