"""Acting on the first step of a fresh plan."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from worldagent.policies.planner import Planner
from worldagent.types import LatentState, StateDict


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
        self._history: list[tuple[Tensor, Tensor]] = []  # latents [1, Z] and actions [1, A]

    @torch.no_grad()
    def act(self, obs: np.ndarray) -> np.ndarray:
        latent, planner = self._encode(obs[None]), self._planner
        with torch.autocast(latent.device.type, torch.bfloat16, enabled=self._bf16):
            action = planner.plan(self._state_at(latent), self._generator)[:1]
        if self._explore:
            # The actor's own noise, which the temperature keeps at the target entropy.
            actions = planner.actor(latent)
            action = (action + actions.sample(self._generator)[0] - actions.mode()).clamp(-1, 1)
        if self._warmup:
            self._history = [*self._history, (latent.cpu(), action.cpu())][-self._warmup :]
        return np.array(action[0].tolist(), np.float32)

    def _state_at(self, latent: Tensor) -> LatentState:
        if not self._history:
            return self._planner.model.observe(latent[None], latent.new_empty(0))
        latents, actions = (
            torch.stack(each).to(latent.device) for each in zip(*self._history, strict=True)
        )
        return self._planner.model.observe(torch.cat([latents, latent[None]]), actions)

    def state_dict(self) -> StateDict:
        return {"random": self._generator.get_state(), "history": self._history}

    def load_state_dict(self, state: StateDict) -> None:
        self._generator.set_state(state["random"])
        self._history = state["history"]
