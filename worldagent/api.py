"""The public Python interface. A mistake in its use raises ValueError."""

import time
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from worldagent.config.merge import labelled
from worldagent.config.schema import Config
from worldagent.envs.make import FINE_VIDEO, EnvFunction
from worldagent.errors import UserError
from worldagent.models.noisy import NoisyModel
from worldagent.trained import TrainedAgent
from worldagent.training import session
from worldagent.types import Env, EnvSpec, LatentState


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


def make_env(run: str | Path, env_fn: EnvFunction | None = None) -> Env:
    """The run's environment, wrapped as in training. A run on an `env_fn` needs it again."""
    return TrainedAgent(run).make_env(FINE_VIDEO, env_fn)


def load(run: str | Path) -> "LoadedPolicy":
    """The run's policy, from its folder or a checkpoint file. It needs no simulator."""
    return LoadedPolicy(TrainedAgent(run))


def load_model(run: str | Path) -> "LoadedModel":
    """The run's encoder and world model, from its folder or a checkpoint file."""
    return LoadedModel(TrainedAgent(run))


class LoadedPolicy:
    def __init__(self, agent: TrainedAgent) -> None:
        self._policy = agent.policy()
        self._spec = agent.spec

    def reset(self, seed: int | None = None) -> None:
        """Call at the start of each episode."""
        self._policy.reset(seed)

    def act(self, obs: ArrayLike) -> np.ndarray:
        """An action in [-1, 1] for one observation of `make_env`."""
        checked = _observations(obs, self._spec)
        if checked.shape != self._spec.observation_shape:
            raise UserError(f"act takes one observation, not a batch of shape {checked.shape}")
        return self._policy.act(checked)


class LoadedModel:
    """Takes arrays or tensors and gives tensors. Time comes first, then the batch."""

    def __init__(self, agent: TrainedAgent) -> None:
        self._networks = agent.require_model()
        self._spec = agent.spec
        self._noisy = NoisyModel(self._networks.transition, agent.recent)

    def encode(self, obs: ArrayLike) -> Tensor:
        """Observations with any leading axes, to latents [..., Z]."""
        checked, shape = _observations(obs, self._spec), self._spec.observation_shape
        latents = self._networks.encode(checked.reshape(-1, *shape))
        return latents.reshape(*checked.shape[: -len(shape)], -1)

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
        if list(actions.shape) != (shape := [*leading, self._spec.action_size]):
            raise UserError(f"actions must have shape {shape}, not {list(actions.shape)}")


def _observations(obs: ArrayLike, spec: EnvSpec) -> np.ndarray:
    array, shape = np.asarray(obs), spec.observation_shape
    if array.shape[-len(shape) :] != shape or (spec.has_pixels and array.dtype != np.uint8):
        kind = "uint8 frames" if spec.has_pixels else "states"
        raise UserError(
            f"expected {kind} of shape {shape}, as make_env gives, "
            f"not {array.dtype} of shape {array.shape}"
        )
    return np.ascontiguousarray(array, np.uint8 if spec.has_pixels else np.float32)


def _floats(values: ArrayLike) -> Tensor:
    return (
        values.float()
        if isinstance(values, Tensor)
        else torch.tensor(np.asarray(values, np.float32))
    )
