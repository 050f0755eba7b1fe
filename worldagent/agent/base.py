"""What every agent has: one optimiser, slowly following targets, and the state for a resume."""

import copy
import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import TypeVar

import torch
from torch import Tensor, nn

from worldagent.config.schedule import Schedule, value_at
from worldagent.config.schema import Config
from worldagent.errors import RunError
from worldagent.machine import Function
from worldagent.nets.networks import Networks
from worldagent.types import Batch, Gaussian, Metrics, Observation, Spec, StateDict, Tensors

Network = TypeVar("Network", bound=nn.Module)

# Adam bounds a step, but would remember a wild gradient's square for thousands of updates.
MAX_GRADIENT_NORM = 10.0


class LatentLoss(nn.Module):
    """A loss that shapes the latent. Its own weights are trained and saved with the agent's."""

    weight: Schedule = 1.0

    def __init__(self, spec: Spec, latent_size: int, config: Config) -> None:
        super().__init__()

    def forward(self, latent: Tensor, encoded: Gaussian, batch: Batch) -> Tensor:
        """A scalar. `latent` [B, Z] is a sample of `encoded`, which is of `batch.obs`."""
        raise NotImplementedError


class Agent(nn.Module, ABC):
    """`networks` act and are kept. Its other modules serve training alone."""

    networks: Networks

    def __init__(
        self,
        config: Config,
        networks: Networks,
        latent_losses: Mapping[str, LatentLoss],
        *,
        bf16: bool,
    ) -> None:
        super().__init__()
        self.config = config
        self.networks = networks
        self.device = networks.device
        self.latent_losses = nn.ModuleDict(latent_losses).to(self.device)
        self.schedules = {f"loss/{name}": loss.weight for name, loss in latent_losses.items()}
        self.bf16 = bf16
        self.updates = 0
        self._random = self._random_state()
        # Listed once: walking the modules at every update costs more than the arithmetic.
        self._followed_weights: tuple[list[Tensor], list[Tensor]] = ([], [])
        self._followed_buffers: list[tuple[Tensor, Tensor]] = []
        self.use_compiler(lambda function: function)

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
    def use_compiler(self, compiler: Callable[[Function], Function]) -> None:
        """Pass the loss functions through `compiler`."""

    @abstractmethod
    def expect_rewards(self, size: float) -> None: ...

    @abstractmethod
    def rehearse(self, batch: Batch) -> None:
        """Compute an update's losses and no more, so that their cost can be measured."""

    def scheduled(self, steps: int) -> Tensors:
        """Scalar tensors, since a Python float would be baked into the compiled update."""
        return {
            name: torch.tensor(float(value_at(schedule, steps)), device=self.device)
            for name, schedule in self.schedules.items()
        }

    def latent_loss(
        self, latent: Tensor, encoded: Gaussian, batch: Batch, now: Tensors
    ) -> tuple[Tensor, Metrics]:
        """The weighted sum of `latent_losses`, and each on its own."""
        losses = {
            f"loss/{name}": loss(latent, encoded, batch)
            for name, loss in self.latent_losses.items()
        }
        total = sum((now[name] * loss for name, loss in losses.items()), latent.new_zeros(()))
        return total, losses | {"agent/latent_spread": encoded.mean.std(0).mean()}

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)

    @staticmethod
    def _backward(loss: Tensor, metrics: Metrics) -> None:
        if not loss.isfinite():
            names = [name for name, value in metrics.items() if not value.isfinite()]
            raise RunError(f"not finite: {', '.join(names) or 'the total loss'}")
        loss.backward()

    @cached_property
    def _trained(self) -> dict[str, nn.Parameter]:
        return {
            name.removeprefix("networks."): each
            for name, each in self.named_parameters()
            if each.requires_grad
        }

    @cached_property
    def _parts(self) -> dict[str, list[nn.Parameter]]:
        parts = defaultdict(list)
        for name, parameter in self._trained.items():
            parts[name.removeprefix("learning.").removeprefix("log_").partition(".")[0]].append(
                parameter
            )
        return parts

    @cached_property
    def optimiser(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self._trained.values(), fused=True)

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

    def _follower_of(self, source: Network) -> Network:
        """A copy that `_follow` moves towards `source`."""
        follower = copy.deepcopy(source).eval().requires_grad_(False)
        self._followed_weights[0].extend(follower.parameters())
        self._followed_weights[1].extend(source.parameters())
        self._followed_buffers += zip(follower.buffers(), source.buffers(), strict=True)
        return follower

    @torch.no_grad()
    def _follow(self, tau: float) -> None:
        torch._foreach_lerp_(*self._followed_weights, tau)
        for follower, source in self._followed_buffers:
            follower.copy_(source)

    def encode(self, observation: Observation) -> Tensor:
        return self.networks.encoder.encode(observation)

    def weights(self) -> StateDict:
        return self.networks.state_dict()

    def training_state(self) -> StateDict:
        names, moments = list(self._trained), self.optimiser.state_dict()["state"]
        return {
            "learners": {
                name: each
                for name, each in self.state_dict().items()
                if not name.startswith("networks.")
            },
            "optimiser": {names[index]: each for index, each in moments.items()},
            "updates": self.updates,
            **self._random,
        }

    def restore(self, weights: StateDict, state: StateDict) -> None:
        # A BackgroundAgent acts with weights that are one update older than its learner's.
        newest = {
            f"networks.{name}": each for name, each in state.get("newer_weights", weights).items()
        }
        self.load_state_dict(newest | state["learners"])
        names = list(self._trained)
        moments = {names.index(name): each for name, each in state["optimiser"].items()}
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})
        self.updates = state["updates"]
        self._random = {name: state[name] for name in self._random}

    def _random_state(self) -> StateDict:
        cuda = torch.cuda.get_rng_state_all() if self.device.type == "cuda" else []
        return {"random": torch.get_rng_state(), "cuda_random": cuda}

    def _set_random_state(self, state: StateDict) -> None:
        torch.set_rng_state(state["random"])
        if self.device.type == "cuda":
            torch.cuda.set_rng_state_all(state["cuda_random"][: torch.cuda.device_count()])


@contextmanager
def frozen(module: nn.Module) -> Iterator[None]:
    """Let gradients pass through `module` without computing any for its parameters."""
    module.requires_grad_(False)
    try:
        yield
    finally:
        module.requires_grad_(True)
