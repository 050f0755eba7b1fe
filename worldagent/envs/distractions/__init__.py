"""The Distracting Control Suite's distractions (Stone et al., 2021). They change pixels only.

They are drawn at a reset and, if dynamic, moved at each env step.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import mujoco
import numpy as np

from worldagent.config.schema import Config
from worldagent.envs.distractions.backgrounds import Backgrounds
from worldagent.seeds import derive_seed

STRENGTHS = {"easy": 0.1, "medium": 0.2, "hard": 0.3}
CLIP_COUNTS = {"easy": 4, "medium": 8, "hard": None}
FLOOR_OPACITIES = {"cheetah": 1.0, "walker": 1.0, "reacher": 0.0}
FLOOR_MATERIAL = "grid"
# A clip fills each face of the sky's cube, and a camera sees about a third of its side.
SKY_MAGNIFICATION = 3
LOWEST_ELEVATION = 0.02  # radians; any lower, the camera may sink into the floor
VERTICAL = np.array([0.0, 0.0, 1.0])


class Pose(NamedTuple):
    position: np.ndarray
    forward: np.ndarray
    up: np.ndarray


class CameraMotion:
    """An offset of azimuth, elevation, roll and distance, whose velocity takes a random walk."""

    def __init__(self, strength: float, random: np.random.Generator) -> None:
        self._strength = strength
        self._random = random
        self._low = np.array([*[-strength * np.pi / 2] * 3, 1 - 0.5 * strength])
        self._high = np.array([*[strength * np.pi / 2] * 3, 1 + 1.5 * strength])
        self.offset = random.uniform(self._low, self._high)
        self._velocity = np.zeros(4)

    def advance(self) -> None:
        velocity = self._velocity + self._random.normal(0, 0.1 * self._strength, 4)
        velocity /= max(1.0, math.hypot(*velocity) / (0.4 * self._strength))
        # Velocity counts in quarters of the distance, and an arc of one distance is one radian.
        moved = self.offset + velocity / 4
        self.offset = np.minimum(np.maximum(moved, self._low), self._high)
        self._velocity = velocity * (moved == self.offset)

    def apply(self, pose: Pose, subject: np.ndarray) -> Pose:
        """Orbit the point on the camera's axis that is nearest to `subject`."""
        azimuth, elevation, roll, zoom = self.offset
        distance = abs((subject - pose.position) @ pose.forward)
        focus = pose.position + distance * pose.forward
        own_elevation = np.arcsin(min(1, max(-1, -pose.forward[2])))
        elevation = max(elevation, min(0, LOWEST_ELEVATION - own_elevation))
        turn = (
            _rotation(VERTICAL, azimuth)
            @ _rotation(_crossing(pose.up) @ pose.forward, elevation)
            @ _rotation(pose.forward, roll)
        )
        forward = turn @ pose.forward
        return Pose(focus - zoom * distance * forward, forward, turn @ pose.up)


def _crossing(vector: np.ndarray) -> np.ndarray:
    """The matrix of the cross product with `vector`."""
    x, y, z = vector.tolist()
    return np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])


def _rotation(axis: np.ndarray, angle: float) -> np.ndarray:
    cross = _crossing(axis)
    return np.eye(3) + np.sin(angle) * cross + (1 - np.cos(angle)) * cross @ cross


def backgrounds_for(config: Config, *, held_out: bool) -> Backgrounds | None:
    if "background" not in config.distraction.kinds:
        return None
    count, size = CLIP_COUNTS[config.distract], SKY_MAGNIFICATION * config.pixels.size
    return Backgrounds(config.distraction.backgrounds, count, size, held_out=held_out)


class Distractions:
    def __init__(self, config: Config, backgrounds: Backgrounds | None) -> None:
        self._config = config.distraction
        self._strength = STRENGTHS[config.distract]
        self._floor_opacity = FLOOR_OPACITIES.get(str(config.domain), 0.3)
        self.backgrounds = backgrounds
        self._camera: CameraMotion | None = None
        self._colours: np.ndarray | None = None  # offsets [materials, 3]

    def reset(self, seed: int, materials: int) -> None:
        """Each kind has its own generator, so it looks the same alone and with the others."""
        random = {k: np.random.default_rng(derive_seed(seed, k)) for k in self._config.kinds}
        self._random, self._time = random, 0
        if "camera" in random:
            self._camera = CameraMotion(self._strength, random["camera"])
        if "colour" in random:
            self._colours = self._strength * random["colour"].uniform(-1, 1, (materials, 3))
        if self.backgrounds:
            index, self._time = random["background"].integers([self.backgrounds.count, 2**16])
            self._clip = self.backgrounds.clip(int(index))

    def advance(self) -> None:
        if not self._config.dynamic:
            return
        self._time += 1
        if self._camera:
            self._camera.advance()
        if self._colours is not None:
            change = self._random["colour"].normal(0, 0.03 * self._strength, self._colours.shape)
            self._colours = (self._colours + change).clip(-self._strength, self._strength)

    @contextmanager
    def recoloured(self, model: Any) -> Iterator[None]:
        """Change the materials only while a scene is built from them."""
        rgba, own = model.mat_rgba, model.mat_rgba.copy()
        if self._colours is not None:
            rgba[:, :3] = (own[:, :3] + self._colours).clip(0, 1)
        floor = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_MATERIAL, FLOOR_MATERIAL)
        if self.backgrounds and floor >= 0:
            rgba[floor, 3] = self._floor_opacity
        try:
            yield
        finally:
            rgba[:] = own

    def move_camera(self, scene: Any, subject: np.ndarray) -> None:
        if self._camera:
            left, right = scene.camera
            own = Pose((left.pos + right.pos) / 2, left.forward, left.up)
            pose = self._camera.apply(own, subject)
            for eye in (left, right):
                eye.pos, eye.forward, eye.up = pose

    @property
    def background(self) -> np.ndarray:
        clip = self._clip
        last = len(clip) - 1
        return np.asarray(clip[abs(self._time % max(1, 2 * last) - last)])  # back, then forth
