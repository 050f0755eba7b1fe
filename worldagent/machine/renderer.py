"""Chooses MuJoCo's OpenGL back end."""

import os
import subprocess
import sys
from functools import cache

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
