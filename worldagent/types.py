"""The values and protocols that the layers share.

Letters in shapes: N environments, B batch, T time, A action size, Z latent size.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from worldagent.actions.kind import ActionKind

Observation = dict[str, np.ndarray]
Tensors = dict[str, Tensor]
Metrics = dict[str, Tensor]
StateDict = dict[str, Any]
Shape = tuple[int, ...]

# The names of an observation's parts. Each of several images is `image_NAME`.
IMAGE, STATE = "image", "state"

# Within an episode, a reward counts for at most this many times the size that a learner expects.
REWARD_LIMIT = 3


@dataclass(frozen=True)
class Spec:
    """All that an agent knows about its environment."""

    parts: dict[str, Shape]
    """Observed: uint8 images (stack, height, width, channels) and float32 vectors (size,)."""
    actions: ActionKind
    reward_bound: float = field(default=0, compare=False)
    """The largest magnitude of an agent step's reward, or 0 where that is not known."""
    senses: StateDict = field(default_factory=dict, compare=False)
    """How the parts are read from a user's own observations, or empty where that is not known."""

    def __str__(self) -> str:
        shapes = " and ".join(
            str(shape) if len(self.parts) == 1 else f"{name} {shape}"
            for name, shape in self.parts.items()
        )
        return f"observations of shape {shapes} and {self.actions}"

    @cached_property
    def images(self) -> dict[str, Shape]:
        return {name: shape for name, shape in self.parts.items() if len(shape) == 4}

    @cached_property
    def stack(self) -> int:
        return max((shape[0] for shape in self.images.values()), default=1)


class Picture(NamedTuple):
    """How dm_control draws a square frame."""

    size: int
    plain: bool  # no shadows, reflections or multisampling, and coarse meshes


class Window(NamedTuple):
    """Consecutive agent steps. Those outside the episode are zero and marked not valid."""

    action: Tensor  # [T, B, A]
    reward: Tensor  # [T, B], earned by action[t]
    continues: Tensor  # [T, B], 0 where action[t] ends in a terminal state
    valid: Tensor  # [T, B]


class Batch(NamedTuple):
    """An observation with the steps around it. Only the frames that a loss needs are here."""

    obs: Tensors  # [B, ...]
    future: Window  # future.action[0] is taken at obs
    past: Window  # past.action[-1] led to obs
    past_obs: Tensors  # [warmup, B, ...], the observations just before obs
    later_obs: Tensors  # [K, B, ...]: the first is the critics', the last the model's
    later_offset: Tensor  # [K, B], agent steps from obs to later_obs, at least 1
    follows: Tensor  # [B], 1 where obs is one agent step after that of the window before it


class Gaussian(NamedTuple):
    mean: Tensor
    log_std: Tensor


class LatentState(NamedTuple):
    latent: Tensor  # [B, Z]
    memory: tuple[Tensor, ...]  # each [B, ...]; only the model knows what they mean


class LatentModel(Protocol):
    """What planning, imagination and dreams need of a world model."""

    def observe(self, latents: Tensor, actions: Tensor) -> LatentState:
        """Carry the memory over real steps: latents [T + 1, B, Z], actions [T, B, A]."""

    def step(self, state: LatentState, action: Tensor) -> tuple[LatentState, Tensor, Tensor]:
        """Predict the next state, the reward [B] and the chance [B] that the episode goes on."""

    def features(self, state: LatentState) -> Tensor:
        """What actor and critics read, [B, F]."""


class Carry(NamedTuple):
    """What a policy takes from one agent step to the next, with a row for each environment."""

    action: Tensor  # [N, A], the last that was taken, with any noise that was added to it
    memory: Tensors  # each [N, ...]; the policy's own, and empty until it first acts
    random: list[torch.Generator]

    @classmethod
    def start(cls, seeds: Sequence[int], actions: ActionKind) -> Carry:
        generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        return cls(torch.zeros(len(seeds), actions.size), {}, generators)


class Policy(ABC):
    """It has no state but its weights: all that it remembers or draws from is in the carry.

    One that a setting names as module:Class is made as `Class(networks, explore)`.
    """

    @abstractmethod
    def act(self, observation: Tensors, carry: Carry, is_first: Tensor) -> tuple[Tensor, Carry]:
        """Actions [N, A] for observations [N, ...]. Where `is_first` [N], an episode begins."""


class Learner(Protocol):
    """What a loop needs of an agent."""

    @property
    def updates(self) -> int: ...

    def update(self, batch: Batch, steps: int) -> dict[str, float]:
        """`steps` is where the schedules stand: env steps or, offline, updates."""

    def expect_rewards(self, size: float) -> None:
        """Say how large rewards are: before the first update, and now and then after it."""

    def encode(self, observation: Observation) -> Tensor:
        """The latents [B, Z] of observations [B, ...], by the weights that act."""

    def weights(self) -> StateDict:
        """What acting needs."""

    def training_state(self) -> StateDict:
        """What else a resume needs."""

    def restore(self, weights: StateDict, state: StateDict) -> None: ...
