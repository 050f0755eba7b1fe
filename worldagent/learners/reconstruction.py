"""Reconstructing small frames from the latent, so that it keeps the whole pose."""

from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d

from worldagent.learners.scheduled import Scheduled
from worldagent.models.layers import mlp
from worldagent.types import Batch, Gaussian, Metrics

FRAMES = 2  # The newest two show both pose and motion.
SIDE = 16
HIDDEN_SIZE = 128


class ReconstructionLoss(nn.Module):
    """The share of the thumbnails' variance that a small decoder leaves unexplained."""

    def __init__(self, latent_size: int, stack: int, weight: float) -> None:
        super().__init__()
        self.weight = weight
        self.decoder = mlp(latent_size, HIDDEN_SIZE, min(stack, FRAMES) * SIDE * SIDE)

    def forward(
        self, encoded: Gaussian, latent: Tensor, batch: Batch, scheduled: Scheduled
    ) -> tuple[Tensor, Metrics]:
        loss = (self.decoder(latent).float() - standardised_thumbnails(batch.obs)).square().mean()
        return self.weight * loss, {"loss/reconstruction": loss}


def standardised_thumbnails(obs: Tensor) -> Tensor:
    """uint8 [B, stack, H, W, C] to [B, N], in the colour that varies most over the batch.

    The batch's mean is removed and its variance made 1. So a still background costs the latent
    nothing, and a small body counts as much as a large one.
    """
    frames = obs[:, -FRAMES:].permute(0, 4, 1, 2, 3).float()
    thumbnails = adaptive_avg_pool2d(frames.flatten(1, 2), SIDE).view(*frames.shape[:2], -1)
    centred = thumbnails - thumbnails.mean(0)
    # One colour shows the pose, at a third of the decoder's cost.
    variance, colour = centred.square().mean((0, 2)).max(0, keepdim=True)
    # Differences below one level of brightness are not enlarged.
    return centred.index_select(1, colour)[:, 0] / variance.sqrt().clamp(min=1)
