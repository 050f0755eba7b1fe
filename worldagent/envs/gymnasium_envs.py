"""Users' own environments, made by ID or by function, and checked before they are trusted."""

import importlib
import inspect
import os
import sys
from typing import Any

import gymnasium

from worldagent.errors import UserError, first_line, unknown

OLD_API = (
    "the environment follows the old gym API; wrap it with shimmy (pip install shimmy): "
    "shimmy.GymV21CompatibilityV0(env=env), or GymV26CompatibilityV0 for gym 0.26"
)


def make_by_id(name: str) -> gymnasium.Env[Any, Any]:
    """From `ID` or `module:ID`, able to render where the env can."""
    module, _, env_id = name.rpartition(":")
    if module:
        _import(module)
    # Environments drawn with pygame would otherwise greet, and look for speakers and a screen.
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    if not os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}:
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    if env_id not in gymnasium.registry:
        raise unknown("env", env_id, gymnasium.registry)
    try:
        env = gymnasium.make(env_id, disable_env_checker=True)
        if env.render_mode is None and "rgb_array" in env.metadata.get("render_modes", ()):
            env.close()
            env = gymnasium.make(env_id, disable_env_checker=True, render_mode="rgb_array")
    except (gymnasium.error.Error, ImportError) as error:
        raise UserError(f"cannot make {env_id}: {first_line(error)}") from None
    except TypeError as error:
        raise UserError(OLD_API if "gymnasium.Env" in str(error) else first_line(error)) from error
    return env


def _import(module: str) -> None:
    # The installed command, unlike `python train.py`, does not search the working directory.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        importlib.import_module(module)
    except (ImportError, TypeError) as error:
        raise UserError(f"cannot import {module}: {first_line(error)}") from None


def check_api(env: Any) -> gymnasium.Env[Any, Any]:
    """Try one reset and one step, so that an env of another API fails here and by name."""
    if not isinstance(env, gymnasium.Env):
        looks_like_gym = hasattr(env, "step") and hasattr(env, "action_space")
        raise UserError(OLD_API if looks_like_gym else f"expected a gymnasium.Env, got {env!r:.80}")
    for name in ("observation_space", "action_space"):
        if not isinstance(getattr(env, name, None), gymnasium.Space):
            raise UserError(f"the environment's {name} is not a Gymnasium space")
    parameters = inspect.signature(env.unwrapped.reset).parameters.values()
    names = {parameter.name for parameter in parameters}
    if not {"seed", "options"} <= names and all(p.kind != p.VAR_KEYWORD for p in parameters):
        raise UserError(f"reset() must take seed and options. Otherwise, {OLD_API}")
    first = env.reset(seed=0)
    if not (isinstance(first, tuple) and len(first) == 2 and isinstance(first[1], dict)):
        raise UserError(f"reset() must return (observation, info). Otherwise, {OLD_API}")
    env.action_space.seed(0)
    try:
        _, _, _, _, _ = env.step(env.action_space.sample())
    except ValueError as error:
        if "values to unpack" not in str(error):
            raise
        raise UserError(f"step() must return five values. Otherwise, {OLD_API}") from None
    return env
