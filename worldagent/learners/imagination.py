"""Actor and critics learn from short rollouts of the world model."""

import torch
from torch import Tensor, nn

from worldagent.config.schema import ImaginationConfig
from worldagent.learners.sac import ActorObjective, Sac
from worldagent.learners.scheduled import Scheduled
from worldagent.ops.returns import lambda_returns
from worldagent.ops.tensors import masked_mean
from worldagent.types import LatentState, Metrics

MAGNITUDE_RATE = 0.01


class Imagination(ActorObjective):
    """The actor also climbs lambda-returns, through the model; the critics are fitted to them."""

    magnitude: Tensor

    def __init__(self, sac: Sac, config: ImaginationConfig) -> None:
        super().__init__(sac)
        self.config = config
        self.register_buffer("magnitude", torch.ones((), device=self.networks.device))

    @property
    def judge(self) -> nn.Module:
        return self.networks.transition

    def forward(
        self, state: LatentState, taken: Tensor, scheduled: Scheduled
    ) -> tuple[Tensor, Metrics]:
        latent, action, log_prob, reward, continues = self._roll(state)
        bonus = -self.sac.temperature * log_prob
        values = self.sac.target_critics(latent, action)
        returns = lambda_returns(
            reward,
            continues,
            (values.amin(0) + bonus)[1:],
            scheduled.discount,
            self.config.trace_decay,
        )
        # Steps count by the chance that the episode has lasted until them.
        alive = torch.cat([torch.ones_like(continues[:1]), continues[:-1].cumprod(0)]).detach()

        real = (values[:, 0].mean(0) + bonus[0]).mean()
        imagined = masked_mean(returns + bonus[:-1], alive)
        magnitude = self.magnitude.lerp(returns.detach().abs().mean(), MAGNITUDE_RATE)
        self.magnitude.copy_(magnitude)
        actor_loss = -real.lerp(imagined, scheduled.imagination_weight) / magnitude.clamp(min=1)

        errors = self.networks.critics.loss(
            latent[:-1].detach(), action[:-1].detach(), returns.detach()
        )
        critic_loss = masked_mean(errors, alive)
        temperature_loss, metrics = self.sac.temperature_loss(
            log_prob[0], action.shape[-1], scheduled
        )
        loss = actor_loss + scheduled.imagination_weight * critic_loss + temperature_loss
        return loss, metrics | {"loss/actor": actor_loss, "loss/imagined_critic": critic_loss}

    def imagine(self, state: LatentState, action: Tensor) -> tuple[LatentState, Tensor, Tensor]:
        return self.networks.transition.step(state, action)

    def _roll(self, state: LatentState) -> list[Tensor]:
        """Latents, actions and log-probabilities [T + 1, ...]; rewards and continuations [T, B]."""
        choices = [(state.latent, *self.networks.actor(state.latent).sample())]
        outcomes = []
        for _ in range(self.config.horizon):
            state, reward, continues = self.imagine(state, choices[-1][1])
            outcomes.append((reward, continues))
            choices.append((state.latent, *self.networks.actor(state.latent).sample()))
        columns = [*zip(*choices, strict=True), *zip(*outcomes, strict=True)]
        return [torch.stack(column) for column in columns]
