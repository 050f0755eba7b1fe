import json
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from helpers import TESTS, rows

import worldagent
from worldagent import Config
from worldagent.config.merge import flatten, labelled, validate, values_of
from worldagent.config.protocols import TUNED, Protocol
from worldagent.config.resolve import resolve
from worldagent.envs.make import make_env
from worldagent.runs.folder import RunFolder

WALKER = ["--domain", "walker", "--task", "walk"]
QUICK = ["--config", "debug", "--time-limit", 16, "--steps", 16, "--threads", 1]
QUICK += ["--eval.video", "false"]
FORMER_WALKER = (2, 0, 1, 0.99)
TUNED_WALKER = (4, 0, 1, 0.97)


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
        ({"domain": "walker", "protocol": "published"}, FORMER_WALKER),
        ({"domain": "cartpole", "protocol": "published"}, (8, 0, 1, 0.99)),
        ({"domain": "quadruped", "protocol": "published"}, (4, 2, 1, 0.99)),
        ({"domain": "walker", "data": "unlabelled"}, FORMER_WALKER),
        ({"domain": "walker", "action_repeat": 3, "pixels": {"zoom": 1}}, (3, 0, 1, 0.97)),
        ({"domain": "reacher"}, (8, 0, 1.2, 0.97)),
        ({"domain": "reacher", "distract": "easy"}, (8, 0, 1, 0.97)),
        ({"domain": "cartpole", "pixels": {"camera": 0}}, (8, 0, 1, 0.97)),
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
    manual = (TESTS.parent / "docs" / "environments.md").read_text()
    for domain, (repeat, camera, zoom) in (TUNED | {"all others": Protocol()}).items():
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


def test_the_published_protocol_wins_over_that_of_an_initial_run(cli):
    assert cli("train", *WALKER, *QUICK, "--logdir", "run")[0] == 0
    assert cli("train", "--init", "run", *QUICK, "--protocol", "published", "--logdir", "b")[0] == 0
    assert stored_protocol("b") == FORMER_WALKER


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


def forget_protocols(run):
    """Make a run look as if it were stored before these settings existed."""
    config, saved = (
        yaml.safe_load((run / "config.yaml").read_text()),
        torch.load(run / "checkpoint.pt"),
    )
    for each in (config, saved["config"]):
        del each["protocol"], each["pixels"]["zoom"], each["model"]["full_horizon_share"]
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    torch.save(saved, run / "checkpoint.pt")


def test_a_run_from_before_protocols_keeps_its_pictures_and_its_place_in_a_sweep(cli):
    run = Path("s/default/walker-walk/seed0")
    assert cli("train", *WALKER, *QUICK, "--protocol", "published", "--logdir", run)[0] == 0
    with closing(worldagent.make_env(run)) as env:
        first_view = env.reset(seed=0)[0]
    forget_protocols(run)

    for source in (run, shutil.copy(run / "checkpoint.pt", "alone.pt")):
        with closing(worldagent.make_env(source)) as env:
            assert np.array_equal(env.reset(seed=0)[0], first_view)
    assert cli("train", "--config", run / "config.yaml", "--logdir", "again")[0] == 0
    assert cli("train", "--init", run, *WALKER, *QUICK, "--logdir", "child")[0] == 0
    assert stored_protocol("again") == stored_protocol("child") == FORMER_WALKER

    code, output, _ = cli("sweep", "--tasks", "walker-walk", "--seeds", 0, *QUICK, "--logdir", "s")
    assert code == 0 and output.endswith("1 skipped\n")
    assert cli("train", "--resume", run, "--steps", 32)[0] == 0
    assert stored_protocol(run) == FORMER_WALKER
    assert RunFolder(run).read_config().model.full_horizon_share == 0


def test_a_sweep_of_the_first_release_is_skipped_and_reported_as_one_variant(cli):
    for domain, task, zoom in (("walker", "walk", 1.3), ("cheetah", "run", 1)):
        flags = ["--domain", domain, "--task", task, "--logdir", f"s/default/{domain}-{task}/seed0"]
        former = ["--pixels.zoom", zoom, "--encoder.whole-frame", "false"]
        assert cli("train", *flags, *QUICK, *former)[0] == 0
    tasks = ["--tasks", "walker-walk", "cheetah-run"]
    code, output, _ = cli("sweep", *tasks, "--seeds", 0, *QUICK, "--logdir", "s")
    assert code == 0 and output.endswith("2 skipped\n")
    assert cli("report", "s", "--out", "s.html")[0] == 0
    assert "Variants: 1." in Path("s.html").read_text()


@pytest.mark.parametrize("flag", [("--protocol", "published"), ("--pixels.zoom", 2)])
def test_a_gymnasium_env_has_no_protocol(flag, cli):
    code, _, error = cli("train", "--env", "toys:Dot-v0", *flag)
    assert code == 2 and "no effect on Gymnasium envs" in error


def test_the_distracted_presets_encoder_gives_way_to_an_existing_run(cli):
    def frames_of(run):
        config = RunFolder(Path(run)).read_config()
        return config.encoder.network, config.pixels.size

    preset = [*QUICK, "--config", "distracted"]
    run = "s/default/walker-walk/seed0"
    backgrounds = ["--distract", "hard", "--distraction.kinds", "background"]
    assert cli("train", *WALKER, *QUICK, *backgrounds, "--logdir", run)[0] == 0
    assert cli("train", *WALKER, *preset, "--init", run, "--logdir", "child")[0] == 0
    code, output, _ = cli("sweep", "--tasks", "walker-walk", "--seeds", 0, *preset, "--logdir", "s")
    assert code == 0 and output.endswith("1 skipped\n")
    assert cli("train", "--resume", run, *preset, "--steps", 32)[0] == 0
    assert frames_of(run) == frames_of("child") == ("patches", 32)

    assert cli("train", *WALKER, *preset, "--logdir", "new")[0] == 0
    assert frames_of("new") == ("palette", 48)
