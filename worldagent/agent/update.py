"""The default update, whole: encoder, world model, critics, actor and temperature.

SAC is by Haarnoja et al. (2018). It works on latents and never sees a pixel.
"""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, huber_loss

from worldagent.actions.box import log_density
from worldagent.agent.base import CONTROL, WORLD, Agent, EncodedBatch, LatentLoss, LatentSteps, Ring
from worldagent.agent.contrastive import contrastive_loss
from worldagent.config.resolve import discount
from worldagent.config.schema import Config
from worldagent.nets.actor_critic import MAX_REWARD
from worldagent.nets.layers import mlp
from worldagent.nets.networks import ModelNetworks
from worldagent.nets.transition import Prediction, TransitionModel
from worldagent.types import Batch, Gaussian, LatentState, Metrics, Spec, Tensors, Window

ACTOR_TAU = 0.01
# Latents go stale as the encoder learns, so only the latest batches are used again.
RECENT_BATCHES = 16
INITIAL_TEMPERATURE = 0.01
# The std's likelihood has far larger gradients than the errors that should shape the latent.
TRANSITION_WEIGHTS = {"loss/reward": 5.0, "loss/latent_std": 0.01}
# So that the reward scale changes seldom.
HEADROOM = 1.25
MAX_SLACK = 4
MAX_CHANGE = 8


class ActorCritic(Agent):
    learning: ModelNetworks
    networks: ModelNetworks
    stages = (WORLD, CONTROL)
    actor_parts: tuple[str, ...] = ("actor", "temperature")  # that `actor_loss` trains

    def __init__(
        self,
        config: Config,
        spec: Spec,
        learning: ModelNetworks,
        latent_losses: Mapping[str, LatentLoss],
        *,
        bf16: bool,
    ) -> None:
        super().__init__(config, learning, latent_losses, bf16=bf16)
        self.spec = spec
        initial = torch.tensor(math.log(INITIAL_TEMPERATURE), device=self.device)
        self.log_temperature = nn.ParameterList([initial])
        self._train_as("temperature", self.log_temperature)
        if not config.model.weight:
            del self.optimisers["transition"], self.trained["transition"]
        size, features = config.training.batch_size, learning.transition.feature_size
        widths = [features, spec.actions.size, 1, 1, features]
        self.encoded = EncodedBatch(size, widths, config.model.memory_size).to(self.device)
        self.recent = Ring(RECENT_BATCHES * size, sum(widths)).to(self.device)
        self.schedules |= {
            "discount": discount(config),
            "target_entropy": config.sac.target_entropy,
        }

    def forward(self, batch: Batch | None, now: Tensors) -> Metrics:
        return self.learn_world(batch, now) if batch else self.learn_control(now)

    def learn_world(self, batch: Batch, now: Tensors) -> Metrics:
        """Train the encoder and the model, and leave the batch in `encoded`."""
        with self._autocast():
            loss, metrics = self.world_loss(batch, now)
        metrics |= self.descend(loss, now, "encoder", "transition", "latent_losses", "ensemble")
        self.follow(self.config.training.tau, now, "encoder", "transition")
        return metrics

    def learn_control(self, now: Tensors) -> Metrics:
        """Train the actor on the newest latents, and the critics on recent ones."""
        training, encoded = self.config.training, self.encoded
        size = min(self.config.sac.batch_size, training.batch_size)
        newest = encoded.split(encoded.rows[:size])
        model = self.networks.transition
        state = model.begin(newest.latent[:, : model.latent_size], encoded.memory[:size])
        with self._autocast():
            loss, metrics = self.actor_loss(state, newest.action, now)
        metrics |= self.descend(loss, now, *self.actor_parts)
        self.follow(ACTOR_TAU, now, "actor")

        self.recent.add(encoded.rows)
        for _ in range(training.critic_updates):
            steps = encoded.split(self.recent.sample(2 * size))
            with self._autocast():
                loss, _ = self.critic_loss(steps)
            metrics |= self.descend(loss, now, "critics")
            self.follow(training.tau, now, "critics")
        return metrics | {"agent/reward_scale": self.networks.reward_scale.magnitude.clone()}

    def world_loss(self, batch: Batch, now: Tensors) -> tuple[Tensor, Metrics]:
        learning, config, future = self.learning, self.config, batch.future
        reward = learning.reward_scale(future.reward, future.continues, learning.critics.max_value)
        future = future._replace(reward=reward)

        encoded = learning.encoder(batch.obs)
        latent = sample_latent(encoded)
        later = self._target_latents(batch.later_obs)
        state, later_state = self._states(latent, later[0], batch)

        features = learning.transition.features
        seen = features(state._replace(latent=encoded.mean)).detach()
        returns = n_step_return(future, batch.later_offset[0], now["discount"])
        steps = LatentSteps(seen, future.action[0], *returns, features(later_state).detach())
        self.encoded.keep(steps, state.memory[0].detach())

        shared = scale_gradient(features(state), config.encoder.critic_gradient)
        critic, critic_metrics = self.critic_loss(steps._replace(latent=shared))
        model, model_metrics = self.model_loss(state, future, later, batch.later_offset)
        shaping, shaping_metrics = self.latent_loss(latent, encoded, batch, now)
        return critic + model + shaping, critic_metrics | model_metrics | shaping_metrics

    def _states(
        self, latent: Tensor, later: Tensor, batch: Batch
    ) -> tuple[LatentState, LatentState]:
        """The model's, at the batch's latents and at the critics' later ones."""
        model = self.learning.transition
        if model.recall:
            before, after = model.remember(latent, batch.future.action[0], batch.follows)
            last_row = torch.arange(len(after), device=after.device) + batch.later_offset[0] - 1
            return model.begin(latent, before), model.begin(later, after[last_row])
        history = [self._target_latents(batch.past_obs)] if self.config.model.warmup else []
        state = model.observe_past(torch.cat([*history, latent[None]]), batch.past)
        return state, LatentState(later, ())

    def critic_loss(self, steps: LatentSteps) -> tuple[Tensor, Metrics]:
        with torch.no_grad():
            action, log_prob = self.learning.actor(steps.later).sample()
            value = self.networks.critics(steps.later, action).amin(0)
            target = steps.reward + steps.discount * (value - self.temperature * log_prob)
        loss = self.learning.critics.loss(steps.latent, steps.action, target).mean()
        value = self.learning.reward_scale.undo(target.mean())
        return loss, {"loss/critic": loss, "agent/value": value}

    def model_loss(
        self, state: LatentState, window: Window, later: Tensor, offsets: Tensor
    ) -> tuple[Tensor, Metrics]:
        """`later` [K, B, Z] and `offsets` [K, B] are of a batch's later observations."""
        settings = self.config.model
        if not settings.weight:
            return later.new_zeros(()), {}
        predictions = roll_open_loop(self.learning.transition, state, window.action)
        loss, metrics = transition_loss(predictions, window, later[-1], offsets[-1])
        if settings.contrastive_weight:
            path = slice(-settings.horizon if self.config.permutes else -1, None)
            means = [each.state.latent for each in predictions]
            predicted = torch.stack([select_time(means, each - 1) for each in offsets[path]])
            rows = slice(-self.config.second_views or None)  # A window's copy is no negative.
            metrics["loss/contrastive"] = contrastive_loss(predicted[:, rows], later[path, rows])
            loss = loss + settings.contrastive_weight * metrics["loss/contrastive"]
        return settings.weight * loss, metrics

    def actor_loss(self, state: LatentState, taken: Tensor, now: Tensors) -> tuple[Tensor, Metrics]:
        """The actor climbs the critics. `taken` [B, A] is the action that replay holds."""
        actor, critics = self.learning.actor, self.learning.critics
        features = self.networks.transition.features(state)
        losses, log_prob = actor(features).soft_loss(
            lambda action: critics(features, action).mean(0), self.temperature
        )
        loss = losses.mean()
        tuning, metrics = self.temperature_loss(log_prob, now)
        return loss + tuning, metrics | {"loss/actor": loss}

    def temperature_loss(self, log_prob: Tensor, now: Tensors) -> tuple[Tensor, Metrics]:
        entropy, target = self.spec.actions.entropy_and_target(
            -log_prob.detach().mean(), now["target_entropy"]
        )
        loss = self.log_temperature[0].exp() * (entropy - target)
        return loss, {
            "loss/temperature": loss,
            "agent/entropy": entropy,
            "agent/temperature": self.temperature,
        }

    def explorer(self) -> ModelNetworks:
        """With the latest actor, whose changes from update to update explore too."""
        average = self.networks
        explorer = ModelNetworks(
            average.encoder, average.transition, self.learning.actor, average.critics
        )
        explorer.reward_scale = average.reward_scale
        return explorer

    @property
    def temperature(self) -> Tensor:
        return self.log_temperature[0].detach().exp()

    def _target_latents(self, obs: Tensors) -> Tensor:
        """[T, B, ...] to [T, B, Z]."""
        rows = {name: part.flatten(0, 1) for name, part in obs.items()}
        latents = self.networks.encoder(rows).mean
        return latents.unflatten(0, (-1, next(iter(obs.values())).shape[1]))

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
        # size is a known bound. Nor is anything kept that the old scale was too coarse for.
        other_units = self.updates == 0 and size > old * MAX_CHANGE and not self.spec.reward_bound
        if scale.is_known and not other_units and size >= old / MAX_CHANGE:
            for networks in (self.learning, self.networks):
                networks.critics.multiply_values(old / size)
                networks.transition.multiply_rewards(old / size)
            if self.updates:
                self.log_temperature[0].add_(math.log(old / size))
        for networks in (self.learning, self.networks):
            networks.reward_scale.magnitude.fill_(size)
        self.encoded.split(self.encoded.rows).reward.mul_(old / size)
        self.recent.count.zero_()  # Their rewards are in the old scale.


def roll_open_loop(model: TransitionModel, state: LatentState, actions: Tensor) -> list[Prediction]:
    predictions: list[Prediction] = []
    for action in actions:
        predictions.append(model(state, action))
        state = predictions[-1].state
    return predictions


def transition_loss(
    predictions: list[Prediction], window: Window, target: Tensor, offset: Tensor
) -> tuple[Tensor, Metrics]:
    """target[b] is the true latent after offset[b] of the window's actions."""
    mean = select_time([each.state.latent for each in predictions], offset - 1)
    log_std = select_time([each.log_std for each in predictions], offset - 1)
    reward = torch.stack([each.reward for each in predictions])
    continue_logit = torch.stack([each.continue_logit for each in predictions])
    surprise = binary_cross_entropy_with_logits(continue_logit, window.continues, reduction="none")
    # The squared error, except that a wild reward pulls no harder than the widest usual miss.
    reward_error = 2 * huber_loss(reward, window.reward, reduction="none", delta=2 * MAX_REWARD)
    losses = {
        "loss/latent": (mean - target).square().mean(),
        "loss/reward": masked_mean(reward_error, window.valid),
        "loss/continuation": masked_mean(surprise, window.valid),
        "loss/latent_std": -log_density(target, mean.detach(), log_std).mean(),
        **_coarse_loss(predictions, target, offset),
    }
    return torch.stack(
        [TRANSITION_WEIGHTS.get(name, 1) * loss for name, loss in losses.items()]
    ).sum(), losses


def _coarse_loss(predictions: list[Prediction], target: Tensor, offset: Tensor) -> Metrics:
    """A coarse step is checked on the windows whose target falls where it lands."""
    landed = {t: each.coarse for t, each in enumerate(predictions, 1) if each.coarse is not None}
    if not landed:
        return {}
    coarse = torch.stack(list(landed.values()))
    error = (coarse - target[:, -coarse.shape[-1] :]).square().mean(-1)
    return {"loss/coarse_latent": masked_mean(error, torch.stack([offset == t for t in landed]))}


class ClubLoss(LatentLoss):
    """Penalises I(images; latent). The encoder is the true conditional, so nothing is fitted."""

    def __init__(self, spec: Spec, latent_size: int, config: Config) -> None:
        super().__init__(spec, latent_size, config)
        self.weight = config.encoder.club_weight
        self.noisy = slice(
            latent_size - sum(shape[0] for shape in spec.parts.values() if len(shape) == 1)
        )

    def forward(self, latent: Tensor, encoded: Gaussian, batch: Batch) -> Tensor:
        mean, log_std, latent = (each[:, self.noisy] for each in (*encoded, latent))
        return club_bound(Gaussian(mean, log_std), latent)


def club_bound(conditional: Gaussian, samples: Tensor) -> Tensor:
    """Bound I(x; y) in nats (Cheng et al., 2020), given q(y | x_i) and samples y_i, all [B, Z].

    The mean over all pairs of (y_j - m_i)^2 is (mean(y) - m_i)^2 + var(y), so the cost is O(B).
    """
    unpaired = (samples.mean(0) - conditional.mean).square() + samples.var(0, correction=0)
    paired = (samples - conditional.mean).square()
    return ((unpaired - paired) * torch.exp(-2 * conditional.log_std) / 2).sum(-1).mean()


class PastActionLoss(LatentLoss):
    """Predicts the actions between the stacked frames, which draws the latent to the body."""

    def __init__(self, spec: Spec, latent_size: int, config: Config) -> None:
        super().__init__(spec, latent_size, config)
        self.weight = config.encoder.past_action_weight
        self.count = spec.stack - 1
        self.head = mlp(latent_size, config.encoder.hidden_size, self.count * spec.actions.size)

    def forward(self, latent: Tensor, encoded: Gaussian, batch: Batch) -> Tensor:
        predicted = self.head(latent).float().unflatten(-1, (self.count, -1)).transpose(0, 1)
        error = (predicted - batch.past.action[-self.count :]).square().mean(-1)
        return masked_mean(error, batch.past.valid[-self.count :])


def sample_latent(encoded: Gaussian) -> Tensor:
    return encoded.mean + encoded.log_std.exp() * torch.randn_like(encoded.mean)


def n_step_return(window: Window, length: Tensor, discount: Tensor) -> tuple[Tensor, Tensor]:
    """The discounted sum of the first length[b] rewards, and the discount on all that follows."""
    total, weight = torch.zeros_like(window.reward[0]), torch.ones_like(window.reward[0])
    for t, (reward, continues) in enumerate(zip(window.reward, window.continues, strict=True)):
        total = torch.where(t < length, total + weight * reward, total)
        weight = torch.where(t < length, weight * discount * continues, weight)
    return total, weight


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)


def select_time(sequence: list[Tensor], index: Tensor) -> Tensor:
    """sequence[index[b]][b] for each b, from T tensors of [B, Z]."""
    selected = sequence[0]
    for t, candidate in enumerate(sequence[1:], start=1):
        selected = torch.where((index == t)[:, None], candidate, selected)
    return selected


def scale_gradient(values: Tensor, scale: float) -> Tensor:
    """The same values, through which only `scale` of the gradient flows back."""
    return values.detach() + scale * (values - values.detach())
