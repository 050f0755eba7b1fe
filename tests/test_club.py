"""The CLUB losses, on latents that are a linear map of a known signal and a known nuisance."""

import numpy as np
import pytest
import torch
from helpers import CPU, rows, same_weights, tiny
from toys import Dot

import worldagent
from worldagent import build
from worldagent.data.replay import Replay
from worldagent.learners.club import (
    MAX_LOG_FACTOR,
    Budget,
    ClubLoss,
    CorrelationClubLoss,
    EpisodeClubLoss,
)
from worldagent.learners.scheduled import Scheduled
from worldagent.ops.distributions import sample
from worldagent.types import EnvSpec, Gaussian


def scheduled(weight):
    return Scheduled.at(tiny(encoder__club_weight=weight), 0, CPU.device)


def train_gains(club, weight, updates=600):
    """The latent is asked to copy a pose, and a colour that partners share. Gives their gains."""
    gains, bounds = torch.ones(2, requires_grad=True), []
    optimiser = torch.optim.Adam([gains, *club.parameters()], 0.02)
    settings = scheduled(weight)
    for _ in range(updates):
        scene = torch.stack([torch.randn(256), torch.randn(128).repeat(2)], -1)
        encoded = Gaussian(gains * scene, torch.full_like(scene, -1))
        latent = sample(encoded)
        penalty, metrics = club(encoded, latent, None, settings)
        ((latent - scene).square().mean() + penalty).backward()
        optimiser.step()
        optimiser.zero_grad()
        bounds.append(metrics["loss/club"].item())
    return gains.detach().abs().tolist(), torch.tensor(bounds)


def test_the_episode_form_drops_what_partners_share_where_the_plain_form_shrinks_everything():
    (pose, colour), _ = train_gains(EpisodeClubLoss(None, 2, 32), weight=0.5)
    assert pose > 0.9 and colour < 0.5
    (pose, colour), _ = train_gains(ClubLoss(None), weight=0.5)
    assert pose < 0.5 and pose == pytest.approx(colour, abs=0.05)


@pytest.mark.parametrize("scale", [0.1, 1])
def test_the_correlation_form_sums_the_partners_correlations_at_any_scale(scale):
    correlations = torch.tensor([0.0, 0.5, 0.9])
    first, fresh = torch.randn(2, 20_000, 3)
    second = correlations * first + (1 - correlations**2).sqrt() * fresh
    bound, _ = CorrelationClubLoss(None).bound(None, 3 + scale * torch.cat([first, second]))
    assert bound.item() == pytest.approx(1.4, abs=0.06)


def test_the_correlation_form_neither_rewards_opposite_partners_nor_fails_on_a_collapsed_latent():
    first = torch.randn(16, 4)
    for latent in (torch.cat([first, -first]), torch.ones(32, 4)):
        bound, _ = CorrelationClubLoss(None).bound(None, latent.requires_grad_())
        bound.backward()
        assert bound == 0 and not latent.grad.any()


def test_the_correlation_form_turns_a_latent_from_the_colour_to_the_pose():
    gains = torch.ones(2, 1, requires_grad=True)
    optimiser = torch.optim.Adam([gains], 0.02)
    for _ in range(100):
        scene = torch.stack([torch.randn(256), torch.randn(128).repeat(2)], -1)
        optimiser.zero_grad()
        CorrelationClubLoss(None).bound(None, scene @ gains)[0].backward()
        optimiser.step()
    pose, colour = gains.flatten().abs()
    assert pose > 1 and colour < 0.2


def test_the_guess_learns_by_likelihood_alone_and_the_encoder_by_the_bound_alone():
    club = EpisodeClubLoss(None, 2, 8)
    latent = torch.randn(32, 2).repeat(2, 1).requires_grad_()
    optimiser = torch.optim.Adam(club.parameters(), 0.02)
    for _ in range(30):
        optimiser.zero_grad()
        club.bound(None, latent)[1]["loss/club_fit"].backward()
        optimiser.step()
    assert latent.grad is None
    optimiser.zero_grad()
    club.bound(None, latent)[0].backward()
    assert latent.grad.any() and all(each.grad is None for each in club.parameters())


@pytest.mark.parametrize("nats", [1, 5])
def test_the_weight_tunes_itself_to_the_budget(nats):
    """Unpenalised, the bound would be 14.8."""
    _, bounds = train_gains(ClubLoss(nats), weight=0.01, updates=900)
    assert bounds[-300:].mean().item() == pytest.approx(nats, rel=0.15)


@pytest.mark.parametrize("side", [-1, 1])
def test_a_budget_stops_pushing_at_its_limit_and_still_comes_back(side):
    budget = Budget(5)
    budget.log_factor.data.fill_(side * (MAX_LOG_FACTOR + 0.1))
    slopes = [
        torch.autograd.grad(budget(torch.tensor(5.0 + excess))[1], budget.log_factor)[0]
        for excess in (side, -side)
    ]
    assert slopes == [0, side]


@pytest.mark.parametrize(
    ("form", "loss", "paired"),
    [
        ("observation", ClubLoss, False),
        ("episode", EpisodeClubLoss, True),
        ("correlation", CorrelationClubLoss, True),
    ],
)
def test_each_form_gets_its_loss_and_partners_if_it_needs_them(form, loss, paired):
    config = tiny(encoder__club_form=form, training__batch_size=32)
    spec = EnvSpec(observation_shape=(3, 16, 16, 3), action_size=1, reward_bound=1.0)
    assert type(build.build_agent(config, spec, CPU).latent_losses["club"]) is loss

    replay, frames = Replay(spec, 2000), np.zeros(spec.observation_shape, np.uint8)
    for episode in range(8):
        replay.start_episode(frames)
        for _ in range(200):
            replay.add(np.zeros(1), episode, frames, terminal=False)
    episodes = build.build_sampler(config, replay, CPU.device).sample().future.reward[0]
    assert torch.equal(*episodes.chunk(2)) == paired


def test_a_run_with_a_fitted_and_budgeted_bound_resumes_exactly():
    club = {"encoder__club_form": "episode", "encoder__club_budget": 1, "log__every": 20}
    whole = worldagent.train(tiny(steps=160, **club), Dot)
    halves = worldagent.train(tiny(steps=110, **club), Dot)
    worldagent.resume(halves, steps=160, env_fn=Dot)
    assert same_weights(whole, halves)
    weights = [
        [row["agent/club_weight"] for row in rows(run, "loss/club_fit")] for run in (whole, halves)
    ]
    assert weights[0][-1] == weights[1][-1] != weights[0][0]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--encoder.club-form episode --training.batch-size 7", "an even training.batch_size"),
        ("--encoder.club-form correlation --training.batch-size 7", "correlation needs an even"),
        ("--encoder.club-budget 2 --encoder.club-weight 0", "above 0 to tune"),
    ],
)
def test_settings_with_which_club_cannot_work_are_refused(flags, message, cli):
    code, _, error = cli("train", "--env", "toys:Dot-v0", *flags.split())
    assert code == 2 and message in error
