"""The values and protocols that the layers share.

Letters in shapes: B batch, T time, A action size, Z latent size.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, SupportsFloat

import gymnasium
import numpy as np
from torch import Tensor

Env = gymnasium.Env[np.ndarray, np.ndarray]
Metrics = dict[str, Tensor]
StateDict = dict[str, Any]

# Within an episode, a reward counts for at most this many times the size that a learner expects.
REWARD_LIMIT = 3


@dataclass(frozen=True)
class EnvSpec:
    """All that an agent knows about its environment."""

    observation_shape: tuple[int, ...]
    """(stack, height, width, channels) of uint8 pixels, or (size,) of float32 states."""
    action_size: int
    reward_bound: float = field(compare=False)
    """The largest magnitude of an agent step's reward, or 0 where that is not known."""
    action_bounds: list[Any] = field(default_factory=list, compare=False, repr=False)
    """[low, high] in the environment's own units and shape, or empty where not known."""

    def __str__(self) -> str:
        return (
            f"observations of shape {self.observation_shape} and actions of size {self.action_size}"
        )

    @property
    def has_pixels(self) -> bool:
        return len(self.observation_shape) == 4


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

    obs: Tensor  # [B, ...]
    future: Window  # future.action[0] is taken at obs
    past: Window  # past.action[-1] led to obs
    past_obs: Tensor  # [warmup, B, ...], the observations just before obs
    later_obs: Tensor  # [0 to 2, B, ...]: the first is the critics', the last the model's
    later_offset: Tensor  # [0 to 2, B], agent steps from obs to later_obs, at least 1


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


class Policy(Protocol):
    def reset(self, seed: int | None = None) -> None:
        """Start an episode. A seed restarts the policy's random generator."""

    def act(self, obs: np.ndarray) -> np.ndarray:
        """An action in [-1, 1] for one observation."""

    def state_dict(self) -> StateDict: ...

    def load_state_dict(self, state: StateDict) -> None: ...


class Learner(Protocol):
    """What a loop needs of an agent."""

    updates: int

    def update(self, batch: Batch, steps: int) -> Mapping[str, SupportsFloat]:
        """`steps` is where the schedules stand: env steps or, offline, updates."""

    def expect_rewards(self, size: float) -> None:
        """Say how large rewards are: before the first update, and now and then after it."""

    def encode(self, obs: np.ndarray) -> Tensor:
        """The latents [B, Z] of observations [B, ...], by the weights that act."""

    def inspect(self, obs: np.ndarray) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """Images and histogram values that show how observations [B, ...] are encoded."""

    def weights(self) -> StateDict:
        """What acting needs."""

    def training_state(self) -> StateDict:
        """What else a resume needs."""

    def restore(self, weights: StateDict, state: StateDict) -> None: ...
