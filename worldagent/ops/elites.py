"""The update of the cross-entropy method."""

from torch import Tensor


def fit_elites(candidates: Tensor, scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Mean and std of the `count` candidates [N, ...] with the highest scores [N]."""
    elites = candidates[scores.topk(count).indices]
    return elites.mean(0), elites.std(0, correction=0)
