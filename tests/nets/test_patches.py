import pytest
import torch
from torch.nn.functional import conv2d

from worldagent.config.schema import Config
from worldagent.nets.encoders import BATCHES_AVERAGED, PatchEmbedding, PatchEncoder


@pytest.mark.parametrize("shape", [(3, 32, 32, 3), (1, 17, 17, 1), (4, 19, 19, 4), (2, 18, 18, 2)])
def test_it_equals_a_strided_convolution_of_differences_and_the_centred_newest_frame(shape):
    layer = PatchEmbedding(shape, channels=5)
    obs = torch.randint(256, (2, *shape), dtype=torch.uint8)
    layer.track(obs)
    frames = obs.float().permute(0, 1, 4, 2, 3)
    seen = torch.cat([2 * frames.diff(dim=1), frames[:, -1:] - frames.mean((0, 1))], 1) * 4 / 255
    kernel = layer.weight.view(5, shape[0], 4, 4, shape[-1]).permute(0, 1, 4, 2, 3)
    expected = conv2d(seen.flatten(1, 2), kernel.flatten(1, 2), layer.bias, stride=4)
    torch.testing.assert_close(layer(obs), expected, atol=1e-4, rtol=1e-4)
    assert torch.equal(layer(obs.float()), layer(obs))
    assert PatchEncoder(shape, 8, Config())(obs).mean.shape == (2, 8)


def test_the_mean_frame_averages_the_first_batches_and_then_stays():
    encoder = PatchEncoder((3, 16, 16, 3), 8, Config())
    for level in [10, 30] * (BATCHES_AVERAGED // 2) + [255] * 20:
        encoder.track(torch.full((2, 3, 16, 16, 3), level, dtype=torch.uint8))
    stored = encoder.state_dict()["convolutions.0.mean_patches"]
    torch.testing.assert_close(stored, torch.full_like(stored, 20))
