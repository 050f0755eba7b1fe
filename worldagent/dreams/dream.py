"""Judges a run's world model on episodes that neither it nor the decoder has seen."""

from contextlib import closing
from pathlib import Path

import torch

from worldagent.dreams.decoder import fit_decoder
from worldagent.dreams.episodes import PICTURE_SIZE, Episode, record_episode
from worldagent.dreams.film import film
from worldagent.dreams.probe import probe_latents
from worldagent.dreams.rollouts import HorizonError, error_at, roll_out
from worldagent.envs.make import require_video
from worldagent.errors import UserError
from worldagent.runs.video import write_video
from worldagent.seeds import derive_seed
from worldagent.trained import TrainedAgent
from worldagent.types import Picture

REPORTED_HORIZONS = {1, 2, 3, 5, 10}


def dream(
    agent: TrainedAgent, video: Path, episodes: int, horizon: int, decoder_updates: int
) -> str:
    """Write the video and return the figures as text."""
    config, networks = agent.config, agent.require_model()
    torch.manual_seed(derive_seed(config.seed, "decoder"))
    policy = agent.policy(explore=True)
    with closing(agent.make_env(Picture(2 * PICTURE_SIZE, plain=True))) as env:
        require_video(env, config)
        seeds = (derive_seed(config.seed, "dream episode", index) for index in range(episodes))
        recorded = [record_episode(env, policy, networks, seed) for seed in seeds]
    held_out, fitted = recorded[::4], [each for index, each in enumerate(recorded) if index % 4]

    warmup = config.model.warmup
    horizon = min(horizon, max(len(episode.action) for episode in held_out) - warmup)
    if horizon < 1:
        raise UserError(f"the episodes are no longer than the model's warm-up of {warmup} steps")
    dreams = [
        (episode, roll_out(networks.transition, episode, horizon, warmup))
        for episode in held_out
        if len(episode.action) >= warmup + horizon
    ]
    shown, rollouts = dreams[0]
    rollouts = rollouts._replace(reward=networks.reward_scale.undo(rollouts.reward))
    latents, pictures = (
        torch.cat(column) for column in zip(*((e.latent, e.picture) for e in fitted), strict=True)
    )
    decoder = fit_decoder(latents, pictures, decoder_updates)
    write_video(video, film(shown, rollouts, decoder), env.metadata["render_fps"])

    horizons = sorted({horizon} | {each for each in REPORTED_HORIZONS if each < horizon})
    return _describe([error_at(each, dreams) for each in horizons], fitted, held_out)


def _describe(errors: list[HorizonError], fitted: list[Episode], held_out: list[Episode]) -> str:
    lines = [
        f"Open-loop latent error (mean squared) on {len(held_out)} held-out episodes",
        "agent steps     model  no change   ratio  within 1 std  within 2 std",
    ]
    for agent_steps, model, unchanged, one, two in errors:
        ratio = model / max(unchanged, 1e-12)
        lines.append(
            f"{agent_steps:11}{model:10.4f}{unchanged:11.4f}{ratio:8.2f}{one:14.0%}{two:14.0%}"
        )
    lines += [
        "A calibrated std covers 68% and 95%.",
        "",
        "Linear probe from the latent, held-out R^2",
    ]
    lines += [f"{name:>15}{score:7.2f}" for name, score in probe_latents(fitted, held_out).items()]
    return "\n".join(lines)
