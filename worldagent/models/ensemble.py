"""Heads on the world model's GRU that each predict the next latent."""

import torch
from torch import Tensor, nn

from worldagent.models.layers import mlp
from worldagent.types import LatentState


class PredictionEnsemble(nn.Module):
    """The heads start apart, and only data brings them to agree."""

    def __init__(self, heads: int, input_size: int, hidden_size: int, latent_size: int) -> None:
        super().__init__()
        self.heads = nn.ModuleList(mlp(input_size, hidden_size, latent_size) for _ in range(heads))

    def forward(self, before: LatentState, action: Tensor, after: LatentState) -> Tensor:
        """Next latents [heads, B, Z]. Of the model's own next state, they read only the memory."""
        inputs = torch.cat([before.latent, action, after.memory[0]], -1).detach()
        return before.latent.detach() + torch.stack([head(inputs) for head in self.heads]).float()

    def disagreement(self, before: LatentState, action: Tensor, after: LatentState) -> Tensor:
        """The heads' mean distance [B] from their mean, as a root mean square over the latent."""
        predictions = self(before, action, after)
        return (predictions - predictions.mean(0)).square().mean(-1).sqrt().mean(0)
