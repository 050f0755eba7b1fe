"""From a config to environments."""

from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from operator import itemgetter
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from worldagent import plugins
from worldagent.config.fields import split_wrapper
from worldagent.config.resolve import LONG_EPISODE, action_repeat, camera, render_size, zoom
from worldagent.config.schema import Config
from worldagent.config.settings import replace
from worldagent.envs.environments import AgentEnv, AnyEnv, Environments, simulated_rate
from worldagent.envs.gymnasium_envs import EnvFunction, OwnEnv, open_env
from worldagent.envs.opengl import choose_renderer, require_renderer
from worldagent.envs.senses import Senses
from worldagent.envs.vector import VectorEnvironments
from worldagent.envs.workers import WorkerEnvironments
from worldagent.errors import UserError, first_line
from worldagent.types import Picture

SURVEY_STEPS = 500
QUICK_VIDEO = Picture(192, plain=True)
FINE_VIDEO = Picture(480, plain=False)


def check_named(config: Config, env_fn: EnvFunction | None) -> None:
    if env_fn and (config.domain or config.task or config.env):
        raise UserError("give either env_fn or a config that names an environment, not both")
    if not (env_fn or config.domain or config.env):
        raise UserError(
            "name an environment: --domain and --task, or --env; in Python, pass env_fn"
        )


def make_environments(
    config: Config,
    count: int,
    env_fn: EnvFunction | None = None,
    video: Picture = QUICK_VIDEO,
    *,
    held_out: bool = False,
    first: OwnEnv | None = None,
) -> Environments:
    """`video` is what dm_control's `render()` draws; the observations do not depend on it.

    `held_out` chooses the backgrounds that training never shows. `first` is open already.
    """
    check_named(config, env_fn)
    choose_renderer()
    if config.domain:  # Every reward of its tasks lies in [0, 1].
        members = _control_suite(config, config.domain, count, video, held_out)
        return Environments(members, reward_bound=float(action_repeat(config)))
    if config.env_workers and count > 1:
        if first is not None:
            first.close()
        spec = config.env and gymnasium.registry.get(config.env.rpartition(":")[2])
        return WorkerEnvironments(partial(_in_worker, config, env_fn, spec), count, config.seed)
    with ExitStack() as if_refused:
        opened = [open_env(config, env_fn) if first is None else first]
        if_refused.callback(opened[0].close)
        while len(opened) < count and not isinstance(opened[0], VectorEnv):
            opened.append(open_env(config, env_fn))
            if_refused.callback(opened[-1].close)
        envs = _side_by_side(opened, config)
        if_refused.pop_all()
    return envs


def _in_worker(config: Config, env_fn: EnvFunction | None, spec: Any) -> Environments:
    if spec and ":" not in str(config.env):  # The user's script may have registered it.
        gymnasium.registry.setdefault(spec.id, spec)
    return make_environments(config, 1, env_fn)


def _side_by_side(opened: list[Any], config: Config) -> Environments:
    if isinstance(first := opened[0], VectorEnv):
        return VectorEnvironments(first, config)
    if len({id(env.unwrapped) for env in opened}) < len(opened):
        raise UserError("with several envs, env_fn must make a new environment each time")
    senses = Senses.of(first.observation_space, config, can_render=first.render_mode == "rgb_array")
    members = [AgentEnv(env, partial(senses.read, render=env.render), config) for env in opened]
    return Environments(members, senses)


def survey(env: OwnEnv, config: Config) -> Config:
    """With what the defaults need to know of a user's environment."""
    envs = _side_by_side([env], replace(config, {"action_repeat": 1}))
    length = (env.spec and env.spec.max_episode_steps) or _episode_length(envs)
    facts: dict[str, Any] = {
        "pinned.episode_steps": min(length, config.time_limit),
        "pinned.steps_per_second": simulated_rate(env),
    }
    if isinstance(env, VectorEnv):
        facts |= {"envs": config.envs or len(envs), "action_repeat": config.action_repeat or 1}
    return replace(config, facts)


def _episode_length(envs: Environments) -> int:
    """Under the neutral action. An episode that ends in a terminal state might have lasted long."""
    envs.reset(0, seed=0)
    for env_steps in range(1, SURVEY_STEPS + 1):
        outcome = envs.step({0: np.zeros(envs.spec.actions.size)})[0]
        if outcome.over:
            return LONG_EPISODE if outcome.terminal else env_steps
    return LONG_EPISODE


def as_gymnasium(envs: Environments) -> AnyEnv:
    """The one member. Where it has one part, its observation is that part's array."""
    if not envs.members:
        envs.close()
        raise UserError("env_fn made a vector environment; here it must make a single one")
    (member,), (part, *others) = envs.members, envs.spec.parts
    if others:
        return member
    assert isinstance(member.observation_space, gymnasium.spaces.Dict)
    return gymnasium.wrappers.TransformObservation(
        member, itemgetter(part), member.observation_space[part]
    )


def announce_import(config: Config) -> None:
    """Call before making the environments of a stored run."""
    wrappers = (split_wrapper(each)[0] for each in config.env_wrappers)
    for module in plugins.modules_of([config.env or "", *wrappers]):
        plugins.announce(module)


def why_no_video(envs: Environments, config: Config) -> str | None:
    if config.domain and choose_renderer() == "off":
        return "no OpenGL back end works here (see `worldagent doctor`)"
    if not envs.can_render:
        return 'the environment\'s render_mode is not "rgb_array"'
    try:
        envs.reset(0, seed=0)
        envs.render()
        envs.abandon()
    except Exception as error:  # Renderers fail in their own ways, and training needs no video.
        return first_line(error)
    return None


def require_video(envs: Environments, config: Config) -> None:
    if reason := why_no_video(envs, config):
        raise UserError(f"cannot record a video: {reason}")


def _control_suite(
    config: Config, domain: str, count: int, video: Picture, held_out: bool
) -> list[AgentEnv]:
    if not find_spec("dm_control"):  # pyproject.toml says why pip leaves it out.
        raise UserError("this task needs dm_control; run: pip install --no-deps dm_control")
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
        return AgentEnv(env, partial(env.read, picture if has_pixels else None), config)

    first = make(None)
    return [first, *(make(first.unwrapped) for _ in range(count - 1))]
