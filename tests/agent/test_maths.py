import math

import pytest
import torch
from helpers import spec_of
from hypothesis import given
from hypothesis import strategies as st

from worldagent.actions.box import SquashedNormal
from worldagent.agent.imagination import lambda_returns
from worldagent.agent.update import (
    ClubLoss,
    club_bound,
    n_step_return,
    sample_latent,
    scale_gradient,
)
from worldagent.config.schema import Config
from worldagent.types import Gaussian, Window

HALF = torch.tensor(0.5)


@pytest.mark.parametrize(("nats", "expected"), [(2, 4.43), (4, 9.84), (6, 16.44)])
def test_club_matches_the_closed_form_for_correlated_gaussians(nats, expected):
    rho = math.sqrt(1 - math.exp(-2 * nats / 20))
    x, std = torch.randn(100_000, 20), math.sqrt(1 - rho**2)
    y = rho * x + std * torch.randn_like(x)
    conditional = Gaussian(rho * x, torch.full_like(x, math.log(std)))
    assert club_bound(conditional, y).item() == pytest.approx(expected, rel=0.01)


def test_club_is_zero_for_independent_data():
    x, y = torch.randn(2, 100_000, 20)
    assert abs(club_bound(Gaussian(x, torch.zeros_like(x)), y)) < 0.05


@given(st.integers(0, 10_000), st.integers(2, 9))
def test_club_equals_the_sum_over_all_pairs(seed, size):
    generator = torch.Generator().manual_seed(seed)
    mean, log_std, y = torch.randn(3, size, 4, dtype=torch.float64, generator=generator)
    pairs = torch.distributions.Normal(mean[:, None], log_std.exp()[:, None]).log_prob(y).sum(-1)
    expected = pairs.diagonal().mean() - pairs.mean()
    torch.testing.assert_close(club_bound(Gaussian(mean, log_std), y), expected)


@pytest.mark.parametrize(("mean", "std"), [(0.0, 0.5), (0.8, 0.3), (-0.5, 1.0)])
def test_squashed_density_integrates_to_the_true_probabilities(mean, std):
    base = SquashedNormal(*torch.tensor([[mean], [math.log(std)]], dtype=torch.float64))
    for upper in (0.3, 1 - 1e-9):
        actions = torch.linspace(-1 + 1e-9, upper, 400_001, dtype=torch.float64)
        density = base.log_prob(actions.atanh()[:, None]).exp()
        expected = (1 + math.erf((math.atanh(upper) - mean) / (std * math.sqrt(2)))) / 2
        assert torch.trapezoid(density, actions).item() == pytest.approx(expected, abs=1e-4)


def test_squashed_log_probability_and_gradient_are_finite_at_saturation():
    mean = torch.tensor([[-100.0], [100.0]], requires_grad=True)
    action, log_prob = SquashedNormal(mean, torch.zeros(2, 1)).sample()
    log_prob.sum().backward()
    assert action.abs().eq(1).all()
    assert log_prob.isfinite().all() and mean.grad.isfinite().all()


def test_n_step_returns_at_terminals_and_time_limits():
    # Columns: three whole steps; a terminal after two; a time limit after two; one step asked for.
    reward = torch.tensor([[1.0, 1, 1, 1], [2, 2, 2, 2], [4, 0, 0, 4]])
    continues = torch.tensor([[1.0, 1, 1, 1], [1, 0, 1, 1], [1, 0, 0, 1]])
    window = Window(torch.zeros(3, 4, 1), reward, continues, valid=(reward > 0).float())
    rewards, discount = n_step_return(window, torch.tensor([3, 2, 2, 1]), HALF)
    result = rewards + discount * 80
    assert result.tolist() == [1 + 1 + 1 + 10, 1 + 1, 1 + 1 + 20, 1 + 40]


@pytest.mark.parametrize(
    ("trace_decay", "continues", "expected"),
    [
        (0.5, [1, 1, 1], [7.875, 17.5, 22]),
        (0.5, [1, 0, 1], [4, 2, 22]),
        (0.0, [1, 1, 1], [1 + 5, 2 + 20, 4 + 18]),  # one-step targets
        (1.0, [1, 1, 1], [1 + 1 + 1 + 4.5, 2 + 2 + 9, 4 + 18]),  # the whole rollout
    ],
)
def test_lambda_returns(trace_decay, continues, expected):
    reward, continues, next_value = torch.tensor([[1, 2, 4], continues, [10.0, 40, 36]])[..., None]
    assert (
        lambda_returns(reward, continues, next_value, HALF, trace_decay)[:, 0].tolist() == expected
    )


def test_scaled_gradient_keeps_the_value():
    x = torch.tensor(3.0, requires_grad=True)
    y = scale_gradient(x, 0.25)
    y.backward()
    assert (y.item(), x.grad.item()) == (3, 0.25)


def test_the_club_loss_shrinks_a_latent_that_is_asked_to_copy_its_input():
    """The loss is (g - 1)^2 + 0.1 e^2 g^2, apart from a constant."""
    club = ClubLoss(spec_of((3, 16, 16, 3), 1), 1, Config())
    gain = torch.ones((), requires_grad=True)
    optimiser = torch.optim.Adam([gain], 0.02)
    for _ in range(200):
        scene = torch.randn(4096, 1)
        encoded = Gaussian(gain * scene, torch.full_like(scene, -1))
        latent = sample_latent(encoded)
        optimiser.zero_grad()
        ((latent - scene).square().mean() + 0.1 * club(latent, encoded, None)).backward()
        optimiser.step()
    assert gain.item() == pytest.approx(1 / (1 + 0.1 * math.e**2), abs=0.02)
