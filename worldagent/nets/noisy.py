"""Samples from the transition model, with as much spread as its real errors have."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from worldagent.nets.transition import TransitionModel
from worldagent.types import LatentState, StateDict

COVERAGE = 0.9
INTERVAL = 1.645  # standard deviations that hold that share of a Gaussian
PATHS = 16  # sampled from each window
MAX_REAL_STEPS, SAMPLED_STEPS = 4, 10  # Later ones take the last of these gains.


class NoisyModel:
    """A LatentModel whose memory also counts the real steps read, and the steps taken since.

    The model's own std is too wide for this. It was fitted to shifted frames and noisy latents,
    and it holds the errors of earlier steps, which a sampled path already carries. So the std of
    a first step only gives the noise its shape, and `recent` real windows give its size.
    """

    def __init__(self, model: TransitionModel, recent: Callable[[], StateDict | None]) -> None:
        self._model = model
        self._recent = recent

    def observe(self, latents: Tensor, actions: Tensor) -> LatentState:
        latent, memory = self._model.observe(latents, actions)
        return LatentState(
            latent, (*memory, torch.tensor([len(actions), 0]).repeat(len(latent), 1))
        )

    def step(
        self, state: LatentState, action: Tensor, generator: torch.Generator | None = None
    ) -> tuple[LatentState, Tensor, Tensor]:
        """Predict by the mean or, given a generator, by a sample."""
        *memory, counts = state.memory
        (latent, after), *outcome = self._model.step(LatentState(state.latent, (*memory,)), action)
        if generator is not None:
            real, taken = counts.minimum(torch.tensor(self._gains.shape) - 1).T
            gain = self._gains[real, taken, None]
            noise = torch.randn(latent.shape, generator=generator)
            latent = latent + gain * self._first_std(state.latent, action) * noise
        return LatentState(latent, (*after, counts + torch.tensor([0, 1]))), outcome[0], outcome[1]

    def _first_std(self, latent: Tensor, action: Tensor) -> Tensor:
        std: Tensor = self._model(self._model.observe(latent[None], action[:0]), action).log_std
        return std.exp()

    @cached_property
    def _gains(self) -> Tensor:
        """By the real steps that were read, and then by the steps taken since."""
        if (recent := self._recent()) is None:
            return torch.ones(1, 1)
        latents, actions, valid = (recent[name] for name in ("latent", "action", "valid"))
        length, rows = int(valid.any(1).sum()), []
        for real in range(min(MAX_REAL_STEPS + 1, length)):
            state = self._model.observe(latents[: real + 1], actions[:real])
            ahead = slice(real, min(real + SAMPLED_STEPS, length))
            gains = self._calibrate(state, actions[ahead], latents[1:][ahead], valid[ahead])
            rows.append(torch.stack(gains + gains[-1:] * (SAMPLED_STEPS - len(gains))))
        return torch.stack(rows)

    @torch.no_grad()
    def _calibrate(
        self, start: LatentState, actions: Tensor, truths: Tensor, valid: Tensor
    ) -> list[Tensor]:
        """For each step of a path, the factor on the std at which its interval covers the truth."""
        generator, gains = torch.Generator().manual_seed(0), []
        latent, *memory = (each.repeat(PATHS, 1) for each in (start.latent, *start.memory))
        state = LatentState(latent, tuple(memory))
        for action, truth, happened in zip(actions.repeat(1, PATHS, 1), truths, valid, strict=True):
            std = self._first_std(state.latent, action)
            state = self._model.step(state, action)[0]
            means, variances = (each.unflatten(0, (PATHS, -1)) for each in (state.latent, std**2))
            lacking = ((truth - means.mean(0)) / INTERVAL).square() - means.var(0)
            needed = (lacking / variances.mean(0))[happened]
            gains.append(needed.quantile(COVERAGE).clamp(min=0).sqrt())
            noise = torch.randn(std.shape, generator=generator)
            state = state._replace(latent=state.latent + gains[-1] * std * noise)
        return gains
