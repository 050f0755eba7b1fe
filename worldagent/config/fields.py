"""Field types that read text as people type it, and the base of every section."""

from contextlib import suppress
from pathlib import PurePath
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from worldagent.config.schedule import Schedule, extremes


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


def schedule_within(low: float, high: float) -> BeforeValidator:
    def check(value: Any) -> Schedule:
        if not isinstance(value, str | int | float):
            raise ValueError("expected a number or a schedule")
        with suppress(ValueError):
            value = float(value)
        least, most = extremes(value)
        if not low <= least <= most <= high:
            raise ValueError(f"must stay between {low:g} and {high:g}")
        return value if isinstance(value, str) else float(value)

    return BeforeValidator(check)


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
