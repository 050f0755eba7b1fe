"""Acting by an imitation head or a searched policy."""

import numpy as np
import torch
from torch import Tensor

from worldagent.models.networks import HeadNetworks
from worldagent.types import StateDict


class HeadPolicy:
    """Takes all the actions that the head gave before it looks again."""

    def __init__(self, networks: HeadNetworks) -> None:
        self._networks = networks
        self._generator = torch.Generator().manual_seed(0)
        self._waiting: list[Tensor] = []

    def reset(self, seed: int | None = None) -> None:
        self._waiting = []
        if seed is not None:
            self._generator.manual_seed(seed)

    @torch.inference_mode()
    def act(self, obs: np.ndarray) -> np.ndarray:
        if not self._waiting:
            latent = self._networks.encode(obs[None])
            self._waiting = list(self._networks.head.act(latent, self._generator)[:, 0].cpu())
        return self._waiting.pop(0).numpy()

    def state_dict(self) -> StateDict:
        return {"random": self._generator.get_state(), "waiting": list(self._waiting)}

    def load_state_dict(self, state: StateDict) -> None:
        self._generator.set_state(state["random"])
        self._waiting = list(state["waiting"])
