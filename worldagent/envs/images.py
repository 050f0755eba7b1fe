"""Images in any layout, type and range, as uint8 frames [H, W, C]."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from worldagent.errors import UserError

MIN_SIDE = 5
MAX_COLOURS = 4
MAX_CHANNELS = 64  # of several frames or cameras in one array
# Depth of unknown range, in whatever unit. Each level is 5 to 6% further than the last.
NEAREST, FURTHEST = 0.01, 20_000


def frame_shape(space: gymnasium.Space[Any]) -> tuple[int, ...] | None:
    """(H, W, C), if the space can hold an image."""
    if not isinstance(space, Box) or len(space.shape) not in (2, 3, 4):
        return None
    shape = _to_channels_last(np.empty(space.shape, bool)).shape
    return shape if min(shape[:2]) >= MIN_SIDE and shape[2] <= MAX_CHANNELS else None


def _to_channels_last(image: np.ndarray) -> np.ndarray:
    """From [H, W], [H, W, C] or [C, H, W]. The frames of a stack of those become channels."""
    if image.ndim == 4:
        return np.concatenate([_to_channels_last(frame) for frame in image], axis=-1)
    if image.ndim == 2:
        return image[..., None]
    is_last = image.shape[-1] <= max(MAX_COLOURS, image.shape[0])
    return image if is_last else image.transpose(1, 2, 0)


class ImageReader:
    """Scales each channel by its declared range or, if `plainly`, all by the widest."""

    def __init__(self, space: Box, *, plainly: bool = False) -> None:
        low, high = space.low.astype(np.float32), space.high.astype(np.float32)
        self._space = space
        if plainly:
            low, high = low.min(keepdims=True), high.max(keepdims=True)
        self._low, self._span = low, np.maximum(high - low, 1e-20)
        self._is_bytes = bool(np.all(low == 0) and np.all(high == 255))
        # A depth camera declares no range, or all that 16 bits hold, and uses a sliver of that.
        is_grey = (frame_shape(space) or ())[2:] == (1,)
        is_signed = -np.inf < low.min() < 0 and space.dtype != np.int16
        is_vast = high.max() >= np.iinfo(np.int16).max
        self._is_depth = is_grey and is_vast and not (is_signed or plainly)
        if not (self._is_depth or space.is_bounded()):
            raise UserError(
                f"the image space {space} is unbounded; declare its range, such as 0 to 1"
            )

    def __call__(self, value: Any) -> np.ndarray:
        space = self._space
        try:
            image = np.asarray(value)
        except TypeError, ValueError:
            raise UserError(f"the environment gave a {type(value).__name__} for {space}") from None
        if image.shape != space.shape:
            raise UserError(f"the environment gave an image of shape {image.shape} for {space}")
        if space.dtype == np.uint8 and np.issubdtype(image.dtype, np.floating):
            raise UserError(f"the environment gave a {image.dtype} image for {space}")
        if not (self._is_bytes and image.dtype == np.uint8):
            image = (255 * self._unit(image.astype(np.float32))).round().astype(np.uint8)
        return _to_channels_last(image)

    def _unit(self, image: np.ndarray) -> np.ndarray:
        if self._is_depth:  # Where a camera measures nothing, it gives 0, -1 or NaN.
            if (np.isfinite(image) & (image < 0) & (image != -1)).any():
                raise UserError(f"{self._space} holds negative values; declare its range")
            depth = np.nan_to_num(image).clip(NEAREST, FURTHEST)
            return np.log(depth / NEAREST) / np.log(FURTHEST / NEAREST)
        unit = (image - self._low) / self._span
        if not -0.01 <= unit.min() <= unit.max() <= 1.01:
            found = f"{image.min():g} to {image.max():g}"
            raise UserError(f"the environment gave pixels from {found} for {self._space}")
        return unit.clip(0, 1)


def checked_frame(drawn: Any) -> np.ndarray:
    """What `render()` gave, as uint8 [H, W, C]."""
    if isinstance(drawn, tuple):
        raise UserError("render() gave a tuple, not a uint8 image")
    frame = np.asarray(drawn)
    if frame.dtype != np.uint8 or frame.ndim not in (2, 3):
        raise UserError(f"render() gave {frame.dtype} of shape {frame.shape}, not a uint8 image")
    return _to_channels_last(frame)[..., :3]
