from functools import partial

import pytest
import torch
from torch.nn.functional import conv2d

from worldagent.agent.update import roll_open_loop, transition_loss
from worldagent.config.schema import Config, ModelConfig
from worldagent.nets.actor_critic import TwinCritics
from worldagent.nets.encoders import StateEncoder
from worldagent.nets.other_encoders import PlainEncoder, StackConvolution
from worldagent.nets.transition import TransitionModel, TwoScaleModel
from worldagent.types import Window

SMALL = ModelConfig(hidden_size=32, memory_size=16, horizon=6, coarse_stride=3)


@pytest.mark.parametrize(("stack", "size", "colours"), [(3, 32, 3), (1, 17, 1), (4, 19, 4)])
def test_folded_convolution_sees_the_newest_frame_and_doubled_differences(stack, size, colours):
    layer = StackConvolution(stack, colours, channels=4)
    obs = torch.randint(256, (2, stack, size, size, colours), dtype=torch.uint8)
    frames = obs.float().permute(0, 1, 4, 2, 3)
    plain = torch.cat([2 * frames.diff(dim=1), frames[:, -1:] - 128], 1).flatten(1, 2) / 255
    torch.testing.assert_close(layer(obs), conv2d(plain, layer.weight, layer.bias, stride=2))
    assert PlainEncoder(obs.shape[1:], 8, Config())(obs).mean.shape == (2, 8)


def test_states_are_standardised():
    encoder = StateEncoder(3)
    states = torch.randn(50, 200, 3) * torch.tensor([1e-3, 1e3, 0]) + torch.tensor([0, 5e3, 7])
    for batch in states:
        encoder.track(batch)
    latent = encoder(states.flatten(0, 1)).mean
    assert latent.mean(0).abs().max() < 0.01
    assert latent.std(0).tolist() == pytest.approx([1, 1, 0], abs=0.02)


def test_critics_start_at_zero_and_fit_values_of_either_sign():
    critics = TwinCritics(5, hidden_size=32, bins=96, max_value=400)
    latent, action, target = torch.eye(4), torch.zeros(4, 1), torch.tensor([-390.0, -3, 20, 390])
    assert critics(latent, action).abs().max() < 1e-4
    optimiser = torch.optim.Adam(critics.parameters(), 2e-2)
    for _ in range(400):
        optimiser.zero_grad()
        critics.loss(latent, action, target).mean().backward()
        optimiser.step()
    torch.testing.assert_close(critics(latent, action), target.expand(2, 4), rtol=0.02, atol=0.3)


@pytest.mark.parametrize(("warmup", "learns"), [(0, False), (2, True)])
def test_gru_learns_a_system_that_needs_memory(warmup, learns):
    """The next latent is the action of two steps ago, which only the GRU can have kept."""
    model = TransitionModel(1, 1, SMALL, normalised=False)
    optimiser = torch.optim.Adam(model.parameters(), 1e-2)
    ones = torch.ones(1, 64)
    for _ in range(200):
        actions = 2 * torch.rand(5, 64, 1) - 1
        state = model.observe(actions[2 - warmup : 3] * 0, actions[2 - warmup : 2])
        window = Window(actions[2:3], 0 * ones, ones, ones)
        predictions = roll_open_loop(model, state, window.action)
        loss, metrics = transition_loss(predictions, window, actions[0], ones[0].long())
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    error = metrics["loss/latent"]
    assert error < 0.02 if learns else error > 0.2  # The actions' variance is 1/3.


@pytest.mark.parametrize("kind", [TransitionModel, partial(TwoScaleModel, coarse_size=2)])
def test_nothing_is_predicted_across_an_episodes_end(kind):
    model = kind(4, 2, SMALL, normalised=True)
    latents, target = torch.randn(3, 8, 4), torch.randn(8, 4)
    valid = torch.tensor([1.0, 1, 1, 0, 0, 0])[:, None].expand(6, 8)
    past_valid = torch.tensor([0.0, 1])[:, None].expand(2, 8)
    past, actions, reward = torch.randn(2, 8, 2), torch.randn(6, 8, 2), torch.randn(6, 8)

    def loss():
        state = model.observe(latents, past, past_valid)
        window = Window(actions, reward, valid, valid)
        predictions = roll_open_loop(model, state, actions)
        return transition_loss(predictions, window, target, torch.full([8], 3))[0].item()

    original = loss()
    for outside in (actions[3:], reward[3:], latents[0], past[0]):
        outside += 5
        assert loss() == original
    for inside in (actions[2], reward[2], latents[1], past[1]):
        before = loss()
        inside += 5
        assert loss() != before


def test_the_coarse_level_steps_once_per_stride_and_informs_the_fine_one():
    model = TwoScaleModel(4, 2, SMALL, 2, normalised=False)
    state = model.observe(torch.randn(1, 8, 4), torch.empty(0))
    stepped, informed = [], []
    for action in torch.randn(6, 8, 2):
        prediction = model(state, action)
        state = prediction.state
        weight = model.coarse_core.output.weight
        (gradient,) = torch.autograd.grad(
            state.latent.sum(), weight, retain_graph=True, allow_unused=True
        )
        stepped.append(prediction.coarse is not None)
        informed.append(gradient is not None)
    assert stepped == [False, False, True] * 2
    assert informed == [False, False, True, True, True, True]
