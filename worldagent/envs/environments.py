"""Environments as the agent meets them: side by side, with repeated actions and stacked frames."""

import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces
from PIL import Image

from worldagent.actions import kind_of
from worldagent.config.resolve import action_repeat
from worldagent.config.schema import Config, PixelsConfig
from worldagent.envs.images import checked_frame
from worldagent.envs.senses import Senses
from worldagent.errors import RunError
from worldagent.types import Observation, Spec

AnyEnv = gymnasium.Env[Any, Any]
# From the env's own observation to parts: uint8 frames [H, W, C] of any size, and a vector.
Reader = Callable[[Any], Observation]

MAX_FRAME_SECONDS = 1  # Nobody watches a building's hourly steps in real time.
MAX_INFO_NUMBERS = 64
_OUR_INFO = ("env_steps", "physics_errors")


class FrameStacks:
    """Of one episode. The newest frame is last, and the first fills its stack."""

    def __init__(self, pixels: PixelsConfig) -> None:
        self._pixels = pixels
        self._frames: dict[str, list[np.ndarray]] = {}

    def push(self, unscaled: Observation) -> Observation:
        parts = dict(unscaled)
        for name, part in unscaled.items():
            if part.ndim == 3:
                frame = resize(part, self._pixels.size)
                earlier = self._frames.get(name, [frame] * self._pixels.stack)
                self._frames[name] = [*earlier[1:], frame]
                parts[name] = np.stack(self._frames[name])
        return parts


class AgentEnv(gymnasium.Wrapper[Observation, np.ndarray, Any, Any]):
    """Takes the agent's action, repeats it and sums the rewards; gives a dict of named parts.

    The repeat stops where the episode ends; `info["env_steps"]` says how many steps it took.
    """

    def __init__(self, env: AnyEnv, read: Reader, config: Config) -> None:
        super().__init__(gymnasium.wrappers.TimeLimit(env, config.time_limit))
        self.actions = kind_of(env.action_space, config.pinned.action_bounds)
        self._read, self._pixels, self._repeat = read, config.pixels, action_repeat(config)
        self.metadata = env.metadata | {"render_fps": steps_per_second(env) / self._repeat}
        self.action_space = spaces.Box(-1, 1, (self.actions.size,), np.float32)
        # Every output is checked. So a bad one is refused here, before a run begins.
        first = self.reset(seed=0)[0]
        self.step(np.zeros(self.actions.size))
        self.parts = {name: part.shape for name, part in first.items()}
        self.observation_space = spaces.Dict({name: space_of(part) for name, part in first.items()})  # type: ignore[assignment]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._stacks = FrameStacks(self._pixels)
        return self.observe(obs), info

    def step(self, action: np.ndarray) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        own_action = self.actions.to_env(finite(action))
        total, env_steps, infos = 0.0, 0, dict[str, Any]()
        while True:  # An env may change its action in place.
            obs, reward, terminated, truncated, info = self.env.step(own_action.copy())
            total += float(reward)
            env_steps += 1
            infos |= info
            if terminated or truncated or env_steps == self._repeat:
                break
        return self.observe(obs), total, terminated, truncated, infos | {"env_steps": env_steps}

    def observe(self, obs: Any) -> Observation:
        self.unscaled = self._read(obs)
        return self._stacks.push(self.unscaled)

    @property
    def render_mode(self) -> str | None:  # type: ignore[override]
        return "rgb_array" if first_picture(self.unscaled) is not None else self.env.render_mode

    def render(self) -> Any:
        """The env's own rendering or, where it has none, the first image that it last gave."""
        if self.env.render_mode == "rgb_array" or (seen := first_picture(self.unscaled)) is None:
            return self.env.render()
        return seen


def finite(action: Any) -> np.ndarray:
    if not np.isfinite(action).all():
        raise RunError("the policy gave an action that is not finite")
    return np.asarray(action)


def first_picture(unscaled: Observation) -> np.ndarray | None:
    for frame in unscaled.values():
        if frame.ndim == 3:
            return frame[..., : 3 if frame.shape[-1] >= 3 else 1].copy()
    return None


def numbers_in(info: Mapping[Any, Any]) -> dict[str, float]:
    """Its finite scalars, which may be flags, or arrays or tensors of one value."""
    numbers: dict[str, float] = {}
    for name, value in info.items():
        if hasattr(value, "item") and math.prod(getattr(value, "shape", [0])) == 1:
            value = value.item()
        is_number = isinstance(value, int | float) and abs(value) < 1e30
        if is_number and name not in _OUR_INFO and len(numbers) < MAX_INFO_NUMBERS:
            numbers[str(name)] = float(value)
    return numbers


class Outcome(NamedTuple):
    """Of one agent step in one environment."""

    reward: float
    terminal: bool
    over: bool  # by a terminal state or otherwise
    env_steps: int
    physics_errors: int
    info: dict[str, float]


class Environments:
    """Instances in this process. Subclasses hold them elsewhere.

    None resets by itself, so an ended episode's last observation stays in `latest`.
    """

    # Whether a seed and its actions bring an episode back, and are safe to send again.
    can_repeat = True

    def __init__(
        self, members: list[AgentEnv], senses: Senses | None = None, reward_bound: float = 0
    ) -> None:
        self.members, self.senses = members, senses
        first = members[0]
        self.spec = Spec(
            first.parts, first.actions, reward_bound, senses.stored() if senses else {}
        )
        self.fps: float = first.metadata["render_fps"]
        self.can_render = first.render_mode == "rgb_array"
        self.latest: list[Observation] = [{} for _ in members]

    def __len__(self) -> int:
        return len(self.latest)

    def observation(self, count: int | None = None) -> Observation:
        """Of all environments or the first `count`, as a batch."""
        return stack_observations(self.latest[:count])

    def can_reset(self, index: int) -> bool:
        """If not, it needs one more step without an action."""
        return True

    def reset(self, index: int, seed: int) -> int:
        """Gives the number of attempts in which the physics diverged."""
        self.latest[index], info = self.members[index].reset(seed=seed)
        return int(info.get("physics_errors", 0))

    def abandon(self) -> None:
        """All episodes end here, and each environment will be reset before its next action."""

    def step(self, actions: Mapping[int, np.ndarray]) -> dict[int, Outcome]:
        """Step those environments that have an action."""
        outcomes = {}
        for index, action in actions.items():
            self.latest[index], reward, terminal, cut, info = self.members[index].step(action)
            counts = info["env_steps"], info.get("physics_errors", 0)
            outcomes[index] = Outcome(reward, terminal, terminal or cut, *counts, numbers_in(info))
        return outcomes

    def render(self) -> np.ndarray:
        """The first environment, as uint8 [H, W, C]."""
        return checked_frame(self.members[0].render()).copy()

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


def space_of(part: np.ndarray) -> spaces.Box:
    if part.dtype == np.uint8:
        return spaces.Box(0, 255, part.shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, part.shape, np.float32)


def steps_per_second(env: Any) -> float:
    return simulated_rate(env) or float(env.metadata.get("render_fps") or 30)


def simulated_rate(env: Any) -> float | None:
    """Steps in a simulated second, if the env has a time. `render_fps` may be a window's pace."""
    declared = env.metadata.get("render_fps") or 0
    dt, tau = (getattr(env.unwrapped, name, None) for name in ("dt", "tau"))
    if isinstance(dt, Real) and 0 < float(dt) <= MAX_FRAME_SECONDS:
        # A dt that fits twice into a declared frame is that of the physics inside a step.
        return float(declared) if 0 < float(dt) * declared <= 0.5 else 1 / float(dt)
    agrees = isinstance(tau, Real) and math.isclose(float(tau) * declared, 1)
    return float(declared) if agrees else None
