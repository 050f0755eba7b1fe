"""Acting by the actor alone."""

import numpy as np
import torch

from worldagent.models.networks import ModelNetworks
from worldagent.ops.distributions import sample
from worldagent.types import StateDict


class ActorPolicy:
    """Samples the actor when it explores, and otherwise takes the mode."""

    def __init__(self, networks: ModelNetworks, *, explore: bool) -> None:
        self._networks = networks
        self._explore = explore
        self._generator = torch.Generator()

    def reset(self, seed: int | None = None) -> None:
        if seed is not None:
            self._generator.manual_seed(seed)

    @torch.inference_mode()
    def act(self, obs: np.ndarray) -> np.ndarray:
        actions = self._networks.actor(self._networks.encode(obs[None]))
        action = sample(actions.base, self._generator).tanh() if self._explore else actions.mode()
        return action[0].cpu().numpy()

    def state_dict(self) -> StateDict:
        return {"random": self._generator.get_state()}

    def load_state_dict(self, state: StateDict) -> None:
        self._generator.set_state(state["random"])
