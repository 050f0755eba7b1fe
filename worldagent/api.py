"""The public Python interface. A mistake in its use raises ValueError."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from worldagent.agent.base import LatentLoss as LatentLoss
from worldagent.agent.policies import act_on_arrays
from worldagent.config.resolve import action_repeat
from worldagent.config.schema import Config
from worldagent.config.settings import labelled
from worldagent.envs.environments import AnyEnv, FrameStacks
from worldagent.envs.gymnasium_envs import EnvFunction
from worldagent.envs.make import FINE_VIDEO, as_gymnasium
from worldagent.envs.senses import Senses
from worldagent.errors import UserError
from worldagent.nets.encoders import ImageEncoder as ImageEncoder
from worldagent.nets.heads import PolicyHead as PolicyHead
from worldagent.nets.noisy import NoisyModel
from worldagent.runs.folder import RunFolder
from worldagent.tools import evaluate as evaluation
from worldagent.training import session
from worldagent.training.loop import Callback
from worldagent.training.trained import TrainedAgent
from worldagent.types import Carry, LatentState, Observation, Shape, Spec
from worldagent.types import Policy as Policy

if TYPE_CHECKING:
    import pandas as pd

Observed = ArrayLike | Mapping[str, ArrayLike]


def train(
    config: Config, env_fn: EnvFunction | None = None, callback: Callback | None = None
) -> Path:
    """Train a new run and return its folder.

    `env_fn` makes a Gymnasium environment or vector environment. `callback` gets each row of
    metrics as a dict, and ends the run by returning False.
    """
    return session.start(config, env_fn, time.monotonic(), callback)


def resume(
    run: str | Path,
    *,
    steps: int | None = None,
    minutes: float | None = None,
    settings: Mapping[str, Any] | None = None,
    env_fn: EnvFunction | None = None,
    callback: Callback | None = None,
) -> Path:
    """Continue a run, to its own budget or to a new total, and return its folder.

    `settings` are changes by their dotted names, such as {"training.learning_rate": 1e-3}.
    """
    budgets = {"steps": steps, "minutes": minutes}
    given = {name: value for name, value in budgets.items() if value is not None}
    changes = labelled(dict(settings or {}) | given, "resume")
    return session.resume(Path(run), changes, env_fn, time.monotonic(), callback)


def evaluate(
    run: str | Path,
    env_fn: EnvFunction | None = None,
    *,
    episodes: int | None = None,
    seed: int | None = None,
    video: str | Path | None = None,
    weights: str | int | None = None,
) -> dict[str, Any]:
    """What `worldagent eval --json` prints. `video` names an MP4 or GIF file to write."""
    changes = {"eval.episodes": episodes, "seed": seed}
    return evaluation.evaluate(
        run, changes, env_fn, Path(video) if video else None, weights=weights
    )


# Quoted, or inspect.signature would look for pandas, which is imported late.
def metrics(run: str | Path) -> "pd.DataFrame":  # noqa: UP037
    """The rows of the run's metrics.jsonl, with NaN where a row lacks a column."""
    import pandas as pd

    folder = RunFolder.holding(Path(run))
    folder.read_config()  # It names what is no run.
    return pd.DataFrame([row for row in folder.read_metrics() if row])


def make_env(run: str | Path, env_fn: EnvFunction | None = None) -> AnyEnv:
    """The run's environment, wrapped as in training. A run on an `env_fn` needs it again."""
    return as_gymnasium(TrainedAgent(run).make_environments(FINE_VIDEO, env_fn))


def load(run: str | Path, weights: str | int | None = None) -> LoadedPolicy:
    """The run's policy, from its folder or a checkpoint file. It needs no simulator.

    `weights` is "best" or a kept step, in place of the last.
    """
    return LoadedPolicy(TrainedAgent(run, weights=weights, may_import=False))


def load_model(run: str | Path, weights: str | int | None = None) -> LoadedModel:
    """The run's encoder and world model, from its folder or a checkpoint file."""
    return LoadedModel(TrainedAgent(run, weights=weights, may_import=False))


class LoadedPolicy:
    """Acts in one environment, and keeps its own carry."""

    def __init__(self, agent: TrainedAgent) -> None:
        self._policy = agent.policy()
        self._spec, self._config = agent.spec, agent.config
        stored = agent.spec.senses
        self._senses = Senses.from_stored(stored, agent.config) if stored else None
        self.reset(seed=0)

    def reset(self, seed: int | None = None) -> None:
        """Call at the start of each episode. A seed restarts the policy's random generator."""
        self._is_first, self._env_steps = True, 0
        self._stacks = FrameStacks(self._config.pixels)
        if seed is not None:
            self._carry = Carry.start([seed], self._spec.actions)

    def drive(self, observation: Any, frame: ArrayLike | None = None) -> Any:
        """The action for your own environment, from its own observation. Call it at every step.

        A run that learned from `render()` needs that `frame` too.
        """
        if self._senses is None:
            raise UserError(
                "this run does not record how to read an environment of your own: use act with "
                "make_env or, if it trained on one, resume it once"
            )
        if self._senses.renders and frame is None:
            raise UserError("this run learned from render(): call drive(observation, env.render())")
        if self._env_steps % action_repeat(self._config) == 0:
            parts = self._stacks.push(self._senses.read(observation, lambda: frame))
            self._action = self.act(parts)
        self._env_steps += 1
        return self._spec.actions.to_env(self._action)

    def act(self, obs: Observed) -> np.ndarray:
        """An action in [-1, 1] for one observation of `make_env`."""
        batch, leading = _as_batch(obs, self._spec)
        if leading:
            raise UserError(f"act takes one observation, not a batch of shape {leading}")
        actions, self._carry = act_on_arrays(self._policy, batch, self._carry, [self._is_first])
        self._is_first = False
        return np.asarray(actions[0])


class LoadedModel:
    """Takes arrays or tensors and gives tensors. Time comes first, then the batch."""

    def __init__(self, agent: TrainedAgent) -> None:
        self._networks = agent.require_model()
        self._spec = agent.spec
        self._noisy = NoisyModel(self._networks.transition, agent.recent)

    def encode(self, obs: Observed) -> Tensor:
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


def _as_batch(obs: Observed, spec: Spec) -> tuple[Observation, Shape]:
    """As observations [B, ...], with the axes that B stands for. One part may be a bare array."""
    given = obs if isinstance(obs, Mapping) else {next(iter(spec.parts)): obs}
    if given.keys() != spec.parts.keys():
        raise UserError(
            f"expected a dict of {', '.join(spec.parts)}, as make_env gives; "
            "for your own environment's observations, call drive"
        )
    batch, axes = {}, set()
    for name, shape in spec.parts.items():
        array, is_image = np.asarray(given[name]), name in spec.images
        if array.shape[-len(shape) :] != shape or (is_image and array.dtype != np.uint8):
            kind = "uint8 frames" if is_image else "states"
            raise UserError(
                f"expected {kind} of shape {shape}, as make_env gives, "
                f"not {array.dtype} of shape {array.shape}"
            )
        copied = np.array(array, np.uint8 if is_image else np.float32, order="C")
        batch[name] = copied.reshape(-1, *shape)
        axes.add(array.shape[: -len(shape)])
    if len(axes) > 1:
        raise UserError(f"the parts' leading axes differ: {' and '.join(map(str, sorted(axes)))}")
    return batch, axes.pop()


def _floats(values: ArrayLike) -> Tensor:
    return (
        values.float()
        if isinstance(values, Tensor)
        else torch.tensor(np.asarray(values, np.float32))
    )
