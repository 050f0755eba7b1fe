"""Second views: the same observation under a drifting picture and in other colours."""

from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image, ImageDraw
from torch import Tensor

from worldagent.data.replay import Sampler
from worldagent.types import Batch

CANVAS_FRAMES = 12  # across the picture from which overlays are cut
LEAVES = 6000
LEAF_RADII = (0.08, 1.0)  # in frames
MAX_DRIFT = 0.06  # of a frame's side, from one frame to the next
COLOUR_JITTER = 0.2


class TwoViewSampler(Sampler):
    """A batch's last `count` windows repeat its first, under up to `share` of an overlay.

    Only their `obs` is overlaid, so all targets come from plain observations.
    """

    def __init__(self, *arguments: Any, count: int, share: float) -> None:
        super().__init__(*arguments)
        self._count = count
        self._share = share

    def sample(self) -> Batch:
        batch = super().sample()
        for name in self.replay.spec.images:
            second = batch.obs[name][-self._count :]
            second.copy_(overlay(second, self.random, self._share))
        return batch

    def _draw_starts(self) -> np.ndarray:
        starts = super()._draw_starts()
        starts[-self._count :] = starts[: self._count]
        return starts


def overlay(stacks: Tensor, random: np.random.Generator, share: float) -> Tensor:
    """uint8 [B, stack, size, size, C], with up to `share` of a picture that drifts over each."""
    count, frames, size, _, colours = stacks.shape
    windows = sliding_window_view(dead_leaves(size, colours), stacks.shape[2:])
    drift = MAX_DRIFT * size * random.uniform(-1, 1, (2, count, 1)) * np.arange(frames)
    start = random.uniform(size, len(windows) - size, (2, count, 1))
    top, left = (start + drift).astype(int)
    mixed = random.uniform(0, share, (count, 1, 1, 1))
    gain = (1 - mixed) * (1 + COLOUR_JITTER * random.uniform(-1, 1, (count, 1, 1, colours)))
    # With a row's pixels as one axis, the arithmetic is vectorised.
    pictures, theirs, ours = (
        torch.from_numpy(each).to(stacks.device, torch.float32)
        for each in (windows[top, left, 0], mixed, np.tile(gain, size))
    )
    view = pictures.flatten(3).mul_(theirs).addcmul_(stacks.flatten(3), ours)
    return view.add_(0.5).clamp_(max=255).to(torch.uint8).view_as(stacks)


@cache
def dead_leaves(size: int, colours: int) -> np.ndarray:
    """Discs of all sizes that cover each other, with edges and patches like a photograph's."""
    random, side = np.random.default_rng(0), CANVAS_FRAMES * size
    least, most = LEAF_RADII
    radii = size * random.uniform(most**-2, least**-2, (LEAVES, 1)) ** -0.5
    centres = random.uniform(0, side, (LEAVES, 2))
    leaves = Image.new("I", (side, side))
    draw = ImageDraw.Draw(leaves)
    for index, box in enumerate(np.hstack([centres - radii, centres + radii]).tolist()):
        draw.ellipse(box, fill=index)
    paints = random.uniform(0, 255, (LEAVES, 1)) + random.normal(0, 40, (LEAVES, colours))
    return np.asarray(paints.clip(0, 255).astype(np.uint8)[np.asarray(leaves)])
