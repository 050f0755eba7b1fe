"""What every agent has: one optimiser, and the state that a resume needs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor, nn

from worldagent.config.schedule import value_at
from worldagent.config.schema import Config
from worldagent.errors import RunError
from worldagent.machine.compiler import Function
from worldagent.models.inspection import inspect_encoder
from worldagent.models.networks import Networks
from worldagent.types import Batch, Metrics, StateDict


class Agent(ABC):
    """`networks` act and are kept. `learners` holds the modules that only training needs."""

    def __init__(
        self, config: Config, networks: Networks, learners: Mapping[str, nn.Module], *, bf16: bool
    ) -> None:
        self.config = config
        self.networks = networks
        self.learners = nn.ModuleDict(learners)
        self.bf16 = bf16
        self.updates = 0
        everything = nn.ModuleList([networks.as_module(), self.learners])
        trained = [parameter for parameter in everything.parameters() if parameter.requires_grad]
        self.optimiser = torch.optim.Adam(trained, fused=True)
        self.use_compiler(lambda function: function)

    @abstractmethod
    def use_compiler(self, compiler: Callable[[Function], Function]) -> None:
        """Pass the loss functions through `compiler`."""

    @abstractmethod
    def update(self, batch: Batch, steps: int) -> Metrics: ...

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.networks.device.type, torch.bfloat16, enabled=self.bf16)

    @staticmethod
    def _backward(loss: Tensor, metrics: Metrics) -> None:
        if not loss.isfinite():
            names = [name for name, value in metrics.items() if not value.isfinite()]
            raise RunError(f"not finite: {', '.join(names) or 'the total loss'}")
        loss.backward()

    def _descend(self, steps: int) -> None:
        self.optimiser.param_groups[0]["lr"] = value_at(self.config.training.learning_rate, steps)
        self.optimiser.step()
        self.optimiser.zero_grad()
        self.updates += 1

    def inspect(self, obs: np.ndarray) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        return inspect_encoder(
            self.networks.encoder, torch.tensor(obs, device=self.networks.device)
        )

    def weights(self) -> StateDict:
        return self.networks.as_module().state_dict()

    def training_state(self) -> StateDict:
        return {
            "learners": self.learners.state_dict(),
            "optimiser": self.optimiser.state_dict(),
            "updates": self.updates,
            "random": torch.get_rng_state(),
            "cuda_random": torch.cuda.get_rng_state_all()
            if self.networks.device.type == "cuda"
            else [],
        }

    def restore(self, weights: StateDict, state: StateDict) -> None:
        # A BackgroundAgent acts with weights that are one update older than its learner's.
        self.networks.as_module().load_state_dict(state.get("newer_weights", weights))
        self.learners.load_state_dict(state["learners"])
        self.optimiser.load_state_dict(state["optimiser"])
        self.updates = state["updates"]
        torch.set_rng_state(state["random"])
        if self.networks.device.type == "cuda":
            torch.cuda.set_rng_state_all(state["cuda_random"][: torch.cuda.device_count()])
