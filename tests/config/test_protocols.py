import json
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from helpers import TESTS, make_env, rows, tiny

from worldagent import Config
from worldagent.agent.policies import RandomPolicy
from worldagent.config.inherited import Recorded
from worldagent.config.resolve import TUNED, TaskProtocol, inherit, resolve
from worldagent.config.settings import flatten, labelled, replace, validate, values_of
from worldagent.data.replay import Replay
from worldagent.envs.make import make_environments
from worldagent.runs.folder import RunFolder
from worldagent.training.rollout import Collector

WALKER = ["--domain", "walker", "--task", "walk"]
QUICK = ["--config", "debug", "--time-limit", 16, "--steps", 16, "--threads", 1]
QUICK += ["--eval.video", "false"]
PUBLISHED_WALKER = (2, 0, 1, 0.99)
TUNED_WALKER = (4, 0, 1, 0.95)


def protocol_of(config):
    values = values_of(resolve(config))
    names = ("action_repeat", "pixels.camera", "pixels.zoom", "sac.discount")
    return tuple(values[name] for name in names)


def stored_protocol(run):
    return protocol_of(RunFolder(Path(run)).read_config())


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"domain": "walker"}, TUNED_WALKER),
        ({"domain": "walker", "protocol": "published"}, PUBLISHED_WALKER),
        ({"domain": "cartpole", "protocol": "published"}, (8, 0, 1, 0.99)),
        ({"domain": "quadruped", "protocol": "published"}, (4, 2, 1, 0.99)),
        ({"domain": "walker", "action_repeat": 3, "pixels": {"zoom": 1}}, (3, 0, 1, 0.95)),
        ({"domain": "reacher"}, (8, 0, 1.2, 0.95)),
        ({"domain": "reacher", "distract": "easy"}, (8, 0, 1, 0.95)),
        ({"domain": "cartpole", "pixels": {"camera": 0}}, (8, 0, 1, 0.95)),
        ({"env": "Pendulum-v1"}, (1, None, 1, 0.99)),
    ],
)
def test_the_protocol_fills_in_what_the_user_left_unset(settings, expected):
    task = {"task": "walk"} if "domain" in settings else {}
    assert protocol_of(validate(labelled(flatten(settings | task), "test"))) == expected


@pytest.mark.parametrize(
    ("repeat", "every", "gap", "updates"),
    [(1, 1, 1, 12), (1, 1, 4, 3), (3, 1, 4, 6), (8, 1, 4, 12), (2, 6, 4, 2)],
)
def test_updates_keep_the_longer_of_their_two_intervals(repeat, every, gap, updates, cli):
    random_agent_steps, learning_agent_steps = 12, 12
    flags = ["--steps", (random_agent_steps + learning_agent_steps) * repeat, "--time-limit", 64]
    flags += ["--action-repeat", repeat, "--explore.random-agent-steps", random_agent_steps]
    flags += ["--training.update-every", every, "--training.min-update-gap", gap]
    assert cli("train", *WALKER, *QUICK, *flags, "--logdir", "run")[0] == 0
    assert rows("run")[-1]["updates"] == updates


def test_the_manual_has_the_tuned_table():
    manual = (TESTS.parent / "docs" / "control-suite.md").read_text()
    for domain, (repeat, camera, zoom) in (TUNED | {"all others": TaskProtocol()}).items():
        assert f"| {domain} | {repeat} | {camera} | {zoom:g} |" in manual


def test_zoom_shows_the_middle_of_the_picture_and_leaves_rewards_alone():
    def look(size, zoom):
        pixels = {"size": size, "zoom": zoom}
        with closing(make_env(Config(domain="walker", task="walk", pixels=pixels))) as env:
            env.reset(seed=0)
            obs, reward, *_ = env.step(np.ones(6))
        return obs[-1].astype(float), reward

    (wide, reward), (close, same_reward), (unzoomed, _) = look(64, 1), look(32, 2), look(32, 1)
    middle = wide[16:48, 16:48]
    assert np.abs(close - middle).mean() < 1 and np.abs(unzoomed - middle).mean() > 5
    assert reward == same_reward > 0


@pytest.mark.parametrize(
    ("settings", "lengths"),
    [
        ({}, [6] * 3 + [3] * 7),
        ({"envs": 2}, [6, 3]),
        ({"envs": 1}, [6]),
        ({"explore__restart_after": 1000}, [6] * 10),
        ({"explore__restart_after": "linear(10, 20, 40)"}, [6] * 3 + [5] * 7),
        ({"protocol": "published"}, [6] * 10),
    ],
)
def test_most_environments_restart_early_and_only_whole_episodes_are_logged(settings, lengths):
    task = {"domain": "cheetah", "task": "run", "observation": "state", "time_limit": 24}
    short = {"envs": 10, "explore__restart_after": 10, "replay__capacity": 500}
    config = tiny(**task | short | settings)
    with closing(make_environments(config, config.envs)) as envs:
        replay = Replay(envs.spec, 500)
        collector = Collector(envs, RandomPolicy(envs.spec.actions), replay, config)
        ended = [tally for _ in range(12) for tally in collector.step()]
    kept = replay.read(0, replay.count)
    assert [kept["position"][kept["stream"] == each].max() for each in range(len(envs))] == lengths
    assert not kept["terminal"].any()
    assert len(ended) == 2 * lengths.count(6)


@pytest.mark.parametrize("flag", [("--protocol", "published"), ("--envs", 1)])
def test_restarts_that_would_not_happen_are_refused(flag, cli):
    code, _, error = cli("train", *WALKER, "--explore.restart-after", 100, *flag)
    assert code == 2 and "explore.restart_after has no effect" in error


def test_the_published_protocol_wins_over_that_of_an_initial_run(cli):
    assert cli("train", *WALKER, *QUICK, "--logdir", "run")[0] == 0
    assert cli("train", "--init", "run", *QUICK, "--protocol", "published", "--logdir", "b")[0] == 0
    assert stored_protocol("b") == PUBLISHED_WALKER


def test_episodes_bring_their_zoom_and_older_ones_have_none(cli):
    assert cli("train", *WALKER, *QUICK, "--pixels.zoom", 1.3, "--logdir", "run")[0] == 0
    assert cli("collect", "run", "--episodes", 2, "--out", "data")[0] == 0
    offline = ["train", "--data", "data", *WALKER, *QUICK, "--steps", 1]
    assert cli(*offline, "--logdir", "new")[0] == 0
    assert stored_protocol("new")[:3] == (4, 0, 1.3)

    recording = json.loads(Path("data/recording.json").read_text())
    del recording["pixels.zoom"]
    Path("data/recording.json").write_text(json.dumps(recording))
    assert "recorded with pixels.zoom 1.0, not 1.3" in cli(*offline, "--pixels.zoom", 1.3)[2]


@pytest.mark.parametrize("flag", [("--protocol", "published"), ("--pixels.zoom", 2)])
def test_a_gymnasium_env_has_no_protocol(flag, cli):
    code, _, error = cli("train", "--env", "toys:Dot-v0", *flag)
    assert code == 2 and "no effect on Gymnasium envs" in error


@pytest.mark.parametrize(("asked", "camera"), [({}, 0), ({"protocol": "tuned"}, 1)])
def test_data_that_names_no_camera_is_taken_to_have_the_published_one(asked, camera):
    recorded, said = Recorded(Path("data"), {"action_repeat": 4}, (64, 64, 3), 300, 2), []
    alone = resolve(inherit(Config(data="data", **asked), recorded=recorded))
    inherit(Config(data="data", domain="cartpole", **asked), recorded=recorded, say=said.append)
    assert protocol_of(replace(alone, {"domain": "cartpole", "task": "swingup"})) == (
        4,
        camera,
        1,
        0.985,
    )
    assert ("protocol published" in "".join(said)) == (not asked)


def test_several_environments_meet_round_steps_exactly(cli):
    flags = ["--envs", "null", "--steps", 800, "--eval.every", 400, "--checkpoint.keep-at", 400]
    assert (
        cli(
            "train", "--domain", "cartpole", "--task", "swingup", *QUICK, *flags, "--logdir", "run"
        )[0]
        == 0
    )
    assert [row["env_steps"] for row in rows("run", "eval/return")] == [400, 800]
    assert (
        RunFolder(Path("run")).read_config().envs == 10
        and Path("run/weights/000000400.pt").exists()
    )


@pytest.mark.parametrize(("chosen", "expected"), [(None, 1), (3, 3)])
def test_only_a_shift_that_was_chosen_goes_on_to_another_kind_of_task(chosen, expected):
    settings = {"pinned": {"episode_steps": 200}, "pixels": {"shift": chosen}}
    initial = resolve(Config(env="Pendulum-v1", **settings))
    assert initial.pixels.shift == (chosen or 0)
    config = inherit(Config(domain="walker", task="walk", init="elsewhere"), initial)
    assert resolve(config).pixels.shift == expected
