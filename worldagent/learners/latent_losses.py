"""Losses that shape the latent on its own. Each returns its weighted loss and its metrics."""

from torch import Tensor, nn

from worldagent.learners.scheduled import Scheduled
from worldagent.models.layers import mlp
from worldagent.ops.tensors import masked_mean
from worldagent.types import Batch, Gaussian, Metrics


class PastActionLoss(nn.Module):
    """Predicts the actions between the stacked frames, which draws the latent to the body."""

    def __init__(
        self, latent_size: int, hidden_size: int, action_size: int, count: int, weight: float
    ) -> None:
        super().__init__()
        self.count = count
        self.weight = weight
        self.head = mlp(latent_size, hidden_size, count * action_size)

    def forward(
        self, encoded: Gaussian, latent: Tensor, batch: Batch, scheduled: Scheduled
    ) -> tuple[Tensor, Metrics]:
        predicted = self.head(latent).float().unflatten(-1, (self.count, -1)).transpose(0, 1)
        error = (predicted - batch.past.action[-self.count :]).square().mean(-1)
        loss = masked_mean(error, batch.past.valid[-self.count :])
        return self.weight * loss, {"loss/past_action": loss}


class NextActionLoss(nn.Module):
    """Predicts the recorded action, since the actor's cloning loss never reaches the encoder."""

    def __init__(self, latent_size: int, hidden_size: int, action_size: int, weight: float) -> None:
        super().__init__()
        self.weight = weight
        self.head = mlp(latent_size, hidden_size, action_size)

    def forward(
        self, encoded: Gaussian, latent: Tensor, batch: Batch, scheduled: Scheduled
    ) -> tuple[Tensor, Metrics]:
        loss = (self.head(latent).float() - batch.future.action[0]).square().mean()
        return self.weight * loss, {"loss/next_action": loss}
