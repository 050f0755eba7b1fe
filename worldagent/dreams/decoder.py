"""A small decoder from latents to pictures, fitted on demand. It teaches the agent nothing."""

import torch
from torch import Tensor, nn
from tqdm import trange

from worldagent.dreams.episodes import PICTURE_SIZE
from worldagent.models.layers import hidden_layers

BATCH_SIZE = 32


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
