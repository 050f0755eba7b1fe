"""The process in which a BackgroundAgent's updates run."""

import pickle
import signal
import socket
import sys
from contextlib import suppress
from typing import Any

import torch

from worldagent import build
from worldagent.errors import RunError, explaining_lack_of_memory
from worldagent.machine.hardware import keep_freed_memory
from worldagent.machine.stopping import STOP_SIGNALS
from worldagent.training.compilation import blank_batch, compile_update
from worldagent.training.exchange import Exchange


def serve(link: socket.socket, file: int) -> None:
    config, spec, hardware, initial = pickle.load(sys.stdin.buffer)
    torch.set_num_threads(hardware.threads)
    keep_freed_memory()
    agent = build.build_agent(config, spec, hardware, initial)
    exchange = Exchange(link, file, agent.networks, blank_batch(config, spec, hardware.device))

    def update(steps: int) -> dict[str, float]:
        return {name: value.item() for name, value in agent.update(exchange.batch, steps).items()}

    commands: dict[str, Any] = {
        "update": update,
        "expect_rewards": agent.expect_rewards,
        "compile": lambda: compile_update(agent, spec),
        "training_state": lambda: agent.training_state() | {"newer_weights": agent.weights()},
        "restore": agent.restore,
    }
    reply = None
    while True:
        exchange.put_weights()
        exchange.send(reply)
        name, *arguments = exchange.receive()
        try:
            with explaining_lack_of_memory():
                reply = commands[name](*arguments)
        except RunError as error:
            reply = error


if __name__ == "__main__":
    # The run's process decides when to stop, and needs this one in order to save.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    with suppress(EOFError, ConnectionError):  # The run's process was killed.
        serve(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2]))
