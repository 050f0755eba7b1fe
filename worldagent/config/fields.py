"""Field types that read text as people type it, and the fields that a run's sources may decide."""

import re
from contextlib import suppress
from pathlib import PurePath
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from worldagent.config.schedule import Schedule, counts_updates, extremes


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
        if value in names or re.fullmatch(r"\w+(\.\w+)*:\w+", value):
            return value
        raise ValueError(f"expected {' or '.join([*names, 'module:Class'])}")

    return AfterValidator(check)


PathText = Annotated[
    str, BeforeValidator(lambda value: str(value) if isinstance(value, PurePath) else value)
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
)  # fmt: skip
HEAD_SETTINGS = ("imitation.", "diffusion.", "pinned.head_")
TASK_SETTINGS = ("domain", "task", "protocol", "action_repeat", "time_limit", "pixels.", "distract")
DATA_SETTINGS = (
    "eval.every", "log.every", "checkpoint.every", "training.learning_rate", "imagination.weight",
    "explore.random_agent_steps", "training.critic_updates",
)  # fmt: skip
INHERITED = (*NETWORK_SETTINGS, *HEAD_SETTINGS, *TASK_SETTINGS, *DATA_SETTINGS)


def without_unset(given: dict[str, Any], unset: set[str], prefix: str = "") -> dict[str, Any]:
    """Moves the names of inherited settings that are None to `unset`."""
    kept: dict[str, Any] = {}
    for name, value in given.items():
        if isinstance(value, dict | Section):
            kept[name] = without_unset(dict(value), unset, f"{prefix}{name}.")
        elif value is None and f"{prefix}{name}".startswith(INHERITED):
            unset.add(prefix + name)
        else:
            kept[name] = value
    return kept


def with_unset(section: Section, unset: set[str], prefix: str = "") -> dict[str, Any]:
    changes: dict[str, Any] = {}
    for name, value in section:
        left_out = name not in section.model_fields_set or prefix + name in unset
        if isinstance(value, Section):
            changes[name] = value.model_copy(update=with_unset(value, unset, f"{name}."))
        elif left_out and (prefix + name).startswith(INHERITED):
            changes[name] = None
    return changes
