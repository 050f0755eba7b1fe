"""What every agent has: one optimiser, and the state that a resume needs."""

import math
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

# Adam bounds a step, but would remember a wild gradient's square for thousands of updates.
MAX_GRADIENT_NORM = 10.0
_PART_NAMES = {"sac": "temperature", "objective": "ensemble"}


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
        self._random = self._random_state()
        everything = nn.ModuleDict({**networks.as_module(), **self.learners})
        trained = {name: each for name, each in everything.named_parameters() if each.requires_grad}
        self.optimiser = torch.optim.Adam(trained.values(), fused=True)
        self._parts: dict[str, list[nn.Parameter]] = {}
        for name, parameter in trained.items():
            part = name.removeprefix("learning.").partition(".")[0]
            self._parts.setdefault(_PART_NAMES.get(part, part), []).append(parameter)
        self.use_compiler(lambda function: function)

    @abstractmethod
    def use_compiler(self, compiler: Callable[[Function], Function]) -> None:
        """Pass the loss functions through `compiler`."""

    def update(self, batch: Batch, steps: int) -> Metrics:
        """Draws from the agent's own random stream, since a user's env may seed or use torch's."""
        outside = self._random_state()
        self._set_random_state(self._random)
        try:
            metrics = self._update(batch, steps)
        finally:
            self._random = self._random_state()
            self._set_random_state(outside)
        return {name: value.detach() for name, value in metrics.items()}

    @abstractmethod
    def _update(self, batch: Batch, steps: int) -> Metrics: ...

    @abstractmethod
    def expect_rewards(self, size: float) -> None: ...

    @abstractmethod
    def rehearse(self, batch: Batch) -> None:
        """Compute an update's losses and no more, so that their cost can be measured."""

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.networks.device.type, torch.bfloat16, enabled=self.bf16)

    @staticmethod
    def _backward(loss: Tensor, metrics: Metrics) -> None:
        if not loss.isfinite():
            names = [name for name, value in metrics.items() if not value.isfinite()]
            raise RunError(f"not finite: {', '.join(names) or 'the total loss'}")
        loss.backward()

    def _descend(self, steps: int) -> Metrics:
        """Gives each part's gradient norm, as it was before it was bounded."""
        norms = {}
        for part, parameters in self._parts.items():
            if gradients := [each.grad for each in parameters if each.grad is not None]:
                norm = norms[f"gradient/{part}"] = nn.utils.get_total_norm(gradients, foreach=True)
                if not math.isfinite(size := norm.item()):
                    raise RunError(f"not finite: gradient/{part}")
                if size > MAX_GRADIENT_NORM:
                    torch._foreach_mul_(gradients, MAX_GRADIENT_NORM / size)
        self.optimiser.param_groups[0]["lr"] = value_at(self.config.training.learning_rate, steps)
        self.optimiser.step()
        self.optimiser.zero_grad()
        self.updates += 1
        return norms

    def encode(self, obs: np.ndarray) -> Tensor:
        return self.networks.encode(obs)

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
            **self._random,
        }

    def restore(self, weights: StateDict, state: StateDict) -> None:
        # A BackgroundAgent acts with weights that are one update older than its learner's.
        self.networks.as_module().load_state_dict(state.get("newer_weights", weights))
        self.learners.load_state_dict(state["learners"])
        self.optimiser.load_state_dict(state["optimiser"])
        self.updates = state["updates"]
        self._random = {name: state[name] for name in self._random}

    def _random_state(self) -> StateDict:
        on_gpu = self.networks.device.type == "cuda"
        cuda = torch.cuda.get_rng_state_all() if on_gpu else []
        return {"random": torch.get_rng_state(), "cuda_random": cuda}

    def _set_random_state(self, state: StateDict) -> None:
        torch.set_rng_state(state["random"])
        if self.networks.device.type == "cuda":
            torch.cuda.set_rng_state_all(state["cuda_random"][: torch.cuda.device_count()])
