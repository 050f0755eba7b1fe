"""Linear probes: how much of something can be read from the latent."""

from collections.abc import Callable, Sequence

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
    def probe(target: Callable[[Episode], Tensor], lag: int = 0) -> float:
        def pairs(episodes: Sequence[Episode]) -> Pairs:
            inputs = [episode.latent[lag:] for episode in episodes]
            targets = [target(episode)[: -lag or None] for episode in episodes]
            return torch.cat(inputs), torch.cat(targets)

        return r_squared(pairs(fitted), pairs(held_out))

    scores = {
        name: probe(lambda episode, name=name: episode.truth[name]) for name in fitted[0].truth
    }  # type: ignore[misc]
    shortest = min(max(len(each.action) for each in episodes) for episodes in (fitted, held_out))
    for lag in (lag for lag in LAGS if lag < shortest):
        scores[f"latent at t-{lag}"] = probe(lambda episode: episode.latent, lag)
    return scores
