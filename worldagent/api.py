"""The public Python interface. A mistake in its use raises ValueError."""

import time
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from worldagent.agent.base import LatentLoss as LatentLoss
from worldagent.agent.policies import act_on_arrays
from worldagent.config.schema import Config
from worldagent.config.settings import labelled
from worldagent.envs.environments import AnyEnv
from worldagent.envs.make import FINE_VIDEO, EnvFunction, as_gymnasium
from worldagent.errors import UserError
from worldagent.nets.encoders import ImageEncoder as ImageEncoder
from worldagent.nets.heads import PolicyHead as PolicyHead
from worldagent.nets.noisy import NoisyModel
from worldagent.training import session
from worldagent.training.trained import TrainedAgent
from worldagent.types import Carry, LatentState, Observation, Shape, Spec
from worldagent.types import Policy as Policy


def train(config: Config, env_fn: EnvFunction | None = None) -> Path:
    """Train a new run and return its folder. `env_fn` makes a fresh Gymnasium env at each call."""
    return session.start(config, env_fn, time.monotonic())


def resume(
    run: str | Path,
    *,
    steps: int | None = None,
    minutes: float | None = None,
    env_fn: EnvFunction | None = None,
) -> Path:
    """Continue a run, to its own budget or to a new total, and return its folder."""
    budgets = {"steps": steps, "minutes": minutes}
    changes = labelled(
        {name: value for name, value in budgets.items() if value is not None}, "resume"
    )
    return session.resume(Path(run), changes, env_fn, time.monotonic())


def make_env(run: str | Path, env_fn: EnvFunction | None = None) -> AnyEnv:
    """The run's environment, wrapped as in training. A run on an `env_fn` needs it again."""
    return as_gymnasium(TrainedAgent(run).make_environments(FINE_VIDEO, env_fn))


def load(run: str | Path) -> "LoadedPolicy":
    """The run's policy, from its folder or a checkpoint file. It needs no simulator."""
    return LoadedPolicy(TrainedAgent(run, may_import=False))


def load_model(run: str | Path) -> "LoadedModel":
    """The run's encoder and world model, from its folder or a checkpoint file."""
    return LoadedModel(TrainedAgent(run, may_import=False))


class LoadedPolicy:
    """Acts in one environment, and keeps its own carry."""

    def __init__(self, agent: TrainedAgent) -> None:
        self._policy = agent.policy()
        self._spec = agent.spec
        self.reset(seed=0)

    def reset(self, seed: int | None = None) -> None:
        """Call at the start of each episode. A seed restarts the policy's random generator."""
        self._is_first = True
        if seed is not None:
            self._carry = Carry.start([seed], self._spec.actions)

    def act(self, obs: ArrayLike) -> np.ndarray:
        """An action in [-1, 1] for one observation of `make_env`."""
        batch, leading = _as_batch(obs, self._spec)
        if leading:
            raise UserError(f"act takes one observation, not a batch of shape {np.shape(obs)}")
        actions, self._carry = act_on_arrays(self._policy, batch, self._carry, [self._is_first])
        self._is_first = False
        return np.asarray(actions[0])


class LoadedModel:
    """Takes arrays or tensors and gives tensors. Time comes first, then the batch."""

    def __init__(self, agent: TrainedAgent) -> None:
        self._networks = agent.require_model()
        self._spec = agent.spec
        self._noisy = NoisyModel(self._networks.transition, agent.recent)

    def encode(self, obs: ArrayLike) -> Tensor:
        """Observations with any leading axes, to latents [..., Z]."""
        batch, leading = _as_batch(obs, self._spec)
        return self._networks.encoder.encode(batch).reshape(*leading, -1)

    def observe(self, latents: ArrayLike, actions: ArrayLike = ()) -> LatentState:
        """The state after real steps: latents [T + 1, B, Z], with actions [T, B, A] between."""
        seen, taken = _floats(latents), _floats(actions)
        if seen.ndim != 3 or seen.shape[-1] != self._networks.encoder.latent_size:
            raise UserError(f"latents must have shape [T + 1, B, Z], not {list(seen.shape)}")
        if len(seen) > 1 or len(taken):
            self._check_actions(taken, len(seen) - 1, seen.shape[1])
        return self._noisy.observe(seen, taken)

    def step(
        self, state: LatentState, action: ArrayLike, generator: torch.Generator | None = None
    ) -> tuple[LatentState, Tensor, Tensor]:
        """Predict the next state, the reward [B] and the chance [B] that the episode goes on.

        `state.latent` [B, Z] is the mean or, given a generator, a sample.
        """
        taken = _floats(action)
        self._check_actions(taken, len(state.latent))
        state, reward, continues = self._noisy.step(state, taken, generator)
        return state, self._networks.reward_scale.undo(reward), continues

    def _check_actions(self, actions: Tensor, *leading: int) -> None:
        if list(actions.shape) != (shape := [*leading, self._spec.actions.size]):
            raise UserError(f"actions must have shape {shape}, not {list(actions.shape)}")


def _as_batch(obs: ArrayLike, spec: Spec) -> tuple[Observation, Shape]:
    """The array of a run's one part as observations [B, ...], and the axes that B stands for."""
    ((name, shape),) = spec.parts.items()
    array, is_image = np.asarray(obs), name in spec.images
    if array.shape[-len(shape) :] != shape or (is_image and array.dtype != np.uint8):
        kind = "uint8 frames" if is_image else "states"
        raise UserError(
            f"expected {kind} of shape {shape}, as make_env gives, "
            f"not {array.dtype} of shape {array.shape}"
        )
    copied = np.array(array, np.uint8 if is_image else np.float32, order="C")
    return {name: copied.reshape(-1, *shape)}, array.shape[: -len(shape)]


def _floats(values: ArrayLike) -> Tensor:
    return (
        values.float()
        if isinstance(values, Tensor)
        else torch.tensor(np.asarray(values, np.float32))
    )
