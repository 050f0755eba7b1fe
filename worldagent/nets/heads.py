"""Policies on the latent that stand in for the actor: those that imitate, and a search's."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from worldagent.actions.box import log_density, unsquash
from worldagent.actions.kind import Generators
from worldagent.config.schema import Config, PinnedConfig
from worldagent.nets.layers import hidden_layers
from worldagent.types import Gaussian

# On actions without noise, narrower components get gradients that throw them off their modes.
MIN_LOG_STD = -2.5
NOISE_SIZE = 8
HYPERNETWORK_WIDTH = 32
ENSEMBLE_SIZE = 10


class PolicyHead(nn.Module):
    draws_at_random = False
    executes = 1  # actions that `act` gives

    def __init__(self, latent_size: int, action_size: int, config: Config) -> None:
        super().__init__()

    def act(self, latent: Tensor, generators: Generators) -> Tensor:
        """The next actions [executes, N, A], which are all taken before it is asked again."""
        raise NotImplementedError

    def loss(self, latent: Tensor, actions: Tensor) -> Tensor:
        """For a head that imitates: its error on the next recorded actions [T, B, A]."""
        raise NotImplementedError

    def track(self, latent: Callable[[], Tensor], actions: Tensor) -> None:
        """See a training batch, for any statistics that are not learned by gradient."""


class MixtureHead(PolicyHead):
    """A mixture of squashed Gaussians. It acts by the centre of one, drawn by its weight."""

    def __init__(self, latent_size: int, action_size: int, config: Config) -> None:
        super().__init__(latent_size, action_size, config)
        width = config.pinned.head_size
        self.draws_at_random = config.imitation.head == "mixture"
        self.components = config.pinned.head_components if self.draws_at_random else 1
        # Components start wide and apart. Otherwise the nearest takes all the data for good.
        output = nn.Linear(width, self.components * (1 + 2 * action_size))
        output.weight.data *= 0.1
        output.bias.data.view(self.components, -1)[:, 1 : 1 + action_size].uniform_(-1, 1)
        self.layers = hidden_layers(latent_size, width, width).append(output)

    def forward(self, latent: Tensor) -> tuple[Tensor, Gaussian]:
        """Log-weights [B, K], and Gaussians [B, K, A] over actions before the tanh."""
        outputs = self.layers(latent).float().unflatten(-1, (self.components, -1))
        mean, spread = outputs[..., 1:].chunk(2, dim=-1)
        log_std = MIN_LOG_STD + softplus(spread - MIN_LOG_STD)
        return outputs[..., 0].log_softmax(-1), Gaussian(mean, log_std)

    def loss(self, latent: Tensor, actions: Tensor) -> Tensor:
        log_weights, (mean, log_std) = self(latent)
        log_densities = log_density(unsquash(actions[0, :, None]), mean, log_std).sum(-1)
        return -(log_weights + log_densities).logsumexp(-1).mean() / actions.shape[-1]

    def act(self, latent: Tensor, generators: Generators) -> Tensor:
        log_weights, gaussians = self(latent)
        if not self.draws_at_random:
            return gaussians.mean.transpose(0, 1).tanh()
        rows = zip(log_weights.exp().cpu(), generators, strict=True)
        chosen = torch.cat([torch.multinomial(weights, 1, generator=own) for weights, own in rows])
        return gaussians.mean[None, torch.arange(len(latent)), chosen].tanh()


class SmallPolicies(nn.Module):
    """Runs many policies at once: one tanh layer on the latent's whitened principal components.

    Weights of about 1 give moderate actions, so that one std suits them all.
    """

    centre: Tensor
    whitening: Tensor

    def __init__(self, latent_size: int, action_size: int, config: PinnedConfig) -> None:
        super().__init__()
        features, hidden = min(config.search_features, latent_size), config.search_hidden_size
        self.shapes = [(features, hidden), (1, hidden), (hidden, action_size), (1, action_size)]
        self.weight_count = sum(map(math.prod, self.shapes))
        self.register_buffer("centre", torch.zeros(latent_size))
        self.register_buffer("whitening", torch.eye(latent_size, features))

    def whiten_like(self, latents: Tensor) -> None:
        self.centre.copy_(latents.mean(0))
        centred = latents - self.centre
        variances, directions = torch.linalg.eigh(centred.T @ centred / len(latents))
        largest = slice(-self.whitening.shape[1], None)
        floor = 1e-3 * variances[-1] + 1e-12
        self.whitening.copy_(directions[:, largest] / (variances[largest] + floor).sqrt())

    def forward(self, weights: Tensor, latent: Tensor) -> Tensor:
        """Actions [P, B, A] of the policies weights [P, W], at latents [P, B, Z] or [B, Z]."""
        parts = weights.split(list(map(math.prod, self.shapes)), dim=-1)
        first, first_bias, second, second_bias = (
            part.unflatten(-1, shape) for part, shape in zip(parts, self.shapes, strict=True)
        )
        features = (latent - self.centre) @ self.whitening
        hidden = ((features @ first + first_bias) / math.sqrt(first.shape[1] + 1)).tanh()
        return ((hidden @ second + second_bias) / math.sqrt(second.shape[1] + 1)).tanh()

    def together(self, members: Tensor, latent: Tensor) -> Tensor:
        """The mean action [B, A] of the policies members [P, W]."""
        return self(members, latent).mean(0)


class Hypernetwork(nn.Sequential):
    """From noise [N, NOISE_SIZE] to policy weights [N, W]."""

    def __init__(self, weight_count: int) -> None:
        super().__init__(
            nn.Linear(NOISE_SIZE, HYPERNETWORK_WIDTH),
            nn.Tanh(),
            nn.Linear(HYPERNETWORK_WIDTH, weight_count),
        )


class SearchedHead(PolicyHead):
    """Holds a search's three results, and acts by the one that `choice` names."""

    mean: Tensor
    best: Tensor
    ensemble_noise: Tensor

    def __init__(self, latent_size: int, action_size: int, config: Config) -> None:
        super().__init__(latent_size, action_size, config)
        self.choice = config.search.policy
        self.policies = SmallPolicies(latent_size, action_size, config.pinned)
        self.hypernetwork = Hypernetwork(self.policies.weight_count)
        self.register_buffer("mean", torch.zeros(self.policies.weight_count))
        self.register_buffer("best", torch.zeros(self.policies.weight_count))
        self.register_buffer("ensemble_noise", torch.randn(ENSEMBLE_SIZE, NOISE_SIZE))

    def draw(self, noise: Tensor) -> Tensor:
        """Weights [N, W]. As offsets from the mean, they never lag behind the search."""
        return self.mean + self.hypernetwork(noise)

    def members(self) -> Tensor:
        """The weights [P, W] of the policies whose actions are averaged."""
        if self.choice == "ensemble":
            return self.draw(self.ensemble_noise)
        return (self.mean if self.choice == "mean" else self.best)[None]

    def act(self, latent: Tensor, generators: Generators) -> Tensor:
        return self.policies.together(self.members(), latent)[None]
