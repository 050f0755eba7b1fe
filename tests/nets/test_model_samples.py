"""load_model's samples spread as far as the truth does."""

from contextlib import closing

import numpy as np
import pytest
import torch
from helpers import tiny
from toys import Dot, StateDot

import worldagent

PATHS = 100


def windy(base):
    class Windy(base):
        def step(self, action):
            return super().step(action + self.np_random.normal(0, 0.3))

    return Windy


def coverage(run, env_fn, real_steps, sampled_steps):
    """The share of fresh latents inside the 90% interval, after each sampled step."""
    model, policy = worldagent.load_model(run), worldagent.load(run)
    random, episodes = np.random.default_rng(1000), []
    with closing(worldagent.make_env(run, env_fn)) as env:
        for seed in range(100):
            seen, taken = [env.reset(seed=seed)[0]], []
            for _ in range(Dot.length):
                noisy = policy.act(seen[-1]) + random.normal(0, 2, 1)
                taken.append(noisy.clip(-1, 1).astype(np.float32))
                seen.append(env.step(taken[-1])[0])
            episodes.append((seen, taken))
    seen, taken = (np.stack(each, 1) for each in zip(*episodes, strict=True))
    span = real_steps + sampled_steps
    rows = np.arange(span + 1)[:, None] + np.arange(0, Dot.length - span + 1, 2)
    latents = model.encode(seen)[rows].flatten(1, 2)
    actions = torch.tensor(taken)[rows[:-1]].flatten(1, 2).repeat(1, PATHS, 1)
    state = model.observe(latents[: real_steps + 1].repeat(1, PATHS, 1), actions[:real_steps])
    generator, shares = torch.Generator().manual_seed(0), []
    for action, truth in zip(actions[real_steps:], latents[real_steps + 1 :], strict=True):
        state = model.step(state, action, generator)[0]
        rank = (state.latent.unflatten(0, (PATHS, -1)) < truth).sum(0)
        shares.append(((rank >= 5) & (rank <= PATHS - 5)).float().mean().item())
    return shares


@pytest.mark.parametrize(("observation", "base"), [("pixels", Dot), ("state", StateDot)])
@pytest.mark.slow
def test_the_90_percent_interval_covers_held_out_steps(observation, base):
    """Noise drowns the policy's actions, so that replay and the fresh steps are of one kind."""
    aimless = {"explore__noise": 2, "explore__random_agent_steps": 0, "replay__capacity": 4000}
    config = tiny(observation=observation, steps=2400, **aimless)
    run = worldagent.train(config, windy(base))
    assert coverage(run, windy(base), 0, 5) == pytest.approx([0.9] * 5, abs=0.05)

    # A checkpoint without windows takes them from its replay.
    torch.save(torch.load(run / "checkpoint.pt") | {"recent": None}, run / "checkpoint.pt")
    assert coverage(run, windy(base), 2, 5) == pytest.approx([0.9] * 5, abs=0.05)
