"""A child process that answers messages, and ends with its parent."""

import os
import pickle
import signal
import sys
import threading
import types
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any

import psutil
from torch import multiprocessing
from tqdm import tqdm

from worldagent.errors import RunError, UserError

CONTEXT = multiprocessing.get_context("spawn")
# Slurm warns a sweep's job with SIGUSR2, which Windows lacks.
STOP_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR2") if hasattr(signal, name)
]


class Worker:
    """Runs `serve(link, *shared)`. An error that it posts is raised here."""

    def __init__(self, name: str, serve: Callable[..., None], *shared: Any) -> None:
        self._name = name
        self.link, theirs = CONTEXT.Pipe()
        self.process = CONTEXT.Process(target=_run, args=(serve, theirs, *shared), daemon=False)
        with theirs, _spawning():
            self.process.start()

    def send(self, *message: Any) -> None:
        with suppress(ConnectionError):  # The next receive says what happened.
            post(self.link, message)

    def receive(self) -> Any:
        try:
            reply = self.link.recv()
        except EOFError, OSError:
            self.process.join()
            status = self.process.exitcode
            raise RunError(f"the {self._name} process died with status {status}") from None
        if isinstance(reply, RunError | UserError):
            raise reply
        return reply

    def close(self, patience: float = 0) -> None:
        """It has `patience` seconds to notice, and tidy up."""
        self.link.close()
        self.process.join(patience)
        if self.process.is_alive():
            with suppress(psutil.Error):
                child = psutil.Process(self.process.pid)
                for each in (*child.children(recursive=True), child):  # It may be compiling.
                    with suppress(psutil.Error):
                        each.kill()
        self.process.join()


def post(link: Connection, message: Any) -> None:
    """As a copy: `send` would move each tensor into shared memory, and share it from then on."""
    link.send_bytes(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))


def _run(serve: Callable[..., None], link: Connection, *shared: Any) -> None:
    # The run's process decides when to stop, and needs its children in order to save.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    # tqdm's own lock is a semaphore, which a killed process would leave behind with a warning.
    tqdm.set_lock(threading.RLock())
    with suppress(EOFError, ConnectionError):  # The run is over, or its process was killed.
        serve(link, *shared)


@contextmanager
def _spawning() -> Iterator[None]:
    """Start a child that neither runs the user's script again nor hears Ctrl-C as it imports.

    So a script needs no main guard, and may itself be the worker of a pool.
    """
    me, main = multiprocessing.current_process(), sys.modules["__main__"]
    with ExitStack() as undo:
        undo.callback(setattr, me, "daemon", me.daemon)
        undo.callback(sys.modules.update, __main__=main)
        me.daemon, sys.modules["__main__"] = False, types.ModuleType("__main__")
        # The child takes over this process's start method, and would not know joblib's.
        method = multiprocessing.get_start_method(allow_none=True)
        undo.callback(multiprocessing.set_start_method, method, force=True)
        multiprocessing.set_start_method("spawn", force=True)
        if "PYTHONSAFEPATH" not in os.environ:  # A user's random.py must not stand in for Python's.
            undo.callback(os.environ.pop, "PYTHONSAFEPATH")
            os.environ["PYTHONSAFEPATH"] = "1"
        if threading.current_thread() is threading.main_thread():
            undo.callback(
                signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.SIG_IGN)
            )
        yield
