"""Environments as the agent meets them: side by side, with repeated actions and stacked frames."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces
from PIL import Image

from worldagent.actions import kind_of
from worldagent.config.resolve import action_repeat
from worldagent.config.schema import Config
from worldagent.errors import RunError, UserError
from worldagent.types import IMAGE, Observation, Spec

AnyEnv = gymnasium.Env[Any, Any]
# From the env's own observation to one part: a uint8 frame [H, W, C] of any size, or a vector.
Reader = Callable[[Any], np.ndarray]

MAX_FRAME_SECONDS = 1  # Nobody watches a building's hourly steps in real time.


class AgentEnv(gymnasium.Wrapper[Observation, np.ndarray, Any, Any]):
    """Takes the agent's action, repeats it and sums the rewards; gives a dict of named parts.

    The repeat stops where the episode ends; `info["env_steps"]` says how many steps it took.
    Frames are stacked with the newest last, and an episode's first fills its stack.
    """

    def __init__(self, env: AnyEnv, readers: Mapping[str, Reader], config: Config) -> None:
        super().__init__(gymnasium.wrappers.TimeLimit(env, config.time_limit))
        self.actions = kind_of(env.action_space)
        self._readers, self._pixels, self._repeat = readers, config.pixels, action_repeat(config)
        self._action_type = env.action_space.dtype
        self.metadata = env.metadata | {"render_fps": _steps_per_second(env) / self._repeat}
        self.action_space = spaces.Box(-1, 1, (self.actions.size,), np.float32)
        # The readers check every output. So a bad one is refused here, before a run begins.
        first = self.reset(seed=0)[0]
        self.step(np.zeros(self.actions.size))
        self.parts = {name: part.shape for name, part in first.items()}
        self.observation_space = spaces.Dict(
            {name: _space_of(part) for name, part in first.items()}
        )  # type: ignore[assignment]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._frames: dict[str, list[np.ndarray]] = {}
        return self.observe(obs), info

    def step(self, action: np.ndarray) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if not np.isfinite(action).all():
            raise RunError("the policy gave an action that is not finite")
        own_action = self.actions.to_env(np.asarray(action))
        total, env_steps = 0.0, 0
        while True:
            obs, reward, terminated, truncated, info = self.env.step(
                own_action.astype(self._action_type)
            )
            total += np.asarray(reward, np.float64).item()
            env_steps += 1
            if terminated or truncated or env_steps == self._repeat:
                break
        if not abs(total) < 1e30:
            raise UserError(f"the environment gave a reward of {total}; rewards must be finite")
        return (
            self.observe(obs),
            total,
            bool(terminated),
            bool(truncated),
            info | {"env_steps": env_steps},
        )

    def observe(self, obs: Any) -> Observation:
        self.unscaled = {name: read(obs) for name, read in self._readers.items()}
        parts = dict(self.unscaled)
        for name, part in self.unscaled.items():
            if part.ndim == 3:
                frame = resize(part, self._pixels.size)
                self._frames[name] = [
                    *self._frames.get(name, [frame] * self._pixels.stack)[1:],
                    frame,
                ]
                parts[name] = np.stack(self._frames[name])
        return parts

    @property
    def render_mode(self) -> str | None:  # type: ignore[override]
        return "rgb_array" if IMAGE in self._readers else self.env.render_mode

    def render(self) -> Any:
        """The env's own rendering or, where it has none, the image that it last gave."""
        if self.env.render_mode == "rgb_array" or IMAGE not in self._readers:
            return self.env.render()
        frame = self.unscaled[IMAGE]
        return frame[..., : 3 if frame.shape[-1] >= 3 else 1].copy()


class Outcome(NamedTuple):
    """Of one agent step in one environment."""

    reward: float
    terminal: bool
    over: bool  # by a terminal state or otherwise
    env_steps: int
    physics_errors: int


class Environments:
    """None resets by itself, so an ended episode's last observation stays in `latest`."""

    def __init__(self, members: list[AgentEnv], reward_bound: float = 0) -> None:
        self.members = members
        self.spec = Spec(members[0].parts, members[0].actions, reward_bound)
        self.fps: float = members[0].metadata["render_fps"]
        self.latest: list[Observation] = [{} for _ in members]

    def __len__(self) -> int:
        return len(self.members)

    def observation(self, count: int | None = None) -> Observation:
        """Of all environments or the first `count`, as a batch."""
        return stack_observations(self.latest[:count])

    def reset(self, index: int, seed: int) -> int:
        """Gives the number of attempts in which the physics diverged."""
        self.latest[index], info = self.members[index].reset(seed=seed)
        return int(info.get("physics_errors", 0))

    def step(self, actions: Mapping[int, np.ndarray]) -> dict[int, Outcome]:
        """Step those environments that have an action."""
        outcomes = {}
        for index, action in actions.items():
            self.latest[index], reward, terminal, cut, info = self.members[index].step(action)
            errors = info.get("physics_errors", 0)
            outcomes[index] = Outcome(reward, terminal, terminal or cut, info["env_steps"], errors)
        return outcomes

    def close(self) -> None:
        for member in reversed(self.members):  # The others may draw through the first's cameras.
            member.close()


def stack_observations(observations: Sequence[Observation]) -> Observation:
    return {name: np.stack([each[name] for each in observations]) for name in observations[0]}


def resize(frame: np.ndarray, size: int) -> np.ndarray:
    """uint8 [H, W, C] to a new [size, size, C], by averaging."""

    def square(plane: np.ndarray) -> np.ndarray:
        return np.asarray(Image.fromarray(plane).resize((size, size), Image.Resampling.BOX))

    if frame.shape[-1] == 3:
        return square(frame)
    return np.stack([square(plane) for plane in frame.transpose(2, 0, 1)], axis=-1)


def _space_of(part: np.ndarray) -> spaces.Box:
    if part.dtype == np.uint8:
        return spaces.Box(0, 255, part.shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, part.shape, np.float32)


def _steps_per_second(env: gymnasium.Env[Any, Any]) -> float:
    """In simulated time. `render_fps` is often only the pace of a window, as on Pendulum."""
    declared = env.metadata.get("render_fps") or 0
    dt = getattr(env.unwrapped, "dt", None)
    # A dt that fits twice into a declared frame is that of the physics inside a step.
    if (
        isinstance(dt, Real)
        and 0 < float(dt) <= MAX_FRAME_SECONDS
        and not 0 < float(dt) * declared <= 0.5
    ):
        return 1 / float(dt)
    return float(declared or 30)
