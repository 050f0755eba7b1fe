import pytest
import torch
from helpers import CPU, PIXELS, random_batch, tiny

from worldagent import build
from worldagent.learners.reconstruction import standardised_thumbnails
from worldagent.learners.scheduled import Scheduled
from worldagent.types import EnvSpec


def test_thumbnails_show_what_moves_in_the_colour_that_varies_most():
    generator = torch.Generator().manual_seed(0)
    background = torch.randint(100, (32, 32, 3), generator=generator, dtype=torch.uint8)
    obs = background.repeat(2, 3, 1, 1, 1)
    obs[0, 2, :2, :2, 1] += 120  # One pixel of the newest thumbnail.
    obs[0, 2, 8:10, :2, 0] += 40  # A fainter colour.
    obs[0, 0, :, :, 2] += 150  # The oldest frame.

    # Two of 1,024 values hold all of the variance.
    expected = torch.zeros(2, 2, 16, 16)
    expected[:, 1, 0, 0] = torch.tensor([1, -1]) * 512**0.5
    torch.testing.assert_close(standardised_thumbnails(obs), expected.flatten(1))


def test_a_still_picture_gives_zeros_and_faint_noise_stays_faint():
    obs = torch.full((4, 3, 16, 16, 3), 7, dtype=torch.uint8)
    assert not standardised_thumbnails(obs).any()
    obs[0, -1, 0, 0, 0] += 1
    assert standardised_thumbnails(obs).max() == 0.75


@pytest.mark.parametrize("shape", [(1, 16, 16, 1), (4, 21, 21, 4), (3, 84, 84, 3)])
def test_the_loss_falls_for_any_stack_size_and_colours(shape):
    config = tiny(pixels__stack=shape[0], pixels__size=shape[1], encoder__reconstruction_weight=3)
    spec = EnvSpec(shape, PIXELS.action_size, PIXELS.reward_bound)
    agent, batch = build.build_agent(config, spec, CPU), random_batch(config, spec)
    batch.obs.floor_divide_(8)
    batch.obs[::2, :, : shape[1] // 2] = 255  # Something to learn, over faint noise.
    losses = [agent.update(batch, 0)["loss/reconstruction"] for _ in range(50)]
    assert losses[0] > 1 and losses[-1] < 0.5


def test_it_is_off_by_default_and_moves_only_the_encoder_and_its_decoder():
    assert "reconstruction" not in build.build_agent(tiny(), PIXELS, CPU).latent_losses

    config = tiny(encoder__reconstruction_weight=3)
    agent = build.build_agent(config, PIXELS, CPU)
    _, metrics, _ = agent.replay_loss(random_batch(config), Scheduled.at(config, 0, CPU.device))
    metrics["loss/reconstruction"].backward()
    parts = vars(agent.networks) | dict(agent.latent_losses)
    moved = {
        name for name, part in parts.items() if any(p.grad is not None for p in part.parameters())
    }
    assert moved == {"encoder", "reconstruction"}
