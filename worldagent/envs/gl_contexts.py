"""Keeps each of Gymnasium's MuJoCo viewers in its own OpenGL context.

They draw through, and free their buffers in, whichever context happens to be current. So closing
one environment blacks out another. The mend is made on their class, since a user's wrappers and
other environments render without passing through ours.
"""

import sys
import threading
from functools import cache
from typing import Any


def separate_gl_contexts() -> None:
    """Call after making an environment, which is when Gymnasium's renderer is imported."""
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
