"""From a config to environments."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

import gymnasium

from worldagent import plugins
from worldagent.config.resolve import action_repeat, camera, render_size, zoom
from worldagent.config.schema import Config
from worldagent.envs.environments import AgentEnv, AnyEnv, Environments
from worldagent.envs.gymnasium_envs import (
    check_api,
    frame_reader,
    make_by_id,
    rendered_frame,
    state_reader,
)
from worldagent.envs.opengl import choose_renderer, require_renderer, separate_gl_contexts
from worldagent.errors import UserError, first_line
from worldagent.types import IMAGE, STATE, Picture

EnvFunction = Callable[[], Any]
QUICK_VIDEO = Picture(192, plain=True)
FINE_VIDEO = Picture(480, plain=False)


def make_environments(
    config: Config,
    count: int,
    env_fn: EnvFunction | None = None,
    video: Picture = QUICK_VIDEO,
    *,
    held_out: bool = False,
) -> Environments:
    """`video` is what dm_control's `render()` draws; the observations do not depend on it.

    `held_out` chooses the backgrounds that training never shows.
    """
    if env_fn and (config.domain or config.task or config.env):
        raise UserError("give either env_fn or a config that names an environment, not both")
    if not (env_fn or config.domain or config.env):
        raise UserError(
            "name an environment: --domain and --task, or --env; in Python, pass env_fn"
        )
    choose_renderer()  # A user's env may be built on MuJoCo too.
    if config.domain:  # Every reward of its tasks lies in [0, 1].
        members = _control_suite(config, config.domain, count, video, held_out)
        return Environments(members, reward_bound=float(action_repeat(config)))
    try:
        return Environments([_own(config, env_fn) for _ in range(count)])
    except gymnasium.error.DependencyNotInstalled as error:
        raise UserError(first_line(error)) from None


def as_gymnasium(envs: Environments) -> AnyEnv:
    """The one member, whose observation is the array of its one part."""
    (member,), (part,) = envs.members, envs.spec.parts
    assert isinstance(member.observation_space, gymnasium.spaces.Dict)
    return gymnasium.wrappers.TransformObservation(
        member, itemgetter(part), member.observation_space[part]
    )


def announce_import(config: Config) -> None:
    """Call before making the environments of a stored run."""
    if config.env and ":" in config.env:
        plugins.announce(config.env.rpartition(":")[0])


def why_no_video(envs: Environments, config: Config) -> str | None:
    env = envs.members[0]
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


def require_video(envs: Environments, config: Config) -> None:
    if reason := why_no_video(envs, config):
        raise UserError(f"cannot record a video: {reason}")


def _own(config: Config, env_fn: EnvFunction | None) -> AgentEnv:
    env = env_fn() if env_fn else make_by_id(str(config.env))
    separate_gl_contexts()
    check_api(env)
    if config.observation == "state":
        return AgentEnv(env, {STATE: state_reader(env)}, config)
    return AgentEnv(env, {IMAGE: frame_reader(env, config.pixels.source)}, config)


def _control_suite(
    config: Config, domain: str, count: int, video: Picture, held_out: bool
) -> list[AgentEnv]:
    from worldagent.envs.control_suite import ControlSuiteEnv, check_names
    from worldagent.envs.distractions import Distractions, backgrounds_for

    check_names(domain, config.task)
    has_pixels, distracted = config.observation == "pixels", config.distract != "none"
    if has_pixels:
        require_renderer("learning from pixels")
    elif (domain, config.task) == ("quadruped", "escape"):
        require_renderer("quadruped-escape")
    backgrounds = backgrounds_for(config, held_out=held_out) if distracted else None
    picture = Picture(render_size(config), plain=config.pixels.rendering == "fast")

    def make(host: Any) -> AgentEnv:
        distractions = Distractions(config, backgrounds) if distracted else None
        env = ControlSuiteEnv(
            domain, str(config.task), camera(config), zoom(config), video, distractions, host
        )
        readers = {IMAGE: env.reader(picture)} if has_pixels else {STATE: env.reader(None)}
        return AgentEnv(env, readers, config)

    first = make(None)
    return [first, *(make(first.unwrapped) for _ in range(count - 1))]
