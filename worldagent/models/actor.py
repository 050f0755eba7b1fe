"""The actor: a squashed normal over actions."""

from torch import Tensor, nn

from worldagent.models.layers import mlp
from worldagent.ops.distributions import SquashedNormal
from worldagent.types import Gaussian

MIN_LOG_STD, MAX_LOG_STD = -5, 2


class Actor(nn.Module):
    def __init__(self, latent_size: int, action_size: int, hidden_size: int) -> None:
        super().__init__()
        self.layers = mlp(latent_size, hidden_size, hidden_size, 2 * action_size)

    def forward(self, latent: Tensor) -> SquashedNormal:
        mean, spread = self.layers(latent).float().chunk(2, dim=-1)
        log_std = MIN_LOG_STD + (MAX_LOG_STD - MIN_LOG_STD) * (spread.tanh() + 1) / 2
        return SquashedNormal(Gaussian(mean, log_std))
