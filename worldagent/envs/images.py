"""Any environment's images as small square uint8 frames."""

from typing import Any, TypeGuard

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from PIL import Image

from worldagent.errors import UserError

MIN_SIDE = 5
MAX_CHANNELS = 4


def is_image(space: gymnasium.Space[Any]) -> TypeGuard[Box]:
    """[H, W], [H, W, C] or [C, H, W]."""
    if not isinstance(space, Box) or len(space.shape) not in (2, 3):
        return False
    shape = _to_channels_last(np.empty(space.shape, bool)).shape
    return min(shape[:2]) >= MIN_SIDE and shape[2] <= MAX_CHANNELS


def _to_channels_last(image: np.ndarray) -> np.ndarray:
    if image.ndim == 2:
        return image[..., None]
    return image if image.shape[-1] <= MAX_CHANNELS else image.transpose(1, 2, 0)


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


def resize(frame: np.ndarray, size: int) -> np.ndarray:
    """uint8 [H, W, C] to a new [size, size, C], by averaging."""

    def square(plane: np.ndarray) -> np.ndarray:
        return np.asarray(Image.fromarray(plane).resize((size, size), Image.Resampling.BOX))

    if frame.shape[-1] == 3:
        return square(frame)
    return np.stack([square(plane) for plane in frame.transpose(2, 0, 1)], axis=-1)
