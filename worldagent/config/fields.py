"""Field types that read text as people type it, and the fields that a run's sources may decide."""

import json
import re
from contextlib import suppress
from pathlib import PurePath
from typing import Annotated, Any

import yaml
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from worldagent.config.schedule import Schedule, counts_updates, extremes

CLASS_NAME = r"\w+(\.\w+)*:\w+"
_WORDS: dict[str, Any] = {"true": True, "True": True, "false": False, "False": False}
_WORDS |= dict.fromkeys(("null", "None", "~", ""))


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False
    )


def _whole_number(value: Any) -> Any:
    """Accept `2e3` for 2000. `100.000` may be a hundred or a hundred thousand, so it is refused."""
    if isinstance(value, str) and "e" in value.lower():
        with suppress(ValueError):
            return float(value)
    if isinstance(value, str) and value.endswith(".000"):
        raise ValueError("write whole numbers without a point")
    return value


def schedule_within(low: float, high: float, *, by_updates: bool = False) -> BeforeValidator:
    def check(value: Any) -> Schedule:
        if not isinstance(value, str | int | float):
            raise ValueError("expected a number or a schedule")
        with suppress(ValueError):
            value = float(value)
        if counts_updates(value) and not by_updates:
            raise ValueError("decay is for the learning rate; write linear(start, end, env_steps)")
        least, most = extremes(value)
        if not low <= least <= most <= high:
            raise ValueError(f"must stay between {low:g} and {high:g}")
        return value if isinstance(value, str) else float(value)

    return BeforeValidator(check)


def built_in_or_own(*names: str) -> AfterValidator:
    def check(value: str) -> str:
        if value in names or re.fullmatch(CLASS_NAME, value):
            return value
        raise ValueError(f"expected {' or '.join([*names, 'module:Class'])}")

    return AfterValidator(check)


def _keyword_arguments(given: Any) -> str | None:
    """A mapping, or its text in JSON or YAML, as JSON. So it is one value, like any setting."""
    try:
        values = (
            _plain(yaml.compose(given, yaml.SafeLoader), set()) if isinstance(given, str) else given
        )
        if not isinstance(values, dict | None):
            raise TypeError
        text = json.dumps(values)
        if _keys(json.loads(text)) != _keys(values):
            raise ValueError("its keys must be text; pass other values in an env_fn")
        return text if values else None
    except yaml.YAMLError, TypeError, RecursionError:
        raise ValueError('expected names with plain values, such as {"gravity": 9.8}') from None


def _keys(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return [*value, *_keys(list(value.values()))]
    return [key for each in value for key in _keys(each)] if isinstance(value, list | tuple) else []


def _plain(node: yaml.Node | None, seen: set[int]) -> Any:
    """Unlike PyYAML, it reads 1e-4 as a number, and leaves `off` and dates as text."""
    if node is None:
        return None
    if id(node) in seen:
        raise ValueError("write the value out in place of an alias")
    seen.add(id(node))
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item, seen) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        values = {_plain(key, seen): _plain(value, seen) for key, value in node.value}
        if len(values) < len(node.value):
            raise ValueError("a name is given twice")
        return values
    assert isinstance(node, yaml.ScalarNode)
    if node.style:  # in quotes
        return node.value
    for read in (_WORDS.__getitem__, int, float):
        with suppress(KeyError, ValueError):
            return read(node.value)
    return node.value


def split_wrapper(text: str) -> tuple[str, dict[str, Any]]:
    """`module:Class {arguments}`"""
    name, brace, arguments = text.partition("{")
    return name.strip(), json.loads(_keyword_arguments(brace + arguments) or "{}")


def _wrapper(text: str) -> str:
    name, arguments = split_wrapper(text)
    if not re.fullmatch(CLASS_NAME, name):
        raise ValueError("expected module:Class, and any arguments after it as {key: 1}")
    return f"{name} {json.dumps(arguments)}" if arguments else name


KeywordArguments = Annotated[str | None, BeforeValidator(_keyword_arguments)]
WrapperName = Annotated[str, AfterValidator(_wrapper)]
PathText = Annotated[
    str, BeforeValidator(lambda value: str(value) if isinstance(value, PurePath) else value)
]
# One stays a plain string.
Paths = Annotated[
    PathText | tuple[PathText, ...],
    BeforeValidator(
        lambda given: given[0] if isinstance(given, list | tuple) and len(given) == 1 else given
    ),
]
OneOrMany = BeforeValidator(lambda value: [value] if isinstance(value, str | int) else value)
Whole = BeforeValidator(_whole_number)
Count = Annotated[int, Field(ge=1, le=2**62), Whole]
CountOrZero = Annotated[int, Field(ge=0, le=2**62), Whole]
Width = Annotated[int, Field(ge=2, le=8192), Whole]
Horizon = Annotated[int, Field(ge=1, le=100), Whole]
Weight = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
FractionSchedule = Annotated[Schedule, schedule_within(0, 1)]


# With `init`, `data` or `replay.prefill`, a Config holds None for those of these settings that were
# not chosen, so that its values alone say what was. Each is a dotted name, or the start of several.
# The first are what the shapes and meanings of weights depend on.
NETWORK_SETTINGS = (
    "observation", "pixels.size", "pixels.stack", "encoder.network", "encoder.channels",
    "encoder.strides", "encoder.hidden_size", "encoder.latent_size", "model.hidden_size",
    "model.memory_size", "model.horizon", "model.warmup", "model.coarse_stride", "sac.hidden_size",
    "sac.discount", "sac.n_step", "pinned.whole_frame", "pinned.bins", "pinned.coarse_size",
    "sac.distribution", "pinned.one_part", "model.recall",
)  # fmt: skip
HEAD_SETTINGS = ("imitation.", "diffusion.", "pinned.head_")
TASK_SETTINGS = (
    "domain", "task", "protocol", "action_repeat", "time_limit", "parts", "pixels.", "distract",
)  # fmt: skip
DATA_SETTINGS = (
    "eval.every", "log.every", "checkpoint.every", "training.learning_rate", "imagination.weight",
    "explore.random_agent_steps", "training.critic_updates", "training.batch_size",
    "pixels.shift_chance", "model.weight",
)  # fmt: skip
LEARNING_SETTINGS = (
    "training.", "encoder.", "model.", "sac.", "imagination.", "offline.", "planner.", "augment.",
    "pixels.shift", "explore.noise", "explore.policy", "eval.policy", "replay.recency",
)  # fmt: skip


def inherited(has_init: bool) -> tuple[str, ...]:
    from_any_source = (*NETWORK_SETTINGS, *HEAD_SETTINGS, *TASK_SETTINGS, *DATA_SETTINGS)
    return from_any_source + LEARNING_SETTINGS * has_init


def without_unset(given: dict[str, Any], unset: set[str], prefix: str = "") -> dict[str, Any]:
    """Moves the names of inherited settings that are None to `unset`."""
    kept: dict[str, Any] = {}
    for name, value in given.items():
        if isinstance(value, dict | Section):
            kept[name] = without_unset(dict(value), unset, f"{prefix}{name}.")
        elif value is None and f"{prefix}{name}".startswith(inherited(has_init=True)):
            unset.add(prefix + name)
        else:
            kept[name] = value
    return kept


def with_unset(
    section: Section, unset: set[str], names: tuple[str, ...], prefix: str = ""
) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    for name, value in section:
        left_out = name not in section.model_fields_set or prefix + name in unset
        if isinstance(value, Section):
            changes[name] = value.model_copy(update=with_unset(value, unset, names, f"{name}."))
        elif left_out and (prefix + name).startswith(names):
            changes[name] = None
    return changes
