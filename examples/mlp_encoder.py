"""An encoder of your own: an MLP on the grey frames. own_parts.yaml selects it."""

import math

from torch import Tensor, nn

import worldagent


class MlpEncoder(worldagent.ImageEncoder):
    def __init__(self, shape: tuple[int, ...], latent_size: int, config: worldagent.Config) -> None:
        super().__init__(shape, latent_size, config)
        width = config.encoder.hidden_size
        self.layers = nn.Sequential(
            nn.Linear(math.prod(shape[:3]), width),
            nn.LayerNorm(width),
            nn.ReLU(),
            nn.Linear(width, 2 * latent_size),
        )

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """From [B, stack, height, width, colours] to the latent's mean and log std."""
        grey = frames.float().mean(-1).flatten(1) / 255
        return self.gaussian(self.layers(grey - grey.mean(1, keepdim=True)))
