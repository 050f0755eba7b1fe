"""The world stage in a process of its own, while this one collects and runs the control stage.

An update's operations are too small to share well between two threads, and Python's lock keeps
two threads from running different work. Two processes keep both cores busy.
"""

from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from worldagent import build, plugins
from worldagent.agent.base import CONTROL, WORLD, Agent, stage_of
from worldagent.config.schema import Config
from worldagent.errors import RunError, explaining_lack_of_memory
from worldagent.machine import Hardware, keep_freed_memory
from worldagent.training.compiler import compile_stages
from worldagent.types import Batch, Observation, Spec, StateDict
from worldagent.worker import CONTEXT, Worker, post

ALIGNMENT = 64
SECONDS_TO_END = 3
# What each stage reads of the other's work.
FOR_WORLD = ("learning.actor", "learning.critics", "networks.critics", "log_temperature")
FOR_CONTROL = ("networks.encoder", "networks.transition", "encoded")


class Slot(NamedTuple):
    """What passes between the processes in one update."""

    batch: Batch
    for_world: list[Tensor]
    for_control: list[Tensor]

    @classmethod
    def of(cls, agent: Agent, spec: Spec) -> Slot:
        """With the agent's own tensors."""
        state = agent.state_dict()
        return cls(
            build.blank_batch(agent.config, spec, agent.device),
            *(
                [each for name, each in state.items() if name.startswith(read)]
                for read in (FOR_WORLD, FOR_CONTROL)
            ),
        )


class BackgroundAgent:
    """A Learner whose control stage and `networks` are always exactly one world stage behind.

    Timing never decides what is learned, so one seed still gives one run. Updates use two slots of
    shared memory in turn, so the next batch is there in time, and neither side needs a lock.
    """

    def __init__(
        self, config: Config, spec: Spec, hardware: Hardware, initial: StateDict | None = None
    ) -> None:
        self._agent = build.build_agent(config, spec, hardware, initial)
        self._spec, self._own = spec, Slot.of(self._agent, spec)
        self.networks, self.explorer = self._agent.networks, self._agent.explorer
        self._metrics: dict[str, float] = {}  # of the latest world stage
        self._busy = True  # At first with its imports, while this process already collects.
        self._owes_control = False  # for the latest world stage
        # Unlike a shared tensor, this moves to disk where /dev/shm is small, as in containers.
        memory = CONTEXT.RawArray("B", 2 * sum(map(_span, pytree.tree_leaves(self._own))))
        self._slots = _lay_out(memory, self._own)
        self._worker = Worker("learner", _learn, memory)
        try:
            self._worker.send(config, spec, hardware, initial)
        except BaseException:
            self._worker.close()
            raise

    @property
    def updates(self) -> int:
        return self._agent.updates

    def update(self, batch: Batch, steps: int) -> dict[str, float]:
        slot, last = self._slots[self.updates % 2], self._slots[self.updates % 2 - 1]
        _copy(pytree.tree_leaves(slot.batch), pytree.tree_leaves(batch))
        _copy(slot.for_world, self._own.for_world)
        self._worker.send("update", steps)
        self._wait()
        self._busy = True
        _copy(self._own.for_control, last.for_control)
        metrics = self._agent.run_stage(CONTROL, None, steps) if self._owes_control else {}
        self._owes_control = True
        self._agent.updates += 1
        return self._metrics | metrics

    def expect_rewards(self, size: float) -> None:
        self._agent.expect_rewards(size)
        self._call("expect_rewards", size)

    def compile(self) -> str | None:
        """Each process builds its own stage, both at once."""
        self._wait()
        self._worker.send("compile")
        cause = compile_stages(self._agent, self._spec, CONTROL)
        theirs: str | None = self._worker.receive()
        return cause or theirs

    def encode(self, observation: Observation) -> Tensor:
        return self._agent.encode(observation)

    def weights(self) -> StateDict:
        return self._agent.weights()

    def training_state(self) -> StateDict:
        state, (learners, weights, random) = self._agent.training_state(), self._call("state")
        return state | {
            "learners": state["learners"] | learners,
            "newer_weights": self.weights() | weights,
            "random": state["random"] | {WORLD: random},
            "owes_control": self._owes_control,
            "world_metrics": self._metrics,
        }

    def restore(self, weights: StateDict, state: StateDict) -> None:
        self._call("restore", weights, state)
        self._agent.restore(weights, state | {"newer_weights": weights})
        self._owes_control = state.get("owes_control", False)
        self._metrics = state.get("world_metrics", {})

    def close(self) -> None:
        self._worker.close(patience=SECONDS_TO_END)  # It deletes its copy of the compiled stage.

    def _call(self, *command: Any) -> Any:
        self._wait()
        self._worker.send(*command)
        return self._worker.receive()

    def _wait(self) -> None:
        if self._busy:
            self._metrics, self._busy = self._worker.receive(), False


def _learn(link: Connection, memory: Any) -> None:
    config, spec, hardware, initial = link.recv()
    torch.set_num_threads(hardware.threads)
    keep_freed_memory()
    for module in plugins.modules_of(plugins.learned_classes(config)):
        plugins.import_module(module)
    agent = build.build_agent(config, spec, hardware, initial)
    own = Slot.of(agent, spec)
    slots = _lay_out(memory, own)

    def update(steps: int) -> dict[str, float]:
        slot = slots[agent.updates % 2]
        _copy(own.for_world, slot.for_world)
        metrics = agent.run_stage(WORLD, slot.batch, steps)
        agent.updates += 1
        return metrics

    def state() -> tuple[StateDict, ...]:
        whole = agent.training_state()
        learners, weights = (
            {name: each for name, each in tensors.items() if stage_of(name) == WORLD}
            for tensors in (whole["learners"], agent.weights())
        )
        return learners, weights, whole["random"][WORLD]

    commands: dict[str, Any] = {
        "update": update,
        "state": state,
        "restore": agent.restore,
        "expect_rewards": agent.expect_rewards,
        "compile": lambda: compile_stages(agent, spec, WORLD),
    }
    reply: Any = {}  # No metrics yet.
    while True:
        _copy(slots[agent.updates % 2 - 1].for_control, own.for_control)
        post(link, reply)
        name, *arguments = link.recv()
        try:
            with explaining_lack_of_memory():
                reply = commands[name](*arguments)
        except RunError as error:
            reply = error


def _copy(targets: list[Tensor], sources: list[Tensor]) -> None:
    if targets:
        torch._foreach_copy_(targets, sources)


def _span(tensor: Tensor) -> int:
    return (tensor.nbytes // ALIGNMENT + 1) * ALIGNMENT


def _lay_out(memory: Any, example: Slot) -> list[Slot]:
    """Two like `example`, in `memory`."""
    likes, structure = pytree.tree_flatten([example] * 2)
    offset, shared = 0, []
    for like in likes:
        if like.numel():
            flat = torch.frombuffer(memory, dtype=like.dtype, count=like.numel(), offset=offset)
            like = flat.view(like.shape).detach()
        shared.append(like)
        offset += _span(like)
    return list(pytree.tree_unflatten(shared, structure))
