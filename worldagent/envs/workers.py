"""Slow environments, each in a process of its own, so that they step at the same time."""

from collections.abc import Callable, Mapping
from contextlib import closing
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import numpy as np
import torch

from worldagent.envs.environments import Environments, Outcome
from worldagent.errors import RunError, UserError, first_line
from worldagent.seeds import derive_seed
from worldagent.worker import Worker, post

SECONDS_TO_CLOSE = 10


class WorkerEnvironments(Environments):
    """`make` gives one environment. It may come from a script or a notebook."""

    def __init__(self, make: Callable[[], Environments], count: int, seed: int) -> None:
        try:
            recipe = cloudpickle.dumps(make)
        except Exception as error:  # Each kind of object fails in its own way.
            raise UserError(f"env_workers cannot copy env_fn: {first_line(error)}") from None
        self.members, self.latest = [], [{} for _ in range(count)]
        self._workers = [Worker("environment", _serve) for _ in range(count)]
        try:
            for index, worker in enumerate(self._workers):
                worker.send(recipe, derive_seed(seed, "environment worker", index))
            replies = [worker.receive() for worker in self._workers]
        except BaseException:
            self.close()
            raise
        self.spec, self.senses, self.fps, self.can_render = replies[0]

    def reset(self, index: int, seed: int) -> int:
        self._workers[index].send("reset", 0, seed)
        errors, self.latest[index] = self._workers[index].receive()
        return int(errors)

    def step(self, actions: Mapping[int, np.ndarray]) -> dict[int, Outcome]:
        for index, action in actions.items():
            self._workers[index].send("step", {0: action})
        outcomes = {}
        for index in actions:
            own, self.latest[index] = self._workers[index].receive()
            outcomes[index] = own[0]
        return outcomes

    def render(self) -> np.ndarray:
        self._workers[0].send("render")
        return np.asarray(self._workers[0].receive()[0])

    def close(self) -> None:
        for worker in self._workers:
            worker.link.close()
        for worker in self._workers:
            worker.close(patience=SECONDS_TO_CLOSE)


def _serve(link: Connection) -> None:
    torch.set_num_threads(1)
    recipe, seed = link.recv()
    torch.manual_seed(seed)  # For an env that draws from it, as it is made and in each episode.
    try:
        envs = cloudpickle.loads(recipe)()
    except UserError as error:
        post(link, error)
        return
    with closing(envs):
        reply: Any = envs.spec, envs.senses, envs.fps, envs.can_render
        while True:
            post(link, reply)
            name, *arguments = link.recv()
            if name == "reset":
                torch.manual_seed(arguments[-1])
            try:
                reply = getattr(envs, name)(*arguments), envs.latest[0]
            except (UserError, RunError) as error:
                reply = error
