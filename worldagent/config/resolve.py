"""Defaults that depend on the task or on other settings."""

from worldagent.config.merge import replace
from worldagent.config.schedule import Schedule
from worldagent.config.schema import Config

DEFAULT_STEPS = 500_000
DEFAULT_UPDATES = 5000
_ACTION_REPEATS = {"cartpole": 8, "walker": 2, "finger": 2}


def task_name(config: Config) -> str:
    unnamed = "recorded" if config.data else "custom"
    return f"{config.domain}-{config.task}" if config.domain else config.env or unnamed


def step_unit(config: Config) -> str:
    """What budgets, intervals and schedules count."""
    return "generations" if config.search.source else "updates" if config.data else "steps"


def action_repeat(config: Config) -> int:
    usual = _ACTION_REPEATS.get(config.domain, 4) if config.domain else 1
    return config.action_repeat or usual


def discount(config: Config) -> Schedule:
    repeat = action_repeat(config)
    usual = 0.99 if repeat < 4 else 0.985 if repeat < 8 else 0.97
    return usual if config.sac.discount is None else config.sac.discount


def camera(config: Config) -> int:
    usual = 2 if config.domain == "quadruped" else 0
    return usual if config.pixels.camera is None else config.pixels.camera


def render_size(config: Config) -> int:
    return config.pixels.render_size or config.pixels.size * config.pixels.supersample


def resolve(config: Config) -> Config:
    """Write down these defaults, so that a stored config does not depend on them."""
    filled = {"action_repeat": action_repeat(config), "sac.discount": discount(config)}
    if config.domain:
        filled["pixels.camera"] = camera(config)
    if config.steps is None and config.minutes is None:
        filled["steps"] = DEFAULT_UPDATES if config.data else DEFAULT_STEPS
    return replace(config, filled)
