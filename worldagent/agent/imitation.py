"""The agent that copies recorded actions, and never reads a reward."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from worldagent.agent.base import Agent, LatentLoss
from worldagent.agent.update import sample_latent
from worldagent.config.schema import Config
from worldagent.machine import Function
from worldagent.nets.networks import HeadNetworks
from worldagent.types import Batch, Metrics, Tensors


class Imitator(Agent):
    """The networks that act are a running average of those that learn."""

    def __init__(
        self,
        config: Config,
        learning: HeadNetworks,
        latent_losses: Mapping[str, LatentLoss],
        *,
        bf16: bool,
    ) -> None:
        super().__init__(config, learning, latent_losses, bf16=bf16)
        self.networks, self.learning = self._follower_of(learning), learning

    def _update(self, batch: Batch, steps: int) -> Metrics:
        self.learning.encoder.track(batch.obs)
        with self._autocast():
            loss, metrics = self._loss(batch, self.scheduled(steps))
        self._backward(loss, metrics)
        metrics |= self._descend(steps)
        # Early on it follows faster, so that it forgets the random weights.
        self._follow(max(self.config.training.tau, 10 / (9 + self.updates)))
        return metrics

    def loss(self, batch: Batch, now: Tensors) -> tuple[Tensor, Metrics]:
        encoded = self.learning.encoder(batch.obs)
        latent = sample_latent(encoded)
        loss = self.learning.head.loss(latent, hold_last(batch.future.action, batch.future.valid))
        shaping, metrics = self.latent_loss(latent, encoded, batch, now)
        return loss + shaping, {"loss/imitation": loss} | metrics

    def use_compiler(self, compiler: Callable[[Function], Function]) -> None:
        self._loss = compiler(self.loss)

    def rehearse(self, batch: Batch) -> None:
        self.loss(batch, self.scheduled(0))

    def expect_rewards(self, size: float) -> None:
        """Rewards play no part."""


def hold_last(values: Tensor, valid: Tensor) -> Tensor:
    """Values [T, B, A], with the last that is valid [T, B] repeated in place of later ones."""
    held = [values[0]]
    for t in range(1, len(values)):
        held.append(torch.where(valid[t, :, None] > 0, values[t], held[-1]))
    return torch.stack(held)
