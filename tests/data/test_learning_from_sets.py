"""Runs on outside data sets: environments, units, held-out episodes, large data, and the tools."""

import json
import shutil
from pathlib import Path

import gymnasium
import h5py
import imageio.v3 as imageio
import minari
import numpy as np
import onnxruntime
import pytest
import toys
from counted_sets import episode, lerobot_set, robomimic_set, write_minari
from gymnasium import spaces
from helpers import CPU, DEBUG, rows, same_weights, spec_of, tiny
from recordings import loaded

import worldagent
from worldagent import build
from worldagent.data import on_disk
from worldagent.data.formats import Dataset
from worldagent.data.replay import Replay
from worldagent.runs.folder import RunFolder

QUICK = ["--config", DEBUG, "--threads", 1, "--runtime.precision", "fp32"]
ALONE = ["--threads", 1, "--runtime.precision", "fp32", "--training.batch-size", 16]


def config_of(run):
    return RunFolder(Path(run)).read_config()


def recorded_in(env, name, act, episodes=3, **options):
    def play(seed):
        seen, steps, over = [env.reset(seed=seed)[0]], [], False
        while not over:
            observation, *outcome, _ = env.step(action := act(seen[-1]))
            seen.append(observation)
            steps.append((action, *outcome))
            over = any(outcome[1:])
        names = ("actions", "rewards", "terminations", "truncations")
        columns = dict(zip(names, map(np.array, zip(*steps, strict=True)), strict=True))
        return columns | {"observations": np.array(seen)}

    spaces_ = env.observation_space, env.action_space
    return write_minari(name, map(play, range(episodes)), *spaces_, env=env, **options)


def test_minaris_environment_is_recovered_with_its_arguments_and_wrappers(cli):
    env = gymnasium.make("Pendulum-v1", g=3.0, max_episode_steps=12, render_mode="rgb_array")
    env = gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.wrappers.ClipReward(env, -1, 0))
    recorded_in(env, "swing-v0", lambda _: np.float32([1.5]))
    flags = ["--steps", 3, "--eval.video", "false", "--logdir", "run"]
    assert cli("train", "--data", "swing-v0", *QUICK, *flags)[0] == 0
    config = config_of("run")
    assert (config.env, config.observation, config.action_repeat) == ("Pendulum-v1", "state", 1)
    assert json.loads(config.env_kwargs) == {"g": 3.0, "max_episode_steps": 12}
    assert -12 <= rows("run", "eval/return")[-1]["eval/return"] < 0


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"id": "planted:Env-v0"}, "is not registered"),
        ({"id": "GymV26Environment-v0", "kwargs": {"env_id": "planted:E"}}, "is not registered"),
        ({"additional_wrappers": [{"entry_point": "planted:W", "kwargs": {}}]}, "made again"),
        ({"entry_point": "planted:Env"}, "names its environment"),
    ],
)
def test_no_data_set_runs_code(changes, cause, cli, minari_root, monkeypatch):
    Path("planted.py").write_text("open('ran', 'w')")
    monkeypatch.syspath_prepend(".")
    recorded_in(gymnasium.make("CartPole-v1"), "dot-v0", lambda _: 0)
    stored = json.loads((path := minari_root / "dot-v0/data/metadata.json").read_text())
    spec = json.dumps(json.loads(stored["env_spec"]) | changes)
    path.write_text(json.dumps(stored | {"env_spec": spec}))
    code, _, error = cli("train", "--data", "dot-v0", *ALONE, "--steps", 2, "--eval.episodes", 1)
    assert code == 0 and cause in error and not Path("ran").exists()


class Levers(gymnasium.Env):
    """Has the counted sets' parts under other names, and pays its first action."""

    action_space = spaces.Box(-500, 500, (2,))
    observation_space = spaces.Dict(
        pixels=toys.Dot.observation_space, joints=spaces.Box(0, 9, (2,))
    )

    def reset(self, *, seed=None, options=None):
        return {"pixels": np.zeros((16, 16, 3), "u1"), "joints": np.zeros(2, "f4")}, {}

    def step(self, action):
        return self.reset()[0], action[0], False, True, {}


def test_a_policy_acts_in_the_datas_units_in_evaluations_load_and_onnx(cli):
    data = lerobot_set(Path("data"), [5] * 4, rewards=False)
    flags = ["--data", data, *ALONE, "--observation", "state", "--logdir", "run"]
    code, _, error = cli("train", *flags)
    assert code == 2 and "learns from rewards, but data has no `next.reward`" in error
    assert cli("train", *flags, "--config", "cloning", "--steps", 400)[0] == 0
    policy = worldagent.load("run")
    assert cli("export", "run", "--out", "policy.onnx")[0] == 0
    graph = onnxruntime.InferenceSession("policy.onnx")
    for state, action in zip(episode(2, 4)["state"], episode(2, 4)["action"], strict=False):
        driven = policy.drive({"observation.state": state})
        assert driven == pytest.approx(action, abs=1.5)
        assert graph.run(None, {"observation": state[None]})[0][0] == pytest.approx(driven, 1e-4)
    first = policy.drive({"observation.state": np.zeros(2)})[0]
    assert worldagent.evaluate("run", Levers)["mean"] == pytest.approx(first)
    with pytest.raises(ValueError, match="are they in other units"):
        narrow = np.float32([-1, 1])
        worldagent.evaluate("run", lambda: gymnasium.wrappers.RescaleAction(Levers(), *narrow))


def test_a_diffusion_fine_tune_reads_the_same_parts_and_fits_its_anchor_anew(cli):
    flags = [*ALONE, "--config", "diffusion", "--diffusion.chunk", 1, "--steps", 101, "--data"]
    source = robomimic_set(Path("a"))
    with h5py.File(mirrored := robomimic_set(Path("b")), "a") as file:
        for demo in file["data"].values():
            demo["actions"][:, 0] = 250 - demo["actions"][:, 0]
    chosen = ["--observation", "state", "--parts", "state"]
    assert cli("train", *flags, source, *chosen, "--logdir", "first")[0] == 0
    assert cli("train", *flags, mirrored, "--init", "first", "--logdir", "second")[0] == 0
    for run, action in (("first", 110), ("second", 140)):
        assert worldagent.load(run).drive({"state": [1, 1]})[0] == pytest.approx(action, abs=2)


def test_a_state_that_the_environment_joins_in_another_order_is_refused():
    entries = [("a", spaces.Box(-1, 1, (1,))), ("b", spaces.Box(-1, 1, (1,)))]
    steps = {"actions": np.ones((1, 1)), "rewards": [0], "terminations": [0], "truncations": [1]}
    steps["observations"] = {name: np.zeros((2, 1)) for name in "ba"}
    write_minari("ba-v0", [steps], spaces.Dict(entries[::-1]), toys.Dot.action_space)

    def make():
        return gymnasium.wrappers.TransformObservation(
            toys.StateDot(), lambda seen: {"a": seen, "b": seen}, spaces.Dict(entries)
        )

    with pytest.raises(ValueError, match="differs from the data: its state joins"):
        worldagent.train(worldagent.Config(data="ba-v0", steps=1), make)


def test_held_out_episodes_are_judged_and_never_learned_from(cli):
    data = robomimic_set(Path("data"), [4] * 4)
    flags = ["--config", "cloning", "--observation", "state", "--imitation.held-out", 0.25]
    flags += ["--steps", 300, "--eval.every", 150, "--logdir", "run"]
    code, _, error = cli("train", "--data", data, *ALONE, *flags)
    early, last = rows("run", "held_out/action_error")
    assert code == 0 and "on held-out episodes" in error and early["updates"] == 150
    assert last["train/action_error"] < min(0.06, last["held_out/action_error"])
    assert imageio.imread("run/held_out.png").std() > 0
    sampler = build.build_sampler(config_of("run"), loaded(data), CPU.device)
    drawn = {int(e) for _ in range(20) for e in sampler.sample().obs["state"][:, 0]}
    assert drawn == {0, 1, 3}


def test_large_data_is_decoded_once_and_trains_as_it_would_in_memory(cli, monkeypatch):
    flags = ["--data", lerobot_set(Path("data")), *ALONE, "--pixels.size", 16]
    assert cli("train", *flags, "--steps", 6, "--logdir", "memory")[0] == 0
    monkeypatch.setattr(on_disk, "MAX_FRAME_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr(on_disk, "CHUNK_ROWS", 5)
    code, _, error = cli("train", *flags, "--steps", 3, "--logdir", "disk")
    assert code == 0 and "The frames are read from" in error
    with monkeypatch.context() as patched:
        patched.setattr("worldagent.data.formats.lerobot.Player", None)
        assert cli("train", *flags, "--steps", 6, "--logdir", "again")[0] == 0
    assert cli("train", *flags[:-1], 24, "--steps", 1)[0] == 0
    assert len(list(Path("worldagent/data").glob("*/counts.json"))) == 2
    for entry in Path("worldagent/data").glob("*/"):
        min(entry.glob("*.npz")).unlink()
    assert cli("inspect", "data", "--pixels.size", 16)[0] == 0
    for folder in ("worldagent", "data"):
        shutil.rmtree(folder)
    assert cli("train", "--resume", "disk", "--steps", 6)[0] == 0
    assert same_weights("memory", "disk") and same_weights("memory", "again")
    assert cli("inspect", "disk")[0] == 0


def test_demonstrations_keep_their_share_of_the_batches_until_replay_forgets_them():
    config = tiny(observation="state", replay__prefill="demos", pinned__prefill_rows=10)
    replay = Replay(spec_of((1,), 1), 1000)
    sampler = build.build_sampler(config, replay, CPU.device)

    def share_after(count):
        while (row := replay.count) < count:
            if row % 10:
                replay.add(np.zeros(1), 0, {"state": [row]}, terminal=False)
            else:
                replay.start_episode({"state": [row]})
        return np.mean([sampler.sample().obs["state"].numpy() < 10 for _ in range(200)])

    assert share_after(1000) == pytest.approx(config.replay.prefill_share, abs=0.03)
    assert share_after(1010) == 0


def test_demonstrations_start_an_online_run_in_its_environments_units(cli):
    env = gymnasium.make("Pendulum-v1", max_episode_steps=10)
    recorded_in(env, "swing-v0", lambda _: np.float32([1.5]))
    flags = [*QUICK, "--steps", 20, "--eval.video", "false"]
    assert cli("train", "--data", "swing-v0", "--demonstrations", *flags, "--logdir", "a")[0] == 0
    assert cli("train", "--demonstrations", "swing-v0", *flags, "--logdir", "b")[0] == 0
    assert same_weights("a", "b") and rows("a")[-1]["env_steps"] == 20
    assert (loaded("a").columns["action"][1:11] == 0.75).all()
    with pytest.raises(ValueError, match=r"from \[100. +-2.\] to .* are they in other units"):
        recorded = {"prefill": str(lerobot_set(Path("data")))}
        config = worldagent.Config(observation="state", replay=recorded, steps=1)
        worldagent.train(
            config, lambda: gymnasium.wrappers.RescaleAction(Levers(), *np.float32([-1, 1]))
        )


@pytest.mark.parametrize("env", ["toys:Buttons-v0", "toys:Robot-v0"])
def test_collect_writes_an_envs_own_steps_for_minari(env, cli, minari_root):
    observation = "state" if "Buttons" in env else "pixels"
    run = worldagent.train(tiny(env=env, observation=observation, steps=60))
    flags = ["collect", run, "--episodes", 2, "--noise", 0.5, "--out"]
    assert cli(*flags, minari_root / "ours/toy-v0", "--format", "minari")[0] == 0
    assert cli(*flags, "npz")[0] == 0
    dataset = minari.load_dataset("ours/toy-v0")
    assert dataset.spec.dataset_id == "ours/toy-v0" and dataset.total_steps == 20
    again = dataset.recover_environment()
    assert again.observation_space == dataset.observation_space
    for played, facts in zip(dataset, dataset.storage.get_episode_metadata([0, 1]), strict=True):
        again.reset(seed=facts["seed"])
        assert all(action in dataset.action_space for action in played.actions)
        assert [again.step(action)[1] for action in played.actions] == played.rewards.tolist()
        assert played.truncations.tolist() == [False] * 9 + [True]
    ours, theirs = loaded("npz").columns, loaded("ours/toy-v0").columns
    assert all(np.allclose(ours[name], theirs[name], atol=1e-6) for name in ours)
    code, _, error = cli(*flags, minari_root / "ours/toy-v0", "--format", "minari")
    assert code == 2 and "is not an empty folder" in error


def test_collect_writes_rendered_frames_for_minari(cheetah, cli):
    flags = ["collect", cheetah, "--episodes", 1, "--out"]
    assert cli(*flags, "set", "--format", "minari")[0] == cli(*flags, "npz")[0] == 0
    assert minari.MinariDataset("set/data")[0].observations["image"].shape == (251, 64, 64, 3)
    ours, theirs = loaded("npz").columns, loaded("set").columns
    assert all(np.allclose(ours[name], theirs[name], atol=1e-6) for name in ours)
    assert cli("train", "--data", "set", *QUICK, "--steps", 2, "--logdir", "run")[0] == 0
    assert (config_of("run").domain, config_of("run").action_repeat) == ("cheetah", 4)


def test_collect_films_an_agent_that_acts_on_states(cli):
    run = worldagent.train(tiny(domain="cartpole", task="balance", observation="state"))
    flags = ["collect", run, "--episodes", 1, "--out"]
    assert cli(*flags, "pixels", "--observation", "pixels")[0] == cli(*flags, "states")[0] == 0
    filmed, felt = loaded("pixels").columns, loaded("states").columns
    assert all(np.array_equal(filmed[name], felt[name]) for name in ("action", "reward"))
    assert Dataset("pixels").observation_shape == {"image": (64, 64, 3)}
    assert not np.array_equal(*filmed["observation.image"][[0, 100]])


def test_inspect_says_and_shows_what_will_be_learned(cli):
    code, text, _ = cli("inspect", robomimic_set(Path("data")), "--out", "sheet.png")
    assert code == 0
    for fact in (
        "robomimic",
        "3 episodes, 15 agent steps, 1 terminal states",
        "32 x 32 x 3 from front, seen at 32 px; 0 to 120",
        "2 from state; 0 to 2, 0 to 6",
        "100 to 150, -2 to 0",
        "mean 6.6",
        "leaves out   object",
    ):
        assert fact in text
    sheet = imageio.imread("sheet.png")
    assert sheet.shape == (6 * 98, 10 * 98, 3)
    assert sheet[49::98, 49, 0].tolist() == [0, 255, 40, 215, 80, 175]
    assert cli("inspect", "data", "--out", "film.gif")[0] == 0
    assert len(imageio.imread("film.gif")) > 10
    code, _, error = cli("inspect", "data", "--observation", "state", "--out", "sheet.png")
    assert code == 2 and "no picture" in error
