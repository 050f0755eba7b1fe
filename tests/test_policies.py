import numpy as np
import pytest
import torch
from helpers import CPU, PIXELS, tiny

from worldagent import build
from worldagent.config.schema import ExploreConfig, PlannerConfig
from worldagent.ops.distributions import SquashedNormal
from worldagent.policies.exploration import ExploringPolicy
from worldagent.policies.planner import Planner
from worldagent.types import Gaussian, LatentState


class Line:
    """x' = x + a, at a cost of a^2. The episode ends at once if `fatal`."""

    def __init__(self, fatal):
        self.fatal = fatal

    def step(self, state, action):
        continues = torch.full([len(action)], 0.0 if self.fatal else 1.0)
        return LatentState(state.latent + action, ()), -action[:, 0].square(), continues


def plan(fatal):
    def actor(latent):
        return SquashedNormal(Gaussian(torch.full_like(latent, 0.5), torch.full_like(latent, -1)))

    def critics(latent, action):
        return -4 * latent[:, 0].square().expand(2, -1)

    config = PlannerConfig(horizon=2, samples=512, elites=32, rounds=12, initial_std=0.5)
    planner = Planner(Line(fatal), actor, critics, config, discount=0.5)
    return planner.plan(LatentState(torch.ones(1, 1), ()), torch.Generator().manual_seed(0))


def test_the_planner_finds_the_known_optimum():
    # a^2 + b^2 / 2 + (1 + a + b)^2 is least at a = -1/4, b = -1/2.
    assert plan(fatal=False)[:, 0].tolist() == pytest.approx([-0.25, -0.5], abs=0.02)


def test_the_planner_counts_nothing_after_an_episodes_end():
    assert plan(fatal=True)[0, 0].item() == pytest.approx(0, abs=0.02)


def test_a_planning_policy_forgets_the_last_episode_and_repeats_with_its_seed():
    config = tiny(eval__policy="planner", model__warmup=2, model__coarse_stride=2)
    policy = build.build_policy(
        config, build.build_networks(config, PIXELS, CPU.device), CPU, explore=False
    )
    frames = np.random.default_rng(0).integers(
        256, size=(4, *PIXELS.observation_shape), dtype=np.uint8
    )

    def episode(seed):
        policy.reset(seed)
        return np.array([policy.act(obs) for obs in frames])

    first = episode(1)
    assert np.array_equal(first, episode(1)) and not np.array_equal(first, episode(2))
    assert np.abs(first).max() <= 1


def test_exploration_is_uniform_at_first_then_adds_scheduled_noise():
    class Still:
        def act(self, obs):
            return np.zeros(5000)

    config = ExploreConfig(random_agent_steps=1, noise="linear(0.4, 0, 8)")
    policy = ExploringPolicy(Still(), config, action_size=5000, action_repeat=2)
    stds = [policy.act(None).std() for _ in range(6)]
    assert stds == pytest.approx([3**-0.5, 0.3, 0.2, 0.1, 0, 0], abs=0.01)
