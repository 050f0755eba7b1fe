"""OpenGL for MuJoCo: a back end that works, and a context of its own for each viewer."""

import os
import subprocess
import sys
import threading
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from worldagent.envs import gl_probe
from worldagent.errors import UserError

INSTALL_LINE = "sudo apt-get install libegl1 libgl1 libgl1-mesa-dri"
BACKENDS = {"linux": ("egl", "osmesa", "glfw"), "darwin": ("cgl", "glfw")}
EGL_DEVICE = "MUJOCO_EGL_DEVICE_ID"
_OFF = {"off", "disable", "disabled", "false", "0"}
_SOFTWARE = ("llvmpipe", "softpipe", "swrast", "software", "basic render")


@cache
def choose_renderer() -> str:
    """Set MUJOCO_GL to a back end that works and return its name, or "off" if none does.

    Call it before MuJoCo is imported, which reads the variable once. A failed import poisons
    the process for other back ends, so each is tried in a process of its own.
    """
    # Mesa's worker threads cost more than they save on frames this small.
    os.environ.setdefault("LP_NUM_THREADS", "0")
    # MuJoCo reads it in any case of letters, but dm_control does not.
    chosen = os.environ.get("MUJOCO_GL", "").strip().lower()
    candidates = [chosen] if chosen else BACKENDS.get(sys.platform, ("glfw",))
    backend = "off" if chosen in _OFF else next(filter(_works, candidates), "off")
    if backend == "off" and chosen and chosen not in _OFF:
        raise UserError(f"MUJOCO_GL={chosen} cannot render here; unset it, or {_mend_for_system()}")
    os.environ["MUJOCO_GL"] = backend
    # torch imports Triton when it likes, and Triton's LLVM crashes if Mesa's was loaded first.
    if backend != "off" and find_spec("triton"):
        import_module("triton")
    if backend == "cgl" and find_spec("dm_control"):
        gl_probe.lend_mujocos_context()
    return backend


def render_on_gpu(cuda_number: int) -> None:
    """Have EGL draw there, unless the user chose. Call it before MuJoCo is imported."""
    is_open = os.environ.get("MUJOCO_GL", "").strip().lower() in ("", "egl")
    if is_open and EGL_DEVICE not in os.environ:
        found = _probe("egl", None, str(cuda_number))
        if found and _drawn_by("egl", found) is not None:
            os.environ[EGL_DEVICE] = found


def describe_renderer() -> str:
    backend = choose_renderer()
    name = _drawn_by(backend, os.environ.get(EGL_DEVICE)) or ""
    in_software = any(word in name.lower() for word in _SOFTWARE)
    return f"{backend}{' in software' * in_software} ({name})"


def require_renderer(purpose: str) -> None:
    if choose_renderer() == "off":
        raise UserError(
            f"{purpose} needs OpenGL, but none works here or MUJOCO_GL turns it off; "
            f"{_mend_for_system()}"
        )
    loaded = getattr(sys.modules.get("dm_control._render"), "BACKEND", None)
    if loaded == "glfw" and choose_renderer() in ("egl", "osmesa") and not _works("glfw"):
        raise UserError(
            "dm_control was imported first and chose GLFW, which cannot render here; set "
            f"MUJOCO_GL={choose_renderer()} before importing it"
        )


def _mend_for_system() -> str:
    if sys.platform == "linux":
        return f"on Debian or Ubuntu: {INSTALL_LINE}"
    return "run on a desktop whose graphics driver has OpenGL"


def _works(backend: str) -> bool:
    device = os.environ.get(EGL_DEVICE)
    works = _drawn_by(backend, device) is not None
    if not works and backend == "egl" and device is not None and _drawn_by("egl", None) is not None:
        raise UserError(f"{EGL_DEVICE}={device} is no device that EGL can render on; unset it")
    return works


@cache
def _drawn_by(backend: str, device: str | None) -> str | None:
    return _probe(backend, device)


def _probe(backend: str, device: str | None, *arguments: str) -> str | None:
    environment = {name: value for name, value in os.environ.items() if name != EGL_DEVICE}
    environment |= {"MUJOCO_GL": backend} | ({} if device is None else {EGL_DEVICE: device})
    command = [sys.executable, "-P", gl_probe.__file__, *arguments]
    try:
        probe = subprocess.run(command, env=environment, capture_output=True, timeout=60)
    except subprocess.TimeoutExpired:
        return None
    return None if probe.returncode else probe.stdout.decode(errors="replace").strip()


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
