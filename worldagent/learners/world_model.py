"""The transition model's losses. They train the encoder too."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, huber_loss

from worldagent.models.reward_scale import MAX_REWARD
from worldagent.models.transition import Prediction, TransitionModel
from worldagent.ops.distributions import log_density
from worldagent.ops.tensors import masked_mean, select_time
from worldagent.types import Gaussian, LatentState, Metrics, Window

# The std's likelihood has far larger gradients than the errors that should shape the latent.
STD_WEIGHT = 0.01


def transition_loss(
    model: TransitionModel,
    state: LatentState,
    window: Window,
    target: Tensor,
    offset: Tensor,
    reward_weight: float,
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
        "loss/latent_std": -log_density(Gaussian(mean.detach(), log_std), target).mean(),
        **_coarse_loss(predictions, target, offset),
    }
    weights = {"loss/reward": reward_weight, "loss/latent_std": STD_WEIGHT}
    return torch.stack([weights.get(name, 1) * loss for name, loss in losses.items()]).sum(), losses


def _coarse_loss(predictions: list[Prediction], target: Tensor, offset: Tensor) -> Metrics:
    """A coarse step is checked on the windows whose target falls where it lands."""
    landed = {t: each.coarse for t, each in enumerate(predictions, 1) if each.coarse is not None}
    if not landed:
        return {}
    coarse = torch.stack(list(landed.values()))
    error = (coarse - target[:, -coarse.shape[-1] :]).square().mean(-1)
    return {"loss/coarse_latent": masked_mean(error, torch.stack([offset == t for t in landed]))}
