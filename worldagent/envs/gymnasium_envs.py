"""Users' own environments: made by ID or by function, and checked at every call."""

import inspect
import json
import math
import os
import sysconfig
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import find_highest_version, get_env_id, parse_env_id
from gymnasium.vector import VectorEnv

from worldagent import plugins
from worldagent.config.fields import split_wrapper
from worldagent.config.schema import Config
from worldagent.envs.environments import AnyEnv
from worldagent.envs.opengl import choose_renderer, separate_gl_contexts
from worldagent.errors import UserError, first_line, unknown

EnvFunction = Callable[[], Any]
OwnEnv = AnyEnv | VectorEnv[Any, Any, Any]

OLD_API = (
    "the environment follows the old gym API; wrap it with shimmy (pip install shimmy): "
    "shimmy.GymV21CompatibilityV0(env=env), or GymV26CompatibilityV0 for gym 0.26"
)
_OURS = str(Path(__file__).parents[1]) + os.sep
_LIBRARIES = (*(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")), "<frozen")


@contextmanager
def users_code() -> Iterator[None]:
    """Names the line that raised: the last of the user's own or, with none, of a library's."""
    try:
        yield
    except UserError, MemoryError:
        raise
    except gymnasium.error.DependencyNotInstalled as error:
        raise UserError(first_line(error)) from None
    except Exception as error:
        cause = f"{type(error).__name__}: {first_line(error)}"
        if "values to unpack" in cause and "expected 5" in cause:
            raise UserError(f"step() must return five values. Otherwise, {OLD_API}") from error
        if "must inherit from the gymnasium.Env" in cause:
            raise UserError(OLD_API) from error
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [each for each in frames if not each.filename.startswith(_OURS)]
        own = [each for each in theirs if not each.filename.startswith(_LIBRARIES)]
        frame = (own or theirs or frames)[-1]
        place = f"{Path(frame.filename).name}, line {frame.lineno}: {frame.line}"
        if not frame.line:  # A worker's copy of a script's class has no file.
            place = f"in {frame.name}, line {frame.lineno}"
        raise UserError(f"the environment raised {cause} ({place})") from error


def full_id(name: str) -> str:
    """`ID` or `module:ID`, with the newest version if it has none. The module is imported."""
    module, colon, env_id = name.rpartition(":")
    if module:
        choose_renderer()  # before the module imports MuJoCo
        with users_code():
            plugins.import_module(module)
    if env_id not in gymnasium.registry:
        try:
            namespace, bare, version = parse_env_id(env_id)
        except gymnasium.error.Error:
            raise unknown("env", env_id, gymnasium.registry) from None
        if version is not None or (newest := find_highest_version(namespace, bare)) is None:
            raise unknown("env", env_id, gymnasium.registry)
        env_id = get_env_id(namespace, bare, newest)
    return module + colon + env_id


def open_env(config: Config, env_fn: EnvFunction | None) -> OwnEnv:
    """One instance, inside the wrappers that the config names."""
    if env_fn and config.env_kwargs:
        raise UserError("env_kwargs are for an env that is named by its ID; pass them in env_fn")
    choose_renderer()  # It may be built on MuJoCo.
    with users_code():
        env = env_fn() if env_fn else _make_by_id(config)
    separate_gl_contexts()
    if not isinstance(env, gymnasium.Env | VectorEnv):
        looks_like_gym = hasattr(env, "step") and hasattr(env, "action_space")
        raise UserError(OLD_API if looks_like_gym else f"expected a gymnasium.Env, got {env!r:.80}")
    try:
        for wrapper in config.env_wrappers:
            env = _wrap(env, *split_wrapper(wrapper))
        return env if isinstance(env, VectorEnv) else CheckedEnv(env)
    except BaseException:
        env.close()
        raise


def _make_by_id(config: Config) -> AnyEnv:
    """Able to render where the env can."""
    env_id = full_id(str(config.env)).rpartition(":")[2]
    # Environments drawn with pygame would otherwise greet, and look for speakers and a screen.
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    if not os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}:
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    kwargs = {"disable_env_checker": True} | json.loads(config.env_kwargs or "{}")
    try:
        env = gymnasium.make(env_id, **kwargs)
        can_render = "rgb_array" in env.metadata.get("render_modes", ())
        if can_render and env.render_mode is None and "render_mode" not in kwargs:
            env.close()
            env = gymnasium.make(env_id, render_mode="rgb_array", **kwargs)
    except (gymnasium.error.Error, ImportError) as error:
        raise UserError(f"cannot make {env_id}: {first_line(error)}") from None
    except TypeError as error:
        if "__init__() " not in str(error):
            raise
        cause = first_line(error).partition(" was raised from")[0]
        raise UserError(f"cannot make {env_id}: {cause}; see env_kwargs") from error
    return env


def _wrap(env: Any, name: str, kwargs: dict[str, Any]) -> Any:
    base = gymnasium.vector.VectorWrapper if isinstance(env, VectorEnv) else gymnasium.Wrapper
    with users_code():
        plugins.import_module(name.partition(":")[0])
        wrapper = plugins.find(name, base)
        try:
            inspect.signature(wrapper).bind(env, **kwargs)
        except TypeError as error:
            raise UserError(f'{name}: {error}; write arguments as "{name} {{key: 1}}"') from None
        return wrapper(env, **kwargs)


class CheckedEnv(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Gives plain values where an env means them, and otherwise says what is wrong."""

    def __init__(self, env: AnyEnv) -> None:
        super().__init__(env)
        self._is_closed = False
        for name in ("observation_space", "action_space"):
            if not isinstance(getattr(env, name, None), gymnasium.Space):
                raise UserError(f"the environment's {name} is not a Gymnasium space")
        while isinstance(env, gymnasium.Wrapper):
            _check_reset(env, "write reset(self, **kwargs), and pass them on to self.env.reset")
            env = env.env
        _check_reset(env, f"write reset(self, *, seed=None, options=None). Otherwise, {OLD_API}")

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        with users_code():
            first = self.env.reset(seed=seed, options=options)
        if not (isinstance(first, tuple) and len(first) == 2):
            raise UserError(f"reset() must return (observation, info). Otherwise, {OLD_API}")
        return first[0], checked_info(first[1])

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        with users_code():
            outcome = self.env.step(action)
        if not (isinstance(outcome, tuple | list) and len(outcome) == 5):
            raise UserError(f"step() must return five values. Otherwise, {OLD_API}")
        obs, reward, terminated, truncated, info = outcome
        ends = bool(one_number(terminated, "terminated")), bool(one_number(truncated, "truncated"))
        return obs, one_number(reward, "reward"), *ends, checked_info(info)

    def render(self) -> Any:
        with users_code():
            return self.env.render()

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            with users_code():
                self.env.close()


def _check_reset(env: AnyEnv, mend: str) -> None:
    try:
        inspect.signature(env.reset).bind(seed=0, options=None)
    except TypeError:
        name = type(env).__name__
        raise UserError(f"{name}.reset() must take seed and options: {mend}") from None


def one_number(value: Any, what: str) -> float:
    """From a scalar, or an array or tensor that holds one."""
    try:
        number = float(value.item() if hasattr(value, "item") else np.asarray(value).item())
    except ValueError, TypeError, RuntimeError:
        raise UserError(
            f"step() gave {value!r:.60} as its {what}, which must be one number; "
            "combine several in the environment or in a wrapper"
        ) from None
    if not math.fabs(number) < 1e30:
        raise UserError(f"the environment gave a {what} of {number}; it must be finite")
    return number


def checked_info(info: Any) -> dict[str, Any]:
    if info is None:
        return {}
    if not isinstance(info, Mapping):
        raise UserError(f"the environment's info is a {type(info).__name__}; return a dict")
    return dict(info)
