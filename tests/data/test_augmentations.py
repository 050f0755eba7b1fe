import numpy as np
import pytest
import torch
from helpers import random_batch, tiny

from worldagent.config.schema import AugmentConfig
from worldagent.data import augmentations
from worldagent.types import IMAGE

STRENGTHS = {"crop": 0.3, "translate": 2, "rotation": 45, "intensity": 0.2, "quadrant_shuffle": 1}


def copies(frame, count=40):
    return torch.as_tensor(frame, dtype=torch.uint8).expand(count, 3, *frame.shape).contiguous()


def changed(stacks, name, seed=0):
    config = AugmentConfig(**{name: STRENGTHS[name]})
    return augmentations.augment(stacks, np.random.default_rng(seed), config)


@pytest.mark.parametrize("size", [8, 9])
@pytest.mark.parametrize("name", STRENGTHS)
def test_stacks_change_each_on_its_own_and_their_frames_alike(name, size):
    stacks = copies(torch.randint(256, (size, size, 3)))
    before, after = stacks.clone(), changed(stacks, name)
    assert (after.shape, after.dtype) == (stacks.shape, torch.uint8)
    assert torch.equal(stacks, before)
    assert torch.equal(after[:, 0], after[:, 2])
    assert len(after.unique(dim=0)) > 10
    assert torch.equal(after, changed(stacks, name))
    assert not torch.equal(after, changed(stacks, name, seed=1))


@pytest.mark.parametrize("name", STRENGTHS)
def test_each_setting_reaches_the_batch(name):
    plain, batch = random_batch(tiny()), random_batch(tiny(**{f"augment.{name}": STRENGTHS[name]}))
    assert torch.equal(batch.future.action, plain.future.action)
    assert not torch.equal(batch.obs[IMAGE], plain.obs[IMAGE])
    assert batch.later_obs[IMAGE].shape == plain.later_obs[IMAGE].shape


def test_translate_moves_by_whole_pixels_over_black():
    frame = torch.randint(1, 256, (8, 8, 1))
    padded = torch.nn.functional.pad(frame, (0, 0, 2, 2, 2, 2))
    moves = {
        tuple(padded[y : y + 8, x : x + 8].flatten().tolist()) for y in range(5) for x in range(5)
    }
    seen = changed(copies(frame, 400), "translate")[:, 0].flatten(1).tolist()
    assert set(map(tuple, seen)) == moves


def test_crop_enlarges_a_part_of_the_frame():
    ramp = 10 * torch.arange(21).expand(21, 21)[..., None]
    rows = changed(copies(ramp, 200), "crop")[:, 0, 0, :, 0].int()
    spans = (rows[:, -1] - rows[:, 0]) / 200
    assert spans.min() == pytest.approx(0.7, abs=0.02)
    assert spans.max() == pytest.approx(1, abs=0.02)


def test_rotation_turns_about_the_centre_within_its_limit():
    frame = torch.zeros(21, 21, 1)
    frame[9:12, 16:19] = 255
    turned = changed(copies(frame, 200), "rotation")[:, 0, :, :, 0].float()
    y, x = (turned.sum(axis) @ torch.arange(-10.0, 11) / turned.sum((1, 2)) for axis in (2, 1))
    assert torch.hypot(y, x).tolist() == pytest.approx([7] * 200, abs=0.2)
    assert torch.atan2(y, x).rad2deg().abs().max() == pytest.approx(45, abs=2)


def test_intensity_scales_and_saturates():
    after = changed(copies(torch.tensor([[[50], [100]], [[0], [250]]]), 500), "intensity").float()
    dim, bright, black, white = after[:, 0].flatten(1).T
    assert (bright - 2 * dim).abs().max() <= 1 and not black.any()
    assert (bright.min(), bright.max(), white.min(), white.max()) == (60, 140, 150, 255)


def test_quadrant_shuffle_permutes_whole_quadrants_at_its_chance():
    stacks = copies(torch.tensor([[0, 1], [2, 3]]).kron(torch.ones(4, 4))[..., None], 1000)
    after = augmentations.shuffle_quadrants(stacks, np.random.default_rng(0), 0.5)[:, 0, :, :, 0]
    corners = after[:, ::4, ::4]
    assert torch.equal(after, corners.repeat_interleave(4, 1).repeat_interleave(4, 2))
    assert (corners.flatten(1).sort().values == torch.arange(4)).all()
    untouched = (corners.flatten(1) == torch.arange(4)).all(1).float().mean()
    assert untouched == pytest.approx(0.5 + 0.5 / 24, abs=0.05)
