"""Teaches a hypernetwork to draw policies that act like a search's elites."""

import torch
from torch import Tensor

from worldagent.models.searched import NOISE_SIZE, SearchedHead

DRAWS = 8
ELITES = 16
LATENTS = 32
LEARNING_RATE = 3e-3


class HypernetworkLearner:
    """Each elite pulls only the draw that already acts most like it.

    Were elites and draws paired at random, all draws would settle on the elites' mean.
    """

    def __init__(self, head: SearchedHead, latents: Tensor, generator: torch.Generator) -> None:
        self._head = head
        self._latents = latents
        self._generator = generator
        self._optimiser = torch.optim.Adam(
            head.hypernetwork.parameters(), LEARNING_RATE, fused=True
        )

    def update(self, elites: Tensor) -> Tensor:
        """Gives the mean squared error of the actions."""
        head, generator = self._head, self._generator
        latent = self._latents[torch.randint(len(self._latents), [LATENTS], generator=generator)]
        elites = elites[torch.randperm(len(elites), generator=generator)[:ELITES]]
        draws = head.draw(torch.randn(DRAWS, NOISE_SIZE, generator=generator))
        difference = head.policies(elites, latent)[:, None] - head.policies(draws, latent)
        errors = difference.square().mean((2, 3))  # [elites, draws]
        # The second term leaves no draw without an elite.
        loss = (errors.amin(1).mean() + errors.amin(0).mean()) / 2
        self._optimiser.zero_grad()
        loss.backward()
        self._optimiser.step()
        return loss.detach()
