"""From a config to a wrapped environment."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from worldagent.config.resolve import action_repeat, camera, render_size, zoom
from worldagent.config.schema import Config
from worldagent.envs.actions import RepeatedUnitActions
from worldagent.envs.gl_contexts import separate_gl_contexts
from worldagent.envs.gymnasium_envs import check_api, make_by_id
from worldagent.envs.images import rendered_frame
from worldagent.envs.observations import (
    AnyEnv,
    FrameSource,
    PixelObservations,
    StateObservations,
    frame_source,
)
from worldagent.errors import UserError, first_line, notify
from worldagent.machine.renderer import choose_renderer, require_renderer
from worldagent.types import Env, EnvSpec, Picture

EnvFunction = Callable[[], Any]

QUICK_VIDEO = Picture(192, plain=True)
FINE_VIDEO = Picture(480, plain=False)


def make_env(
    config: Config,
    env_fn: EnvFunction | None = None,
    video: Picture = QUICK_VIDEO,
    *,
    held_out: bool = False,
) -> Env:
    """`video` is what dm_control's `render()` draws; the observations do not depend on it.

    `held_out` chooses the backgrounds that training never shows.
    """
    if env_fn and (config.domain or config.task or config.env):
        raise UserError("give either env_fn or a config that names an environment, not both")
    choose_renderer()  # A user's env may be built on MuJoCo too.
    try:
        if config.domain:
            return _wrap(config, *_control_suite(config, config.domain, video, held_out))
        if env_fn or config.env:
            env = env_fn() if env_fn else make_by_id(str(config.env))
            separate_gl_contexts()
            check_api(env)
            pixels = config.observation == "pixels"
            return _wrap(config, env, frame_source(env, config.pixels.source) if pixels else None)
    except gymnasium.error.DependencyNotInstalled as error:
        raise UserError(first_line(error)) from None
    raise UserError("name an environment: --domain and --task, or --env; in Python, pass env_fn")


def announce_import(config: Config) -> None:
    """Call before making the env of a stored run, whose author may not be the user."""
    if config.env and ":" in config.env:
        notify(f"Importing the module {config.env.rpartition(':')[0]!r}, which this run names.")


def spec_of(env: Env, config: Config) -> EnvSpec:
    assert env.observation_space.shape and env.action_space.shape
    # Every dm_control reward lies in [0, 1].
    bound = action_repeat(config) if config.domain else 0
    return EnvSpec(
        env.observation_space.shape,
        env.action_space.shape[0],
        float(bound),
        env.get_wrapper_attr("action_bounds"),
    )


def why_no_video(env: Env, config: Config) -> str | None:
    if config.domain and choose_renderer() == "off":
        return "no OpenGL back end works here (see `worldagent doctor`)"
    if env.render_mode != "rgb_array":
        return 'the environment\'s render_mode is not "rgb_array"'
    try:
        env.reset(seed=0)
        rendered_frame(env)
    except Exception as error:  # Renderers fail in their own ways, and training needs no video.
        return first_line(error)
    return None


def require_video(env: Env, config: Config) -> None:
    if reason := why_no_video(env, config):
        raise UserError(f"cannot record a video: {reason}")


def _control_suite(
    config: Config, domain: str, video: Picture, held_out: bool
) -> tuple[AnyEnv, FrameSource | None]:
    from worldagent.envs.control_suite import ControlSuiteEnv, check_names
    from worldagent.envs.distractions.distractions import Distractions

    check_names(domain, config.task)
    if config.observation == "pixels":
        require_renderer("learning from pixels")
    elif (domain, config.task) == ("quadruped", "escape"):
        require_renderer("quadruped-escape")
    distractions = None if config.distract == "none" else Distractions(config, held_out=held_out)
    env = ControlSuiteEnv(
        domain, str(config.task), camera(config), zoom(config), video, distractions
    )
    picture = Picture(render_size(config), plain=config.pixels.rendering == "fast")
    return env, (lambda _: env.look(picture)) if config.observation == "pixels" else None


def _wrap(config: Config, env: AnyEnv, source: FrameSource | None) -> Env:
    limited = gymnasium.wrappers.TimeLimit(env, config.time_limit)
    repeated = RepeatedUnitActions(limited, action_repeat(config))
    size, stack = config.pixels.size, config.pixels.stack
    wrapped = (
        PixelObservations(repeated, source, size, stack) if source else StateObservations(repeated)
    )
    # The wrappers check every output. This makes them refuse a bad one before a run begins.
    wrapped.reset(seed=0)
    wrapped.step(np.zeros(repeated.action_space.shape or ()))
    return wrapped
