"""Replay filled with counters: every frame, action and reward says which row it came from."""

import numpy as np
import pytest
import torch
from helpers import spec_of
from hypothesis import given
from hypothesis import strategies as st

from worldagent.data.replay import BatchShape, Replay, Sampler
from worldagent.data.store import ReplayStore
from worldagent.data.surveys import RankedRows, reward_size
from worldagent.errors import RunError, UserError
from worldagent.types import IMAGE

SPEC = spec_of((3, 4, 4, 1), action_size=1, reward_bound=0)


def showing(value):
    return {IMAGE: np.full(SPEC.parts[IMAGE], value)}


def fill(replay, lengths):
    """Episodes of odd length end in a terminal state. Gives each row's first and last row."""
    bounds = {}
    for length in lengths:
        first = replay.count
        replay.start_episode(showing(first))
        for row in range(first + 1, first + length + 1):
            terminal = row == first + length and length % 2 == 1
            replay.add(np.array([row]), row, showing(row), terminal=terminal)
        bounds |= dict.fromkeys(range(first, replay.count), (first, first + length))
    return bounds


def sample(replay, size=64, horizon=3, n_step=3, warmup=0):
    return Sampler(
        replay, BatchShape(size, horizon, n_step, warmup), 0, torch.device("cpu")
    ).sample()


@given(
    lengths=st.lists(st.integers(1, 12), min_size=1, max_size=18),
    capacity=st.integers(16, 60),
    horizon=st.integers(1, 5),
    n_step=st.integers(1, 5),
    warmup=st.integers(0, 4),
)
def test_windows_stay_inside_one_episode_across_wraps(lengths, capacity, horizon, n_step, warmup):
    replay = Replay(SPEC, capacity, padding=1)
    bounds = fill(replay, lengths)
    batch = sample(replay, 16, horizon, n_step, warmup)
    for b, start in enumerate(batch.obs[IMAGE][:, -1, 0, 0, 0].tolist()):
        first, last = bounds[start]
        assert start < last

        def stack(row, first=first):
            return [max(first, row - back) for back in (2, 1, 0)]

        assert batch.obs[IMAGE][b, :, 0, 0, 0].tolist() == stack(start)
        future = [row if row <= last else 0 for row in range(start + 1, start + horizon + 1)]
        assert batch.future.action[:, b, 0].tolist() == batch.future.reward[:, b].tolist() == future
        assert batch.future.valid[:, b].tolist() == [row > 0 for row in future]
        terminal = last if (last - first) % 2 else 0
        assert batch.future.continues[:, b].tolist() == [row not in (0, terminal) for row in future]
        past = [row if row > first else 0 for row in range(start - max(2, warmup) + 1, start + 1)]
        assert batch.past.action[:, b, 0].tolist() == past
        assert batch.past.valid[:, b].tolist() == [row > 0 for row in past]
        earlier = [stack(row) for row in range(start - warmup, start)]
        assert batch.past_obs[IMAGE][:, b, :, 0, 0, 0].tolist() == earlier
        offsets = batch.later_offset[:, b].tolist()
        assert offsets[0] == min(offsets[-1], n_step)
        assert 1 <= offsets[-1] <= min(horizon, last - start)
        assert batch.later_obs[IMAGE][:, b, :, 0, 0, 0].tolist() == [
            stack(start + k) for k in offsets
        ]


@given(
    turns=st.lists(st.tuples(st.integers(0, 2), st.integers(0, 5)), min_size=30, max_size=150),
    capacity=st.integers(40, 80),
)
def test_windows_follow_their_own_stream_also_after_a_reload(turns, capacity):
    """Streams take turns at random, and one turn in six begins an episode."""
    replay, episodes = Replay(SPEC, capacity), {}
    live = {}
    for stream, die in [*turns, (0, 0), (0, 1)]:
        row = replay.count
        if die == 0 or stream not in live:
            live[stream] = []
            replay.start_episode(showing(row), stream)
        else:
            replay.add(np.array([row]), row, showing(row), stream, terminal=False)
        live[stream].append(row)
        episodes[row] = live[stream]
    batch = sample(replay, size=32, warmup=1)
    for b, stack in enumerate(batch.obs[IMAGE][:, :, 0, 0, 0].tolist()):
        episode = episodes[stack[-1]]
        at = episode.index(stack[-1])
        assert stack == [episode[max(0, at - back)] for back in (2, 1, 0)]
        assert batch.past_obs[IMAGE][0, b, 0, 0, 0, 0] == episode[max(0, at - 3)] >= replay.oldest
        assert batch.future.reward[:, b].tolist() == [*episode[at + 1 :], 0, 0][:3]
    reloaded = Replay(SPEC, capacity)
    reloaded.write(replay.oldest, replay.read(replay.oldest, replay.count))
    torch.testing.assert_close(sample(reloaded, size=32, warmup=1), batch)
    assert reward_size(reloaded, 0.9) == reward_size(replay, 0.9)


def test_every_transition_and_every_offset_is_drawn():
    replay = Replay(SPEC, 64)
    fill(replay, [1, 5, 2])
    batch = sample(replay, size=512)
    assert set(batch.future.reward[0].tolist()) == {1, 3, 4, 5, 6, 7, 9, 10}
    assert set(batch.later_offset[0].tolist()) == {1, 2, 3}


@pytest.mark.parametrize(
    ("share", "expected"), [(0, [4, 4, 4]), (0.75, [1, 1, 10]), (1, [0, 0, 12])]
)
def test_a_share_of_the_targets_lies_the_whole_horizon_ahead(share, expected):
    replay = Replay(SPEC, 64)
    fill(replay, [1, 20, 2])
    batch = Sampler(replay, BatchShape(8192, 3, 3, 0, share), 0, torch.device("cpu")).sample()
    offset, longest = batch.later_offset[0], batch.future.valid.sum(0)
    assert (offset <= longest).all()
    whole = offset[longest == 3]
    twelfths = 12 * whole.bincount()[1:] / len(whole)
    assert twelfths.tolist() == pytest.approx(expected, abs=0.25)


def test_each_stack_is_shifted_whole_and_on_its_own():
    frame = np.arange(16, dtype=np.uint8).reshape(4, 4)
    replay = Replay(SPEC, 16, padding=1)
    replay.start_episode({IMAGE: frame[None, :, :, None]})
    replay.add(np.zeros(1), 0, {IMAGE: frame[None, :, :, None]}, terminal=False)
    batch = sample(replay, size=256)
    padded = np.pad(frame, 1, mode="edge")
    shifts = {padded[y : y + 4, x : x + 4].tobytes() for y in range(3) for x in range(3)}
    assert {obs[0].numpy().tobytes() for obs in batch.obs[IMAGE]} == shifts
    assert (
        batch.obs[IMAGE].dtype == torch.uint8
        and (batch.obs[IMAGE] == batch.obs[IMAGE][:, :1]).all()
    )
    assert (batch.obs[IMAGE] != batch.later_obs[IMAGE][0]).any()


@pytest.mark.parametrize("chance", [0, 0.45, 1])
def test_stacks_draw_a_shift_by_chance(chance):
    frame = np.arange(16, dtype=np.uint8).reshape(1, 4, 4, 1)
    replay = Replay(SPEC, 16, padding=1)
    replay.start_episode({IMAGE: frame})
    stacks = replay.observations(np.zeros(4000, int), np.random.default_rng(0), chance)[IMAGE]
    # One draw in nine is no move.
    assert (stacks != frame).any((1, 2, 3, 4)).mean() == pytest.approx(chance * 8 / 9, abs=0.02)


def test_a_frame_is_stored_once_and_the_size_shown_is_true():
    replay = Replay(SPEC, 100, padding=1)
    assert replay.columns["observation.image"].nbytes == 100 * 6 * 6
    assert Replay.bytes_needed(SPEC, 100, 1) == sum(
        c.nbytes
        for c in (*replay.columns.values(), replay.previous, replay.following, replay.episode)
    )


def test_empty_replay_explains_itself():
    with pytest.raises(RunError, match="no transitions"):
        sample(Replay(SPEC, 16))


@pytest.fixture
def stored(tmp_path):
    replay = Replay(SPEC, 30, padding=1)
    store = ReplayStore(tmp_path / "replay", replay)
    for _ in range(8):
        fill(replay, [5, 4])
        store.save()
        store.prune()
    return replay, store, sorted((tmp_path / "replay").iterdir())


def reload(folder, count):
    replay = Replay(SPEC, 30, padding=1)
    store = ReplayStore(folder, replay)
    store.load(count)
    store.prune()
    return replay


def test_disk_keeps_only_what_replay_needs_and_is_cut_back_to_the_checkpoint(stored):
    replay, store, chunks = stored
    assert len(chunks) == 3
    expected, count = {name: column.copy() for name, column in replay.columns.items()}, replay.count
    fill(replay, [7])
    store.save()
    np.testing.assert_equal(reload(chunks[0].parent, count).columns, expected)
    assert sorted(chunks[0].parent.iterdir()) == chunks


def test_a_torn_newer_or_missing_chunk_is_named(stored):
    replay, _, chunks = stored
    chunks[1].write_bytes(chunks[1].read_bytes()[:200])
    with pytest.raises(UserError, match=f"{chunks[1].name} is damaged"):
        reload(chunks[0].parent, replay.count)
    np.savez(chunks[1], format_version=3)
    with pytest.raises(UserError, match="replay format 3"):
        reload(chunks[0].parent, replay.count)
    chunks[1].unlink()
    with pytest.raises(UserError, match="lacks row 66"):
        reload(chunks[0].parent, replay.count)


def test_ranked_draws_follow_the_rank_of_the_return_and_not_its_size():
    replay = Replay(SPEC, 256)
    for episode, reward in enumerate([1000, -3, 2, 2, 5]):
        frame = showing(episode)
        replay.start_episode(frame)
        for _ in range(4):
            replay.add(np.zeros(1), reward, frame, terminal=False)
    ranked = RankedRows(replay, bias=np.log(16))
    batch = Sampler(
        replay, BatchShape(20_000, 1, 1, 0), 0, torch.device("cpu"), draw=ranked
    ).sample()
    expected = 2 ** np.array([4, 0, 1.5, 1.5, 3])
    shares = np.bincount(batch.obs[IMAGE][:, -1, 0, 0, 0]) / 20_000
    assert shares == pytest.approx(expected / expected.sum(), abs=0.01)
    assert batch.future.valid.all()


@pytest.mark.parametrize(
    ("reward", "terminal", "is_best"), [(2, False, True), (2, True, False), (0.5, False, False)]
)
@pytest.mark.parametrize("sign", [1, -1])
def test_an_episode_that_was_cut_short_is_ranked_by_its_rate(reward, terminal, is_best, sign):
    replay = Replay(SPEC, 256)
    for length, each, ends in [(20, 1, False), (4, reward, terminal)]:
        replay.start_episode(showing(0))
        for t in range(1, length + 1):
            replay.add(np.zeros(1), sign * each, showing(0), terminal=ends and t == length)
    of_the_short = RankedRows(replay, bias=30)(np.random.default_rng(0), 100) > 20
    assert set(of_the_short) == {is_best == (sign > 0)}
