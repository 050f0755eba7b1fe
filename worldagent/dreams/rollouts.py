"""Open-loop predictions along recorded episodes, and their errors."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from worldagent.dreams.episodes import Episode
from worldagent.models.transition import TransitionModel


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
