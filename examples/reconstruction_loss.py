"""A loss of your own: small frames, drawn again from the latent. own_parts.yaml selects it."""

from typing import Any

from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d

import worldagent

SIDE = 16


class Reconstruction(worldagent.LatentLoss):
    """The share of the thumbnails' variance that a small decoder leaves unexplained."""

    weight = 3.0  # or a schedule, such as "linear(3, 0, 1e5)"

    def __init__(self, spec: Any, latent_size: int, config: worldagent.Config) -> None:
        super().__init__(spec, latent_size, config)
        outputs = spec.stack * SIDE * SIDE
        self.decoder = nn.Sequential(
            nn.Linear(latent_size, 128), nn.ReLU(), nn.Linear(128, outputs)
        )

    def forward(self, latent: Tensor, encoded: Any, batch: Any) -> Tensor:
        grey = batch.obs["image"].float().mean(-1)
        thumbnails = adaptive_avg_pool2d(grey, SIDE).flatten(1)
        # Without the batch's mean, a still background costs the latent nothing.
        centred = thumbnails - thumbnails.mean(0)
        target = centred / centred.std().clamp(min=1)
        return (self.decoder(latent).float() - target).square().mean()
