"""The model's states at random rows of a run's replay."""

import torch

from worldagent.data.sampler import BatchShape, Sampler
from worldagent.errors import UserError
from worldagent.seeds import derive_seed
from worldagent.trained import TrainedAgent
from worldagent.types import LatentState

BATCHES, BATCH_SIZE = 32, 256


@torch.no_grad()
def replay_starts(agent: TrainedAgent, seed: int) -> LatentState:
    config, networks = agent.config, agent.require_model()
    if (replay := agent.read_replay()) is None:
        raise UserError(
            f"{agent.run} has no replay to start rollouts from; "
            "--search.scorer environment needs none"
        )
    shape = BatchShape(BATCH_SIZE, horizon=1, n_step=0, warmup=config.model.warmup)
    sampler = Sampler(replay, shape, derive_seed(seed, "search starts"), networks.device)
    states = []
    for batch in (sampler.sample() for _ in range(BATCHES)):
        latents = [networks.encoder(obs).mean for obs in (*batch.past_obs, batch.obs)]
        states.append(networks.transition.observe_past(torch.stack(latents), batch.past))
    latent, *memory = (
        torch.cat(parts) for parts in zip(*((s.latent, *s.memory) for s in states), strict=True)
    )
    return LatentState(latent, tuple(memory))
