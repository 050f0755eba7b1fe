"""Fresh episodes, the model's open-loop errors along them, and linear probes of their latents."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from worldagent.envs.environments import Environments, resize, stack_observations
from worldagent.nets.networks import Networks
from worldagent.nets.transition import TransitionModel
from worldagent.training.evaluation import play
from worldagent.types import Policy

PICTURE_SIZE = 64
Pairs = tuple[Tensor, Tensor]  # inputs [N, Z] and targets [N, D]
RIDGE = 1e-3
LAGS = (1, 5, 20)


class Episode(NamedTuple):
    """action[t] leads from latent[t] to latent[t + 1] and earns reward[t]."""

    latent: Tensor  # [T + 1, Z]
    action: Tensor  # [T, A]
    reward: Tensor  # [T]
    picture: Tensor  # uint8 [T + 1, size, size, C]
    truth: dict[str, Tensor]  # the simulator's state [T + 1, ...], which only probes may read


def record_episode(envs: Environments, policy: Policy, networks: Networks, seed: int) -> Episode:
    simulator: Any = envs.members[0].unwrapped
    read_truth = getattr(simulator, "truth_for_probes", dict)
    rows: list[tuple[Any, ...]] = [
        (seen, action, outcome.reward, resize(envs.render(), PICTURE_SIZE), read_truth())
        for _, seen, action, outcome in play(envs, policy, [seed])
    ]
    obs, actions, rewards, pictures, truths = zip(*rows, strict=True)
    return Episode(
        latent=networks.encoder.encode(stack_observations(obs)),
        action=torch.tensor(np.stack(actions[1:])),
        reward=torch.tensor(rewards[1:]),
        picture=torch.tensor(np.stack(pictures)),
        truth={name: torch.tensor(np.stack([each[name] for each in truths])) for name in truths[0]},
    )


class Rollouts(NamedTuple):
    """From every start that leaves room for the horizon before the episode ends."""

    start: Tensor  # [N], indices into the episode
    latent: Tensor  # [horizon, N, Z], after 1, 2, ... actions
    log_std: Tensor  # [horizon, N, Z]
    reward: Tensor  # [horizon, N], in the agent's scale


class HorizonError(NamedTuple):
    agent_steps: int
    model: float  # mean squared error of the latent
    unchanged: float  # the same, for predicting that nothing changes
    within_one_std: float  # 0.683 for a calibrated Gaussian
    within_two_std: float  # 0.954


def roll_out(model: TransitionModel, episode: Episode, horizon: int, warmup: int) -> Rollouts:
    start = torch.arange(warmup, len(episode.action) - horizon + 1)
    history = start + torch.arange(-warmup, 1)[:, None]
    state = model.observe(episode.latent[history], episode.action[history[:-1]])
    steps = []
    for ahead in range(horizon):
        prediction = model(state, episode.action[start + ahead])
        state = prediction.state
        steps.append((state.latent, prediction.log_std, prediction.reward))
    return Rollouts(start, *map(torch.stack, zip(*steps, strict=True)))


def error_at(agent_steps: int, dreams: Sequence[tuple[Episode, Rollouts]]) -> HorizonError:
    first = torch.cat([episode.latent[rolled.start] for episode, rolled in dreams])
    true = torch.cat([episode.latent[rolled.start + agent_steps] for episode, rolled in dreams])
    error = torch.cat([rolled.latent[agent_steps - 1] for _, rolled in dreams]) - true
    std = torch.cat([rolled.log_std[agent_steps - 1] for _, rolled in dreams]).exp()
    measures = (error.square(), (true - first).square(), error.abs() < std, error.abs() < 2 * std)
    return HorizonError(agent_steps, *(each.float().mean().item() for each in measures))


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
