"""Agents whose actor and critics also learn from short rollouts of the world model."""

from typing import Any

import torch
from torch import Tensor, nn

from worldagent.agent.base import LatentLoss
from worldagent.agent.update import ActorCritic, masked_mean, select_time
from worldagent.config.schema import Config
from worldagent.nets.layers import mlp
from worldagent.types import Batch, Gaussian, LatentState, Metrics, Spec, Tensors, Window

TRACE_DECAY = 0.95
MAGNITUDE_RATE = 0.01


class ImaginingAgent(ActorCritic):
    """The actor also climbs lambda-returns, through the model; the critics are fitted to them."""

    return_magnitude: Tensor
    actor_parts = ("actor", "temperature", "critics")

    def __init__(self, *arguments: Any, bf16: bool) -> None:
        super().__init__(*arguments, bf16=bf16)
        self.register_buffer("return_magnitude", torch.ones((), device=self.device))
        self.schedules["imagination"] = self.config.imagination.weight

    def actor_loss(self, state: LatentState, taken: Tensor, now: Tensors) -> tuple[Tensor, Metrics]:
        latent, action, log_prob, reward, continues = self._roll(state, now)
        bonus = -self.temperature * log_prob
        values = self.networks.critics(latent, action)
        next_value = (values.amin(0) + bonus)[1:]
        returns = lambda_returns(reward, continues, next_value, now["discount"], TRACE_DECAY)
        # Steps count by the chance that the episode has lasted until them.
        alive = torch.cat([torch.ones_like(continues[:1]), continues[:-1].cumprod(0)]).detach()

        # A discrete action passes no gradient through the model, so the critics judge its options.
        visited = latent[:-1].detach().flatten(0, 1)
        missed = self.learning.actor(visited).missed_gradient(
            lambda tried: self.networks.critics(visited, tried).mean(0), self.temperature
        )
        extra = bonus[:-1] + missed.view_as(returns)
        real = (values[:, 0].mean(0) + extra[0]).mean()
        imagined = masked_mean(returns + extra, alive)
        magnitude = self.return_magnitude.lerp(returns.detach().abs().mean(), MAGNITUDE_RATE)
        self.return_magnitude.copy_(magnitude)
        actor_loss = -real.lerp(imagined, now["imagination"]) / magnitude.clamp(min=1)

        errors = self.learning.critics.loss(
            latent[:-1].detach(), action[:-1].detach(), returns.detach()
        )
        critic_loss = masked_mean(errors, alive)
        tuning, metrics = self.temperature_loss(log_prob[0], now)
        loss = actor_loss + now["imagination"] * critic_loss + tuning
        return loss, metrics | {"loss/actor": actor_loss, "loss/imagined_critic": critic_loss}

    def imagine(
        self, state: LatentState, action: Tensor, now: Tensors
    ) -> tuple[LatentState, Tensor, Tensor]:
        return self.networks.transition.step(state, action)

    def _roll(self, state: LatentState, now: Tensors) -> list[Tensor]:
        """Features, actions and log-probabilities [T + 1, ...]; rewards, continuations [T, B]."""

        def choose(state: LatentState) -> tuple[Tensor, ...]:
            features = self.networks.transition.features(state)
            return features, *self.learning.actor(features).sample()

        choices, outcomes = [choose(state)], []
        for _ in range(self.config.imagination.horizon):
            state, reward, continues = self.imagine(state, choices[-1][1], now)
            outcomes.append((reward, continues))
            choices.append(choose(state))
        columns = [*zip(*choices, strict=True), *zip(*outcomes, strict=True)]
        return [torch.stack(column) for column in columns]


def lambda_returns(
    reward: Tensor, continues: Tensor, next_value: Tensor, discount: Tensor, trace_decay: float
) -> Tensor:
    """G[t] = r[t] + discount c[t] ((1 - lambda) V[t + 1] + lambda G[t + 1]), all [T, B]."""
    returns = [next_value[-1]]
    for t in reversed(range(len(reward))):
        onward = (1 - trace_decay) * next_value[t] + trace_decay * returns[-1]
        returns.append(reward[t] + discount * continues[t] * onward)
    return torch.stack(returns[:0:-1])


class OfflineAgent(ImaginingAgent):
    """Imagined reward falls where an ensemble disagrees, and the actor stays near the data."""

    def __init__(self, *arguments: Any, bf16: bool) -> None:
        super().__init__(*arguments, bf16=bf16)
        config, latent_size = self.config, self.learning.encoder.latent_size
        # As tensors, so that a grid over them compiles once.
        for name in ("penalty", "cloning_weight"):
            self.schedules[name] = getattr(config.offline, name)
        inputs = latent_size + self.spec.actions.size + config.model.memory_size
        self.ensemble = PredictionEnsemble(
            config.pinned.ensemble_heads, inputs, config.model.hidden_size, latent_size
        ).to(self.device)
        self._train_as("ensemble", self.ensemble)

    def model_loss(
        self, state: LatentState, window: Window, later: Tensor, offsets: Tensor
    ) -> tuple[Tensor, Metrics]:
        """The heads learn each window's last step, from the model's state before it."""
        loss, metrics = super().model_loss(state, window, later, offsets)
        inputs = []
        with torch.no_grad():
            for action in window.action:
                after = self.learning.transition(state, action).state
                inputs.append(self.ensemble.inputs(state, action, after))
                state = after
        error = (self.ensemble(select_time(inputs, offsets[-1] - 1)) - later[-1]).square().mean()
        return loss + error, metrics | {"loss/ensemble": error}

    def actor_loss(self, state: LatentState, taken: Tensor, now: Tensors) -> tuple[Tensor, Metrics]:
        loss, metrics = super().actor_loss(state, taken, now)
        features = self.networks.transition.features(state)
        cloning = self.learning.actor(features).cloning_error(taken).mean()
        return loss + now["cloning_weight"] * cloning, metrics | {"loss/cloning": cloning}

    def imagine(
        self, state: LatentState, action: Tensor, now: Tensors
    ) -> tuple[LatentState, Tensor, Tensor]:
        after, reward, continues = super().imagine(state, action, now)
        with torch.no_grad():
            disagreement = self.ensemble.disagreement(state, action, after)
        return after, reward - now["penalty"] * disagreement, continues


class PredictionEnsemble(nn.Module):
    """Heads on the GRU that each predict the next latent. Only data brings them to agree."""

    def __init__(self, heads: int, input_size: int, hidden_size: int, latent_size: int) -> None:
        super().__init__()
        self.heads = nn.ModuleList(mlp(input_size, hidden_size, latent_size) for _ in range(heads))

    @staticmethod
    def inputs(before: LatentState, action: Tensor, after: LatentState) -> Tensor:
        """Of the model's own next state, the heads read only the memory."""
        return torch.cat([before.latent, action, after.memory[0]], -1).detach()

    def forward(self, inputs: Tensor) -> Tensor:
        """Next latents [heads, B, Z]."""
        changes = torch.stack([head(inputs) for head in self.heads]).float()
        return inputs[:, : changes.shape[-1]] + changes

    def disagreement(self, before: LatentState, action: Tensor, after: LatentState) -> Tensor:
        """The heads' mean distance [B] from their mean, as a root mean square over the latent."""
        predictions = self(self.inputs(before, action, after))
        return (predictions - predictions.mean(0)).square().mean(-1).sqrt().mean(0)


class NextActionLoss(LatentLoss):
    """Predicts the recorded action, since the actor's cloning loss never reaches the encoder."""

    def __init__(self, spec: Spec, latent_size: int, config: Config) -> None:
        super().__init__(spec, latent_size, config)
        self.weight = config.pinned.next_action_weight
        self.head = mlp(latent_size, config.encoder.hidden_size, spec.actions.size)

    def forward(self, latent: Tensor, encoded: Gaussian, batch: Batch) -> Tensor:
        return (self.head(latent).float() - batch.future.action[0]).square().mean()
