"""The GRU that predicts the next latent, the reward and whether the episode goes on."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from worldagent.config.schema import ModelConfig
from worldagent.nets.layers import hidden_layers, mlp
from worldagent.types import LatentState, Window

MESSAGE_SIZE = 32


class Prediction(NamedTuple):
    state: LatentState  # holds the mean of the next latent
    log_std: Tensor  # [B, Z], of the whole error since the last real step
    reward: Tensor  # [B], in the agent's scale
    continue_logit: Tensor  # [B]
    coarse: Tensor | None = None  # [B, coarse size], where a coarse model has just stepped


class RecurrentCore(nn.Module):
    """Inputs [B, I] and memory [B, M] to outputs [B, O] and the new memory."""

    def __init__(self, inputs: int, outputs: int, config: ModelConfig) -> None:
        super().__init__()
        self.embed = hidden_layers(inputs, config.hidden_size)
        self.gru = nn.GRUCell(config.hidden_size, config.memory_size)
        self.head = hidden_layers(config.hidden_size + config.memory_size, config.hidden_size)
        self.output = nn.Linear(config.hidden_size, outputs)

    def forward(self, inputs: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        embedding = self.embed(inputs)
        memory = self.gru(embedding, memory.to(embedding.dtype))
        return self.output(self.head(torch.cat([embedding, memory], -1))).float(), memory.float()

    def remember(self, inputs: Tensor, follows: Tensor) -> tuple[Tensor, Tensor]:
        """The memory [T, B, M] before and after each of the inputs [T, B, I].

        It is blank before those that do not follow [T, B] the last.
        """
        before, after = [], [self.blank_memory(inputs[0])]
        for embedding, goes_on in zip(self.embed(inputs), follows, strict=True):
            before.append(after[-1] * goes_on[:, None])
            after.append(self.gru(embedding, before[-1].to(embedding.dtype)).float())
        return torch.stack(before), torch.stack(after[1:])

    def blank_memory(self, like: Tensor) -> Tensor:
        return like.new_zeros(like.shape[0], self.gru.hidden_size)


class TransitionModel(nn.Module):
    """A LatentModel. `normalised` says that latents come out of a LayerNorm."""

    def __init__(
        self, latent_size: int, input_size: int, config: ModelConfig, *, normalised: bool
    ) -> None:
        super().__init__()
        self.latent_size = latent_size
        self.normalised = normalised
        self.recall = config.recall
        self.feature_size = latent_size + config.memory_size * bool(config.recall)
        self.core = RecurrentCore(latent_size + input_size, 2 * latent_size + 2, config)

    def begin(self, latent: Tensor, memory: Tensor) -> LatentState:
        """The state at a real latent, given the GRU's memory of what came before."""
        return LatentState(latent, (memory,))

    def features(self, state: LatentState) -> Tensor:
        return torch.cat([state.latent, state.memory[0]], -1) if self.recall else state.latent

    def remember(self, latent: Tensor, action: Tensor, follows: Tensor) -> tuple[Tensor, Tensor]:
        """The memory [B, M] before and after each row, where each `recall` rows are a sequence."""
        rows = torch.column_stack([latent, action, follows])
        padded = functional.pad(rows, (0, 0, 0, -len(rows) % self.recall))
        sequences = padded.unflatten(0, (-1, self.recall)).transpose(0, 1)
        before, after = (
            each.transpose(0, 1).flatten(0, 1)[: len(rows)]
            for each in self.core.remember(sequences[..., :-1], sequences[..., -1])
        )
        return before, after

    def observe(self, latents: Tensor, actions: Tensor, valid: Tensor | None = None) -> LatentState:
        """Carry the GRU over real steps. Those that `valid` [T, B] rules out leave no trace."""
        memory = self.core.blank_memory(latents[0])
        for t, action in enumerate(actions):
            memory = self(self.begin(latents[t], memory), action).state.memory[0]
            if valid is not None:
                memory = memory * valid[t, :, None]
        return self.begin(latents[-1], memory)

    def observe_past(self, latents: Tensor, past: Window) -> LatentState:
        """`observe`, with as many of a batch's past actions as lie between the latents."""
        first = len(past.action) - (len(latents) - 1)
        return self.observe(latents, past.action[first:], past.valid[first:])

    def forward(self, state: LatentState, action: Tensor) -> Prediction:
        outputs, memory = self.core(torch.cat([state.latent, action], -1), state.memory[0])
        change, spread, reward, continue_logit = outputs.split([self.latent_size] * 2 + [1, 1], -1)
        latent = state.latent + change
        if self.normalised:
            latent = functional.layer_norm(latent, [self.latent_size])
        # The offset starts the model off believing that episodes go on.
        return Prediction(
            LatentState(latent, (memory,)),
            3 * spread.tanh() - 2,
            reward[:, 0],
            continue_logit[:, 0] + 4,
        )

    @torch.no_grad()
    def multiply_rewards(self, factor: float) -> None:
        self.core.output.weight[-2] *= factor
        self.core.output.bias[-2] *= factor

    def step(self, state: LatentState, action: Tensor) -> tuple[LatentState, Tensor, Tensor]:
        prediction = self(state, action)
        return prediction.state, prediction.reward, prediction.continue_logit.sigmoid()


class TwoScaleModel(TransitionModel):
    """With a coarse level that skips steps, after HKSL (McInroe et al.).

    The latent's last entries are the coarse level, so the actor and critics read both.
    The coarse GRU steps once it has `stride` actions. The fine GRU steps at every action, and
    reads a message made from the newest coarse latent and the number of steps since. The memory
    is (fine memory, coarse memory, coarse latent, *actions since the coarse step).
    """

    def __init__(
        self,
        latent_size: int,
        action_size: int,
        config: ModelConfig,
        coarse_size: int,
        *,
        normalised: bool,
    ) -> None:
        super().__init__(latent_size, action_size + MESSAGE_SIZE, config, normalised=normalised)
        self.stride = config.coarse_stride
        self.coarse_size = size = min(coarse_size, latent_size)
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
