"""Where updates run: compiled if that works, and in a process of their own while this one collects.

The update's operations are too small to share well between two threads, and Python's lock keeps
two threads from running different work. Two processes keep both cores busy.
"""

import copy
import os
import pickle
import signal
import sys
import threading
import types
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any

import psutil
import torch
from torch import Tensor, multiprocessing
from torch.utils import _pytree as pytree
from tqdm import tqdm

from worldagent import build, plugins
from worldagent.agent.base import Agent
from worldagent.config.schema import Config
from worldagent.errors import RunError, explaining_lack_of_memory, first_line, notify
from worldagent.machine import Hardware, compile_function, find_cpp_compiler, keep_freed_memory
from worldagent.training.progress import STOP_SIGNALS
from worldagent.types import Batch, Observation, Spec, StateDict

ALIGNMENT = 64


def compile_update(agent: Agent, spec: Spec) -> bool:
    """Whether it worked. Either way, the agent's state is left as it was."""
    if find_cpp_compiler() is None:
        notify("No C++ compiler was found, so updates run eagerly and more slowly; install g++.")
        return False
    notify("Compiling the update, which takes a minute or two the first time.")
    saved = copy.deepcopy((agent.weights(), agent.training_state()))
    agent.use_compiler(compile_function)
    try:
        agent.updates = 0  # The first update trains the actor too.
        agent.update(build.blank_batch(agent.config, spec, agent.device), steps=0)
    except Exception as error:  # Compilers fail in many ways, and eager does not need one.
        notify(f"Compiling failed, so updates run eagerly and more slowly: {first_line(error)}")
        agent.use_compiler(lambda function: function)
        agent.optimiser.zero_grad()
        return False
    finally:
        agent.restore(*saved)
    return True


class BackgroundAgent:
    """A Learner whose `networks` and metrics are always exactly one update behind.

    Timing never decides what is learned, so one seed still gives one run. The batch and the weights
    lie in shared memory. The two sides take turns, so neither needs a lock.
    """

    def __init__(
        self, config: Config, spec: Spec, hardware: Hardware, initial: StateDict | None = None
    ) -> None:
        self.networks = build.build_networks(config, spec, hardware.device).eval()
        self.updates = 0
        self._metrics: dict[str, float] = {}
        self._busy = True
        context = multiprocessing.get_context("spawn")
        example = build.blank_batch(config, spec, hardware.device)
        self._weights = list(self.weights().values())
        # Unlike a shared tensor, this moves to disk where /dev/shm is small, as in containers.
        memory = context.RawArray(
            "B", sum(map(_span, [*pytree.tree_leaves(example), *self._weights]))
        )
        batch, self._shared_weights = _lay_out(memory, example, self._weights)
        self._shared_batch = pytree.tree_leaves(batch)
        self._link, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, memory), daemon=False)
        with theirs, _spawning():
            self._process.start()
        try:
            self._send(config, spec, hardware, initial)
            self._wait()
        except BaseException:
            self.close()
            raise
        torch._foreach_copy_(self._weights, self._shared_weights)

    def update(self, batch: Batch, steps: int) -> Mapping[str, float]:
        self._wait()
        torch._foreach_copy_(self._weights, self._shared_weights)
        torch._foreach_copy_(self._shared_batch, pytree.tree_leaves(batch))
        self._send("update", steps)
        self._busy = True
        self.updates += 1
        return self._metrics

    def expect_rewards(self, size: float) -> None:
        self._call("expect_rewards", size)

    def compile(self) -> bool:
        return self._call("compile")

    def encode(self, observation: Observation) -> Tensor:
        return self.networks.encoder.encode(observation)

    def weights(self) -> StateDict:
        return self.networks.state_dict()

    def training_state(self) -> StateDict:
        return self._call("training_state")

    def restore(self, weights: StateDict, state: StateDict) -> None:
        self.networks.load_state_dict(weights)
        self.updates = state["updates"]
        self._call("restore", weights, state)

    def close(self) -> None:
        compilers: list[psutil.Process] = []
        with suppress(psutil.Error):
            compilers = (
                psutil.Process(self._process.pid).children(recursive=True)
                if self._process.is_alive()
                else []
            )
        self._process.kill()
        for each in compilers:
            with suppress(psutil.Error):
                each.kill()
        self._process.join()
        self._link.close()

    def _call(self, *command: Any) -> Any:
        self._wait()
        self._send(*command)
        return self._receive()

    def _wait(self) -> None:
        if self._busy:
            self._metrics, self._busy = self._receive() or {}, False

    def _send(self, *message: Any) -> None:
        with suppress(ConnectionError):  # The next receive says what happened.
            _post(self._link, message)

    def _receive(self) -> Any:
        try:
            reply = self._link.recv()
        except (EOFError, OSError):
            self._process.join()
            raise RunError(
                f"the learner process died with status {self._process.exitcode}"
            ) from None
        if isinstance(reply, RunError):
            raise reply
        return reply


def _serve(link: Connection, memory: Any) -> None:
    # The run's process decides when to stop, and needs this one in order to save.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    # tqdm's own lock is a semaphore, which a killed process would leave behind with a warning.
    tqdm.set_lock(threading.RLock())
    with suppress(EOFError, ConnectionError):  # The run's process was killed.
        _learn(link, memory, *link.recv())


def _learn(
    link: Connection,
    memory: Any,
    config: Config,
    spec: Spec,
    hardware: Hardware,
    initial: StateDict | None,
) -> None:
    torch.set_num_threads(hardware.threads)
    keep_freed_memory()
    for module in plugins.modules_of(plugins.learned_classes(config)):
        plugins.import_module(module)
    agent = build.build_agent(config, spec, hardware, initial)
    weights = list(agent.weights().values())
    batch, shared_weights = _lay_out(
        memory, build.blank_batch(config, spec, hardware.device), weights
    )
    commands: dict[str, Any] = {
        "update": lambda steps: {
            name: each.item() for name, each in agent.update(batch, steps).items()
        },
        "expect_rewards": agent.expect_rewards,
        "compile": lambda: compile_update(agent, spec),
        "training_state": lambda: agent.training_state() | {"newer_weights": agent.weights()},
        "restore": agent.restore,
    }
    reply = None
    while True:
        torch._foreach_copy_(shared_weights, weights)
        _post(link, reply)
        name, *arguments = link.recv()
        try:
            with explaining_lack_of_memory():
                reply = commands[name](*arguments)
        except RunError as error:
            reply = error


def _post(link: Connection, message: Any) -> None:
    """As a copy: `send` would move each tensor into shared memory, and share it from then on."""
    link.send_bytes(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))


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


def _span(tensor: Tensor) -> int:
    return (tensor.nbytes // ALIGNMENT + 1) * ALIGNMENT


def _lay_out(memory: Any, batch: Batch, weights: list[Tensor]) -> tuple[Batch, list[Tensor]]:
    """Tensors like these, in `memory`."""
    likes, structure = pytree.tree_flatten((batch, weights))
    offset, shared = 0, []
    for like in likes:
        if like.numel():
            flat = torch.frombuffer(memory, dtype=like.dtype, count=like.numel(), offset=offset)
            like = flat.view(like.shape).detach()
        shared.append(like)
        offset += _span(like)
    return pytree.tree_unflatten(shared, structure)
