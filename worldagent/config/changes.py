"""What a resumed run may change."""

from typing import Any

from worldagent.config.resolve import resolve, step_unit
from worldagent.config.schema import Config
from worldagent.config.settings import differences, replace
from worldagent.errors import UserError

# These change when a run stops, how it is watched and where it runs, but not what it learns.
ADJUSTABLE = (
    "steps", "minutes", "device", "threads", "eval.", "log.", "checkpoint.", "runtime.",
    "distraction.backgrounds", "env_workers", "pinned.changes",
)  # fmt: skip
# These change what it learns, and leave its networks' shapes and its replay as they are.
TUNABLE = (
    "training.batch_size", "training.update_every", "training.min_update_gap", "training.tau",
    "training.critic_updates", "training.learning_rate", "explore.noise", "explore.policy",
    "augment.", "pixels.shift", "replay.recency", "replay.prefill_share", "encoder.club_weight",
    "encoder.critic_gradient", "encoder.past_action_weight", "model.weight", "model.horizon",
    "sac.discount", "sac.n_step", "sac.target_entropy", "imagination.", "offline.", "planner.",
    "diffusion.execute", "transfer.freeze", "model.contrastive_weight", "model.permuted",
    "encoder.view_club_weight", "sac.batch_size", "explore.restart_after",
)  # fmt: skip

Changes = dict[str, tuple[Any, Any]]


def learning_changes(stored: Config, wanted: Config) -> Changes:
    changed = differences(resolve(stored), resolve(wanted))
    return {name: each for name, each in changed.items() if not name.startswith(ADJUSTABLE)}


def spelled(changes: Changes) -> str:
    return "; ".join(
        f"{name} is {old} in the run, not {new}" for name, (old, new) in changes.items()
    )


def check_resumable(stored: Config, wanted: Config) -> None:
    changes = learning_changes(stored, wanted)
    if fixed := {name: each for name, each in changes.items() if not name.startswith(TUNABLE)}:
        raise UserError(f"a resumed run cannot change these settings: {spelled(fixed)}")
    before, after = _switched_on(stored), _switched_on(wanted)
    if switched := {name: changes[name] for name in before if before[name] != after[name]}:
        raise UserError(f"a resumed run cannot switch a loss on or off: {spelled(switched)}")


def _switched_on(config: Config) -> dict[str, bool]:
    return {
        "encoder.past_action_weight": bool(config.encoder.past_action_weight),
        "model.weight": bool(config.model.weight),
        "imagination.weight": config.imagination.enabled,
    }


def with_changes_on_record(stored: Config, wanted: Config, steps: int) -> Config:
    entries = [
        f"{name} from {old} to {new} at {steps:,} {step_unit(wanted)}"
        for name, (old, new) in learning_changes(stored, wanted).items()
    ]
    return replace(wanted, {"pinned.changes": [*stored.pinned.changes, *entries]})
