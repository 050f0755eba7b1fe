"""A camera that strays from its place and keeps looking at the same point."""

import math
from typing import NamedTuple

import numpy as np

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
