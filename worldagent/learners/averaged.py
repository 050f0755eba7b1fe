"""Slowly following copies of networks, for stable targets."""

import copy
from typing import Any

import torch
from torch import nn


class Averaged(nn.Module):
    def __init__(self, source: nn.Module) -> None:
        super().__init__()
        self.copy = copy.deepcopy(source).requires_grad_(False)
        # Listed once: walking the modules at every update costs more than the arithmetic.
        self._parameter_lists = (list(self.copy.parameters()), list(source.parameters()))
        self._buffer_pairs = list(zip(self.copy.buffers(), source.buffers(), strict=True))

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.copy(*inputs)

    @torch.no_grad()
    def follow(self, tau: float) -> None:
        """Move the parameters a share `tau` towards the source's, and copy its buffers."""
        if self._parameter_lists[0]:
            torch._foreach_lerp_(*self._parameter_lists, tau)
        for mine, theirs in self._buffer_pairs:
            mine.copy_(theirs)
