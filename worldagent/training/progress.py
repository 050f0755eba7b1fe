"""How far a run has come and when it stops: its budget, its clock, and signals."""

import math
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Never

from tqdm import tqdm

from worldagent.config.resolve import step_unit
from worldagent.config.schema import Config
from worldagent.errors import notify
from worldagent.worker import STOP_SIGNALS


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


class Stopped(KeyboardInterrupt):
    """A signal stopped the run."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal.Signals(signal_number).name)
        self.signal_number = signal_number


class StopRequest:
    """Ctrl-C and SIGTERM raise Stopped: at once, or while `deferring` at the next `check`."""

    def __init__(self) -> None:
        self.deferring = False
        self._signal_number: int | None = None

    def check(self) -> None:
        if self._signal_number is not None:
            raise Stopped(self._signal_number)

    def _handle(self, signal_number: int, _: FrameType | None) -> None:
        # A second Ctrl-C gets the user out of an environment that hangs.
        insistent = self._signal_number == signal_number == signal.SIGINT
        self._signal_number = signal_number
        if insistent:
            raise KeyboardInterrupt
        if not self.deferring:
            self.check()

    @contextmanager
    def listening(self) -> Iterator[None]:
        in_main_thread = threading.current_thread() is threading.main_thread()
        numbers = STOP_SIGNALS if in_main_thread else ()
        previous = {number: signal.signal(number, self._handle) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
