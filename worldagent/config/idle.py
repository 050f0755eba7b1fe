"""Settings that a run would ignore. Such a flag is refused, but a file may hold any."""

from collections.abc import Sequence

from worldagent.config.resolve import OFFLINE_DEFAULTS, restarted_envs
from worldagent.config.schema import Config
from worldagent.config.settings import Settings, given_values
from worldagent.errors import UserError

_CAMERA = ("pixels.camera", "pixels.zoom")
_ONLINE_ONLY = (
    "explore.", "replay.capacity", "replay.recency", "training.update_every",
    "training.min_update_gap", "eval.same_env",
)  # fmt: skip
_REINFORCEMENT_ONLY = (
    "model.", "sac.", "imagination.", "offline.", "planner.", "encoder.critic_gradient",
    "training.critic_updates",
)  # fmt: skip


def check_flags_act(configs: Sequence[Config], flags: Settings) -> None:
    """In a sweep it is enough that a flag acts on one run."""
    for name, flag in flags.items():
        if all(reasons := [_why_idle(config, name) for config in configs]):
            raise UserError(f"{flag.origin}: {name} has no effect {reasons[0]}; leave it out")


def idle_settings(config: Config) -> list[str]:
    """Those that have no effect, though they differ from their fixed default."""
    defaults = given_values(Config())
    return [
        name
        for name, value in given_values(config).items()
        if defaults.get(name, value) != value
        and not (config.data and name in (*OFFLINE_DEFAULTS, "replay.capacity"))
        and _why_idle(config, name)
    ]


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
        (
            bool(config.domain),
            ("pixels.source", "env_workers", "eval.same_env"),
            "on dm_control tasks",
        ),
        (
            not restarted_envs(config),
            ("explore.restart_after",),
            "except under dm_control's tuned protocol, with envs of 2 or more",
        ),
        ((config.envs or 1) == 1, ("env_workers",), "unless envs is 2 or more"),
        (
            on_states,
            ("pixels.", "augment.", "encoder."),
            "when learning from states",
        ),
        (
            not config.imagination.enabled,
            ("imagination.horizon", "offline.penalty"),
            "without imagination",
        ),
        (
            not config.model.contrastive_weight or config.model.horizon == 1,
            ("model.permuted",),
            "without model.contrastive_weight and a model.horizon of 2 or more",
        ),
        (not config.augment.overlay, ("encoder.view_club_weight",), "without augment.overlay"),
        (config.distract == "none", ("distraction.",), "without --distract"),
        (
            "background" not in config.distraction.kinds,
            ("distraction.backgrounds",),
            "unless distraction.kinds has background",
        ),
        (config.encoder.network != "plain", ("encoder.strides",), "on this encoder.network"),
        (bool(config.pixels.render_size), ("pixels.supersample",), "with pixels.render_size"),
        (bool(config.data), _ONLINE_ONLY, "when learning offline"),
        (
            bool(config.data) and not (config.domain or config.env),
            ("eval.video", "envs", "env_", *(() if config.imitates else ("eval.every",))),
            "without an environment",
        ),
        (not config.replay.prefill, ("replay.prefill_share",), "without --demonstrations"),
        (not config.init, ("transfer.load",), "without --init"),
        (not config.imitates, ("imitation.held_out",), "without imitation.head"),
        (not config.data, ("offline.",), "without --data"),
        (config.imitates, _REINFORCEMENT_ONLY, "with imitation.head"),
        (
            head != "diffusion" and ":" not in head,
            ("diffusion.",),
            "unless imitation.head is diffusion",
        ),
        (
            config.search.scorer != "model",
            ("search.horizon",),
            "when the environment scores",
        ),
    ]
    return next((why for applies, names, why in rules if applies and name.startswith(names)), None)
