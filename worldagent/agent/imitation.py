"""The agent that copies recorded actions, and never reads a reward."""

import torch
from torch import Tensor

from worldagent.agent.base import Agent
from worldagent.agent.update import sample_latent
from worldagent.nets.networks import HeadNetworks
from worldagent.types import Batch, Metrics, Tensors


class Imitator(Agent):
    learning: HeadNetworks

    def forward(self, batch: Batch | None, now: Tensors) -> Metrics:
        assert batch
        with self._autocast():
            loss, metrics = self.loss(batch, now)
        metrics |= self.descend(loss, now, "encoder", "head", "latent_losses")
        self.follow(self.config.training.tau, now, "encoder", "head")
        return metrics

    @torch.no_grad()
    def track(self, batch: Batch) -> None:
        super().track(batch)
        if "head" not in self.config.transfer.freeze:
            actions = hold_last(batch.future.action, batch.future.valid)
            self.learning.head.track(lambda: self.learning.encoder(batch.obs).mean, actions)

    def loss(self, batch: Batch, now: Tensors) -> tuple[Tensor, Metrics]:
        encoded = self.learning.encoder(batch.obs)
        latent = sample_latent(encoded)
        loss = self.learning.head.loss(latent, hold_last(batch.future.action, batch.future.valid))
        shaping, metrics = self.latent_loss(latent, encoded, batch, now)
        return loss + shaping, {"loss/imitation": loss} | metrics

    def expect_rewards(self, size: float) -> None:
        """Rewards play no part."""


def hold_last(values: Tensor, valid: Tensor) -> Tensor:
    """Values [T, B, A], with the last that is valid [T, B] repeated in place of later ones."""
    held = [values[0]]
    for t in range(1, len(values)):
        held.append(torch.where(valid[t, :, None] > 0, values[t], held[-1]))
    return torch.stack(held)
