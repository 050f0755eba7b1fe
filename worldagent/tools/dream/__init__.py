"""Films a run's world model beside the truth, on episodes that neither it nor the decoder saw."""

from contextlib import closing
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor, nn
from tqdm import trange

from worldagent.envs.make import require_video
from worldagent.errors import UserError
from worldagent.nets.layers import hidden_layers
from worldagent.runs.video import write_video
from worldagent.seeds import derive_seed
from worldagent.tools.dream.measures import (
    PICTURE_SIZE,
    Episode,
    HorizonError,
    Rollouts,
    error_at,
    probe_latents,
    record_episode,
    roll_out,
)
from worldagent.training.evaluation import MAX_VIDEO_FRAMES
from worldagent.training.trained import TrainedAgent
from worldagent.types import Picture

REPORTED_HORIZONS = {1, 2, 3, 5, 10}

BATCH_SIZE = 32
PANEL = 256
CAPTION = 48


def dream(
    agent: TrainedAgent, video: Path, episodes: int, horizon: int, decoder_updates: int
) -> str:
    """Write the video and return the figures as text."""
    config, networks = agent.config, agent.require_model()
    torch.manual_seed(derive_seed(config.seed, "decoder"))
    policy = agent.policy(explore=True)
    with closing(agent.make_environments(Picture(2 * PICTURE_SIZE, plain=True))) as envs:
        require_video(envs, config)
        seeds = (derive_seed(config.seed, "dream episode", index) for index in range(episodes))
        recorded = [record_episode(envs, policy, networks, seed) for seed in seeds]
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
    write_video(video, film_dreams(shown, rollouts, decoder), envs.fps)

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


class Decoder(nn.Module):
    """Draws the difference from the mean picture."""

    def __init__(self, latent_size: int, mean_picture: Tensor) -> None:
        super().__init__()
        side, colours = PICTURE_SIZE // 8, mean_picture.shape[-1]
        self.mean_picture = mean_picture
        self.layers = nn.Sequential(
            hidden_layers(latent_size, 256, 256),
            nn.Linear(256, 32 * side * side),
            nn.ReLU(),
            nn.Unflatten(1, (32, side, side)),
            nn.Conv2d(32, 4 * 32, 3, padding=1),
            nn.PixelShuffle(2),
            nn.ReLU(),
            nn.Conv2d(32, 16 * colours, 3, padding=1),
            nn.PixelShuffle(4),
        )

    def forward(self, latent: Tensor) -> Tensor:
        """[B, Z] to floats from 0 to 255, [B, size, size, C]."""
        return self.mean_picture + 64 * self.layers(latent).permute(0, 2, 3, 1)

    @torch.no_grad()
    def draw(self, latent: Tensor) -> Tensor:
        return self(latent).round().clamp(0, 255).to(torch.uint8)


def fit_decoder(latents: Tensor, pictures: Tensor, updates: int) -> Decoder:
    decoder = Decoder(latents.shape[-1], pictures.mean(0, dtype=torch.float32))
    optimiser = torch.optim.Adam(decoder.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=updates + 1)
    for _ in trange(updates, desc="Fitting the decoder", leave=False, disable=None):
        chosen = torch.randint(len(latents), [BATCH_SIZE])
        optimiser.zero_grad()
        (decoder(latents[chosen]) - pictures[chosen]).square().mean().backward()
        optimiser.step()
        schedule.step()
    return decoder


def film_dreams(episode: Episode, rollouts: Rollouts, decoder: Decoder) -> list[np.ndarray]:
    """Each dream runs its full length open loop; the next starts again from the truth.

    The middle panel decodes the true latent, to tell the decoder's faults from the model's.
    """
    horizon = len(rollouts.latent)
    frames = []
    for index in range(0, min(len(rollouts.start), MAX_VIDEO_FRAMES), horizon):
        start = int(rollouts.start[index])
        decoded = decoder.draw(episode.latent[start + 1 : start + horizon + 1])
        dreamt = decoder.draw(rollouts.latent[:, index])
        for ahead in range(horizon):
            true_reward, reward = episode.reward[start + ahead], rollouts.reward[ahead, index]
            panels = {
                f"Truth\nreward {true_reward:.2f}": episode.picture[start + ahead + 1],
                "True latent, decoded": decoded[ahead],
                f"Dream, {ahead + 1} of {horizon} steps open loop\nreward {reward:.2f}": dreamt[
                    ahead
                ],
            }
            frames.append(_side_by_side(panels))
    return frames


def _side_by_side(panels: dict[str, Tensor]) -> np.ndarray:
    canvas = Image.new("RGB", (PANEL * len(panels), PANEL + CAPTION))
    font = ImageFont.load_default(15)
    for column, (caption, pixels) in enumerate(panels.items()):
        picture = Image.fromarray(pixels.squeeze(-1).contiguous().numpy())
        canvas.paste(picture.resize((PANEL - 2, PANEL)), (column * PANEL + 1, CAPTION))
        ImageDraw.Draw(canvas).text((column * PANEL + 8, 5), caption, font=font)
    return np.asarray(canvas)
