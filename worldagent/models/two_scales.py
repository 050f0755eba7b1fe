"""A transition model with a coarse level that skips steps, after HKSL (McInroe et al.)."""

import torch
from torch import Tensor

from worldagent.config.schema import ModelConfig
from worldagent.models.layers import mlp
from worldagent.models.transition import Prediction, RecurrentCore, TransitionModel
from worldagent.types import LatentState

MESSAGE_SIZE = 32


class TwoScaleModel(TransitionModel):
    """The latent's last entries are the coarse level, so the actor and critics read both.

    The coarse GRU steps once it has `stride` actions. The fine GRU steps at every action, and
    reads a message made from the newest coarse latent and the number of steps since. The memory
    is (fine memory, coarse memory, coarse latent, *actions since the coarse step).
    """

    def __init__(
        self, latent_size: int, action_size: int, config: ModelConfig, *, normalised: bool
    ) -> None:
        super().__init__(latent_size, action_size + MESSAGE_SIZE, config, normalised=normalised)
        self.stride = config.coarse_stride
        self.coarse_size = size = min(config.coarse_size, latent_size)
        self.coarse_core = RecurrentCore(size + self.stride * action_size, size, config)
        self.message = mlp(size + self.stride, 2 * MESSAGE_SIZE, MESSAGE_SIZE)

    def begin(self, latent: Tensor, memory: Tensor) -> LatentState:
        coarse = latent[:, -self.coarse_size :]
        return LatentState(latent, (memory, self.coarse_core.blank_memory(latent), coarse))

    def forward(self, state: LatentState, action: Tensor) -> Prediction:
        fine_memory, coarse_memory, coarse, *waiting = state.memory
        waiting.append(action)
        if len(waiting) == self.stride:
            change, coarse_memory = self.coarse_core(
                torch.cat([coarse, *waiting], -1), coarse_memory
            )
            coarse, waiting = coarse + change, []
        phase = torch.eye(self.stride, device=action.device)[len(waiting)].expand(len(action), -1)
        message = self.message(torch.cat([coarse, phase], -1)).float()
        fine_state = LatentState(state.latent, (fine_memory,))
        fine = super().forward(fine_state, torch.cat([action, message], -1))
        memory = (fine.state.memory[0], coarse_memory, coarse, *waiting)
        return fine._replace(
            state=LatentState(fine.state.latent, memory), coarse=None if waiting else coarse
        )
