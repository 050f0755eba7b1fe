"""What agents share: an update's stages and what passes between them, optimisers and averages."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor, nn

from worldagent.agent.optimiser import WARM_UP, Optimiser
from worldagent.config.schedule import Schedule, counts_updates, value_at
from worldagent.config.schema import Config
from worldagent.errors import RunError
from worldagent.nets.networks import Networks
from worldagent.seeds import derive_seed
from worldagent.types import Batch, Gaussian, Metrics, Observation, Spec, StateDict, Tensors

CompiledStage = Callable[[Batch | None, Tensors], Metrics]

# An update's stages. The first learns from a batch, and the second from its latents alone.
WORLD, CONTROL = "world", "control"
CONTROL_PARTS = {"actor", "critics", "temperature", "log_temperature", "recent", "return_magnitude"}
# Of the learning rate. The critics must keep up with what changes under them.
RATE_SHARES = {"transition": 2 / 3, "actor": 1 / 2}
OFFLINE_RATE_SHARES = RATE_SHARES | {"encoder": 2 / 3}


def stage_of(name: str) -> str:
    """The one that changes a tensor or an optimiser of this name."""
    return CONTROL if CONTROL_PARTS.intersection(name.split(".")[:2]) else WORLD


class LatentLoss(nn.Module):
    """A loss that shapes the latent. Its own weights are trained and saved with the agent's."""

    weight: Schedule = 1.0

    def __init__(self, spec: Spec, latent_size: int, config: Config) -> None:
        super().__init__()

    def forward(self, latent: Tensor, encoded: Gaussian, batch: Batch) -> Tensor:
        """A scalar. `latent` [B, Z] is a sample of `encoded`, which is of `batch.obs`."""
        raise NotImplementedError


class Agent(nn.Module, ABC):
    """`learning` is trained. `networks`, its running average, act, give the targets and are kept.

    A stage works on tensors alone, optimisers included, so it compiles as one graph.
    """

    learning: Networks
    networks: Networks
    stages: tuple[str, ...] = (WORLD,)

    def __init__(
        self,
        config: Config,
        learning: Networks,
        latent_losses: Mapping[str, LatentLoss],
        *,
        bf16: bool,
    ) -> None:
        super().__init__()
        self.config = config
        self.device = learning.device
        self.learning = learning
        self.networks = copy.deepcopy(learning).eval().requires_grad_(False)
        self.latent_losses = nn.ModuleDict(latent_losses).to(self.device)
        self.optimisers = nn.ModuleDict()
        self.trained: dict[str, Optimiser] = {}  # the same, with their type
        for part, network in (*learning.named_children(), ("latent_losses", self.latent_losses)):
            self._train_as(part, network)
        self.schedules = {f"loss/{name}": loss.weight for name, loss in latent_losses.items()}
        self.schedules["learning_rate"] = config.training.learning_rate
        self.bf16 = bf16
        self.updates = 0
        self.compiled: dict[str, CompiledStage] = {}  # which stand in for `forward`
        # A stream for each, since they may run apart. Nor may a user's env disturb them.
        self._random = {}
        for stage in self.stages:
            torch.manual_seed(derive_seed(config.seed, f"{stage} stage"))
            self._random[stage] = self._random_state()

    def update(self, batch: Batch, steps: int) -> dict[str, float]:
        metrics = self.run_stage(WORLD, batch, steps)
        if CONTROL in self.stages:
            metrics |= self.run_stage(CONTROL, None, steps)
        self.updates += 1
        return metrics

    def run_stage(self, stage: str, batch: Batch | None, steps: int) -> dict[str, float]:
        return self.conclude(stage, self.launch(stage, batch, steps))

    def launch(self, stage: str, batch: Batch | None, steps: int) -> Metrics:
        """On a GPU, this only queues the stage's work."""
        outside, now = self._random_state(), self.scheduled(steps)
        self._set_random_state(self._random[stage])
        try:
            if batch:
                self.track(batch)
            measured = self.compiled.get(stage, self)(batch, now)
        finally:
            self._random[stage] = self._random_state()
            self._set_random_state(outside)
        return measured | {"agent/learning_rate": now["learning_rate"]}

    def conclude(self, stage: str, measured: Metrics) -> dict[str, float]:
        """Wait for a launched stage, check it, and do what comes between updates."""
        metrics = dict(zip(measured, torch.stack(list(measured.values())).tolist(), strict=True))
        # A loss comes before all that its gradient spoils.
        if broken := [name for name, value in metrics.items() if not math.isfinite(value)]:
            raise RunError(f"not finite: {broken[0]}")
        for part, optimiser in self._unfrozen(self.trained).items():
            if stage_of(part) == stage:
                optimiser.adapt(self.updates + 1)
        return metrics

    def track(self, batch: Batch) -> None:
        """Update the statistics that no gradient moves, which a compiled graph only reads."""
        if "encoder" not in self.config.transfer.freeze:
            self.learning.encoder.track(batch.obs)

    @abstractmethod
    def forward(self, batch: Batch | None, now: Tensors) -> Metrics:
        """The world stage or, with no batch, the control stage."""

    @abstractmethod
    def expect_rewards(self, size: float) -> None: ...

    def scheduled(self, steps: int) -> Tensors:
        """Scalar tensors, since a Python float would be baked into the compiled update."""
        values = {
            name: value_at(schedule, self.updates if counts_updates(schedule) else steps)
            for name, schedule in self.schedules.items()
        }
        values["learning_rate"] *= min(1, (self.updates + 1) / WARM_UP)
        # Early on the average follows faster, so that it forgets the random weights.
        values["least_tau"] = 10 / (10 + self.updates)
        return {
            name: torch.full((), float(each), device=self.device) for name, each in values.items()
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

    def _train_as(self, part: str, network: nn.Module) -> None:
        if any(each.requires_grad for each in network.parameters()):
            rotate = self.config.training.optimiser == "soap"
            optimiser = Optimiser(network, rotate=rotate).to(self.device)
            self.optimisers[part] = self.trained[part] = optimiser

    def _unfrozen(self, parts: Iterable[str]) -> dict[str, Optimiser]:
        learn = self.trained.keys() - set(self.config.transfer.freeze)
        return {part: self.trained[part] for part in parts if part in learn}

    def descend(self, loss: Tensor, now: Tensors, *parts: str) -> Metrics:
        """Move these parts, and no others, down the loss. Gives their gradients' norms."""
        optimisers = self._unfrozen(parts)
        if not optimisers:  # From states and with no model, the world stage only encodes.
            return {}
        weights = {part: each.weights() for part, each in optimisers.items()}
        gradients = iter(
            torch.autograd.grad(loss, [*chain(*weights.values())], materialize_grads=True)
        )
        shares = OFFLINE_RATE_SHARES if self.config.data else RATE_SHARES
        with self._autocast():  # for the rotations, whose gradients are no finer anyway
            return {
                f"gradient/{part}": optimiser.step(
                    [next(gradients) for _ in weights[part]],
                    now["learning_rate"] * shares.get(part, 1),
                )
                for part, optimiser in optimisers.items()
            }

    @torch.no_grad()
    def follow(self, tau: float, now: Tensors, *parts: str) -> None:
        """Move these parts of `networks` by the share `tau` towards those of `learning`."""
        share = now["least_tau"].clamp(min=tau)
        for part in parts:
            average, latest = getattr(self.networks, part), getattr(self.learning, part)
            for own, theirs in zip(average.parameters(), latest.parameters(), strict=True):
                own.lerp_(theirs, share)
            if part in ("encoder", "head"):  # Their statistics are averages already.
                for own, theirs in zip(average.buffers(), latest.buffers(), strict=True):
                    own.copy_(theirs)

    def explorer(self) -> Networks:
        """The networks that collect experience."""
        return self.networks

    def encode(self, observation: Observation) -> Tensor:
        return self.networks.encoder.encode(observation)

    def weights(self) -> StateDict:
        return self.networks.state_dict()

    def training_state(self) -> StateDict:
        return {
            "learners": {
                name: each
                for name, each in self.state_dict().items()
                if not name.startswith("networks.")
            },
            "updates": self.updates,
            "random": dict(self._random),
        }

    def restore(self, weights: StateDict, state: StateDict) -> None:
        # A BackgroundAgent acts with weights that are one update older than its learner's.
        newest = {
            f"networks.{name}": each for name, each in state.get("newer_weights", weights).items()
        }
        # Where the state has no recent latents, they start empty.
        self.load_state_dict(self.state_dict() | newest | state["learners"])
        self.updates = state["updates"]
        self._random = {stage: state["random"][stage] for stage in self.stages}

    def _random_state(self) -> StateDict:
        cuda = torch.cuda.get_rng_state_all() if self.device.type == "cuda" else []
        return {"cpu": torch.get_rng_state(), "cuda": cuda}

    def _set_random_state(self, state: StateDict) -> None:
        torch.set_rng_state(state["cpu"])
        if self.device.type == "cuda":
            torch.cuda.set_rng_state_all(state["cuda"][: torch.cuda.device_count()])


class LatentSteps(NamedTuple):
    """All that the critics learn from: their target is `reward` + `discount` value(`later`)."""

    latent: Tensor  # [B, Z], followed by the GRU's memory where the critics read it
    action: Tensor  # [B, A]
    reward: Tensor  # [B], discounted and summed over up to n agent steps
    discount: Tensor  # [B], over those steps; 0 where they end in a terminal state
    later: Tensor  # the same, after those steps


class EncodedBatch(nn.Module):
    """The newest batch's LatentSteps as rows, and the GRU's memory at its latents."""

    rows: Tensor
    memory: Tensor

    def __init__(self, size: int, widths: list[int], memory_size: int) -> None:
        super().__init__()
        self.widths = widths
        self.register_buffer("rows", torch.zeros(size, sum(widths)))
        self.register_buffer("memory", torch.zeros(size, memory_size))

    def keep(self, steps: LatentSteps, memory: Tensor) -> None:
        self.rows.copy_(torch.column_stack(steps))
        self.memory.copy_(memory)

    def split(self, rows: Tensor) -> LatentSteps:
        latent, action, reward, discount, later = rows.split(self.widths, 1)
        return LatentSteps(latent, action, reward[:, 0], discount[:, 0], later)


class Ring(nn.Module):
    """The latest rows, to be drawn from at random."""

    rows: Tensor
    count: Tensor  # of all that were added

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.register_buffer("rows", torch.zeros(size, width))
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))

    def add(self, rows: Tensor) -> None:
        places = self.count + torch.arange(len(rows), device=rows.device)
        self.rows[places % len(self.rows)] = rows
        self.count += len(rows)

    def sample(self, size: int) -> Tensor:
        filled = self.count.clamp(max=len(self.rows))
        return self.rows[torch.randint(2**31, [size], device=filled.device) % filled]
