import io
import json
import shutil
import tracemalloc
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import recordings
import torch
from helpers import rows, tiny
from recordings import counted, loaded
from toys import Counting, Dot

import worldagent
from worldagent.data.formats import Dataset, arrays
from worldagent.data.replay import BatchShape, Sampler
from worldagent.data.surveys import summarise
from worldagent.errors import UserError
from worldagent.types import STATE

WRITERS = ["dreamer", "old_dreamer", "v_d4rl", "drq", "states"]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


@pytest.mark.parametrize("writer", WRITERS)
def test_every_layout_gives_the_same_aligned_transitions(writer, folder, monkeypatch):
    monkeypatch.setattr(arrays, "BLOCK_BYTES", 4 * 32 * 32 * 3)  # An episode spans HDF5 blocks.
    getattr(recordings, writer)(
        folder, [counted(6), counted(4, 100, terminal=True), counted(3, 200)]
    )
    before = {path: path.read_bytes() for path in folder.iterdir()}
    replay = loaded(folder)
    stored = replay.read(0, replay.count)
    assert stored["position"].tolist() == [0, 1, 2, 3, 4, 5, 0, 1, 2, 3, 0, 1, 2]
    assert np.flatnonzero(stored["terminal"]).tolist() == [9]
    assert summarise(replay).startswith("3 episodes, 10 agent steps\nreturn: mean 4.0;")

    batch = Sampler(replay, BatchShape(200, 1, 1, 0), 0, torch.device("cpu")).sample()
    colours, later = (
        each.reshape(200, -1)[:, -3:] for each in (*batch.obs.values(), *batch.later_obs.values())
    )
    assert torch.equal(colours, colours[:, :1] + torch.arange(3))
    assert set(colours[:, 0].tolist()) == {0, 1, 2, 3, 4, 100, 101, 102, 200, 201}
    assert torch.equal(later, colours + 1)
    arrival = later[:, 0].float() % 100
    assert torch.equal(batch.future.action[0], torch.stack([arrival, -arrival], 1) / 128)
    assert torch.equal(batch.future.reward[0], arrival / 2)
    assert torch.equal(batch.future.continues[0] == 0, later[:, 0] == 103)
    assert before == {path: path.read_bytes() for path in folder.iterdir()}


def test_a_runs_replay_is_read_across_its_chunks_and_after_it_wrapped():
    run = worldagent.train(tiny(steps=400, replay__capacity=256, checkpoint__every=35), Dot)
    stored = (replay := loaded(run)).read(0, replay.count)
    assert len(list((run / "replay").iterdir())) > 5 and replay.count < 400
    whole = np.add.reduceat(stored["reward"], np.flatnonzero(stored["position"] == 0))[1:]
    logged = [row["train/return"] for row in rows(run, "train/return")]
    assert len(whole) > 10 and whole.tolist() == pytest.approx(logged[-len(whole) :], abs=1e-4)
    assert Dataset(str(run)).recording["action_repeat"] == 1


def test_the_streams_of_a_runs_replay_are_read_apart():
    """They are cut where replay wrapped, and end at different times."""
    config = tiny(
        observation="state", envs=3, steps=600, replay__capacity=256, checkpoint__every=35
    )
    replay = loaded(worldagent.train(config, Counting))
    batch = Sampler(replay, BatchShape(500, 1, 1, 0), 0, torch.device("cpu")).sample()
    assert len(set(replay.columns["stream"].tolist())) == 3
    assert torch.equal(batch.later_obs[STATE][0], batch.obs[STATE] + torch.tensor([0, 1]))
    assert torch.equal(batch.future.reward[0], batch.later_obs[STATE][0, :, 1])


def test_clutter_is_ignored_and_a_layout_is_known_by_its_content(folder):
    (folder / "nested").mkdir()
    recordings.dreamer(folder / "nested", [counted()])
    for name in (".DS_Store", "._0.npz", "notes.txt", "__MACOSX/0.npz"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(b"\0\5\26\7")
    np.savez(folder / "statistics.npz", mean=np.zeros(3), reward=np.zeros(2))
    (folder / "nested" / "loop").symlink_to(folder)
    assert loaded(folder).count == 6
    recordings.v_d4rl(folder, [counted()])
    assert Dataset(str((folder / "shard.hdf5").rename("shard.data"))).layout == "V-D4RL"


def test_a_terminal_ends_its_episode_and_another_alignment_is_refused(folder):
    parts = [counted(4, terminal=True), counted(3, 100)]
    joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    np.savez(folder / "joined.npz", **joined)
    assert loaded(folder).read(0, 7)["position"].tolist() == [0, 1, 2, 3, 0, 1, 2]
    np.savez(folder / "early.npz", **joined | {"action": np.roll(joined["action"], -1, 0)})
    with pytest.raises(UserError, match=r"early\.npz: row 0 starts an episode but holds an action"):
        loaded(folder)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"reward": np.array([0, 1, np.nan, 0, 0, 0])}, "reward is nan in row 2"),
        ({"action": np.full((6, 2), np.inf)}, "action is inf in row 1"),
        ({"action": np.full((6, 2), -1.5)}, "action is -1.5 in row 1; actions must lie in [-1, 1]"),
        ({"action": np.zeros((5, 2))}, "action has shape (5, 2), but image has (6, 32, 32, 3)"),
        ({"action": np.zeros((6, 3))}, "has the action size 3"),
        ({"action": np.zeros(6)}, "not [rows, action size]"),
        ({"reward": np.zeros((6, 2))}, "not one value a row"),
        ({"reward": np.array([Trap()] * 6)}, "nothing is unpickled"),
        ({"reward": None}, "no array named 'reward'"),
        ({"image": np.zeros((6, 32, 32, 3))}, "frames must be uint8"),
        ({"image": np.zeros((6, 64, 64, 3), "u1")}, "shape {'image': (64, 64, 3)}"),
        ({"image": np.zeros((6, 32), "u1")}, "which the Dreamer layout lacks"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(change, cause, folder, cli):
    recordings.dreamer(folder, [counted()])
    np.savez(folder / "bad.npz", **{n: v for n, v in (counted() | change).items() if v is not None})
    code, _, error = cli("train", "--data", folder, "--logdir", "run")
    assert code == 2 and "bad.npz" in error and cause in error
    assert not Path("run").exists() and not Path("unpickled").exists()


@pytest.mark.parametrize("writer", ["dreamer", "v_d4rl"])
@pytest.mark.parametrize("kept", [0, 0.5, 0.99])
def test_a_torn_file_is_named(writer, kept, folder):
    getattr(recordings, writer)(folder, [counted()])
    (path,) = folder.iterdir()
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(UserError, match=f"{path.name} is torn or damaged"):
        loaded(folder)


def test_a_file_that_would_unpack_past_the_limit_is_refused_from_its_header(folder):
    np.savez(folder / "big.npz", action=np.zeros((6, 2)), reward=np.zeros(6))
    header = io.BytesIO()
    claim = {"descr": "|u1", "fortran_order": False, "shape": (10**6, 64, 64, 3)}
    np.lib.format.write_array_header_1_0(header, claim)
    with zipfile.ZipFile(folder / "big.npz", "a") as archive:
        archive.writestr("image.npy", header.getvalue())
    with pytest.raises(
        UserError, match=r"big.npz: it would unpack to 11.4 GiB; the limit is 2 GiB"
    ):
        Dataset(str(folder))
    with h5py.File("big.h5", "w") as file:
        for name, shape in {"observation": (3, 84, 84), "action": (6,), "reward": ()}.items():
            file.create_dataset(name, (10**8, *shape), "u1", compression="gzip")
    with pytest.raises(UserError, match="the limit is 64 GiB"):
        Dataset("big.h5")


def test_memory_follows_the_training_size(folder, monkeypatch):
    monkeypatch.setattr(arrays, "BLOCK_BYTES", 2**20)
    recordings.v_d4rl(folder, [counted(100, side=84)] * 10)
    tracemalloc.start()
    loaded(folder)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (folder / "shard.hdf5").stat().st_size / 4


def test_missing_empty_and_stepless_data_are_refused(folder, cli):
    assert "does not exist" in cli("train", "--data", "nowhere")[2]
    assert "holds no episodes" in cli("train", "--data", folder)[2]
    recordings.dreamer(folder, [counted(1)])
    assert "holds no transitions" in cli("train", "--data", folder)[2]


def test_collected_episodes_are_what_the_environment_gives_for_their_actions(cheetah, cli):
    assert cli("collect", cheetah, "--episodes", 1, "--out", "data", "--noise", 0.3)[0] == 0
    (path,) = Path("data").glob("*.npz")
    _, seed, length = map(int, path.stem.split("-"))
    with np.load(path) as episode:
        assert episode["image"].shape == (251, 64, 64, 3) and length == 251
        assert (
            episode["is_first"][0] and episode["is_last"][-1] and not episode["is_terminal"].any()
        )
    stored = loaded("data", size=32).read(0, 251)
    with worldagent.make_env(cheetah) as env:
        assert np.array_equal(env.reset(seed=seed)[0][-1], stored["observation.image"][0])
        for t in range(1, 20):
            obs, reward, *_ = env.step(stored["action"][t])
            assert np.array_equal(obs[-1], stored["observation.image"][t])
            assert stored["reward"][t] == pytest.approx(reward)
    recording = json.loads(Path("data/recording.json").read_text())
    assert recording.items() >= {"task": "run", "action_repeat": 4, "pixels.camera": 0}.items()

    task = ["--domain", "walker", "--task", "walk"]
    assert "recorded on cheetah-run, not walker-walk" in cli("train", "--data", "data", *task)[2]
    assert "action_repeat 4, not 2" in cli("train", "--data", "data", "--action-repeat", 2)[2]
    assert "frames of 64 px" in cli("train", "--data", "data", "--pixels.size", 84)[2]


def test_collect_keeps_a_folders_frames_alike_and_stays_out_of_the_run(cli):
    small, large = (
        worldagent.train(tiny(env="toys:Dot-v0", steps=1, pixels__size=size)) for size in (16, 20)
    )
    assert cli("collect", small, "--episodes", 1, "--out", "out")[0] == 0
    assert "not {'image': (20, 20, 3)}" in cli("collect", large, "--episodes", 1, "--out", "out")[2]
    assert "inside the run" in cli("collect", small, "--episodes", 1, "--out", small)[2]
    assert loaded("out").count == 21


def test_collect_adds_new_episodes_to_its_own_folder_only(cli, folder):
    run = worldagent.train(tiny(env="toys:StateDot-v0", observation="state"))
    for flags in ([], ["--noise", 0.5], ["--policy", "random"]):
        assert cli("collect", run, "--episodes", 2, "--out", "out", *flags)[0] == 0
    stored = loaded("out").read(0, 6 * 21)
    states, actions = (stored[name].reshape(6, 21) for name in ("observation.state", "action"))
    assert len(set(states[:, 0])) == 6
    policy = worldagent.load(run)
    planned = np.array([[policy.act([x])[0] for x in episode[:-1]] for episode in states])
    plain, noisy, at_random = (actions[:, 1:] - planned).reshape(3, -1).std(1)
    assert plain < 1e-6 and 0.25 < noisy < 0.65 and at_random > 0.4

    other = worldagent.train(tiny(env="toys:StateDot-v0", observation="state", action_repeat=2))
    assert "action_repeat is 1, not 2" in cli("collect", other, "--episodes", 1, "--out", "out")[2]
    recordings.dreamer(folder, [counted()])
    assert "did not write" in cli("collect", run, "--episodes", 1, "--out", folder)[2]
    assert cli("collect", other, "--episodes", 1, "--out", "slower")[0] == 0
    shutil.move("slower", "out")
    assert "action_repeat is 2, not 1" in cli("train", "--data", "out")[2]
