import math

import pytest
import torch
from helpers import CPU, PIXELS, random_batch, same_weights, tiny
from torch.distributions import Normal, kl_divergence
from toys import Dot

import worldagent
from worldagent import build
from worldagent.agent.view_club import LEAST_STD, symmetric_kl
from worldagent.types import Gaussian


def test_the_bound_is_the_sum_of_both_divergences():
    torch.manual_seed(0)
    views = [Gaussian(torch.randn(5, 3), torch.randn(5, 3) - 2) for _ in range(2)]
    one, other = (
        Normal(mean, log_std.exp().hypot(torch.tensor(LEAST_STD))) for mean, log_std in views
    )
    expected = (kl_divergence(one, other) + kl_divergence(other, one)).sum(-1)
    torch.testing.assert_close(symmetric_kl(*views), expected)


def test_a_state_without_noise_costs_nothing_and_has_a_finite_gradient():
    mean = torch.ones(2, 3, requires_grad=True)
    state = Gaussian(mean, torch.full((2, 3), -math.inf))
    bound = symmetric_kl(state, state).sum()
    bound.backward()
    assert bound == 0 and not mean.grad.any()


def test_its_weight_brings_the_two_views_together():
    def distance_between_views(weight):
        config = tiny(
            augment__overlay=0.8, encoder__view_club_weight=weight, training__batch_size=24
        )
        agent, batch = build.build_agent(config, PIXELS, CPU), random_batch(config)
        agent.expect_rewards(1)
        for _ in range(60):
            agent.update(batch, 0)
        latent = agent.learning.encoder.encode(batch.obs)
        # Against that between windows, which a collapse would lower too.
        return (latent[:8] - latent[16:]).norm() / (latent[:8] - latent[8:16]).norm()

    assert distance_between_views(0.01) < distance_between_views(0) / 2


@pytest.mark.parametrize("threads", [1, 2])
def test_a_run_with_second_views_resumes_exactly(threads):
    settings = {"augment__overlay": 0.5, "threads": threads, "explore__random_agent_steps": 20}
    whole = worldagent.train(tiny(steps=80, **settings), Dot)
    half = worldagent.train(tiny(steps=50, **settings), Dot)
    assert same_weights(whole, worldagent.resume(half, steps=80, env_fn=Dot))


def test_a_windows_second_view_is_no_negative_in_the_contrastive_loss():
    config = tiny(augment__overlay=0.5, model__contrastive_weight=1, training__batch_size=3)
    agent, batch = build.build_agent(config, PIXELS, CPU), random_batch(config)
    for frames in (batch.obs["image"], batch.later_obs["image"]):
        frames.zero_()  # So the loss is the log of the number to choose from.
    loss = agent.world_loss(batch, agent.scheduled(0))[1]["loss/contrastive"]
    assert loss.item() == pytest.approx(math.log(2), abs=0.1)
