"""What is checked and shown before a run begins."""

from worldagent.config.merge import differences
from worldagent.config.resolve import action_repeat, resolve, task_name
from worldagent.config.schema import Config
from worldagent.errors import UserError
from worldagent.machine.hardware import Hardware
from worldagent.runs.folder import RunFolder
from worldagent.training.memory import replay_bytes
from worldagent.types import EnvSpec

# These change when a run stops, how it is watched and where it runs, but not what it learns from.
ADJUSTABLE = ("steps", "minutes", "device", "threads", "eval", "log", "checkpoint", "runtime")
MOVABLE = ("distraction.backgrounds",)


def check_resumable(stored: Config, wanted: Config) -> None:
    fixed = [
        f"{name} is {old} in the run, not {new}"
        for name, (old, new) in differences(resolve(stored), resolve(wanted)).items()
        if name.partition(".")[0] not in ADJUSTABLE and name not in MOVABLE
    ]
    if fixed:
        raise UserError(f"a resumed run cannot change these settings: {'; '.join(fixed)}")


def _agent_name(config: Config) -> str:
    if config.imitates:
        return f"imitation, {config.imitation.head} head"
    name = "offline SAC" if config.data else "SAC"
    return name + (" with imagination" if config.imagination.enabled else "")


def first_screen(
    config: Config, spec: EnvSpec, hardware: Hardware, renderer: str, folder: RunFolder
) -> str:
    shape = " x ".join(map(str, spec.observation_shape))
    budgets = (
        [f"{config.steps:,} {'updates' if config.data else 'env steps'}"] if config.steps else []
    )
    budgets += [f"{config.minutes:g} minutes"] if config.minutes else []
    rendering = (
        f", {config.pixels.rendering} rendering" if config.domain and spec.has_pixels else ""
    )
    if config.distract != "none":
        rendering += f", {config.distract} distractions ({', '.join(config.distraction.kinds)})"
    gigabytes = replay_bytes(config, spec) / 1e9
    lines = {
        "task": f"{task_name(config)}, {config.observation} {shape}, "
        f"action repeat {action_repeat(config)}, seed {config.seed}",
        "agent": _agent_name(config),
        "budget": " or ".join(budgets),
        "device": f"{hardware.device}, threads: {hardware.threads}",
        "precision": hardware.precision,
        "renderer": renderer + rendering,
        "replay": f"{config.replay.capacity:,} agent steps, {gigabytes:.2f} GB when full",
        "run folder": str(folder.path),
    }
    return "\n".join(f"{name:<11}{text}" for name, text in lines.items())
