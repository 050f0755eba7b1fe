import pytest
import torch
from torch.nn.functional import avg_pool2d, conv2d

from worldagent.config.schema import Config
from worldagent.nets.encoders import GAIN, PATCH, Encoder
from worldagent.nets.inspection import inspect_encoder
from worldagent.nets.other_encoders import Palette, PaletteEmbedding, PaletteEncoder
from worldagent.types import IMAGE


@pytest.mark.parametrize(("colours", "cell"), [(1, 1), (2, 4), (3, 16), (4, 32)])
def test_the_table_gives_each_pixel_the_score_of_its_cells_centre(colours, cell):
    palette, pixels = Palette(colours), torch.randint(256, (2, 50, colours), dtype=torch.uint8)
    centres = (pixels // cell * cell + cell / 2).requires_grad_()
    torch.testing.assert_close(palette(pixels), palette(centres))
    assert palette(pixels).std() > 0.005


@pytest.mark.parametrize(("stack", "size", "pool"), [(3, 48, 2), (1, 17, 1), (4, 83, 3)])
def test_patches_hold_the_pooled_scores_of_the_newest_frame_and_their_differences(
    stack, size, pool
):
    obs = torch.randint(256, (2, stack, size, size, 3), dtype=torch.uint8)
    layer = PaletteEmbedding(obs.shape[1:], channels=4)
    scores = avg_pool2d(layer.palette(obs), pool)
    seen = GAIN * torch.cat([2 * scores.diff(dim=1), scores[:, -1:]], 1)
    kernel = layer.weight.unflatten(1, (stack, PATCH, PATCH))
    torch.testing.assert_close(layer(obs), conv2d(seen, kernel, layer.bias, stride=PATCH))
    assert PaletteEncoder(obs.shape[1:], 8, Config())(obs).mean.shape == (2, 8)


def test_it_learns_to_tell_a_bodys_colour_from_a_background_of_noise():
    body = torch.tensor([200, 140, 70], dtype=torch.uint8)
    encoder = PaletteEncoder((1, 16, 16, 3), 8, Config(encoder={"channels": 8, "hidden_size": 32}))
    optimiser = torch.optim.Adam(encoder.parameters(), 3e-3)
    for _ in range(200):
        obs, column = torch.randint(256, (32, 1, 16, 16, 3)).byte(), torch.randint(16, (32,))
        obs[torch.arange(32), :, :, column] = body
        optimiser.zero_grad()
        (encoder(obs).mean[:, 0] - (column / 7.5 - 1)).square().mean().backward()
        optimiser.step()
    palette = encoder.convolutions[0].palette
    others = palette(torch.randint(256, (1000, 3)).byte())
    assert (palette(body) - others.median()).abs() > 3 * others.std()


def test_scores_and_saliency_are_pictured():
    obs = torch.randint(256, (4, 3, 48, 48, 3), dtype=torch.uint8)
    images, _ = inspect_encoder(
        Encoder({IMAGE: PaletteEncoder(obs.shape[1:], 8, Config())}, {}), {IMAGE: obs.numpy()}
    )
    assert sum(name.startswith("encoder/feature_maps") for name in images) == 3
    assert images["encoder/saliency"].max() == 255
