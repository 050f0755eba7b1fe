"""Minari, LeRobot and robomimic: alignment, units, parts, and files that are wrong."""

import json
import sys
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from counted_sets import LENGTHS, lerobot_set, minari_set, robomimic_set, write_minari
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from recordings import loaded

from worldagent.actions import kind_of
from worldagent.config.schema import Config
from worldagent.data.formats import Dataset
from worldagent.data.replay import BatchShape, Sampler
from worldagent.errors import UserError

# Each with whether it stores an episode's last observation.
WRITERS = {
    "minari jpeg": (minari_set, True),
    "minari raw": (partial(minari_set, jpeg_encoding=False), True),
    "minari arrow": (partial(minari_set, data_format="arrow"), True),
    "lerobot 2": (partial(lerobot_set, version=2), False),
    "lerobot 3": (lerobot_set, False),
    "lerobot av1": (partial(lerobot_set, codec="libaom-av1"), False),
    "lerobot png": (partial(lerobot_set, cameras="image"), False),
    "robomimic": (robomimic_set, True),
    "robomimic obs alone": (partial(robomimic_set, next_obs=False), False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_batches_line_up(name, minari_root):
    write, has_last = WRITERS[name]
    replay = loaded(write(minari_root))
    batch = Sampler(replay, BatchShape(512, 1, 1, 0), 0, torch.device("cpu")).sample()
    e, t = batch.obs["state"].numpy().T
    lengths = np.array(LENGTHS)[e.astype(int)]
    ends = (e == 1) & (t == lengths - 1)
    wanted = {
        (episode, step)
        for episode, length in enumerate(LENGTHS)
        for step in range(length - (not has_last and episode != 1))
    }
    assert set(zip(e, t, strict=True)) == wanted
    assert replay.columns["observation.state"][0].tolist() == [0, 0]
    taken = [replay.spec.actions.to_env(each) for each in batch.future.action[0].numpy()]
    assert np.allclose(taken, np.stack([100 + 10 * t, -e], 1), atol=1e-4)
    assert np.array_equal(batch.future.reward[0], e + t / 8)
    assert np.array_equal(batch.future.continues[0], ~ends)
    assert np.array_equal(batch.later_obs["state"][0, ~ends, 1], t[~ends] + 1)
    front, wrist = (batch.obs[part].float().mean((2, 3, 4)) for part in replay.spec.images)
    shown = 40 * e[:, None] + 8 * (t[:, None] - [2, 1, 0]).clip(0)
    assert np.allclose(front, shown, atol=3) and np.allclose(wrist, 255 - shown, atol=3)


def test_actions_are_scaled_by_declared_bounds_or_else_by_their_range(minari_root):
    assert Dataset(str(minari_set(minari_root))).actions.bounds == [[0, -20], [200, 4]]
    for path in (lerobot_set(Path("l")), robomimic_set(Path("r"))):
        assert Dataset(str(path)).actions.bounds == [[100, -2], [150, 0]]
    # In one episode, the second entry never moves.
    replay = loaded(robomimic_set(Path("one"), [5]))
    assert not replay.columns["action"][:, 1].any()
    assert replay.spec.actions.to_env(np.ones(2)).tolist() == [140, 0]


SPACES = [
    spaces.Box(np.float32([[-1, 5]]), np.float32([[3, 6]])),
    spaces.Box(-2, 7, (3,), np.int64),
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([2, 4], start=[1, 0]),
    spaces.MultiBinary(3),
]


@given(st.sampled_from(SPACES), st.integers(0, 1000))
def test_from_env_undoes_to_env(space, seed):
    space.seed(seed)
    kind, own = kind_of(space), np.stack([space.sample() for _ in range(4)])
    scaled = kind.from_env(own)
    assert np.abs(scaled).max() <= 1
    assert np.allclose([kind.to_env(each) for each in scaled], own, atol=1e-5)


def steps(actions, **changes):
    count = len(actions)
    flags = {"terminations": np.zeros(count, bool), "truncations": np.arange(count) == count - 1}
    columns = {"observations": np.arange(count + 1), "rewards": np.ones(count)}
    return columns | flags | {"actions": np.array(actions)} | changes


def test_minari_by_id_with_discrete_observations_and_actions():
    write_minari("toy-v0", [steps([3, 2, 4])], spaces.Discrete(4), spaces.Discrete(3, start=2))
    replay = loaded("toy-v0")
    assert np.array_equal(replay.columns["observation.state"][:4], np.eye(4))
    assert replay.columns["action"][:4].tolist() == [[0, 0, 0], [0, 1, 0], [1, 0, 0], [0, 0, 1]]
    with pytest.raises(UserError, match="minari download toy-v1"):
        Dataset("toy-v1")
    write_minari("bad-v0", [steps([3, 5])], spaces.Discrete(4), spaces.Discrete(3, start=2))
    with pytest.raises(UserError, match="episode 0: the action 5 in row 1 is none of"):
        loaded("bad-v0")


def test_minari_actions_without_bounds_or_beyond_them(capsys):
    episodes, seen = [steps(np.float32([[-3], [1], [5]]))], spaces.Discrete(4)
    write_minari("free-v0", episodes, seen, spaces.Box(-np.inf, np.inf, (1,)))
    assert loaded("free-v0").columns["action"][1:4, 0].tolist() == [-1, 0, 1]
    write_minari("tight-v0", episodes, seen, spaces.Box(-4, 4, (1,)))
    assert loaded("tight-v0").columns["action"][1:4, 0].tolist() == [-0.75, 0.25, 1]
    assert "1 actions lie outside their bounds" in capsys.readouterr().err


def test_parts_are_picked_and_the_simulators_own_is_hidden_beside_images():
    path = str(robomimic_set(Path("r")))

    def sources(**settings):
        return Dataset(path, Config(data=path, **settings)).senses.sources

    assert sources() == {"image_front": "front", "image_wrist": "wrist", "state": "state"}
    assert sources(observation="state") == {"state": "object, state"}
    assert sources(parts=["wrist", "object"]) == {"image": "wrist", "state": "object"}


def test_a_reward_at_the_very_end_is_kept_without_a_last_observation():
    path = robomimic_set(Path("r"), [4], next_obs=False)
    edit_hdf5("data/demo_9/rewards", np.array([0, 0, 0, 1]))(path.parent)
    columns = loaded(path).columns
    assert columns["reward"][:5].tolist() == columns["terminal"][:5].tolist() == [0, 0, 0, 0, 1]


def test_robomimics_masks():
    path = robomimic_set(Path("r"))
    replay = loaded(f"{path}:train")
    assert set(replay.columns["observation.state"][: replay.count, 0]) == {1, 2}
    with pytest.raises(UserError, match="unknown mask 'valid'; choose from: train"):
        Dataset(f"{path}:valid")


def test_several_paths_share_the_widest_bounds():
    short, long = (robomimic_set(Path(name), [n]) for name, n in (("short", 3), ("long", 9)))
    replay = loaded([str(short), str(long)])
    taken = [replay.spec.actions.to_env(each)[0] for each in replay.columns["action"]]
    assert np.allclose(taken[1:4] + taken[5:], [100, 110, 120, *range(100, 190, 10)])
    assert loaded(".").count == replay.count == 14
    with pytest.raises(UserError, match=r"has the observations .* but .*image.hdf5 has"):
        Dataset([str(short), str(lerobot_set(Path("l")))])


def cut(pattern, share):
    def change(root):
        path = min(root.rglob(pattern))
        path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])

    return change


def edit_json(pattern, **entries):
    def change(root):
        path = min(root.rglob(pattern), key=lambda each: len(each.parts))
        stored = json.loads(path.read_text()) | entries
        path.write_text(json.dumps({k: v for k, v in stored.items() if v is not None}))

    return change


def edit_hdf5(name, value):
    def change(root):
        with h5py.File(min(root.rglob("*.hdf5")), "a") as file:
            del file[name]
            if isinstance(value, tuple):
                file.create_dataset(name, value, "f4", chunks=True)
            elif value is not None:
                file[name] = value

    return change


def drop_a_row(root):
    path = min(root.glob("data/*/*.parquet"))
    pq.write_table(pq.read_table(path).slice(1), path)


def playlist(root):
    first, second, *_ = sorted(root.rglob("*.mp4"))
    first.write_text(f"ffconcat version 1.0\nfile {second.name}\n")


ELSEWHERE = h5py.ExternalLink("other.hdf5", "/x")
FAULTS = [
    ("minari raw", cut("*.hdf5", 0.5), r"main_data.hdf5.* is torn"),
    ("minari raw", cut("*.hdf5", 0), r"main_data.hdf5.* is torn"),
    ("minari raw", cut("steps-v0/data/metadata.json", 0.5), r"metadata.json is torn"),
    ("minari raw", edit_json("data/metadata.json", action_space=None), "lacks the spaces"),
    ("minari raw", edit_json("data/metadata.json", total_steps=9), "more steps than its metadata"),
    (
        "minari raw",
        edit_json("data/metadata.json", total_steps=99),
        "15 steps, but its metadata 99",
    ),
    ("minari raw", edit_hdf5("episode_2", None), "it lacks episode_2"),
    ("minari raw", edit_hdf5("episode_1/actions", ELSEWHERE), "episode 1: actions is a link"),
    ("minari raw", edit_hdf5("episode_1/rewards", (10**10,)), "the limit is 2 GiB"),
    ("minari raw", edit_hdf5("episode_1/rewards", np.ones(2)), "6 actions, 2 rewards"),
    ("minari arrow", cut("*.arrow", 0.5), r"data/0 is torn"),
    ("lerobot 2", cut("*.parquet", 0.5), r"episode_000000.parquet is torn"),
    ("lerobot 2", cut("*.mp4", 0), r"episode_000000.mp4: it is torn"),
    ("lerobot 2", cut("*.jsonl", 0.5), r"episodes.jsonl is torn"),
    ("lerobot 2", lambda root: min(root.rglob("*.mp4")).unlink(), r"000.mp4 is missing"),
    ("lerobot 2", lambda root: min(root.rglob("*.parquet")).unlink(), r"000.parquet is missing"),
    ("lerobot 2", playlist, "is no MP4 file"),
    ("lerobot 3", cut("*.mp4", 0.95), r"file-000.mp4: it (ends after|is torn)"),
    ("lerobot 3", drop_a_row, "episode 0 should have 4 frames in a row, but has 3"),
    ("lerobot 3", edit_json("info.json", total_episodes=4), "counts 4 episodes, but .* lists 3"),
    ("lerobot 3", edit_json("info.json", codebase_version="v1.6"), "reads v2 and v3"),
    ("lerobot 3", edit_json("info.json", data_path="../x.parquet"), "leads out of the data set"),
    ("lerobot 3", edit_json("info.json", features=None), "info.json lacks an entry: 'features'"),
    ("robomimic", cut("*.hdf5", 0.5), r"image.hdf5 is torn"),
    ("robomimic", edit_hdf5("data/demo_9/obs", None), "holds no `obs`"),
    ("robomimic", edit_hdf5("data/demo_10/obs", ELSEWHERE), "demo_10: obs is a link"),
    ("robomimic", edit_hdf5("data/demo_10/obs/state", np.ones((3, 2))), "4 and 7 observations"),
    ("robomimic", edit_hdf5("data/demo_10/actions", np.full((6, 2), np.nan)), "demo_10: action is"),
    ("robomimic", edit_hdf5("data/demo_10/actions", (10**10, 2)), "the limit is 2 GiB"),
]


@pytest.mark.parametrize(("name", "change", "message"), FAULTS)
def test_a_bad_file_is_named_with_the_cause(name, change, message, minari_root):
    WRITERS[name][0](minari_root)
    change(minari_root)
    with pytest.raises(UserError, match=message):
        loaded(minari_root)


def test_metadata_saved_by_a_windows_editor():
    root = lerobot_set(Path("l"), version=2)
    before = loaded(root).columns
    for path in root.glob("meta/*.json*"):
        path.write_text(path.read_text() + "\n", "utf-8-sig", newline="\r\n")
    assert all(np.array_equal(each, before[name]) for name, each in loaded(root).columns.items())


def test_a_missing_extra_is_named(monkeypatch):
    root = lerobot_set(Path("l"), cameras="image")
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(UserError, match=r'pip install "\.\[datasets\]"'):
        Dataset(str(root))
