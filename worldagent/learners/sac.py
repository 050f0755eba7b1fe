"""Soft actor-critic (Haarnoja et al., 2018) on latents. It never sees a pixel."""

import math

import torch
from torch import Tensor, nn

from worldagent.config.schema import SacConfig
from worldagent.learners.averaged import Averaged
from worldagent.learners.scheduled import Scheduled
from worldagent.models.critics import TwinCritics
from worldagent.models.networks import ModelNetworks
from worldagent.ops.returns import n_step_return
from worldagent.types import Batch, LatentState, Metrics, Window


class Sac(nn.Module):
    def __init__(self, networks: ModelNetworks, config: SacConfig) -> None:
        super().__init__()
        self.networks = networks
        self.target_critics = Averaged(networks.critics)
        initial = torch.tensor(math.log(config.initial_temperature), device=networks.device)
        self.log_temperature = nn.Parameter(initial)

    @property
    def temperature(self) -> Tensor:
        return self.log_temperature.detach().exp()

    def multiply_values(self, factor: float, *, temperature_too: bool) -> None:
        assert isinstance(self.target_critics.copy, TwinCritics)
        self.target_critics.copy.multiply_values(factor)
        if temperature_too:
            self.log_temperature.data += math.log(factor)

    def critic_loss(
        self, latent: Tensor, window: Window, later: Tensor, offset: Tensor, discount: Tensor
    ) -> tuple[Tensor, Metrics]:
        """later[b] is the latent after offset[b] of the window's actions."""
        with torch.no_grad():
            action, log_prob = self.networks.actor(later).sample()
            soft_value = self.target_critics(later, action).amin(0) - self.temperature * log_prob
            target = n_step_return(window, offset, soft_value, discount)
        loss = self.networks.critics.loss(latent, window.action[0], target).mean()
        value = self.networks.reward_scale.undo(target.mean())
        return loss, {"loss/critic": loss, "agent/value": value}

    def temperature_loss(
        self, log_prob: Tensor, action_size: int, scheduled: Scheduled
    ) -> tuple[Tensor, Metrics]:
        entropy = -log_prob.detach().mean() / action_size
        loss = self.log_temperature.exp() * (entropy - scheduled.target_entropy)
        return loss, {
            "loss/temperature": loss,
            "agent/entropy": entropy,
            "agent/temperature": self.temperature,
        }


class ActorObjective(nn.Module):
    """The actor climbs the critics at real latents; the temperature holds its entropy."""

    def __init__(self, sac: Sac) -> None:
        super().__init__()
        self.networks = sac.networks
        self._shared = (sac,)  # In a tuple, so that its parameters are not registered twice.

    @property
    def sac(self) -> Sac:
        return self._shared[0]

    @property
    def judge(self) -> nn.Module:
        """The network that the actor's gradient passes through, and must not move."""
        return self.networks.critics

    def replay_loss(self, state: LatentState, batch: Batch, later: Tensor) -> Metrics:
        """Losses of networks that only this objective has. `later` encodes batch.later_obs."""
        return {}

    def forward(
        self, state: LatentState, taken: Tensor, scheduled: Scheduled
    ) -> tuple[Tensor, Metrics]:
        """`taken` [B, A] is the action that replay holds for each state."""
        action, log_prob = self.networks.actor(state.latent).sample()
        value = self.networks.critics(state.latent, action).mean(0)
        actor_loss = (self.sac.temperature * log_prob - value).mean()
        temperature_loss, metrics = self.sac.temperature_loss(log_prob, action.shape[-1], scheduled)
        return actor_loss + temperature_loss, metrics | {"loss/actor": actor_loss}
