import numpy as np
import pytest
import torch
from helpers import random_batch, spec_of, tiny

from worldagent.data.views import COLOUR_JITTER, overlay
from worldagent.errors import UserError
from worldagent.types import IMAGE


def test_the_last_third_repeats_the_first_and_only_its_observation_is_changed():
    settings = {"training__batch_size": 24, "pixels__shift": 0}
    plain, batch = (
        random_batch(tiny(**settings)),
        random_batch(tiny(**settings, augment__overlay=0.5)),
    )
    assert torch.equal(batch.obs[IMAGE][:16], plain.obs[IMAGE][:16])
    for window in (batch.future, batch.past):
        assert all(torch.equal(each[:, :8], each[:, 16:]) for each in window)
    first, second = batch.obs[IMAGE][:8].flatten(1), batch.obs[IMAGE][16:].flatten(1)
    assert (first != second).float().mean() > 0.9
    likeness = torch.cat([first, second]).float().corrcoef()[:8, 8:]
    assert likeness.diagonal().min() > 0.5
    alike = batch.later_offset[0, :8] == batch.later_offset[0, 16:]
    later = batch.later_obs[IMAGE][0]
    assert alike.any() and torch.equal(later[:8][alike], later[16:][alike])


@pytest.mark.parametrize(("frames", "size", "colours"), [(3, 32, 3), (16, 16, 1), (1, 17, 5)])
def test_an_overlay_keeps_to_its_share_and_drifts(frames, size, colours):
    black = torch.zeros(200, frames, size, size, colours, dtype=torch.uint8)
    dark, light = (overlay(each, np.random.default_rng(0), 0.4) for each in (black, black + 255))
    assert (dark.shape, dark.dtype) == (black.shape, torch.uint8) and not black.any()
    assert 0.3 * 255 < dark.max() <= 0.4 * 255
    assert light.min() >= int(255 * 0.6 * (1 - COLOUR_JITTER))
    assert len(dark.unique(dim=0)) > 190
    moved = (dark[:, 0] != dark[:, -1]).flatten(1).any(1).float().mean()
    assert moved > 0.8 or frames == 1


def test_a_batch_of_two_is_one_pair():
    batch = random_batch(tiny(training__batch_size=2, augment__overlay=0.5))
    assert torch.equal(batch.future.action[:, 0], batch.future.action[:, 1])


def test_a_state_beside_the_image_is_the_same_in_both_views():
    spec = spec_of((3, 16, 16, 3), 2)
    spec.parts["state"] = (4,)
    state = random_batch(tiny(training__batch_size=6, augment__overlay=0.5), spec).obs["state"]
    assert torch.equal(state[:2], state[4:])


def test_second_views_would_cut_the_sequences_of_memory():
    with pytest.raises(UserError, match=r"recall does not go with augment\.overlay"):
        tiny(model__recall=4, augment__overlay=0.5)


def test_from_states_no_window_is_repeated():
    spec, settings = spec_of((4,), 2), {"observation": "state", "model__recall": 4}
    plain, batch = (random_batch(tiny(**settings, augment__overlay=a), spec) for a in (0, 0.5))
    assert torch.equal(plain.obs["state"], batch.obs["state"])
