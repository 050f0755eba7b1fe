"""OpenGL for MuJoCo: a back end that works, and a context of its own for each viewer."""

import os
import subprocess
import sys
import threading
from functools import cache
from typing import Any

from worldagent.errors import UserError

INSTALL_LINE = "sudo apt-get install libegl1 libgl1 libgl1-mesa-dri"
_OFF = {"off", "disable", "disabled", "false", "0"}
_PROBE = """
import mujoco
model = mujoco.MjModel.from_xml_string("<mujoco/>")
context = mujoco.GLContext(16, 16)
context.make_current()
mujoco.MjrContext(model, 0).free()
context.free()
"""


@cache
def choose_renderer() -> str:
    """Set MUJOCO_GL to a back end that works and return its name, or "off" if none does.

    Call it before MuJoCo is imported, which reads the variable once. A failed import poisons
    the process for other back ends, so each is tried in a process of its own.
    """
    # Mesa's worker threads cost more than they save on frames this small.
    os.environ.setdefault("LP_NUM_THREADS", "0")
    if chosen := os.environ.get("MUJOCO_GL"):
        if chosen.lower() in _OFF:
            return "off"
        if not _works(chosen):
            raise UserError(f"MUJOCO_GL={chosen} cannot render here; unset it, or: {INSTALL_LINE}")
        return chosen
    candidates = ("egl", "osmesa", "glfw") if sys.platform == "linux" else ("glfw",)
    os.environ["MUJOCO_GL"] = next(filter(_works, candidates), "off")
    return os.environ["MUJOCO_GL"]


def require_renderer(purpose: str) -> None:
    if choose_renderer() == "off":
        raise UserError(
            f"{purpose} needs OpenGL, but none works here or MUJOCO_GL turns it off; "
            f"on Debian or Ubuntu: {INSTALL_LINE}"
        )
    loaded = getattr(sys.modules.get("dm_control._render"), "BACKEND", None)
    if loaded == "glfw" and choose_renderer() in ("egl", "osmesa") and not _works("glfw"):
        raise UserError(
            "dm_control was imported first and chose GLFW, which cannot render here; set "
            f"MUJOCO_GL={choose_renderer()} before importing it"
        )


def _works(backend: str) -> bool:
    command = [sys.executable, "-c", _PROBE]
    environment = os.environ | {"MUJOCO_GL": backend}
    try:
        return not subprocess.run(
            command, env=environment, capture_output=True, timeout=60
        ).returncode
    except subprocess.TimeoutExpired:
        return False


def separate_gl_contexts() -> None:
    """Call after making an environment, which is when Gymnasium's renderer is imported.

    Its MuJoCo viewers draw through, and free their buffers in, whichever context happens to be
    current. So closing one environment blacks out another. The mend is made on their class, since a
    user's wrappers and other environments render without passing through ours.
    """
    if rendering := sys.modules.get("gymnasium.envs.mujoco.mujoco_rendering"):
        _mend(rendering.OffScreenViewer)
        _tell_dm_control()


@cache
def _mend(viewer: Any) -> None:
    take_context, draw = viewer.make_context_current, viewer.render

    def make_context_current(self: Any) -> None:
        take_context(self)
        _tell_dm_control()

    def render(self: Any, *arguments: Any, **options: Any) -> Any:
        with self.opengl_context.as_current():
            return draw(self, *arguments, **options)

    def free(self: Any) -> None:
        if buffers := vars(self).pop("con", None):
            with self.opengl_context.as_current():
                buffers.free()
            self.opengl_context.free()

    viewer.make_context_current, viewer.render = make_context_current, render
    viewer.free = viewer.close = free


def _tell_dm_control() -> None:
    """It remembers that a context of its own is current, and would not take it back."""
    if base := sys.modules.get("dm_control._render.base"):
        context = base._CURRENT_CONTEXT_FOR_THREAD.pop(threading.current_thread(), None)
        base._CURRENT_THREAD_FOR_CONTEXT.pop(context, None)
