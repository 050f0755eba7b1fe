import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from helpers import CPU, PIXELS, tiny
from toys import StateDot

from worldagent import build
from worldagent.actions.box import BoxActions, SquashedNormal
from worldagent.agent.planner import Planner
from worldagent.agent.policies import NoisyPolicy, act_on_arrays
from worldagent.config.schema import PinnedConfig, PlannerConfig
from worldagent.data.replay import Replay
from worldagent.envs.make import make_environments
from worldagent.training.rollout import Collector
from worldagent.types import IMAGE, Carry, LatentState, Policy


class Line:
    """x' = x + a, at a cost of a^2. The episode ends at once if `fatal`."""

    def __init__(self, fatal):
        self.fatal = fatal

    def step(self, state, action):
        continues = torch.full([len(action)], 0.0 if self.fatal else 1.0)
        return LatentState(state.latent + action, ()), -action[:, 0].square(), continues

    def features(self, state):
        return state.latent


def plan(fatal):
    def actor(latent):
        return SquashedNormal(torch.full_like(latent, 0.5), torch.full_like(latent, -1))

    def critics(latent, action):
        return -4 * latent[:, 0].square().expand(2, -1)

    config = PlannerConfig(horizon=2, samples=512)
    pinned = PinnedConfig(planner_elites=32, planner_rounds=12, planner_initial_std=0.5)
    planner = Planner(Line(fatal), BoxActions(1), actor, critics, config, 0.5, pinned)
    return planner.plan(LatentState(torch.ones(1, 1), ()), torch.Generator().manual_seed(0))


def test_the_planner_finds_the_known_optimum():
    # a^2 + b^2 / 2 + (1 + a + b)^2 is least at a = -1/4, b = -1/2.
    assert plan(fatal=False)[:, 0].tolist() == pytest.approx([-0.25, -0.5], abs=0.02)


def test_the_planner_counts_nothing_after_an_episodes_end():
    assert plan(fatal=True)[0, 0].item() == pytest.approx(0, abs=0.02)


POLICIES = {
    "actor": {},
    "planner": {"explore__policy": "planner", "model__warmup": 2, "model__coarse_stride": 2},
    "remembering actor": {"model__recall": 4},
    "remembering planner": {"model__recall": 4, "explore__policy": "planner"},
    "mixture": {"data": "episodes", "imitation__head": "mixture"},
    "diffusion": {"data": "episodes", "imitation__head": "diffusion", "diffusion__execute": 3},
}
FRAMES = np.random.default_rng(0).integers(256, size=(5, 2, 3, 16, 16, 3), dtype=np.uint8)


def exploring(name):
    config = tiny(**POLICIES[name])
    return build.build_policy(
        config, PIXELS, build.build_networks(config, PIXELS, CPU.device), CPU, explore=True
    )


def actions_of(policy, frames, seeds, is_first, carry=None):
    carry, taken = carry or Carry.start(seeds, PIXELS.actions), []
    for seen, first in zip(frames, is_first, strict=True):
        action, carry = act_on_arrays(policy, {IMAGE: seen}, carry, first)
        taken.append(action)
    return np.array(taken), carry


@pytest.mark.parametrize("name", POLICIES)
def test_each_environment_of_a_batch_is_acted_in_as_it_would_be_alone(name):
    policy, is_first = exploring(name), np.array([[1, 1], [0, 0], [0, 1], [0, 0], [0, 0]], bool)
    together = actions_of(policy, FRAMES, [7, 8], is_first)[0]
    for row, seed in enumerate([7, 8]):
        alone = actions_of(policy, FRAMES[:, [row]], [seed], is_first[:, [row]])[0]
        np.testing.assert_allclose(together[:, [row]], alone, atol=1e-5)
    assert np.abs(together).max() <= 1
    assert not np.allclose(together, actions_of(policy, FRAMES, [9, 10], is_first)[0])


@pytest.mark.parametrize(
    "name", ["planner", "diffusion", "remembering actor", "remembering planner"]
)
def test_a_carry_remembers_its_episode_and_no_earlier_one(name):
    policy = exploring(name)
    used = actions_of(policy, FRAMES[:2], [1, 2], [[True] * 2, [False] * 2])[1]

    def next_actions(carry, is_first):
        carry = carry._replace(random=Carry.start([3, 4], PIXELS.actions).random)
        return actions_of(policy, FRAMES[2:], None, [[is_first] * 2, *[[False] * 2] * 2], carry)[0]

    fresh = next_actions(Carry.start([3, 4], PIXELS.actions), True)
    assert np.array_equal(next_actions(used, True), fresh)
    assert not np.array_equal(next_actions(used, False), fresh)


def test_the_planner_remembers_actions_with_the_noise_that_was_added():
    policy = NoisyPolicy(exploring("planner"), PIXELS.actions, 0.5)
    taken, carry = actions_of(policy, FRAMES[:3], [1, 2], [[True] * 2, *[[False] * 2] * 2])
    assert np.array_equal(carry.memory["actions"][:, 1:].transpose(0, 1), taken[:2])


def test_exploration_is_uniform_at_first_then_adds_scheduled_noise():
    class Still(Policy):
        def act(self, observation, carry, is_first):
            return torch.zeros_like(carry.action), carry

    class Wide(StateDot):
        action_space = Box(-1, 1, (5000,), np.float32)

    noise = {"explore__random_agent_steps": 2, "explore__noise": "linear(0.4, 0, 16)"}
    config = tiny(observation="state", action_repeat=2, **noise)
    envs = make_environments(config, 2, Wide)
    replay = Replay(envs.spec, 256)
    collector = Collector(envs, Still(), replay, config)
    for _ in range(6):
        collector.step()
    stds = replay.columns["action"][2:14].std(1).tolist()
    assert stds == pytest.approx(np.repeat([3**-0.5, 0.3, 0.2, 0.1, 0, 0], 2), abs=0.015)
