import pytest
import torch
from torch import nn

from worldagent.agent.optimiser import Basis, Optimiser


def error_of_a_fit(*, rotate, updates=1500):
    """In a noisy linear map's weights. The inputs' std differs a hundredfold by direction."""
    torch.manual_seed(0)
    mixing = torch.linalg.qr(torch.randn(16, 16))[0] * torch.logspace(0, -2, 16)[:, None]
    truth, layer = torch.randn(16, 16) / 4, nn.Linear(16, 16)
    optimiser = Optimiser(layer, rotate=rotate)
    for update in range(1, updates + 1):
        inputs = torch.randn(64, 16) @ mixing
        loss = (layer(inputs) - inputs @ truth.T - 0.03 * torch.randn(64, 16)).square().mean()
        rate = torch.tensor(0.02 * (1 - update / updates))
        optimiser.step(torch.autograd.grad(loss, optimiser.weights()), rate)
        optimiser.adapt(update)
    return (layer.weight - truth).square().mean().item()


def test_two_steps_of_adam_worked_out_on_paper():
    layer = nn.Linear(1, 1, bias=False)
    nn.init.ones_(layer.weight)
    optimiser = Optimiser(layer, rotate=False)
    norms = [optimiser.step([torch.tensor([[each]])], torch.tensor(0.1)) for each in (2.0, -50.0)]
    # The second gradient is cut to -10. The means are 0.2 and -0.82, the squares 0.04 and 1.0396.
    assert norms == [2, 50]
    assert layer.weight.item() == pytest.approx(1 - 0.1 * 0.2 / 0.2 + 0.1 * 0.82 / 1.0396**0.5)


def test_rotation_fits_correlated_inputs_far_better_than_adam():
    assert error_of_a_fit(rotate=True) < error_of_a_fit(rotate=False) / 3


@pytest.mark.parametrize("shape", [(5, 3), (3, 300), (3, 320), (4, 2, 3, 3)])
def test_a_turn_finds_the_gradients_axes_and_keeps_the_momentum(shape):
    torch.manual_seed(0)
    gradient, basis = torch.randn(shape), Basis(torch.empty(shape))
    mean = basis.enter(gradient).flatten()
    square = mean.square()
    total = square.sum()
    basis.measure(mean)
    basis.turn(mean, square)
    torch.testing.assert_close(basis.leave(mean).view(shape), gradient)
    torch.testing.assert_close(square.sum(), total)
    rotated = basis.enter(gradient)
    products = rotated.T @ rotated if basis.of_inputs else rotated @ rotated.T
    torch.testing.assert_close(products, products.diag().diag(), atol=1e-3, rtol=0)


def test_a_wide_layer_has_one_basis_for_all_groups_of_its_inputs():
    torch.manual_seed(0)
    basis, channels = Basis(torch.empty(3, 320)), torch.randn(64)
    gradient = (torch.randn(3, 5, 1) * channels).flatten(1)
    basis.measure(gradient)
    basis.turn(torch.zeros(960), torch.zeros(960))
    torch.testing.assert_close(basis.vectors[:, -1].abs(), channels.abs() / channels.norm())


def test_a_gradient_of_zero_only_decays_the_matrices():
    layer = nn.Linear(3, 2)
    weight, bias = (each.clone() for each in layer.parameters())
    optimiser = Optimiser(layer, rotate=True)
    for update in range(1, 11):
        optimiser.step([torch.zeros_like(weight), torch.zeros_like(bias)], torch.tensor(0.1))
        optimiser.adapt(update)
    torch.testing.assert_close(layer.weight, 0.99**10 * weight)
    assert layer.bias.equal(bias)
