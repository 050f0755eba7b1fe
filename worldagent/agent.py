"""Composes the learners into one update."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from worldagent.config.schedule import value_at
from worldagent.config.schema import Config
from worldagent.errors import RunError
from worldagent.learners.averaged import Averaged
from worldagent.learners.sac import ActorObjective
from worldagent.learners.scheduled import Scheduled
from worldagent.learners.world_model import transition_loss
from worldagent.machine.compiler import Function
from worldagent.models.inspection import inspect_encoder
from worldagent.models.networks import frozen
from worldagent.ops.distributions import sample
from worldagent.ops.tensors import scale_gradient
from worldagent.types import Batch, LatentState, Metrics, StateDict


class Agent:
    """Holds no environment, replay or logger."""

    def __init__(
        self, config: Config, objective: ActorObjective, latent_losses: nn.ModuleDict, *, bf16: bool
    ) -> None:
        self.config = config
        self.networks = objective.networks
        self.sac = objective.sac
        self.objective = objective
        self.latent_losses = latent_losses
        self.target_encoder = Averaged(self.networks.encoder)
        self.bf16 = bf16
        self.updates = 0
        self.learners = nn.ModuleDict(
            {
                "sac": self.sac,
                "objective": objective,
                "latent_losses": latent_losses,
                "target_encoder": self.target_encoder,
            }
        )
        everything = nn.ModuleList([self.networks.as_module(), self.learners])
        trained = [parameter for parameter in everything.parameters() if parameter.requires_grad]
        self.optimiser = torch.optim.Adam(trained, fused=True)
        self.use_compiler(lambda function: function)

    def use_compiler(self, compiler: Callable[[Function], Function]) -> None:
        self._replay_loss = compiler(self.replay_loss)
        self._actor_loss = compiler(self.objective.forward)

    def update(self, batch: Batch, env_steps: int) -> Metrics:
        networks, training = self.networks, self.config.training
        scheduled = Scheduled.at(self.config, env_steps, networks.device)
        networks.encoder.track(batch.obs)
        networks.reward_scale.track(batch.future.reward)

        with self._autocast():
            loss, metrics, state = self._replay_loss(batch, scheduled)
        _backward(loss, metrics)
        if self.updates % self.config.sac.actor_every == 0:
            with frozen(self.objective.judge):
                with self._autocast():
                    loss, actor_metrics = self._actor_loss(state, scheduled)
                _backward(loss, actor_metrics)
            metrics |= actor_metrics

        self.optimiser.param_groups[0]["lr"] = value_at(training.learning_rate, env_steps)
        self.optimiser.step()
        self.optimiser.zero_grad()
        self.target_encoder.follow(training.tau)
        self.sac.target_critics.follow(training.tau)
        self.updates += 1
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

        metrics["agent/latent_spread"] = encoded.mean.std(0).mean()
        start = networks.transition.begin(encoded.mean.detach(), state.memory[0].detach())
        return loss, metrics, start

    def _target_latents(self, obs: Tensor) -> Tensor:
        """[T, B, ...] to [T, B, Z]."""
        latents: Tensor = self.target_encoder(obs.flatten(0, 1)).mean
        return latents.unflatten(0, (len(obs), -1))

    def _warm_state(self, batch: Batch, latent: Tensor) -> LatentState:
        """The model's state at `latent`, after the GRU has read the real steps before it."""
        first = len(batch.past.action) - len(batch.past_obs)
        history = [self._target_latents(batch.past_obs)] if len(batch.past_obs) else []
        latents = torch.cat([*history, latent[None]])
        return self.networks.transition.observe(
            latents, batch.past.action[first:], batch.past.valid[first:]
        )

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.networks.device.type, torch.bfloat16, enabled=self.bf16)

    def inspect(self, obs: np.ndarray) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        return inspect_encoder(
            self.networks.encoder, torch.tensor(obs, device=self.networks.device)
        )

    def weights(self) -> StateDict:
        return self.networks.as_module().state_dict()

    def training_state(self) -> StateDict:
        return {
            "learners": self.learners.state_dict(),
            "optimiser": self.optimiser.state_dict(),
            "updates": self.updates,
            "random": torch.get_rng_state(),
            "cuda_random": torch.cuda.get_rng_state_all()
            if self.networks.device.type == "cuda"
            else [],
        }

    def restore(self, weights: StateDict, state: StateDict) -> None:
        # A BackgroundAgent acts with weights that are one update older than its learner's.
        self.networks.as_module().load_state_dict(state.get("newer_weights", weights))
        self.learners.load_state_dict(state["learners"])
        self.optimiser.load_state_dict(state["optimiser"])
        self.updates = state["updates"]
        torch.set_rng_state(state["random"])
        if self.networks.device.type == "cuda":
            torch.cuda.set_rng_state_all(state["cuda_random"][: torch.cuda.device_count()])


def _backward(loss: Tensor, metrics: Metrics) -> None:
    if not loss.isfinite():
        names = [name for name, value in metrics.items() if not value.isfinite()]
        raise RunError(f"not finite: {', '.join(names) or 'the total loss'}")
    loss.backward()
