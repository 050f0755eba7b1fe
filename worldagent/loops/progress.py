"""The budget, the clock and the progress bar."""

import math
import sys
import time

from tqdm import tqdm

from worldagent.config.schema import Config


class Progress:
    def __init__(self, config: Config, started: float) -> None:
        """`started` is time.monotonic() when this process began the run."""
        self._max_env_steps = config.steps or math.inf
        self._max_seconds = 60 * (config.minutes or math.inf)
        self._started = started
        self._bar: tqdm[None] | None = None  # type: ignore[type-var]
        self._first = self._latest = (0, 0.0)
        self.earlier_seconds = 0.0

    @property
    def seconds(self) -> float:
        """Wall clock, summed over resumes."""
        return self.earlier_seconds + time.monotonic() - self._started

    def budget_spent(self, env_steps: int) -> bool:
        return env_steps >= self._max_env_steps or self.seconds >= self._max_seconds

    def show(self, env_steps: int, returns: dict[str, float]) -> None:
        seconds = self.seconds
        if self._bar is None:
            self._bar = tqdm(
                total=1, bar_format="{percentage:3.0f}%|{bar:20}| {desc}", delay=1, leave=False
            )
            self._first = self._latest = (env_steps, seconds)
        # A log file gets far fewer lines than a terminal.
        if seconds - self._latest[1] < (1 if sys.stderr.isatty() else 30):
            return
        self._latest = (env_steps, seconds)
        rate = (env_steps - self._first[0]) / (seconds - self._first[1])
        left = max(0, min((self._max_env_steps - env_steps) / rate, self._max_seconds - seconds))
        parts = [f"{env_steps:,} steps", f"{rate:.0f} steps/s"]
        parts += [f"{name} {value:.0f}" for name, value in returns.items()]
        self._bar.set_description_str(
            ", ".join([*parts, f"{tqdm.format_interval(left)} left"]), False
        )
        self._bar.update(seconds / (seconds + left) - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
