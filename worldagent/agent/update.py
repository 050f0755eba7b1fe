"""The default update, whole: encoder, world model, critics, actor and temperature.

SAC is by Haarnoja et al. (2018). It works on latents and never sees a pixel.
"""

import math
from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, huber_loss

from worldagent.actions import log_density
from worldagent.agent.base import Agent, LatentLoss, frozen
from worldagent.config.resolve import discount
from worldagent.config.schema import Config
from worldagent.machine import Function
from worldagent.nets.actor_critic import MAX_REWARD
from worldagent.nets.layers import mlp
from worldagent.nets.networks import ModelNetworks
from worldagent.nets.transition import Prediction, TransitionModel
from worldagent.types import Batch, Gaussian, LatentState, Metrics, Spec, Tensors, Window

ACTOR_EVERY = 2  # updates
INITIAL_TEMPERATURE = 0.01
# The std's likelihood has far larger gradients than the errors that should shape the latent.
TRANSITION_WEIGHTS = {"loss/reward": 5.0, "loss/latent_std": 0.01}
# So that the reward scale changes seldom.
HEADROOM = 1.25
MAX_SLACK = 4
MAX_CHANGE = 8


class ActorCritic(Agent):
    networks: ModelNetworks

    def __init__(
        self,
        config: Config,
        spec: Spec,
        networks: ModelNetworks,
        latent_losses: Mapping[str, LatentLoss],
        *,
        bf16: bool,
    ) -> None:
        super().__init__(config, networks, latent_losses, bf16=bf16)
        self.spec = spec
        networks.encoder.eval()  # It acts between updates, and a user's may have dropout.
        self.target_encoder = self._follower_of(networks.encoder)
        self.target_critics = self._follower_of(networks.critics)
        initial = torch.tensor(math.log(INITIAL_TEMPERATURE), device=self.device)
        self.log_temperature = nn.Parameter(initial)
        self.schedules |= {
            "discount": discount(config),
            "target_entropy": config.sac.target_entropy,
        }

    def _update(self, batch: Batch, steps: int) -> Metrics:
        now = self.scheduled(steps)
        self.networks.encoder.train().track(batch.obs)
        with self._autocast():
            loss, metrics, state = self._replay_loss(batch, now)
        self.networks.encoder.eval()
        self._backward(loss, metrics)
        if self.updates % ACTOR_EVERY == 0:
            with frozen(self.judge):
                with self._autocast():
                    loss, actor_metrics = self._actor_loss(state, batch.future.action[0], now)
                self._backward(loss, actor_metrics)
            metrics |= actor_metrics
        metrics |= self._descend(steps)
        self._follow(self.config.training.tau)
        return metrics | {"agent/reward_scale": self.networks.reward_scale.magnitude.clone()}

    def replay_loss(self, batch: Batch, now: Tensors) -> tuple[Tensor, Metrics, LatentState]:
        """The loss of encoder, model and critics, and the detached state for the actor."""
        networks, config, future = self.networks, self.config, batch.future
        reward = networks.reward_scale(future.reward, future.continues, networks.critics.max_value)
        future = future._replace(reward=reward)

        encoded = networks.encoder(batch.obs)
        latent = sample_latent(encoded)
        later = self._target_latents(batch.later_obs)
        history = [self._target_latents(batch.past_obs)] if config.model.warmup else []
        state = networks.transition.observe_past(torch.cat([*history, latent[None]]), batch.past)

        shared = scale_gradient(latent, config.encoder.critic_gradient)
        critic, critic_metrics = self.critic_loss(
            shared, future, later[0], batch.later_offset[0], now
        )
        model, model_metrics = self.model_loss(state, future, later[-1], batch.later_offset[-1])
        shaping, shaping_metrics = self.latent_loss(latent, encoded, batch, now)

        start = networks.transition.begin(encoded.mean.detach(), state.memory[0].detach())
        return critic + model + shaping, critic_metrics | model_metrics | shaping_metrics, start

    def critic_loss(
        self, latent: Tensor, window: Window, later: Tensor, offset: Tensor, now: Tensors
    ) -> tuple[Tensor, Metrics]:
        """later[b] is the latent after offset[b] of the window's actions."""
        with torch.no_grad():
            action, log_prob = self.networks.actor(later).sample()
            soft_value = self.target_critics(later, action).amin(0) - self.temperature * log_prob
            target = n_step_return(window, offset, soft_value, now["discount"])
        loss = self.networks.critics.loss(latent, window.action[0], target).mean()
        value = self.networks.reward_scale.undo(target.mean())
        return loss, {"loss/critic": loss, "agent/value": value}

    def model_loss(
        self, state: LatentState, window: Window, later: Tensor, offset: Tensor
    ) -> tuple[Tensor, Metrics]:
        if not (weight := self.config.model.weight):
            return later.new_zeros(()), {}
        loss, metrics = transition_loss(self.networks.transition, state, window, later, offset)
        return weight * loss, metrics

    def actor_loss(self, state: LatentState, taken: Tensor, now: Tensors) -> tuple[Tensor, Metrics]:
        """The actor climbs the critics. `taken` [B, A] is the action that replay holds."""
        action, log_prob = self.networks.actor(state.latent).sample()
        value = self.networks.critics(state.latent, action).mean(0)
        loss = (self.temperature * log_prob - value).mean()
        tuning, metrics = self.temperature_loss(log_prob, now)
        return loss + tuning, metrics | {"loss/actor": loss}

    def temperature_loss(self, log_prob: Tensor, now: Tensors) -> tuple[Tensor, Metrics]:
        entropy = -log_prob.detach().mean() / self.spec.actions.size
        loss = self.log_temperature.exp() * (entropy - now["target_entropy"])
        return loss, {
            "loss/temperature": loss,
            "agent/entropy": entropy,
            "agent/temperature": self.temperature,
        }

    @property
    def temperature(self) -> Tensor:
        return self.log_temperature.detach().exp()

    @property
    def judge(self) -> nn.Module:
        """The network that the actor's gradient passes through, and must not move."""
        return self.networks.critics

    def _target_latents(self, obs: Tensors) -> Tensor:
        """[T, B, ...] to [T, B, Z]."""
        latents = self.target_encoder({name: part.flatten(0, 1) for name, part in obs.items()}).mean
        return latents.unflatten(0, (-1, next(iter(obs.values())).shape[1]))

    def use_compiler(self, compiler: Callable[[Function], Function]) -> None:
        self._replay_loss, self._actor_loss = compiler(self.replay_loss), compiler(self.actor_loss)

    def rehearse(self, batch: Batch) -> None:
        now = self.scheduled(0)
        self.actor_loss(self.replay_loss(batch, now)[2], batch.future.action[0], now)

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
            self.networks.critics.multiply_values(old / size)
            self.target_critics.multiply_values(old / size)
            self.networks.transition.multiply_rewards(old / size)
            if self.updates:
                self.log_temperature.add_(math.log(old / size))
        scale.magnitude.fill_(size)


def transition_loss(
    model: TransitionModel,
    state: LatentState,
    window: Window,
    target: Tensor,
    offset: Tensor,
) -> tuple[Tensor, Metrics]:
    """Roll open loop from `state`. target[b] is the true latent after offset[b] actions."""
    predictions: list[Prediction] = []
    for action in window.action:
        predictions.append(model(state, action))
        state = predictions[-1].state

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


def n_step_return(window: Window, length: Tensor, bootstrap: Tensor, discount: Tensor) -> Tensor:
    """The first length[b] rewards, then bootstrap[b] unless they end in a terminal state."""
    result = bootstrap
    for t in reversed(range(len(window.reward))):
        backed_up = window.reward[t] + discount * window.continues[t] * result
        result = torch.where(t < length, backed_up, result)
    return result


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
