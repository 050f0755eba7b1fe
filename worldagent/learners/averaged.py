"""Slowly following copies of networks, for stable targets."""

import copy
from typing import Any

import torch
from torch import Tensor, nn


class Averaged(nn.Module):
    def __init__(self, source: nn.Module) -> None:
        super().__init__()
        self.copy = copy.deepcopy(source).requires_grad_(False)
        # Listed once: walking the modules at every update costs more than the arithmetic.
        self._mine: list[Tensor] = list(self.copy.parameters())
        self._theirs: list[Tensor] = list(source.parameters())
        self._buffer_pairs = list(zip(self.copy.buffers(), source.buffers(), strict=True))

    def forward(self, *inputs: Tensor) -> Any:
        return self.copy(*inputs)

    @torch.no_grad()
    def follow(self, tau: float) -> None:
        """Move the parameters a share `tau` towards the source's, and copy its buffers."""
        if self._mine:
            torch._foreach_lerp_(self._mine, self._theirs, tau)
        for mine, theirs in self._buffer_pairs:
            mine.copy_(theirs)
