"""Linear probes: how much of something can be read from the latent."""

from collections.abc import Sequence

import torch
from torch import Tensor

from worldagent.dreams.episodes import Episode

Pairs = tuple[Tensor, Tensor]  # inputs [N, Z] and targets [N, D]

RIDGE = 1e-3
LAGS = (1, 5, 20)


def r_squared(fitted: Pairs, held_out: Pairs) -> float:
    """Of ridge regression on the held-out pairs, averaged over the targets that vary."""
    inputs, targets = (each.double() for each in fitted)
    centred = inputs - inputs.mean(0)
    covariance = centred.T @ centred
    penalty = (RIDGE * covariance.diagonal().mean() + 1e-12) * torch.eye(len(covariance))
    weights = torch.linalg.solve(covariance + penalty, centred.T @ (targets - targets.mean(0)))
    new_inputs, true = (each.double() for each in held_out)
    error = ((new_inputs - inputs.mean(0)) @ weights + targets.mean(0) - true).square().mean(0)
    variance = true.var(0, correction=0)
    return (1 - error / variance)[variance > 1e-10].mean().item()


def probe_latents(fitted: Sequence[Episode], held_out: Sequence[Episode]) -> dict[str, float]:
    scores = {
        name: r_squared(_with_truth(fitted, name), _with_truth(held_out, name))
        for name in fitted[0].truth
    }
    longest = min(max(len(each.action) for each in episodes) for episodes in (fitted, held_out))
    for lag in (lag for lag in LAGS if lag < longest):
        scores[f"latent at t-{lag}"] = r_squared(_with_past(fitted, lag), _with_past(held_out, lag))
    return scores


def _with_truth(episodes: Sequence[Episode], name: str) -> Pairs:
    return torch.cat([e.latent for e in episodes]), torch.cat([e.truth[name] for e in episodes])


def _with_past(episodes: Sequence[Episode], lag: int) -> Pairs:
    return torch.cat([e.latent[lag:] for e in episodes]), torch.cat(
        [e.latent[:-lag] for e in episodes]
    )
