"""Users' own environments: made by ID or by function, checked, and read part by part."""

import inspect
import os
from typing import Any, TypeGuard

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.spaces import Box

from worldagent import plugins
from worldagent.envs.environments import AnyEnv, Reader
from worldagent.errors import UserError, first_line, unknown

OLD_API = (
    "the environment follows the old gym API; wrap it with shimmy (pip install shimmy): "
    "shimmy.GymV21CompatibilityV0(env=env), or GymV26CompatibilityV0 for gym 0.26"
)

MIN_SIDE = 5
MAX_CHANNELS = 4


def make_by_id(name: str) -> gymnasium.Env[Any, Any]:
    """From `ID` or `module:ID`, able to render where the env can."""
    module, _, env_id = name.rpartition(":")
    if module:
        plugins.import_module(module)
    # Environments drawn with pygame would otherwise greet, and look for speakers and a screen.
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    if not os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}:
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    if env_id not in gymnasium.registry:
        raise unknown("env", env_id, gymnasium.registry)
    try:
        env = gymnasium.make(env_id, disable_env_checker=True)
        if env.render_mode is None and "rgb_array" in env.metadata.get("render_modes", ()):
            env.close()
            env = gymnasium.make(env_id, disable_env_checker=True, render_mode="rgb_array")
    except (gymnasium.error.Error, ImportError) as error:
        raise UserError(f"cannot make {env_id}: {first_line(error)}") from None
    except TypeError as error:
        raise UserError(OLD_API if "gymnasium.Env" in str(error) else first_line(error)) from error
    return env


def check_api(env: Any) -> gymnasium.Env[Any, Any]:
    """Try one reset and one step, so that an env of another API fails here and by name."""
    if not isinstance(env, gymnasium.Env):
        looks_like_gym = hasattr(env, "step") and hasattr(env, "action_space")
        raise UserError(OLD_API if looks_like_gym else f"expected a gymnasium.Env, got {env!r:.80}")
    for name in ("observation_space", "action_space"):
        if not isinstance(getattr(env, name, None), gymnasium.Space):
            raise UserError(f"the environment's {name} is not a Gymnasium space")
    parameters = inspect.signature(env.unwrapped.reset).parameters.values()
    names = {parameter.name for parameter in parameters}
    if not {"seed", "options"} <= names and all(p.kind != p.VAR_KEYWORD for p in parameters):
        raise UserError(f"reset() must take seed and options. Otherwise, {OLD_API}")
    first = env.reset(seed=0)
    if not (isinstance(first, tuple) and len(first) == 2 and isinstance(first[1], dict)):
        raise UserError(f"reset() must return (observation, info). Otherwise, {OLD_API}")
    env.action_space.seed(0)
    try:
        _, _, _, _, _ = env.step(env.action_space.sample())
    except ValueError as error:
        if "values to unpack" not in str(error):
            raise
        raise UserError(f"step() must return five values. Otherwise, {OLD_API}") from None
    return env


def frame_reader(env: AnyEnv, choice: str) -> Reader:
    """Where a Gymnasium env's pixels come from. `choice` is the setting pixels.source."""
    space = env.observation_space
    entries = space.spaces if isinstance(space, spaces.Dict) else {}
    images = {key: entry for key, entry in entries.items() if is_image(entry)}
    if choice == "auto" and is_image(space):
        return ImageReader(space)
    if choice == "auto" and len(images) > 1:
        raise UserError(
            f"the observation has several images; set pixels.source to one of {list(images)}"
        )
    key = next(iter(images), "render") if choice == "auto" else choice
    if key in images:
        return ImageReader(images[key], key)
    if key != "render":
        raise unknown("pixels.source", key, ["auto", "render", *images])
    if env.render_mode != "rgb_array":
        raise UserError(
            f"there are no pixels: the observation space {space} holds no image and render_mode "
            'is not "rgb_array"; to learn from states, set observation to state'
        )
    return lambda _: rendered_frame(env)


def state_reader(env: AnyEnv) -> Reader:
    """float32 [size]: the observation, flattened. A Dict's images are left out."""
    space = env.observation_space
    if isinstance(space, spaces.Dict):
        space = spaces.Dict({key: part for key, part in space.items() if not _is_picture(part)})
    if _is_picture(space) or not space.is_np_flattenable or not spaces.flatdim(space):
        raise UserError(
            f"the observation space {env.observation_space} holds no state of a fixed size; "
            "to learn from images, set observation to pixels"
        )
    size = spaces.flatdim(space)

    def read(observation: Any) -> np.ndarray:
        try:
            state = np.array(spaces.flatten(space, observation), np.float32)
        except (LookupError, TypeError, ValueError, AssertionError) as error:
            raise UserError(f"an observation does not fit {space}: {first_line(error)}") from None
        if state.shape != (size,):
            raise UserError(f"the environment gave {state.size} values for the space {space}")
        if not np.isfinite(state).all():
            raise UserError("the environment gave an observation that is not finite")
        return state

    return read


class ImageReader:
    """Turns values of an image space into uint8 [H, W, C], scaled by the declared range.

    With a `key`, it takes the image from that entry of a Dict observation.
    """

    def __init__(self, space: Box, key: str | None = None) -> None:
        if not space.is_bounded():
            raise UserError(
                f"the image space {space} is unbounded; declare its range, such as 0 to 1"
            )
        self._space, self._key = space, key
        self._low, self._high = float(space.low.min()), float(space.high.max())

    def __call__(self, value: Any) -> np.ndarray:
        space, span = self._space, self._high - self._low
        try:
            image = np.asarray(value if self._key is None else value[self._key])
        except (LookupError, TypeError, ValueError):
            wanted = space if self._key is None else f"a Dict with the image {self._key!r}"
            raise UserError(f"the environment gave a {type(value).__name__} for {wanted}") from None
        if image.shape != space.shape:
            raise UserError(f"the environment gave an image of shape {image.shape} for {space}")
        if space.dtype == np.uint8 and np.issubdtype(image.dtype, np.floating):
            raise UserError(f"the environment gave a {image.dtype} image for {space}")
        if not (image.dtype == np.uint8 and (self._low, self._high) == (0, 255)):
            unit = (image.astype(np.float32) - self._low) / span
            if not -0.01 <= unit.min() <= unit.max() <= 1.01:
                found = f"{image.min():g} to {image.max():g}"
                raise UserError(f"the environment gave pixels from {found} for {space}")
            image = (255 * unit.clip(0, 1)).round().astype(np.uint8)
        return _to_channels_last(image)


def rendered_frame(env: gymnasium.Env[Any, Any]) -> np.ndarray:
    """`render()` as uint8 [H, W, C]."""
    if isinstance(drawn := env.render(), tuple):
        raise UserError("render() gave a tuple, not a uint8 image")
    frame = np.asarray(drawn)
    if frame.dtype != np.uint8 or frame.ndim not in (2, 3):
        raise UserError(f"render() gave {frame.dtype} of shape {frame.shape}, not a uint8 image")
    return _to_channels_last(frame)[..., :3]


def is_image(space: gymnasium.Space[Any]) -> TypeGuard[Box]:
    """[H, W], [H, W, C] or [C, H, W]."""
    if not isinstance(space, Box) or len(space.shape) not in (2, 3):
        return False
    shape = _to_channels_last(np.empty(space.shape, bool)).shape
    return min(shape[:2]) >= MIN_SIDE and shape[2] <= MAX_CHANNELS


def _is_picture(space: gymnasium.Space[Any]) -> bool:
    """A matrix of floats may be a grey image, but where states are asked for it is a state."""
    return is_image(space) and (len(space.shape) == 3 or space.dtype == np.uint8)


def _to_channels_last(image: np.ndarray) -> np.ndarray:
    if image.ndim == 2:
        return image[..., None]
    return image if image.shape[-1] <= MAX_CHANNELS else image.transpose(1, 2, 0)
