"""How often the 90% interval of load_model's sampled paths holds the truth, on fresh episodes.

python benchmarks/sample_coverage.py RUN...
"""

import sys
from contextlib import closing

import numpy as np
import torch
from torch import Tensor

import worldagent
from worldagent.envs.make import QUICK_VIDEO
from worldagent.training.evaluation import play
from worldagent.training.trained import TrainedAgent

EPISODES, PATHS, SAMPLED_STEPS, STRIDE = 8, 100, 15, 10


def coverage(run: str, real_steps: int, latents: Tensor, actions: Tensor) -> list[float]:
    """After each sampled step. latents [T + 1, B, Z] and actions [T, B, A] are whole episodes."""
    model, span = worldagent.load_model(run), real_steps + SAMPLED_STEPS
    rows = np.arange(span + 1)[:, None] + np.arange(0, len(actions) - span, STRIDE)
    truths, taken = (
        latents[rows].flatten(1, 2),
        actions[rows[:-1]].flatten(1, 2).repeat(1, PATHS, 1),
    )
    state = model.observe(truths[: real_steps + 1].repeat(1, PATHS, 1), taken[:real_steps])
    generator, shares = torch.Generator().manual_seed(0), []
    for action, truth in zip(taken[real_steps:], truths[real_steps + 1 :], strict=True):
        state = model.step(state, action, generator)[0]
        rank = (state.latent.unflatten(0, (PATHS, -1)) < truth).sum(0)
        shares.append(((rank >= 5) & (rank <= PATHS - 5)).float().mean().item())
    return shares


def main(run: str) -> None:
    agent = TrainedAgent(run)
    with closing(agent.make_environments(QUICK_VIDEO)) as envs:
        episodes = [list(play(envs, agent.policy(), [seed])) for seed in range(EPISODES)]
    (part,) = agent.spec.parts
    seen = np.stack([[moment.observation[part] for moment in each] for each in episodes], 1)
    taken = np.stack([[moment.action for moment in each[1:]] for each in episodes], 1)
    latents = worldagent.load_model(run).encode(seen)
    for real_steps in (0, 1, 5):
        shares = coverage(run, real_steps, latents, torch.tensor(taken))
        print(
            f"{run}, {real_steps} real steps: {shares[0]:.1%} at the first sampled step; "
            f"{min(shares):.1%} to {max(shares):.1%} over {SAMPLED_STEPS}"
        )


if __name__ == "__main__":
    torch.set_num_threads(1)
    for each in sys.argv[1:]:
        main(each)
