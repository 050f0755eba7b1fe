"""The budget, the clock and the progress bar."""

import math
import sys
import time
from typing import Never

from tqdm import tqdm

from worldagent.config.resolve import step_unit
from worldagent.config.schema import Config
from worldagent.errors import notify


class Progress:
    def __init__(self, config: Config, started: float) -> None:
        """`started` is time.monotonic() when this process began the run."""
        self._max_steps = config.steps or math.inf
        self._max_seconds = 60 * (config.minutes or math.inf)
        self._unit = step_unit(config)
        self._started = started
        self._bar: tqdm[Never] | None = None
        self._first: tuple[int, float] | None = None  # steps and seconds when stepping began
        self._shown_at = 0.0
        self.earlier_seconds = 0.0

    @property
    def seconds(self) -> float:
        """Wall clock, summed over resumes."""
        return self.earlier_seconds + time.monotonic() - self._started

    def budget_spent(self, steps: int) -> bool:
        return steps >= self._max_steps or self.seconds >= self._max_seconds

    def show(self, steps: int, returns: dict[str, float]) -> None:
        """A bar on a terminal, and now and then a line in a log file."""
        seconds, on_terminal = self.seconds, sys.stderr.isatty()
        if self._first is None:
            self._first, self._shown_at = (steps, seconds), seconds
        if seconds - self._shown_at < (1 if on_terminal else 30):
            return
        self._shown_at = seconds
        rate = (steps - self._first[0]) / (seconds - self._first[1])
        left = max(0, min((self._max_steps - steps) / rate, self._max_seconds - seconds))
        parts = [f"{steps:,} {self._unit}", f"{rate:.0f} {self._unit}/s"]
        parts += [f"{name} {value:.0f}" for name, value in returns.items()]
        text = ", ".join([*parts, f"{tqdm.format_interval(left)} left"])
        if not on_terminal:
            notify(text)
            return
        if self._bar is None:
            self._bar = tqdm(total=1, bar_format="{percentage:3.0f}%|{bar:10}| {desc}", leave=False)
        self._bar.n = seconds / (seconds + left)
        self._bar.set_description_str(text)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
