"""CLUB between two views of an observation, after DRIBO (Fan and Li, 2022)."""

from torch import Tensor

from worldagent.agent.base import LatentLoss
from worldagent.config.schema import Config
from worldagent.types import Batch, Gaussian, Spec

# Added in quadrature, or the surest entries of the latent would have all of the gradient.
LEAST_STD = 0.1


class ViewClubLoss(LatentLoss):
    """Penalises what a latent tells of its own view that the other view does not show."""

    def __init__(self, spec: Spec, latent_size: int, config: Config) -> None:
        super().__init__(spec, latent_size, config)
        self.weight = config.encoder.view_club_weight
        self.count = config.second_views

    def forward(self, latent: Tensor, encoded: Gaussian, batch: Batch) -> Tensor:
        plain = Gaussian(*(each[: self.count] for each in encoded))
        overlaid = Gaussian(*(each[-self.count :] for each in encoded))
        return symmetric_kl(plain, overlaid).mean()


def symmetric_kl(one: Gaussian, other: Gaussian) -> Tensor:
    """KL(one | other) + KL(other | one) [B] in nats, which is the conditional CLUB of each view."""
    ours, theirs = ((2 * each.log_std).exp() + LEAST_STD**2 for each in (one, other))
    distance = (one.mean - other.mean).square()
    return (((ours + distance) / theirs + (theirs + distance) / ours) / 2 - 1).sum(-1)
