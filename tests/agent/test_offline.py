import json
import shutil
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import recordings
import torch
from helpers import CPU, TESTS, launch, rows, same_weights, tiny
from recordings import counted, loaded
from toys import Dot

import worldagent
from worldagent import build
from worldagent.agent.imitation import hold_last
from worldagent.config.load import read_config
from worldagent.config.settings import validate
from worldagent.data.formats.recording import write_recording
from worldagent.nets.diffusion import UNet
from worldagent.tools.report.runs import read_runs
from worldagent.tools.report.variants import group_variants
from worldagent.training import sources

HEADS = ["gaussian", "mixture", "diffusion"]


def settle(config):
    with ExitStack() as resources:
        return sources.settle(config, resources)[0]


def write_dot_episodes(folder, act, count=20):
    folder.mkdir()
    env, random = Dot(), np.random.default_rng(0)
    for index in range(count):
        steps = [(env.reset(seed=index)[0], np.zeros(1), 0.0)]
        for _ in range(env.length):
            action = np.clip([act(env.x, random)], -1, 1)
            obs, reward, *_ = env.step(action)
            steps.append((obs, action, reward))
        image, action, reward = map(np.stack, zip(*steps, strict=True))
        np.savez(folder / f"{index}.npz", image=image, action=action, reward=reward)
    write_recording(folder, {"action_repeat": 1})
    return str(folder)


@pytest.fixture(scope="module")
def expert(tmp_path_factory):
    return write_dot_episodes(tmp_path_factory.mktemp("data") / "expert", lambda x, _: -4 * x)


@pytest.fixture(scope="module")
def aimless(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "aimless"
    return write_dot_episodes(folder, lambda _, random: random.uniform(-1, 1), count=40)


def imitating(data, head, **changes):
    small = {"diffusion__channels": (16, 16)} if head == "diffusion" else {}
    return tiny(data=data, imitation__head=head, training__batch_size=32, **small, **changes)


@pytest.mark.parametrize("head", HEADS)
def test_each_head_copies_an_expert_from_pixels(head, expert, cli):
    """Standing still earns 0, and the expert about 18.5."""
    run = worldagent.train(imitating(expert, head, steps=200, env="toys:Dot-v0"))
    last = rows(run)[-1]
    assert last["eval/return"] > 15 and (last["updates"], last["env_steps"]) == (200, 0)
    code, output, _ = cli("eval", run, "--json", "--video", "dot.mp4")
    assert json.loads(output)["mean"] == last["eval/return"] and Path("dot.mp4").stat().st_size
    with pytest.raises(ValueError, match=f"no world model: imitation.head is {head}"):
        worldagent.load_model(run)
    if head != "gaussian":
        code, _, error = cli("export", run, "--out", "dot.onnx")
        assert code == 2 and f"policy, {head}, draws at random" in error


@pytest.mark.parametrize("head", HEADS)
def test_two_modes_are_kept_except_by_the_single_gaussian(head):
    Path("data").mkdir()
    for index in range(8):
        action = np.full((20, 1), 0.7 if index % 2 else -0.7)
        action[0] = 0
        np.savez(f"data/{index}", observation=np.ones((20, 2)), action=action, reward=np.zeros(20))
    policy = worldagent.load(
        worldagent.train(imitating("data", head, observation="state", steps=400))
    )
    actions = np.array([policy.act([1, 1])[0] for _ in range(100)])
    if head == "gaussian":
        assert np.abs(actions).max() < 0.2
    else:
        assert (np.abs(np.abs(actions) - 0.7) < 0.2).mean() > 0.8
        assert 0.3 < (actions > 0).mean() < 0.7


def test_a_chunk_is_carried_out_before_the_policy_looks_again(expert):
    run = worldagent.train(imitating(expert, "diffusion", steps=20, diffusion__execute=3))
    policy, histories = worldagent.load(run), []
    for later in (0, 255):
        policy.reset(0)
        frames = [np.full((3, 16, 16, 3), value, np.uint8) for value in (0, later, later, later)]
        histories.append([policy.act(frame)[0] for frame in frames])
    assert histories[0][:3] == histories[1][:3] and histories[0][3] != histories[1][3]


@pytest.mark.parametrize("length", [1, 3, 8])
def test_the_unet_keeps_any_length(length):
    assert UNet(2, (4, 6, 8), 5)(torch.ones(3, 2, length), torch.ones(3, 5)).shape == (3, 2, length)


def test_a_chunk_past_the_end_repeats_the_last_action():
    actions, valid = (
        torch.tensor([[1.0, 4], [2, 0], [0, 0]]),
        torch.tensor([[1, 1], [1, 0], [0, 0]]),
    )
    assert hold_last(actions[..., None], valid)[..., 0].tolist() == [[1, 4], [2, 4], [2, 4]]


@pytest.mark.slow
def test_the_offline_agent_beats_the_random_actions_that_it_learns_from(aimless, capsys):
    config = tiny(data=aimless, steps=300, imagination__weight=0.5, training__batch_size=32)
    run = worldagent.train(config, Dot)
    assert float(capsys.readouterr().err.partition("return: mean ")[2].partition(";")[0]) < 6
    assert rows(run)[-1]["eval/return"] > 15


@pytest.mark.slow
def test_disagreement_is_higher_off_the_data_and_costs_imagined_reward():
    """The data only ever pushes right."""
    Path("data").mkdir()
    random = np.random.default_rng(0)
    for index in range(20):
        action = random.uniform(0.5, 1, (11, 1))
        action[0] = 0
        states = np.cumsum(action, 0) / 4 + random.uniform(-1, 1)
        np.savez(f"data/{index}", observation=states, action=action, reward=np.zeros(11))
    config = settle(tiny(data="data", observation="state", imagination__weight=0.5))
    replay = loaded("data")
    agent = build.build_agent(config, replay.spec, CPU)
    sampler = build.build_sampler(config, replay, CPU.device)
    for updates in range(300):
        agent.update(batch := sampler.sample(), updates)
    state = agent.networks.transition.begin(agent.encode(batch.obs), agent.encoded.memory)
    found = []
    for action in (batch.future.action[0], -batch.future.action[0]):
        after, reward, _ = agent.networks.transition.step(state, action)
        disagreement = agent.ensemble.disagreement(state, action, after)
        penalised = agent.imagine(state, action, agent.scheduled(0))[1]
        torch.testing.assert_close(penalised, reward - config.offline.penalty * disagreement)
        found.append(disagreement.mean())
    assert found[1] > 2 * found[0]


def test_the_ensemble_learns_from_every_window():
    """In a batch of two, the later observation is often over one step ahead in both."""
    data = write_dot_episodes(Path("data"), lambda *_: 0.6)
    settings = {"training__batch_size": 2, "log__every": 1}
    run = worldagent.train(tiny(data=data, steps=20, **settings))
    assert min(row["loss/ensemble"] for row in rows(run, "loss/ensemble")) > 0


def test_a_large_cloning_weight_holds_the_actor_to_the_data():
    data = write_dot_episodes(Path("data"), lambda *_: 0.6)
    policy = worldagent.load(worldagent.train(tiny(data=data, offline__cloning_weight=100)))
    for seed in range(4):
        obs = np.stack([Dot().reset(seed=seed)[0]] * 3)
        assert policy.act(obs)[0] == pytest.approx(0.6, abs=0.1)


@pytest.mark.parametrize("head", ["none", "diffusion"])
def test_an_offline_run_resumes_exactly_without_its_data(head, expert, cli):
    shutil.copytree(expert, "data")
    unbroken = worldagent.train(imitating("data", head, steps=12))
    run = worldagent.train(imitating("data", head, steps=5))
    shutil.rmtree("data")
    code, _, error = cli("train", "--resume", run.rename("moved"), "--steps", 12)
    assert code == 0 and "Resuming at 5 updates" in error
    assert same_weights("moved", unbroken)
    assert "names no environment" in cli("eval", "moved")[2]
    assert cli("eval", "moved", "--env", "toys:Dot-v0")[0] == 0


@pytest.mark.slow
def test_learning_from_data_imports_no_simulator(expert):
    for name in ("mujoco", "dm_control"):
        Path(f"{name}.py").write_text("raise SystemExit('a simulator was imported')")
    process = launch("train", "--data", expert, "--config", "debug", "--steps", 2)
    error = process.communicate()[1]
    assert process.returncode == 0 and "20 episodes, 400 agent steps" in error


def test_data_that_does_not_say_gets_its_layouts_usual_protocol(cli):
    Path("data").mkdir()
    episode = counted(side=84) | {"action": np.zeros((6, 6), np.float32)}
    recordings.drq(Path("data"), [episode])
    flags = ["--domain", "walker", "--task", "walk", "--config", "debug", "--time-limit", 4]
    code, _, error = cli("train", "--data", "data", *flags, "--steps", 2, "--logdir", "run")
    assert (
        code == 0
        and error.count("protocol published, action_repeat 2, pixels.rendering stock") == 1
    )
    config = validate(read_config(Path("run/config.yaml")))
    assert (config.pixels.render_size, config.pixels.size) == (84, 32) and settle(config) == config
    assert rows("run")[-1]["eval/returns"] and Path("run/videos/000000002.mp4").exists()
    error = cli("train", "--data", "data", "--domain", "cartpole", "--task", "swingup")[2]
    assert "actions of size 6, but the environment has" in error


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--explore.noise", 0.1], "no effect when learning offline"),
        (["--config", "cloning", "--sac.n-step", 2], "no effect with imitation.head"),
        (["--config", "cloning", "--diffusion.chunk", 2], "unless imitation.head is diffusion"),
        (["--config", "diffusion", "--diffusion.execute", 9], "must not exceed"),
        (["--observation", "state"], "recorded with observation pixels, not state"),
        (["--replay.prefill", "other"], "not both"),
    ],
)
def test_flags_that_cannot_act_on_data_are_refused(flags, cause, expert, cli):
    code, _, error = cli("train", "--data", expert, *flags)
    assert code == 2 and cause in error


@pytest.mark.slow
def test_offline_runs_sweep_and_report_by_their_updates(expert, cli, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TESTS))
    sweep = ["sweep", "--data", expert, "--env", "toys:Dot-v0"]
    sweep += ["--config", "debug", "--variant", "cloning=cloning", "--eval.every", 3]
    sweep += ["--steps", 6, "--logdir", "sweep"]
    assert "1 finished" in cli(*sweep)[1]
    assert "1 skipped" in cli(*sweep)[1]
    assert cli("report", "sweep", "--out", "report.html", "--at", 3)[0] == 0
    curve = [line.split(",") for line in Path("report_files/curves.csv").read_text().splitlines()]
    assert [(line[3], line[-1]) for line in curve[1:]] == [("0", "3"), ("0", "6")]
    assert "not evaluated there" not in Path("report.html").read_text()


def test_recorded_episodes_start_an_online_run(expert):
    config = tiny(replay__prefill=expert, explore__random_agent_steps=0, steps=40)
    run = worldagent.train(config, Dot)
    replay = loaded(run)
    assert replay.count == 22 * 21 and rows(run)[-1]["updates"] == 10
    assert np.array_equal(replay.read(0, 420)["action"], loaded(expert).read(0, 420)["action"])
    assert loaded(worldagent.resume(run, steps=60, env_fn=Dot)).count == 23 * 21
    with pytest.raises(ValueError, match=r"420 rows; raise replay\.capacity"):
        worldagent.train(tiny(replay__prefill=expert, replay__capacity=300), Dot)


@pytest.mark.parametrize("threads", [1, 2])
def test_init_takes_over_a_runs_weights_and_their_settings(threads, cli):
    source = worldagent.train(tiny(env="toys:Dot-v0"))
    flags = ["train", "--init", source, "--env", "toys:Dot-v0", "--runtime.compile", "false"]
    flags += ["--threads", threads, "--steps", 20, "--eval.episodes", 1, "--seed", 5]
    assert cli(*flags, "--logdir", "run")[0] == 0
    assert same_weights("run", source)
    assert "sac.hidden_size is 32 there, not 64" in cli(*flags, "--sac.hidden-size", 64)[2]


def test_imitation_starts_from_a_trained_encoder(expert, cli):
    source = worldagent.train(tiny(env="toys:Dot-v0"))
    flags = ["--config", "cloning", "--runtime.compile", "false", "--training.learning-rate", 0]
    error = cli(
        "train", "--data", expert, "--init", source, *flags, "--steps", 1, "--logdir", "run"
    )[2]
    assert f"Starting from {source}: encoder." in error
    ours, theirs = (torch.load(Path(each, "checkpoint.pt"))["networks"] for each in ("run", source))
    assert torch.equal(
        ours["encoder.parts.image.head.0.weight"], theirs["encoder.parts.image.head.0.weight"]
    )


def test_fine_tuning_online_keeps_the_protocol_of_the_data():
    Path("data").mkdir()
    recordings.dreamer(Path("data"), [counted(side=64)])
    source = worldagent.train(tiny(data=Path("data"), steps=1, pixels__rendering="stock"))
    config = settle(worldagent.Config(init=source, domain="cheetah", task="run"))
    assert (config.action_repeat, config.pixels.rendering, config.data) == (2, "stock", None)


def test_runs_on_different_data_are_different_variants(expert, aimless):
    for data, seed in [(expert, 1), (expert, 2), (aimless, 0)]:
        worldagent.train(imitating(data, "gaussian", steps=1, seed=seed))
    variants = group_variants(read_runs(["logs"], [], []))
    assert sorted(len(variant.runs) for variant in variants) == [1, 2]
