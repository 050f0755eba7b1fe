"""The agent that copies recorded actions, and never reads a reward."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from worldagent.agents.base import Agent
from worldagent.config.schema import Config
from worldagent.learners.averaged import Averaged
from worldagent.learners.scheduled import Scheduled
from worldagent.machine.compiler import Function
from worldagent.models.networks import HeadNetworks
from worldagent.ops.distributions import sample
from worldagent.ops.tensors import hold_last
from worldagent.types import Batch, Metrics


class Imitator(Agent):
    """The networks that act are a running average of those that learn."""

    def __init__(
        self, config: Config, learning: HeadNetworks, latent_losses: nn.ModuleDict, *, bf16: bool
    ) -> None:
        self.learning = learning
        self.latent_losses = latent_losses
        self.averaged = Averaged(learning.as_module())
        averages: Any = self.averaged.copy
        acting = HeadNetworks(averages.encoder, averages.head)
        learners = {"learning": learning.as_module(), "latent_losses": latent_losses}
        super().__init__(config, acting, learners, bf16=bf16)

    def use_compiler(self, compiler: Callable[[Function], Function]) -> None:
        self._loss = compiler(self.loss)

    def expect_rewards(self, size: float) -> None:
        """Rewards play no part."""

    def _update(self, batch: Batch, steps: int) -> Metrics:
        self.learning.encoder.track(batch.obs)
        with self._autocast():
            loss, metrics = self._loss(
                batch, Scheduled.at(self.config, steps, self.networks.device)
            )
        self._backward(loss, metrics)
        metrics |= self._descend(steps)
        # Early on it follows faster, so that it forgets the random weights.
        self.averaged.follow(max(self.config.training.tau, 10 / (9 + self.updates)))
        return metrics

    def rehearse(self, batch: Batch) -> None:
        self.loss(batch, Scheduled.at(self.config, 0, self.networks.device))

    def loss(self, batch: Batch, scheduled: Scheduled) -> tuple[Tensor, Metrics]:
        encoded = self.learning.encoder(batch.obs)
        latent = sample(encoded)
        loss = self.learning.head.loss(latent, hold_last(batch.future.action, batch.future.valid))
        metrics = {"loss/imitation": loss, "agent/latent_spread": encoded.mean.std(0).mean()}
        for latent_loss in self.latent_losses.values():
            term, term_metrics = latent_loss(encoded, latent, batch, scheduled)
            loss, metrics = loss + term, metrics | term_metrics
        return loss, metrics
