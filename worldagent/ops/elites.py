"""The cross-entropy method's three moves, over candidates [N, ...]."""

import torch
from torch import Tensor


def draw_candidates(mean: Tensor, std: Tensor, count: int, generator: torch.Generator) -> Tensor:
    return mean + std * torch.randn((count, *mean.shape), generator=generator).to(mean.device)


def select_elites(candidates: Tensor, scores: Tensor, count: int) -> Tensor:
    """Those with the highest scores [N], the best first."""
    return candidates[scores.topk(count).indices]


def fit_elites(elites: Tensor, min_std: float) -> tuple[Tensor, Tensor]:
    """The mean and std of the next candidates."""
    mean = elites.mean(0)
    return mean, (elites - mean).square().mean(0).sqrt().clamp(min=min_std)
