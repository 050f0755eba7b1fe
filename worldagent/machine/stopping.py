"""Ctrl-C and SIGTERM as a request to stop, honoured where the run's state is whole."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

# Slurm warns a sweep's job with SIGUSR2.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2)


class Stopped(KeyboardInterrupt):
    """A signal stopped the run."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal.Signals(signal_number).name)
        self.signal_number = signal_number


class StopRequest:
    """Raises Stopped at once, or while `deferring` at the next `check`."""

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
