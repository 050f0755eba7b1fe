"""Updates in a process of their own, while this one collects.

The update's operations are too small to share well between two threads, and Python's lock keeps
two threads from running different work. Two processes keep both cores busy.
"""

import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from worldagent import build
from worldagent.config.schema import Config
from worldagent.errors import RunError
from worldagent.machine.hardware import Hardware
from worldagent.models.inspection import inspect_encoder
from worldagent.training.compilation import blank_batch
from worldagent.training.exchange import Exchange
from worldagent.types import Batch, EnvSpec, StateDict


class BackgroundAgent:
    """A Learner whose `networks` and metrics are always exactly one update behind.

    Timing never decides what is learned, so one seed still gives one run.
    """

    def __init__(
        self, config: Config, spec: EnvSpec, hardware: Hardware, initial: StateDict | None = None
    ) -> None:
        self.networks = build.build_networks(config, spec, hardware.device)
        self.updates = 0
        self._metrics: dict[str, float] = {}
        self._busy = True
        ours, theirs = socket.socketpair()
        with theirs, tempfile.TemporaryFile() as file:
            example = blank_batch(config, spec, hardware.device)
            self._exchange = Exchange(ours, file.fileno(), self.networks, example)
            arguments = (config, spec, hardware, initial)
            self._process = _launch(theirs.fileno(), file.fileno(), arguments)
        self._wait()
        self._exchange.take_weights()

    def update(self, batch: Batch, steps: int) -> Mapping[str, float]:
        self._wait()
        self._exchange.take_weights()
        self._exchange.put_batch(batch)
        self._send("update", steps)
        self._busy = True
        self.updates += 1
        return self._metrics

    def expect_rewards(self, size: float) -> None:
        self._call("expect_rewards", size)

    def compile(self) -> bool:
        return self._call("compile")

    def encode(self, obs: np.ndarray) -> Tensor:
        return self.networks.encode(obs)

    def inspect(self, obs: np.ndarray) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        return inspect_encoder(self.networks.encoder, torch.tensor(obs))

    def weights(self) -> StateDict:
        return self.networks.as_module().state_dict()

    def training_state(self) -> StateDict:
        return self._call("training_state")

    def restore(self, weights: StateDict, state: StateDict) -> None:
        self.networks.as_module().load_state_dict(weights)
        self.updates = state["updates"]
        self._call("restore", weights, state)

    def close(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)  # with any compiler that it started
        self._process.wait()
        with suppress(OSError):
            self._exchange.close()

    def _call(self, *command: Any) -> Any:
        self._wait()
        self._send(*command)
        return self._receive()

    def _wait(self) -> None:
        if self._busy:
            self._metrics, self._busy = self._receive() or {}, False

    def _send(self, *command: Any) -> None:
        with suppress(ConnectionError):  # The next receive says what happened.
            self._exchange.send(command)

    def _receive(self) -> Any:
        try:
            reply = self._exchange.receive()
        except (EOFError, ConnectionError, pickle.UnpicklingError):
            raise RunError(f"the learner process died with status {self._process.wait()}") from None
        if isinstance(reply, RunError):
            raise reply
        return reply


def _launch(link: int, file: int, arguments: object) -> subprocess.Popen[bytes]:
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "worldagent.training.learner_process", str(link), str(file)],
        stdin=subprocess.PIPE,
        pass_fds=(link, file),
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        start_new_session=True,
    )
    assert process.stdin
    with process.stdin:
        pickle.dump(arguments, process.stdin)
    return process
