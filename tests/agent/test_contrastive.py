import math

import pytest
import torch
from helpers import CPU, PIXELS, random_batch, tiny

from worldagent import build
from worldagent.agent.contrastive import contrastive_loss


def test_the_loss_is_the_cross_entropy_of_scaled_squared_errors():
    # The errors are 0 and 0.25, so the logits are 0 and -1.25.
    points = torch.tensor([[[0.0], [0.5]]])
    assert contrastive_loss(points, points).item() == pytest.approx(math.log(1 + math.exp(-1.25)))


def test_a_trajectory_must_be_told_from_itself_in_another_order():
    path = torch.tensor([[[0.0]], [[0.5]]])
    assert contrastive_loss(path, path).item() == pytest.approx(math.log(1 + math.exp(-1.25)))
    assert contrastive_loss(path.flip(0), path).item() == pytest.approx(
        math.log(1 + math.exp(1.25))
    )


def test_the_swap_falls_on_every_pair_of_neighbours_and_no_other():
    path = torch.tensor([0.0, 0.2, 0.6])[:, None, None]
    found = {round(contrastive_loss(path, path).item(), 4) for _ in range(30)}
    errors = (2 * 0.2**2 / 3, 2 * 0.4**2 / 3)
    assert found == {round(math.log(1 + math.exp(-5 * error)), 4) for error in errors}


@pytest.mark.parametrize("permuted", [False, True])
def test_it_trains_the_model_on_the_steps_that_it_compares(permuted):
    config = tiny(model__contrastive_weight=0.1, model__permuted=permuted)
    agent, batch = build.build_agent(config, PIXELS, CPU), random_batch(config)
    whole = batch.future.valid[-1].bool()
    assert len(batch.later_offset) == (4 if permuted else 1)
    if permuted:
        assert (torch.tensor([1, 2, 3]) == batch.later_offset[1:, whole].T).all()
    agent.world_loss(batch, agent.scheduled(0))[1]["loss/contrastive"].backward()
    assert agent.learning.transition.core.gru.weight_hh.grad.any()
