"""Masks, selections and gradients."""

import torch
from torch import Tensor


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


def hold_last(values: Tensor, valid: Tensor) -> Tensor:
    """Values [T, B, A], with the last that is valid [T, B] repeated in place of later ones."""
    held = [values[0]]
    for t in range(1, len(values)):
        held.append(torch.where(valid[t, :, None] > 0, values[t], held[-1]))
    return torch.stack(held)
