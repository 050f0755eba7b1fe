"""Defaults that depend on the task or on other settings."""

import math

from worldagent.config.merge import replace
from worldagent.config.protocols import PUBLISHED, TUNED, Protocol
from worldagent.config.schedule import Schedule, extremes
from worldagent.config.schema import Config

DEFAULT_STEPS = 500_000
DEFAULT_UPDATES = 5000
TUNED_DISCOUNT = 0.97
PUBLISHED_DISCOUNT = 0.99


def task_name(config: Config) -> str:
    unnamed = "recorded" if config.data else "custom"
    return f"{config.domain}-{config.task}" if config.domain else config.env or unnamed


def step_unit(config: Config) -> str:
    """What budgets, intervals and schedules count."""
    return "generations" if config.search.source else "updates" if config.data else "steps"


def _protocol(config: Config) -> Protocol:
    if not config.domain:
        return Protocol(action_repeat=1)
    # Episodes that do not say how they were recorded did not come from the tuned protocol.
    recorded = config.data or config.replay.prefill
    table = TUNED if config.protocol == "tuned" and not recorded else PUBLISHED
    return table.get(task_name(config)) or table.get(config.domain, Protocol())


def action_repeat(config: Config) -> int:
    return config.action_repeat or _protocol(config).action_repeat


def agent_steps_per_update(config: Config) -> int:
    shortest = math.ceil(config.training.min_update_gap / action_repeat(config))
    return max(config.training.update_every, shortest)


def discount(config: Config) -> Schedule:
    if config.sac.discount is not None:
        return config.sac.discount
    if config.protocol == "published":
        return PUBLISHED_DISCOUNT
    if config.domain and not config.data:
        return TUNED_DISCOUNT
    # Offline, a domain only says where to evaluate, which must not change what is learned.
    return discount_by_repeat(config.action_repeat or 1)


def discount_by_repeat(repeat: int) -> float:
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


def render_size(config: Config) -> int:
    return config.pixels.render_size or config.pixels.size * config.pixels.supersample


def resolve(config: Config) -> Config:
    """Write down these defaults, so that a stored config does not depend on them."""
    filled = {
        "action_repeat": action_repeat(config),
        "sac.discount": discount(config),
        "pixels.zoom": zoom(config),
    }
    if config.domain:
        filled["pixels.camera"] = camera(config)
    if config.steps is None and config.minutes is None:
        filled["steps"] = DEFAULT_UPDATES if config.data else DEFAULT_STEPS
    return replace(config, filled)
