"""Refuses a flag that the run would ignore. A file may hold any setting, as a stored one does."""

from worldagent.config.merge import Settings
from worldagent.config.schema import Config
from worldagent.errors import UserError


def check_flags_act(config: Config, flags: Settings) -> None:
    on_states = config.observation == "state"
    rules = [
        (
            bool(config.env),
            ("pixels.rendering", "pixels.supersample", "pixels.camera"),
            "on Gymnasium envs",
        ),
        (bool(config.domain), ("pixels.source",), "on dm_control tasks"),
        (on_states, ("pixels.", "encoder."), "when learning from states"),
        (
            not config.imagination.enabled,
            ("imagination.horizon", "imagination.trace_decay"),
            "without imagination",
        ),
        (config.model.coarse_stride == 1, ("model.coarse_size",), "without model.coarse_stride"),
    ]
    for name, (_, flag) in flags.items():
        if name == "pixels.camera" and config.domain:
            continue  # It films the videos too.
        for applies, prefixes, reason in rules:
            if applies and name.startswith(prefixes):
                raise UserError(f"{flag} has no effect {reason}; leave it out")
