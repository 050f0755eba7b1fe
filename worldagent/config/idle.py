"""Refuses a flag that the run would ignore. A file may hold any setting, as a stored one does."""

from collections.abc import Sequence

from worldagent.config.merge import Settings
from worldagent.config.schema import Config
from worldagent.errors import UserError

_CAMERA = ("pixels.camera", "pixels.zoom")
_ONLINE_ONLY = (
    "explore.", "replay.capacity", "training.update_every", "training.min_update_gap",
)  # fmt: skip
_REINFORCEMENT_ONLY = (
    "model.", "sac.", "imagination.", "offline.", "planner.", "encoder.critic_gradient",
)  # fmt: skip


def check_flags_act(configs: Sequence[Config], flags: Settings) -> None:
    """In a sweep it is enough that a flag acts on one run."""
    for name, flag in flags.items():
        if all(reasons := [_why_idle(config, name) for config in configs]):
            raise UserError(f"{flag.origin}: {name} has no effect {reasons[0]}; leave it out")


def _why_idle(config: Config, name: str) -> str | None:
    if name in _CAMERA and config.domain:
        return None  # It films the videos too.
    on_states, head = config.observation == "state", config.imitation.head
    rules = [
        (
            bool(config.env),
            ("protocol", "pixels.rendering", "pixels.supersample", "pixels.render_size", *_CAMERA),
            "on Gymnasium envs",
        ),
        (bool(config.domain), ("pixels.source",), "on dm_control tasks"),
        (
            on_states,
            ("pixels.", "augment.", "encoder.", "offline.next_action_weight"),
            "when learning from states",
        ),
        (
            not config.imagination.enabled,
            ("imagination.horizon", "imagination.trace_decay"),
            "without imagination",
        ),
        (config.distract == "none", ("distraction.",), "without --distract"),
        (
            "background" not in config.distraction.kinds,
            ("distraction.backgrounds",),
            "unless distraction.kinds has background",
        ),
        (config.encoder.network != "plain", ("encoder.strides",), "on this encoder.network"),
        (config.model.coarse_stride == 1, ("model.coarse_size",), "without model.coarse_stride"),
        (bool(config.pixels.render_size), ("pixels.supersample",), "with pixels.render_size"),
        (bool(config.data), _ONLINE_ONLY, "when learning offline"),
        (
            bool(config.data) and not (config.domain or config.env),
            ("eval.every", "eval.video"),
            "without an environment",
        ),
        (not config.data, ("offline.",), "without --data"),
        (
            not config.imagination.enabled,
            ("offline.heads", "offline.penalty"),
            "without imagination",
        ),
        (config.imitates, _REINFORCEMENT_ONLY, "with imitation.head"),
        (head != "diffusion", ("diffusion.",), "unless imitation.head is diffusion"),
        (head != "mixture", ("imitation.components",), "unless imitation.head is mixture"),
        (head in ("none", "diffusion"), ("imitation.hidden_size",), "on this imitation.head"),
        (
            config.search.scorer != "model",
            ("search.horizon", "search.starts"),
            "when the environment scores",
        ),
    ]
    return next((why for applies, names, why in rules if applies and name.startswith(names)), None)
