"""Offscreen pictures of a dm_control scene."""

from contextlib import nullcontext
from typing import Any

import mujoco
import numpy as np
from dm_control.mujoco import wrapper

from worldagent.envs.distractions.distractions import Distractions
from worldagent.types import Picture

# Without these, shadows and reflections, a software renderer is about a hundred times as fast.
_PLAIN_QUALITY = {"offsamples": 0, "shadowsize": 0, "numslices": 8, "numstacks": 4, "numquads": 1}
_MAX_GEOMS = 2000


class Camera:
    """Each camera has its own buffers and quality, so a video never disturbs the observations."""

    def __init__(
        self, physics: Any, camera_id: int, picture: Picture, distractions: Distractions | None
    ) -> None:
        self._distractions = distractions
        self._physics = physics
        self._size = picture.size
        self._gl = physics.contexts.gl
        self._context = _make_context(physics, picture)
        self._scene = mujoco.MjvScene(physics.model.ptr, _MAX_GEOMS)
        if picture.plain:
            self._scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = False
            self._scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False
        self._depth = None
        if distractions and distractions.backgrounds:
            self._depth = np.empty((picture.size, picture.size), np.float32)
            self._scene.flags[mujoco.mjtRndFlag.mjRND_SKYBOX] = False
            self._scene.flags[mujoco.mjtRndFlag.mjRND_HAZE] = False
        self._options = wrapper.MjvOption()
        self._camera = mujoco.MjvCamera()
        self._camera.type = mujoco.mjtCamera.mjCAMERA_FIXED
        self._camera.fixedcamid = camera_id
        self._viewport = mujoco.MjrRect(0, 0, picture.size, picture.size)

    def upload_terrain(self) -> None:
        """Call after a reset, which may have drawn new height fields."""
        with self._gl.make_current() as gl:
            for field in range(self._physics.model.nhfield):
                gl.call(mujoco.mjr_uploadHField, self._physics.model.ptr, self._context.ptr, field)

    def render(self) -> np.ndarray:
        """uint8 [size, size, 3]"""
        model, data = self._physics.model.ptr, self._physics.data.ptr
        distractions = self._distractions
        everything = mujoco.mjtCatBit.mjCAT_ALL
        with distractions.recoloured(model) if distractions else nullcontext():
            mujoco.mjv_updateScene(
                model, data, self._options.ptr, None, self._camera, everything, self._scene
            )
        if distractions:
            distractions.move_camera(self._scene, subject=data.subtree_com[0])
        with self._gl.make_current() as gl:
            frame: np.ndarray = gl.call(self._draw)
        if distractions and self._depth is not None:
            return distractions.add_background(frame, uncovered=self._depth[::-1] == 1)
        return frame

    def _draw(self) -> np.ndarray:
        frame = np.empty((self._size, self._size, 3), np.uint8)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context.ptr)
        mujoco.mjr_render(self._viewport, self._scene, self._context.ptr)
        mujoco.mjr_readPixels(frame, self._depth, self._viewport, self._context.ptr)
        return frame[::-1]

    def close(self) -> None:
        self._context.free()


def _make_context(physics: Any, picture: Picture) -> Any:
    """MuJoCo reads the quality and the buffer's size from the model when a context is made."""
    visual = physics.model.vis
    visual.global_.offwidth = visual.global_.offheight = picture.size
    stock = {name: getattr(visual.quality, name) for name in _PLAIN_QUALITY}
    for name, value in (_PLAIN_QUALITY if picture.plain else stock).items():
        setattr(visual.quality, name, value)
    context = wrapper.MjrContext(physics.model, physics.contexts.gl)
    for name, value in stock.items():
        setattr(visual.quality, name, value)
    return context
