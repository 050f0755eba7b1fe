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
