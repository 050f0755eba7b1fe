"""What the agent sees: a stack of frames, or a flat state."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from worldagent.envs.images import ImageReader, is_image, rendered_frame, resize
from worldagent.errors import UserError, first_line, unknown

AnyEnv = gymnasium.Env[Any, Any]
FrameSource = Callable[[Any], np.ndarray]  # from the env's own observation to uint8 [H, W, C]


class PixelObservations(gymnasium.Wrapper[np.ndarray, Any, Any, Any]):
    """uint8 [stack, size, size, C], newest last. An episode's first frame fills its stack."""

    def __init__(self, env: AnyEnv, source: FrameSource, size: int, stack: int) -> None:
        super().__init__(env)
        self._source = source
        self._size = size
        self._stack = stack
        shape = self.reset(seed=0)[0].shape
        self.observation_space = spaces.Box(0, 255, shape, np.uint8)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._frames = [self.look(obs)] * self._stack
        return np.stack(self._frames), info

    def step(self, action: Any) -> tuple[np.ndarray, Any, bool, bool, dict[str, Any]]:
        obs, *outcome = self.env.step(action)
        self._frames = [*self._frames[1:], self.look(obs)]
        return np.stack(self._frames), *outcome  # type: ignore[return-value]

    def look(self, obs: Any) -> np.ndarray:
        self.full_frame = self._source(obs)
        return resize(self.full_frame, self._size)

    @property
    def render_mode(self) -> str:  # type: ignore[override]
        return "rgb_array"

    def render(self) -> Any:
        """The env's own rendering or, where it has none, the image that it last gave."""
        if self.env.render_mode == "rgb_array":
            return self.env.render()
        return self.full_frame[..., : 3 if self.full_frame.shape[-1] >= 3 else 1].copy()


def frame_source(env: AnyEnv, choice: str) -> FrameSource:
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


class StateObservations(gymnasium.ObservationWrapper[np.ndarray, Any, Any]):
    """float32 [size]: the observation, flattened. A Dict's images are left out."""

    def __init__(self, env: AnyEnv) -> None:
        super().__init__(env)
        space = env.observation_space
        if isinstance(space, spaces.Dict):
            space = spaces.Dict({key: part for key, part in space.items() if not _is_picture(part)})
        if _is_picture(space) or not space.is_np_flattenable or not spaces.flatdim(space):
            raise UserError(
                f"the observation space {env.observation_space} holds no state of a fixed size; "
                "to learn from images, set observation to pixels"
            )
        self._space = space
        self.observation_space = spaces.Box(-np.inf, np.inf, (spaces.flatdim(space),), np.float32)

    def observation(self, observation: Any) -> np.ndarray:
        try:
            state = np.array(spaces.flatten(self._space, observation), np.float32)
        except (LookupError, TypeError, ValueError, AssertionError) as error:
            raise UserError(
                f"an observation does not fit {self._space}: {first_line(error)}"
            ) from None
        if state.shape != self.observation_space.shape:
            raise UserError(f"the environment gave {state.size} values for the space {self._space}")
        if not np.isfinite(state).all():
            raise UserError("the environment gave an observation that is not finite")
        return state


def _is_picture(space: gymnasium.Space[Any]) -> bool:
    """A matrix of floats may be a grey image, but where states are asked for it is a state."""
    return is_image(space) and (len(space.shape) == 3 or space.dtype == np.uint8)
