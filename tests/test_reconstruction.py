from pathlib import Path

import pytest
import torch
from helpers import CPU, PIXELS, random_batch, tiny

from worldagent import Config, build
from worldagent.config import files
from worldagent.config.merge import validate
from worldagent.config.presets import locate
from worldagent.config.resolve import resolve
from worldagent.learners.reconstruction import standardised_thumbnails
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
    config = tiny(pixels__stack=shape[0], pixels__size=shape[1])
    spec = EnvSpec(shape, PIXELS.action_size, PIXELS.reward_bound)
    agent, batch = build.build_agent(config, spec, CPU), random_batch(config, spec)
    batch.obs.floor_divide_(8)
    batch.obs[::2, :, : shape[1] // 2] = 255  # Something to learn, over faint noise.
    losses = [agent.update(batch, 0)["loss/reconstruction"] for _ in range(50)]
    assert losses[0] > 1 and losses[-1] < 0.5


@pytest.mark.parametrize(
    ("settings", "weight"),
    [
        ({}, 3),
        ({"distract": "easy"}, 0),
        ({"data": "episodes"}, 0),
        ({"observation": "state"}, 0),
        ({"distract": "easy", "encoder": {"reconstruction_weight": 1}}, 1),
        ({"encoder": {"reconstruction_weight": 0}}, 0),
    ],
)
def test_it_is_on_by_default_only_online_with_plain_pixels(settings, weight):
    config = resolve(Config(domain="cheetah", task="run", **settings))
    assert config.encoder.reconstruction_weight == weight


def test_the_model_free_preset_has_no_decoder():
    config = validate(files.read(locate(Path("model_free"))), tiny())
    assert "reconstruction" not in build.build_agent(config, PIXELS, CPU).latent_losses
