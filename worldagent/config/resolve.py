"""Every default that the schema cannot state, because it follows from something else.

`inherit` lays them over the schema's own, and later ones win: those for learning from data, the
initial run's settings, what the user chose, and what the data says. The task's protocol, or what a
survey found of a user's environment, fills in what is then still unset.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from worldagent.config.inherited import Recorded, Values, from_initial, from_recorded
from worldagent.config.schedule import Schedule, extremes
from worldagent.config.schema import Config
from worldagent.config.settings import Settings, given_values, labelled, replace, validate
from worldagent.errors import notify


class TaskProtocol(NamedTuple):
    action_repeat: int = 4
    camera: int = 0
    zoom: float = 1.0


# By domain or by domain-task. Those that are not listed take the defaults above.
PUBLISHED = {
    "cartpole": TaskProtocol(action_repeat=8),
    "finger": TaskProtocol(action_repeat=2),
    "quadruped": TaskProtocol(camera=2),
    "walker": TaskProtocol(action_repeat=2),
}
# No zoom may cut off what the reward depends on.
TUNED = PUBLISHED | {
    "cartpole": TaskProtocol(action_repeat=8, camera=1, zoom=0.75),
    "finger": TaskProtocol(action_repeat=1),
    "finger-spin": TaskProtocol(action_repeat=1, zoom=1.2),
    "reacher": TaskProtocol(action_repeat=8, zoom=1.2),
    "walker": TaskProtocol(),
}
TUNED_DISCOUNT = 0.95
PUBLISHED_DISCOUNT = 0.99
ONLINE_UPDATES = 30_000  # over which the learning rate falls
OFFLINE_UPDATES = 5000
# Ten times any action repeat above divides 400, so round numbers of env steps are met exactly.
CONTROL_SUITE_ENVS = 10
RESTARTED_SHARE = 0.7
RANDOM_AGENT_STEPS = 1000
EVAL_EVERY = 50_000

LONG_EPISODE = 1000  # env steps, assumed where the length is not known
# From pixels, less time than this between frames shows too little motion.
SECONDS_PER_FRAME = 0.04
MAX_OWN_REPEAT = 4
MIN_DECISIONS = 100  # that a repeat leaves to an episode


class ByEpisode(NamedTuple):
    """A default in proportion to an episode's agent steps, within bounds."""

    factor: float
    least: int
    most: int

    def of(self, config: Config) -> int:
        agent_steps = (config.pinned.episode_steps or LONG_EPISODE) / action_repeat(config)
        return min(max(round(self.factor * agent_steps), self.least), self.most)


HORIZON = ByEpisode(0.2, 20, 100)  # 1 / (1 - discount), after TD-MPC2's rule
RANDOM_START = ByEpisode(2, 500, 1000)
UPDATES = {"state": ByEpisode(40, 4000, 40_000), "pixels": ByEpisode(120, 8000, 30_000)}

# Offline, intervals and schedules count updates.
OFFLINE_DEFAULTS = {
    "eval.every": 2500,
    "log.every": 100,
    "checkpoint.every": 1000,
    "training.learning_rate": "exponential(1.5e-3, 2e-4, 5e3)",
    "training.batch_size": 64,
    "training.critic_updates": 1,
    "imagination.weight": 0.5,
    "pixels.shift_chance": 1.0,
    "model.weight": 1.0,
}
PREFILL_DEFAULTS = {"explore.random_agent_steps": 0}

SEARCH_MINUTES = 3
SEARCH_DEFAULTS = {
    "model": {"search.population": 256, "eval.every": 2000, "log.every": 50},
    "environment": {"search.population": 24, "eval.every": 5, "log.every": 1, "threads": 1},
}


def inherit(
    config: Config,
    initial: Config | None = None,
    recorded: Recorded | None = None,
    say: Callable[[str], None] = notify,
) -> Config:
    """With the settings that were left to its sources."""
    values: Values = dict(
        OFFLINE_DEFAULTS if config.data else PREFILL_DEFAULTS if config.replay.prefill else {}
    )
    if initial:
        values |= from_initial(config, initial)
        if shift(initial) == shift(replace(initial, {"pixels.shift": None})):
            values.pop("pixels.shift", None)  # It was the usual one for that kind of task.
    values |= given_values(config)
    asked_protocol = values.get("protocol", Config().protocol)
    if recorded:
        values |= from_recorded(config, recorded, values, say)
    config = replace(Config(logdir=config.logdir), values)
    if config.protocol == asked_protocol:
        return config
    # How data is assumed to be filmed says nothing of how to learn from it.
    return replace(
        config, {"sac.discount": discount(replace(config, {"protocol": asked_protocol}))}
    )


def resolve(config: Config) -> Config:
    """Write all defaults down, so that no stored config depends on them. Twice is as once."""
    config = inherit(config)
    filled = {
        "action_repeat": action_repeat(config),
        "envs": env_count(config),
        "steps": step_budget(config),
        "explore.random_agent_steps": random_agent_steps(config),
        "eval.every": eval_every(config),
        "sac.discount": discount(config),
        "pixels.zoom": zoom(config),
        "pixels.shift": shift(config),
    }
    if config.domain:
        filled["pixels.camera"] = camera(config)
    return replace(config, filled)


def resolve_search(source: Config, run: str, flags: Settings) -> Config:
    """The source's settings, without its budgets and its way of acting."""
    asked = validate(flags)
    fresh: Values = {f"search.{name}": each for name, each in asked.search}
    fresh |= {"search.source": run, "steps": None, "threads": None}
    fresh |= {"minutes": None if asked.steps else SEARCH_MINUTES}
    fresh |= {"eval.policy": "actor", "explore.policy": "actor", "checkpoint.keep_at": ()}
    given = {name: each for name, each in flags.items() if each.value is not None}
    return validate(
        labelled(fresh | SEARCH_DEFAULTS[asked.search.scorer], "search") | given, source
    )


def task_name(config: Config) -> str:
    unnamed = "recorded" if config.data else "custom"
    return f"{config.domain}-{config.task}" if config.domain else config.env or unnamed


def step_unit(config: Config) -> str:
    """What budgets, intervals and schedules count."""
    return "generations" if config.search.source else "updates" if config.data else "steps"


def _protocol(config: Config) -> TaskProtocol:
    if not config.domain:
        return TaskProtocol(action_repeat=1)
    table = TUNED if config.protocol == "tuned" else PUBLISHED
    return table.get(task_name(config)) or table.get(config.domain, TaskProtocol())


def env_count(config: Config) -> int:
    """Instances of a user's environment may share one simulator, so more must be asked for."""
    return config.envs or (CONTROL_SUITE_ENVS if config.domain else 1)


def eval_env_count(config: Config) -> int:
    """One rule for all commands, since a batch of another size rounds differently."""
    return min(env_count(config), config.eval.episodes)


def action_repeat(config: Config) -> int:
    pinned = config.pinned
    if config.action_repeat or not (is_surveyed(config) and config.observation == "pixels"):
        return config.action_repeat or _protocol(config).action_repeat
    by_pace = round(SECONDS_PER_FRAME * (pinned.steps_per_second or 0))
    return max(1, min(by_pace, MAX_OWN_REPEAT, (pinned.episode_steps or 0) // MIN_DECISIONS))


def is_surveyed(config: Config) -> bool:
    return bool(config.pinned.episode_steps) and not (config.domain or config.data)


def random_agent_steps(config: Config) -> int:
    if config.explore.random_agent_steps is not None:
        return config.explore.random_agent_steps
    return RANDOM_START.of(config) if is_surveyed(config) else RANDOM_AGENT_STEPS


def restarted_envs(config: Config) -> int:
    """Those with short episodes. The others show the later parts, and give the logged returns."""
    is_tuned = config.domain and config.protocol == "tuned"
    return int(RESTARTED_SHARE * env_count(config)) if is_tuned else 0


def eval_every(config: Config) -> int:
    return config.eval.every or (_usual_steps(config) // 10 if is_surveyed(config) else EVAL_EVERY)


def agent_steps_per_update(config: Config) -> int:
    shortest = math.ceil(config.training.min_update_gap / action_repeat(config))
    return max(config.training.update_every, shortest)


def step_budget(config: Config) -> int | None:
    if config.steps or config.minutes:
        return config.steps
    return OFFLINE_UPDATES if config.data else _usual_steps(config)


def _usual_steps(config: Config) -> int:
    updates = UPDATES[config.observation].of(config) if is_surveyed(config) else ONLINE_UPDATES
    return updates * agent_steps_per_update(config) * action_repeat(config)


def discount(config: Config) -> Schedule:
    if config.sac.discount is not None:
        return config.sac.discount
    if config.protocol == "published":
        return PUBLISHED_DISCOUNT
    if config.domain and not config.data:
        return TUNED_DISCOUNT
    if is_surveyed(config):
        return round(1 - 1 / HORIZON.of(config), 4)
    # Offline, a domain only says where to evaluate, which must not change what is learned.
    repeat = config.action_repeat or 1
    return 0.99 if repeat < 4 else 0.985 if repeat < 8 else 0.97


def largest_discount(config: Config) -> float:
    return extremes(discount(config))[1]


def camera(config: Config) -> int:
    return _protocol(config).camera if config.pixels.camera is None else config.pixels.camera


def zoom(config: Config) -> float:
    if config.pixels.zoom:
        return config.pixels.zoom
    protocol = _protocol(config)
    if camera(config) != protocol.camera:
        return 1.0  # The protocol's zoom was fitted to its own camera.
    camera_moves = config.distract != "none" and "camera" in config.distraction.kinds
    return min(protocol.zoom, 1.0) if camera_moves else protocol.zoom


def shift(config: Config) -> int:
    """Shifts hide fine positions, and nothing says that an unknown task can do without them."""
    if config.pixels.shift is not None:
        return config.pixels.shift
    return 0 if is_surveyed(config) else 1


def render_size(config: Config) -> int:
    return config.pixels.render_size or config.pixels.size * config.pixels.supersample
