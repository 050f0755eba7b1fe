"""The first screen: what a run will learn from, with which defaults, and on what."""

from worldagent.config.idle import idle_settings
from worldagent.config.resolve import (
    action_repeat,
    discount,
    eval_every,
    is_surveyed,
    random_agent_steps,
    task_name,
)
from worldagent.config.schema import Config
from worldagent.machine import Hardware
from worldagent.runs.folder import RunFolder
from worldagent.training.memory import replay_bytes
from worldagent.training.sources import Sources


def first_screen(config: Config, sources: Sources, hardware: Hardware, folder: RunFolder) -> str:
    envs, senses = sources.envs, sources.eval_envs and sources.eval_envs.senses
    origins = senses.sources if senses else {}
    parts = [
        f"{name} {' x '.join(map(str, shape))}" + (f" from {origins[name]}" if origins else "")
        for name, shape in sources.spec.parts.items()
    ]
    agent = "SAC" if envs else "offline SAC"
    agent += " with imagination" if config.imagination.enabled else ""
    agent += f", remembering over {config.model.recall} steps" if config.remembers else ""
    agent += f", {len(envs)} environments" if envs and len(envs) > 1 else ""
    budgets = [f"{config.steps:,} {'env steps' if envs else 'updates'}"] if config.steps else []
    budgets += [f"{config.minutes:g} minutes"] if config.minutes else []
    renderer = sources.renderer
    if config.domain and sources.spec.images:
        renderer += f", {config.pixels.rendering} rendering"
    if config.distract != "none":
        renderer += f", {config.distract} distractions ({', '.join(config.distraction.kinds)})"
    gigabytes = replay_bytes(config, sources.spec) / 1e9
    lines = {
        "task": f"{task_name(config)}, action repeat {action_repeat(config)}, seed {config.seed}",
        "sees": "; ".join(parts),
        "leaves out": ", ".join(senses.left_out) if senses else "",
        "acts by": str(sources.spec.actions) + _recorded_bounds(config),
        "episodes": _episodes(config) if is_surveyed(config) else "",
        "agent": f"imitation, {config.imitation.head} head" if config.imitates else agent,
        "budget": " or ".join(budgets),
        "evaluation": _evaluation(config, sources) if envs else "",
        "device": f"{hardware.device}, threads: {hardware.threads}",
        "precision": hardware.precision,
        "renderer": renderer,
        "replay": f"{config.replay.capacity:,} agent steps, {gigabytes:.2f} GB when full",
        "no effect": ", ".join(idle_settings(config)),
        "run folder": str(folder.path),
    }
    return "\n".join(f"{name:<11}{text}" for name, text in lines.items() if text)


def _recorded_bounds(config: Config) -> str:
    bounds = config.pinned.action_bounds
    return f", within the data's range of {min(bounds):.4g} to {max(bounds):.4g}" if bounds else ""


def _episodes(config: Config) -> str:
    return (
        f"taken to last {config.pinned.episode_steps:,} env steps; discount {discount(config)}, "
        f"warm-up of {random_agent_steps(config):,} agent steps"
    )


def _evaluation(config: Config, sources: Sources) -> str:
    where = ", on the training environment" if sources.envs is sources.eval_envs else ""
    return f"{config.eval.episodes:,} episodes every {eval_every(config):,} env steps{where}"
