"""Policies on the latent that stand in for the actor."""

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from worldagent.models.layers import hidden_layers
from worldagent.ops.distributions import log_density, unsquash
from worldagent.types import Gaussian

# On actions without noise, narrower components get gradients that throw them off their modes.
MIN_LOG_STD = -2.5


class PolicyHead(nn.Module):
    draws_at_random = False

    def act(self, latent: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """The next actions [T, B, A], which are all taken before it is asked again."""
        raise NotImplementedError

    def loss(self, latent: Tensor, actions: Tensor) -> Tensor:
        """For a head that imitates: its error on the recorded actions [T, B, A]."""
        raise NotImplementedError


class MixtureHead(PolicyHead):
    """A mixture of squashed Gaussians. It acts by the centre of one, drawn by its weight."""

    def __init__(
        self, latent_size: int, action_size: int, hidden_size: int, components: int
    ) -> None:
        super().__init__()
        self.components = components
        self.draws_at_random = components > 1
        # Components start wide and apart. Otherwise the nearest takes all the data for good.
        output = nn.Linear(hidden_size, components * (1 + 2 * action_size))
        output.weight.data *= 0.1
        output.bias.data.view(components, -1)[:, 1 : 1 + action_size].uniform_(-1, 1)
        self.layers = hidden_layers(latent_size, hidden_size, hidden_size).append(output)

    def forward(self, latent: Tensor) -> tuple[Tensor, Gaussian]:
        """Log-weights [B, K], and Gaussians [B, K, A] over actions before the tanh."""
        outputs = self.layers(latent).float().unflatten(-1, (self.components, -1))
        mean, spread = outputs[..., 1:].chunk(2, dim=-1)
        log_std = MIN_LOG_STD + softplus(spread - MIN_LOG_STD)
        return outputs[..., 0].log_softmax(-1), Gaussian(mean, log_std)

    def loss(self, latent: Tensor, actions: Tensor) -> Tensor:
        log_weights, gaussians = self(latent)
        unsquashed = unsquash(actions[0, :, None])
        log_likelihood = (log_weights + log_density(gaussians, unsquashed).sum(-1)).logsumexp(-1)
        return -log_likelihood.mean() / actions.shape[-1]

    def act(self, latent: Tensor, generator: torch.Generator | None = None) -> Tensor:
        log_weights, gaussians = self(latent)
        if not self.draws_at_random:
            return gaussians.mean.transpose(0, 1).tanh()
        chosen = torch.multinomial(log_weights.exp().cpu(), 1, generator=generator)[:, 0]
        return gaussians.mean[None, torch.arange(len(latent)), chosen].tanh()
