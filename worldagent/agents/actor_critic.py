"""The agent that learns from reward: encoder, world model, critics and actor."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from worldagent.agents.base import Agent
from worldagent.config.schema import Config
from worldagent.learners.averaged import Averaged
from worldagent.learners.sac import ActorObjective
from worldagent.learners.scheduled import Scheduled
from worldagent.learners.world_model import transition_loss
from worldagent.machine.compiler import Function
from worldagent.models.networks import ModelNetworks, frozen
from worldagent.ops.distributions import sample
from worldagent.ops.tensors import scale_gradient
from worldagent.types import Batch, LatentState, Metrics

# So that the reward scale changes seldom.
HEADROOM = 1.25
MAX_SLACK = 4
MAX_CHANGE = 8


class ActorCritic(Agent):
    networks: ModelNetworks

    def __init__(
        self, config: Config, objective: ActorObjective, latent_losses: nn.ModuleDict, *, bf16: bool
    ) -> None:
        self.sac = objective.sac
        self.objective = objective
        self.latent_losses = latent_losses
        self.target_encoder = Averaged(objective.networks.encoder)
        learners = {
            "sac": self.sac,
            "objective": objective,
            "latent_losses": latent_losses,
            "target_encoder": self.target_encoder,
        }
        super().__init__(config, objective.networks, learners, bf16=bf16)

    def use_compiler(self, compiler: Callable[[Function], Function]) -> None:
        self._replay_loss = compiler(self.replay_loss)
        self._actor_loss = compiler(self.objective.forward)

    @torch.no_grad()
    def expect_rewards(self, size: float) -> None:
        """Change the reward scale if it no longer suits, and keep what was learned under it."""
        scale = self.networks.reward_scale
        old = scale.magnitude.item()
        if self.updates and scale.is_known:
            if old / MAX_SLACK <= size <= old:
                return
            size *= HEADROOM
        if size == 0 or size == old:
            return
        # Rewards of quite another size than `init` had are taken to be in other units, unless the
        # size is dm_control's bound. Nor is anything kept that the old scale was too coarse for.
        is_bound = self.config.domain and not self.config.data
        other_units = self.updates == 0 and size > old * MAX_CHANGE and not is_bound
        if scale.is_known and not other_units and size >= old / MAX_CHANGE:
            self.networks.critics.multiply_values(old / size)
            self.networks.transition.multiply_rewards(old / size)
            self.sac.multiply_values(old / size, temperature_too=self.updates > 0)
        scale.magnitude.fill_(size)

    def _update(self, batch: Batch, steps: int) -> Metrics:
        networks, config = self.networks, self.config
        scheduled = Scheduled.at(config, steps, networks.device)
        networks.encoder.track(batch.obs)

        with self._autocast():
            loss, metrics, state = self._replay_loss(batch, scheduled)
        self._backward(loss, metrics)
        if self.updates % config.sac.actor_every == 0:
            with frozen(self.objective.judge):
                with self._autocast():
                    loss, actor_metrics = self._actor_loss(state, batch.future.action[0], scheduled)
                self._backward(loss, actor_metrics)
            metrics |= actor_metrics

        metrics |= self._descend(steps)
        metrics["agent/reward_scale"] = networks.reward_scale.magnitude.clone()
        self.target_encoder.follow(config.training.tau)
        self.sac.target_critics.follow(config.training.tau)
        return metrics

    def rehearse(self, batch: Batch) -> None:
        scheduled = Scheduled.at(self.config, 0, self.networks.device)
        self.objective(self.replay_loss(batch, scheduled)[2], batch.future.action[0], scheduled)

    def replay_loss(
        self, batch: Batch, scheduled: Scheduled
    ) -> tuple[Tensor, Metrics, LatentState]:
        """The loss of encoder, model and critics, and the detached state for the actor."""
        networks, config = self.networks, self.config
        future, max_value = batch.future, networks.critics.max_value
        reward = networks.reward_scale(future.reward, future.continues, max_value)
        future = future._replace(reward=reward)
        encoded = networks.encoder(batch.obs)
        latent = sample(encoded)
        later = self._target_latents(batch.later_obs)
        state = self._warm_state(batch, latent)

        critic_latent = scale_gradient(latent, config.encoder.critic_gradient)
        loss, metrics = self.sac.critic_loss(
            critic_latent, future, later[0], batch.later_offset[0], scheduled.discount
        )
        if config.model.weight > 0:
            term, term_metrics = transition_loss(
                networks.transition,
                state,
                future,
                later[-1],
                batch.later_offset[-1],
                config.model.reward_weight,
            )
            loss, metrics = loss + config.model.weight * term, metrics | term_metrics
        for latent_loss in self.latent_losses.values():
            term, term_metrics = latent_loss(encoded, latent, batch, scheduled)
            loss, metrics = loss + term, metrics | term_metrics
        own_losses = self.objective.replay_loss(state, batch, later)
        loss, metrics = loss + sum(own_losses.values()), metrics | own_losses

        metrics["agent/latent_spread"] = encoded.mean.std(0).mean()
        start = networks.transition.begin(encoded.mean.detach(), state.memory[0].detach())
        return loss, metrics, start

    def _target_latents(self, obs: Tensor) -> Tensor:
        """[T, B, ...] to [T, B, Z]."""
        latents: Tensor = self.target_encoder(obs.flatten(0, 1)).mean
        return latents.unflatten(0, (len(obs), -1))

    def _warm_state(self, batch: Batch, latent: Tensor) -> LatentState:
        """The model's state at `latent`, after the GRU has read the real steps before it."""
        history = [self._target_latents(batch.past_obs)] if len(batch.past_obs) else []
        return self.networks.transition.observe_past(
            torch.cat([*history, latent[None]]), batch.past
        )
