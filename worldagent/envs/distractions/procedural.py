"""Background clips that need no download: a drifting texture behind moving shapes."""

import numpy as np
from PIL import Image

FRAMES = 120
SHAPES = 6
TEXTURE_CELLS = (4, 10, 28)  # across the texture, which is two frames wide


def draw_clip(seed: int, size: int) -> np.ndarray:
    """uint8 [FRAMES, size, size, 3]. At another size, a seed gives the same scene."""
    random = np.random.default_rng(seed)
    time = np.linspace(0, 1, FRAMES)[:, None]
    texture = _texture(random, 2 * size)
    pan = _wander(random, time, turns=0.7) * size
    clip = np.stack([texture[y : y + size, x : x + size] for y, x in pan.astype(int)])
    axis = np.linspace(0, 1, size, dtype=np.float32)
    for _ in range(SHAPES):
        centre, radii = _wander(random, time, turns=1.2), random.uniform(0.03, 0.16, 2)
        away = np.square((axis - centre[..., None]) / radii[:, None], dtype=np.float32)
        outline = np.add if random.random() < 0.5 else np.maximum  # an ellipse or a box
        clip[outline(away[:, 0, :, None], away[:, 1, None, :]) < 1] = random.integers(256, size=3)
    return clip


def _wander(random: np.random.Generator, time: np.ndarray, turns: float) -> np.ndarray:
    """A smooth path [T, 2] in the unit square."""
    angle = 2 * np.pi * (random.uniform(0.3, 1, 2) * turns * time + random.random(2))
    return (1 + np.sin(angle)) / 2


def _texture(random: np.random.Generator, size: int) -> np.ndarray:
    tint = random.uniform(50, 205, 3)
    layers = []
    for cells in TEXTURE_CELLS:
        noise = random.normal(0, 60, (cells, cells, 1)) + random.normal(0, 35, (cells, cells, 3))
        coarse = Image.fromarray((tint + noise).clip(0, 255).astype(np.uint8))
        layers.append(np.asarray(coarse.resize((size, size), Image.Resampling.BICUBIC)))
    return np.mean(layers, axis=0).astype(np.uint8)
