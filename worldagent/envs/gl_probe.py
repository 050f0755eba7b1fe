"""Draws a frame as training does, and prints what drew it. It runs in a process of its own.

Given a CUDA device's number, it prints EGL's number for that GPU instead.
"""

import ctypes
import importlib.util
import os
import sys
from typing import Any

EGL_CUDA_DEVICE_NV = 0x323A


def lend_mujocos_context() -> None:
    """dm_control refuses a back end that only MuJoCo knows, which on macOS is CGL."""
    import mujoco

    backend, os.environ["MUJOCO_GL"] = os.environ["MUJOCO_GL"], "off"
    try:
        from dm_control import _render
        from dm_control._render import base, executor
    finally:
        os.environ["MUJOCO_GL"] = backend

    class Context(base.ContextBase):  # type: ignore[misc]
        def __init__(self, max_width: int, max_height: int) -> None:
            super().__init__(max_width, max_height, executor.PassthroughRenderExecutor)

        def _platform_init(self, max_width: int, max_height: int) -> None:
            self._context = mujoco.GLContext(max_width, max_height)

        def _platform_make_current(self) -> None:
            self._context.make_current()

        def _platform_free(self) -> None:
            self._context.free()

    _render.Renderer, _render.BACKEND = Context, backend


def draw(*, lends_context: bool) -> str:
    scene = '<mujoco><worldbody><light pos="0 0 3"/><geom size="1"/></worldbody></mujoco>'
    if importlib.util.find_spec("dm_control"):
        if lends_context:
            lend_mujocos_context()
        from dm_control.mujoco import Physics

        physics = Physics.from_xml_string(scene)
        frame = physics.render(16, 16)
        with physics.contexts.gl.make_current() as context:
            name: str = context.call(_renderer_name)
        physics.free()
    else:  # Gymnasium's environments draw through MuJoCo's own.
        import mujoco

        model = mujoco.MjModel.from_xml_string(scene)
        mujoco.mj_forward(model, data := mujoco.MjData(model))
        with mujoco.Renderer(model, 16, 16) as renderer:
            renderer.update_scene(data)
            frame, name = renderer.render(), _renderer_name()
    if frame.min() == frame.max():
        raise RuntimeError("the frame is blank")
    return name


def _renderer_name() -> Any:
    from OpenGL import GL

    return (GL.glGetString(GL.GL_RENDERER) or b"").decode(errors="replace")


def cuda_numbers() -> list[int | None]:
    """Of each EGL device, as CUDA_VISIBLE_DEVICES counts. Only NVIDIA's driver answers."""
    from mujoco.egl import egl_ext

    answer = ctypes.c_ssize_t()
    signature = ctypes.CFUNCTYPE(ctypes.c_uint, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)
    query = signature(egl_ext.eglGetProcAddress("eglQueryDeviceAttribEXT"))
    return [
        answer.value if query(device, EGL_CUDA_DEVICE_NV, ctypes.byref(answer)) else None
        for device in egl_ext.eglQueryDevicesEXT()
    ]


if __name__ == "__main__" and sys.argv[1:]:
    print(cuda_numbers().index(int(sys.argv[1])))
elif __name__ == "__main__":
    print(draw(lends_context=os.environ["MUJOCO_GL"] == "cgl"))
