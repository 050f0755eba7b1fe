"""The objective of an actor that cannot try its actions out."""

import torch
from torch import Tensor

from worldagent.config.schema import Config
from worldagent.learners.imagination import Imagination
from worldagent.learners.sac import Sac
from worldagent.learners.scheduled import Scheduled
from worldagent.models.ensemble import PredictionEnsemble
from worldagent.ops.distributions import unsquash
from worldagent.ops.tensors import select_time
from worldagent.types import Batch, LatentState, Metrics


class CautiousImagination(Imagination):
    """Imagined reward falls where the ensemble disagrees, and the actor stays near the data."""

    def __init__(self, sac: Sac, config: Config, action_size: int) -> None:
        super().__init__(sac, config.imagination)
        latent_size, device = self.networks.encoder.latent_size, self.networks.device
        # As tensors, so that a grid over them compiles once.
        self.penalty = torch.tensor(config.offline.penalty, device=device)
        self.cloning_weight = torch.tensor(config.offline.cloning_weight, device=device)
        self.ensemble = PredictionEnsemble(
            config.offline.heads,
            latent_size + action_size + config.model.memory_size,
            config.model.hidden_size,
            latent_size,
        ).to(device)

    def replay_loss(self, state: LatentState, batch: Batch, later: Tensor) -> Metrics:
        """The heads learn each window's last step, from the model's state before it."""
        inputs = []
        with torch.no_grad():
            for action in batch.future.action:
                after = self.networks.transition(state, action).state
                inputs.append(self.ensemble.inputs(state, action, after))
                state = after
        predicted = self.ensemble(select_time(inputs, batch.later_offset[-1] - 1))
        return {"loss/ensemble": (predicted - later[-1]).square().mean()}

    def forward(
        self, state: LatentState, taken: Tensor, scheduled: Scheduled
    ) -> tuple[Tensor, Metrics]:
        loss, metrics = super().forward(state, taken, scheduled)
        # Before the tanh: the mean of squashed actions is weaker than the policy that took them.
        cloning = (self.networks.actor(state.latent).base.mean - unsquash(taken)).square().mean()
        return loss + self.cloning_weight * cloning, metrics | {"loss/cloning": cloning}

    def imagine(self, state: LatentState, action: Tensor) -> tuple[LatentState, Tensor, Tensor]:
        after, reward, continues = super().imagine(state, action)
        with torch.no_grad():
            disagreement = self.ensemble.disagreement(state, action, after)
        return after, reward - self.penalty * disagreement, continues
