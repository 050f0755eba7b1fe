"""Acting on the first step of a fresh plan."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from worldagent.policies.planner import Planner
from worldagent.types import StateDict


class PlanningPolicy:
    """Shows the model its last `warmup` real steps, as in training."""

    def __init__(
        self,
        encode: Callable[[np.ndarray], Tensor],
        planner: Planner,
        warmup: int,
        *,
        explore: bool,
        bf16: bool,
    ) -> None:
        self._encode = encode
        self._planner = planner
        self._warmup = warmup
        self._explore = explore
        self._bf16 = bf16
        self._generator = torch.Generator().manual_seed(0)
        self.reset()

    def reset(self, seed: int | None = None) -> None:
        if seed is not None:
            self._generator.manual_seed(seed)
        self._leftover: Tensor | None = None
        self._history: list[tuple[Tensor, Tensor]] = []  # latents [1, Z] and actions [1, A]

    @torch.no_grad()
    def act(self, obs: np.ndarray) -> np.ndarray:
        latent = self._encode(obs[None])
        device = latent.device
        latents = torch.stack([*(past.to(device) for past, _ in self._history), latent])
        actions = [action.to(device) for _, action in self._history]
        leftover = None if self._leftover is None else self._leftover.to(device)
        with torch.autocast(device.type, torch.bfloat16, enabled=self._bf16):
            taken = torch.stack(actions) if actions else latent.new_empty(0, 1, 0)
            state = self._planner.model.observe(latents, taken)
            mean, std = self._planner.plan(state, leftover, self._generator)
        action = mean[0].cpu()
        if self._explore:
            action = action + std[0].cpu() * torch.randn(action.shape, generator=self._generator)
        action = action.clamp(-1, 1)
        self._leftover = mean[1:]
        if self._warmup:
            self._history = [*self._history, (latent, action[None])][-self._warmup :]
        return action.numpy().copy()

    def state_dict(self) -> StateDict:
        return {
            "random": self._generator.get_state(),
            "leftover": self._leftover,
            "history": self._history,
        }

    def load_state_dict(self, state: StateDict) -> None:
        self._generator.set_state(state["random"])
        self._leftover, self._history = state["leftover"], state["history"]
