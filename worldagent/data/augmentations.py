"""Random changes to stacks of frames, uint8 [B, stack, size, size, C].

Each stack is changed on its own, and all its frames alike. The random shift is not here: it is a
slice, which the sampler takes straight from replay.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from worldagent.config.schema import AugmentConfig


def augment(stacks: Tensor, random: np.random.Generator, config: AugmentConfig) -> Tensor:
    """Apply whichever augmentations `config` switches on."""
    for change, strength in (
        (crop, config.crop),
        (rotate, config.rotation),
        (translate, config.translate),
        (shuffle_quadrants, config.quadrant_shuffle),
        (scale_intensity, config.intensity),
    ):
        if strength and len(stacks):
            stacks = change(stacks, random, strength)
    return stacks


def crop(stacks: Tensor, random: np.random.Generator, share: float) -> Tensor:
    """Cut away up to `share` of the side, and enlarge the square that is left."""
    cut = random.uniform(0, share, (len(stacks), 1))
    centre = cut * random.uniform(-1, 1, (len(stacks), 2))
    return _warp(stacks, (1 - cut[..., None]) * np.eye(2), centre)


def rotate(stacks: Tensor, random: np.random.Generator, degrees: float) -> Tensor:
    angle = np.radians(random.uniform(-degrees, degrees, len(stacks)))
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    return _warp(stacks, turn.transpose(2, 0, 1), np.zeros((len(stacks), 2)))


def translate(stacks: Tensor, random: np.random.Generator, pixels: float) -> Tensor:
    """Move by whole pixels over a black ground."""
    margin, (size, colours) = int(pixels), stacks.shape[-2:]
    left, top = torch.from_numpy(random.integers(-margin, margin + 1, (len(stacks), 2)).T + margin)
    # With a row's pixels as one axis, whole rows are copied at a time.
    ground = functional.pad(stacks.flatten(3), [margin * colours] * 2 + [margin] * 2)
    windows = ground.unfold(2, size, 1).unfold(3, size * colours, colours)
    return windows[torch.arange(len(stacks)), :, top, left].reshape(stacks.shape)


def shuffle_quadrants(stacks: Tensor, random: np.random.Generator, chance: float) -> Tensor:
    """In a frame of odd size, the last row and column stay."""
    half = stacks.shape[2] // 2
    sides = (slice(0, half), slice(half, 2 * half))
    places = [(..., rows, columns, slice(None)) for rows in sides for columns in sides]
    order = np.tile(np.arange(4), (len(stacks), 1))
    chosen = random.random(len(stacks)) < chance
    order[chosen] = random.permuted(order[chosen], axis=1)
    quadrants, shuffled = torch.stack([stacks[place] for place in places]), stacks.clone()
    for place, source in zip(places, order.T, strict=True):
        shuffled[place] = quadrants[torch.tensor(source), torch.arange(len(stacks))]
    return shuffled


def scale_intensity(stacks: Tensor, random: np.random.Generator, std: float) -> Tensor:
    gain = 1 + std * random.standard_normal((len(stacks), 1, 1, 1, 1), np.float32).clip(-2, 2)
    return _to_bytes(stacks * torch.from_numpy(gain).to(stacks.device))


def _warp(stacks: Tensor, linear: np.ndarray, offset: np.ndarray) -> Tensor:
    """The point p, in a frame from -1 to 1, takes its colour from linear @ p + offset."""
    matrices = np.empty((len(stacks), 2, 3), np.float32)
    matrices[..., :2], matrices[..., 2] = linear, offset
    planes = stacks.movedim(-1, 2).flatten(1, 2).float()
    grid = functional.affine_grid(
        torch.from_numpy(matrices).to(stacks.device), list(planes.shape), align_corners=False
    )
    warped = functional.grid_sample(planes, grid, padding_mode="border", align_corners=False)
    return _to_bytes(warped).unflatten(1, (stacks.shape[1], -1)).movedim(2, -1).contiguous()


def _to_bytes(values: Tensor) -> Tensor:
    return values.round_().clamp_(0, 255).to(torch.uint8)
