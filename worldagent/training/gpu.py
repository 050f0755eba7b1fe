"""Keeping a GPU busy: updates that the CPU does not wait for, and stages as CUDA graphs."""

from collections.abc import Callable

import torch
from torch import Tensor

from worldagent.agent.base import WORLD, Agent
from worldagent.types import Batch, Metrics, Observation, StateDict

Kernel = Callable[[list[Tensor]], list[Tensor]]


class QueuedAgent:
    """A Learner that queues an update and returns, so its metrics are one update old.

    Meanwhile the CPU steps the environments and prepares the next batch. All work is on one stream,
    so whatever reads the weights comes after the update, and nothing can race with it.
    """

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self.networks, self.explorer = agent.networks, agent.explorer
        self._queued: dict[str, Metrics] = {}  # by stage
        self._metrics: dict[str, float] = {}

    @property
    def updates(self) -> int:
        return self.agent.updates + bool(self._queued)

    def update(self, batch: Batch, steps: int) -> dict[str, float]:
        agent = self.finished()
        self._queued = {
            stage: agent.launch(stage, batch if stage == WORLD else None, steps)
            for stage in agent.stages
        }
        return dict(self._metrics)

    def finished(self) -> Agent:
        """Once the queued update is done and checked. So no spoiled weights are ever saved."""
        for stage, measured in self._queued.items():
            self._metrics |= self.agent.conclude(stage, measured)
        self.agent.updates, self._queued = self.updates, {}
        return self.agent

    def expect_rewards(self, size: float) -> None:
        self.finished().expect_rewards(size)

    def encode(self, observation: Observation) -> Tensor:
        return self.finished().encode(observation)

    def weights(self) -> StateDict:
        return self.finished().weights()

    def training_state(self) -> StateDict:
        return self.finished().training_state() | {"queued_metrics": dict(self._metrics)}

    def restore(self, weights: StateDict, state: StateDict) -> None:
        self.finished().restore(weights, state)
        self._metrics = state.get("queued_metrics", {})


class CudaGraph:
    """A Kernel as one launch in place of hundreds. It must have run before; capturing runs nothing.

    A graph works on the memory of `captured`, so inputs that lie elsewhere are copied there.
    """

    def __init__(self, kernel: Kernel, captured: list[Tensor]) -> None:
        self._kernel = kernel  # A library that is dropped unloads the code that the graph calls.
        self._captured, self._graph = captured, torch.cuda.CUDAGraph()
        side = torch.cuda.Stream(captured[0].device)
        # A capture that fails does not itself put the former stream back.
        with torch.cuda.stream(side), torch.cuda.graph(self._graph, stream=side):
            self._outputs = kernel(captured)

    def __call__(self, inputs: list[Tensor]) -> list[Tensor]:
        for fixed, given in zip(self._captured, inputs, strict=True):
            if fixed.data_ptr() != given.data_ptr():
                fixed.copy_(given)
        self._graph.replay()
        return [each.clone() for each in self._outputs]
