"""SAC's losses against numbers worked out on paper, on networks that are simple formulas."""

import math

import pytest
import torch
from helpers import CPU, PIXELS, random_batch, spec_of, tiny
from torch import nn

from worldagent import build
from worldagent.actions.box import SquashedNormal
from worldagent.agent.base import LatentSteps
from worldagent.agent.update import ActorCritic
from worldagent.config.schema import Config
from worldagent.nets.actor_critic import TwinCritics
from worldagent.nets.encoders import Encoder, StateEncoder
from worldagent.nets.networks import ModelNetworks
from worldagent.nets.transition import TransitionModel
from worldagent.types import STATE, LatentState


class FixedActor(nn.Module):
    """Always takes (a, a), with a log-probability of -3."""

    def __init__(self):
        super().__init__()
        self.a = nn.Parameter(torch.tensor(0.5))

    def forward(self, latent):
        self.count = len(latent)
        return self

    soft_loss = SquashedNormal.soft_loss

    def sample(self):
        return self.a.expand(self.count, 2), torch.full([self.count], -3.0)


class LinearCritics(nn.Module):
    """Q1 = z + 2a and Q2 = 3z + 4a. Its loss is the target itself."""

    def forward(self, latent, action):
        z, a = latent[:, 0], action[:, 0]
        return torch.stack([z + 2 * a, 3 * z + 4 * a])

    def loss(self, latent, action, target):
        self.target = target
        return target


def on_paper():
    model = TransitionModel(1, 2, Config().model, normalised=False)
    networks = ModelNetworks(
        Encoder({}, {STATE: StateEncoder(1)}), model, FixedActor(), LinearCritics()
    )
    networks.reward_scale.magnitude.fill_(8)
    sac = ActorCritic(Config(), spec_of((1,), action_size=2), networks, {}, bf16=False)
    sac.log_temperature[0].data.fill_(math.log(0.1))
    return sac


def test_the_critics_target():
    sac = on_paper()
    reward, discount = torch.tensor([[1.0, 2, 2], [0.5, 0.25, 0]])
    later = torch.tensor([[2.0], [-2], [2]])
    _, metrics = sac.critic_loss(LatentSteps(0 * later, torch.zeros(3, 2), reward, discount, later))
    # The lower twin is 3 at z = 2 and -4 at z = -2. The entropy bonus is 0.1 x 3.
    expected = [1 + 0.5 * 3.3, 2 + 0.25 * -3.7, 2]
    assert sac.learning.critics.target.tolist() == pytest.approx(expected)
    assert metrics["agent/value"].item() == pytest.approx(sum(expected) / 3 * 8 / 4)


def test_the_actors_and_the_temperatures_losses_and_gradients():
    sac = on_paper()
    state = LatentState(torch.tensor([[1.0], [3]]), ())
    loss, metrics = sac.actor_loss(state, torch.zeros(2, 2), {"target_entropy": torch.tensor(-1)})
    loss.backward()
    # The twins' mean is 2z + 3a, or 5.5 over the batch. The entropy is 1.5 a dimension.
    assert metrics["loss/actor"].item() == pytest.approx(0.1 * -3 - 5.5)
    assert sac.learning.actor.a.grad.item() == pytest.approx(-3)
    assert metrics["loss/temperature"].item() == pytest.approx(0.1 * (1.5 + 1))
    assert sac.log_temperature[0].grad.item() == pytest.approx(0.25)  # Too random, so it falls.


def test_the_critics_loss_and_its_gradient_into_the_latent():
    """Of 16 bins, 7 and 8 lie on either side of 0. Bin 8's logit is z, and all others are 0."""
    critics = TwinCritics(2, hidden_size=8, bins=16, max_value=100)
    critics.twins = nn.ModuleList(nn.Linear(2, 16, bias=False) for _ in range(2))
    for twin in critics.twins:
        twin.weight.data.zero_()[8, 0] = 1
    latent = torch.tensor([[math.log(5)]], requires_grad=True)
    loss = critics.loss(latent, torch.zeros(1, 1), torch.zeros(1))
    loss.backward()
    # A bell of std 0.65 has weights 1, 0.30622, 0.00879 and 0.00002 outwards, in all 1.63008.
    # The target 0 is half of bin 7's and half of bin 8's, and the softmax gives bin 8 5 / 20.
    wanted = (1 + 0.30622) / 2 / 1.63008
    assert loss.item() == pytest.approx(math.log(20) - wanted * math.log(5), abs=1e-4)
    assert latent.grad.item() == pytest.approx(5 / 20 - wanted, abs=1e-4)


def test_the_encoder_gets_its_share_of_that_gradient_and_none_through_the_target():
    config = tiny(encoder__critic_gradient=0.3)
    agent, batch = build.build_agent(config, PIXELS, CPU), random_batch(config)
    encoded = []
    agent.learning.encoder.register_forward_hook(lambda *call: encoded.append(call[2].mean))
    agent.learning.critics.loss = lambda latent, _, target: 2 * latent[:, 0] + target
    loss = agent.world_loss(batch, agent.scheduled(0))[1]["loss/critic"]
    (mean,) = encoded
    expected = torch.zeros(16, 8)
    expected[:, 0] = 0.3 * 2 / 16
    torch.testing.assert_close(torch.autograd.grad(loss, mean)[0], expected)


@pytest.mark.parametrize("discount", [0.97, 0.99, 0.999])
@pytest.mark.parametrize("reward", [-4, 0, 0.01, 4])
def test_perfectly_fitted_backups_end_at_the_true_value(reward, discount):
    critics = TwinCritics(2, hidden_size=8, bins=96, max_value=4 / (1 - discount))
    value = torch.ones(())
    for _ in range(round(10 / (1 - discount))):
        value = critics.smooth(reward + discount * value) @ critics.bin_values
    assert value * (1 - discount) == pytest.approx(reward, abs=2e-3)
