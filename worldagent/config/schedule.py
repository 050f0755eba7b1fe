"""Settings that change with env_steps: a number, or text such as `linear(1, 0.1, 1e5)`."""

import math
import re
from collections.abc import Callable
from functools import cache

Schedule = float | str

_FORMS = (
    "a number, linear(start, end, env_steps), exponential(start, end, env_steps), "
    "warmup(end, env_steps) or horizon(start, end, env_steps)"
)


def value_at(schedule: Schedule, env_steps: float) -> float:
    """Every schedule is monotonic, and holds its last value for good."""
    return _parse(schedule)(env_steps) if isinstance(schedule, str) else schedule


def counts_updates(schedule: Schedule) -> bool:
    """Whether it runs over updates, in place of env steps."""
    return isinstance(schedule, str) and schedule.lstrip().startswith("decay")


def extremes(schedule: Schedule) -> tuple[float, float]:
    first, last = value_at(schedule, 0), value_at(schedule, math.inf)
    return min(first, last), max(first, last)


@cache
def _parse(text: str) -> Callable[[float], float]:
    call = re.fullmatch(r"\s*(\w+)\s*\((.*)\)\s*", text)
    try:
        name, numbers = (call[1], [float(n) for n in call[2].split(",")]) if call else ("", [])
    except ValueError:
        name, numbers = "", []
    match name, numbers:
        case "constant", [value]:
            return lambda _: value
        case "linear" | "decay", [start, end, duration] if duration > 0:
            return lambda at: _ramp(start, end, at / duration)
        case "warmup", [end, duration] if duration > 0:
            return lambda at: _ramp(0, end, at / duration)
        case "exponential", [start, end, duration] if min(start, end, duration) > 0:
            return lambda at: start * (end / start) ** _ramp(0, 1, at / duration)
        case "horizon", [start, end, duration] if min(start, end) >= 1 and duration > 0:
            return lambda at: 1 - 1 / _ramp(start, end, at / duration)
    raise ValueError(f"expected {_FORMS}")


def _ramp(start: float, end: float, progress: float) -> float:
    return start + (end - start) * min(progress, 1)
