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

    def update(self, batch: Batch, steps: int) -> Metrics:
        networks, config = self.networks, self.config
        scheduled = Scheduled.at(config, steps, networks.device)
        networks.encoder.track(batch.obs)
        networks.reward_scale.track(batch.future.reward)

        with self._autocast():
            loss, metrics, state = self._replay_loss(batch, scheduled)
        self._backward(loss, metrics)
        if self.updates % config.sac.actor_every == 0:
            with frozen(self.objective.judge):
                with self._autocast():
                    loss, actor_metrics = self._actor_loss(state, batch.future.action[0], scheduled)
                self._backward(loss, actor_metrics)
            metrics |= actor_metrics

        self._descend(steps)
        self.target_encoder.follow(config.training.tau)
        self.sac.target_critics.follow(config.training.tau)
        return {name: value.detach() for name, value in metrics.items()}

    def replay_loss(
        self, batch: Batch, scheduled: Scheduled
    ) -> tuple[Tensor, Metrics, LatentState]:
        """The loss of encoder, model and critics, and the detached state for the actor."""
        networks, config = self.networks, self.config
        future = batch.future._replace(reward=networks.reward_scale(batch.future.reward))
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
