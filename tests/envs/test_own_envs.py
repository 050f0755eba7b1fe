import json
import re
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.spaces import Box
from helpers import make_env, rows, same_weights, tiny
from toys import Broken, Dot, Fixed, Pointing, StateDot

import worldagent
from worldagent import Config
from worldagent.errors import UserError
from worldagent.runs.folder import RunFolder

UNIT = Box(-1, 1, (1,))
IMAGE = Box(0, 255, (20, 20, 3), np.uint8)
BLACK = np.zeros((20, 20, 3), np.uint8)


def wrap(env, **settings):
    return make_env(Config(**settings), lambda: env)


def test_actions_are_mapped_to_any_shape_and_bounds():
    bounds = Box(np.array([[0.0, -3], [10, 5]]), np.array([[1.0, -1], [30, 5]]), dtype=np.float64)
    env = Fixed(IMAGE, BLACK, bounds)
    assert wrap(env).step(np.array([-1, 1, 0.5, 0]))[4]["env_steps"] == 1
    assert env.action.tolist() == [[0, -1], [25, 5]]


class OldGym:
    action_space = UNIT

    def step(self, action):
        return 0, 0, False, {}


class OldReset(Dot):
    def reset(self):
        return self.observe()


class OldStep(Dot):
    def step(self, action):
        return self.observe(), 0, False, {}


class Seedless(gymnasium.Wrapper):
    def reset(self):
        return self.env.reset()


@pytest.mark.parametrize(
    ("env", "observation", "message"),
    [
        (Fixed(IMAGE, BLACK, spaces.Tuple([UNIT])), "pixels", "wrap the environment"),
        (Fixed(IMAGE, BLACK, spaces.Discrete(5000)), "pixels", "the limit is 1,024"),
        (Fixed(IMAGE, BLACK, reward=np.ones(2)), "pixels", "reward, which must be one number"),
        (Fixed(IMAGE, BLACK, reward=None), "pixels", "None as its reward"),
        (Fixed(IMAGE, BLACK, info=[1]), "pixels", "info is a list"),
        (Fixed(spaces.Dict(eye=IMAGE), {}), "pixels", "dict without 'eye'"),
        (Fixed(spaces.Discrete(3), -1), "state", "gave -1"),
        (Seedless(Dot()), "pixels", r"Seedless.reset\(\) must take seed"),
        (Broken(), "state", r"RuntimeError: the robot fell over \(toys.py, line \d+: raise"),
        (Fixed(IMAGE, BLACK, Box(-np.inf, 1, (1,))), "pixels", "unbounded"),
        (Fixed(IMAGE, BLACK[:10]), "pixels", r"shape \(10, 20, 3\)"),
        (Fixed(IMAGE, BLACK / 255), "pixels", "float64 image"),
        (Fixed(Box(0, 1, (20, 20, 3)), BLACK + 200.0), "pixels", "from 200 to 200"),
        (Fixed(Box(0, np.inf, (20, 20, 3)), BLACK), "pixels", "declare its range"),
        (Fixed(UNIT, np.zeros(1)), "pixels", "set observation to state"),
        (Fixed(IMAGE, BLACK), "state", "set observation to pixels"),
        (Fixed(spaces.Sequence(UNIT), ()), "state", "Sequence"),
        (Fixed(UNIT, np.zeros(3)), "state", "gave 3 values"),
        (Fixed(UNIT, np.array([np.nan])), "state", "not finite"),
        (Fixed(UNIT, np.zeros(1), reward=np.inf), "state", "reward of inf"),
        (OldGym(), "pixels", "shimmy"),
        (OldReset(), "pixels", "shimmy"),
        (OldStep(), "pixels", "shimmy"),
    ],
)
def test_an_unusable_env_is_refused_by_name_before_a_folder_is_made(
    env, observation, message, tmp_path
):
    with pytest.raises(UserError, match=message):
        worldagent.train(tiny(observation=observation), lambda: env)
    assert not list(tmp_path.iterdir())


def test_an_endless_env_is_cut_by_the_time_limit():
    config = tiny(observation="state", time_limit=30)
    run = worldagent.train(config, lambda: Fixed(UNIT, np.zeros(1), reward=1.0))
    assert rows(run)[-1]["eval/returns"] == [30]


def test_a_render_that_fails_costs_only_the_videos(capsys):
    class Blind(StateDot):
        def render(self):
            raise RuntimeError("no display")

    run = worldagent.train(tiny(observation="state", eval__video=True), lambda: Blind("rgb_array"))
    assert re.search("no videos: .*no display", capsys.readouterr().err) and rows(
        run, "eval/return"
    )


def test_tensors_that_need_a_gradient_and_no_info_are_taken_as_meant():
    value = torch.tensor([0.5], requires_grad=True)
    obs, reward, *_ = wrap(Fixed(UNIT, value, reward=2 * value), observation="state").step([0.0])
    assert (obs.tolist(), reward) == ([0.5], 1.0)


def test_a_failure_in_mid_run_names_the_users_line_and_keeps_the_run():
    class Tiring(Pointing):
        lived = 0

        def reward(self, action):
            self.lived += 1
            return 1 / (80 - self.lived)

    with pytest.raises(RuntimeError, match=r"ZeroDivisionError.*line \d+: return 1 / .*is whole"):
        worldagent.train(tiny(observation="state", checkpoint__every=20), Tiring)


class Licensed(Pointing):
    """Only one can be open. It notes how far each of its episodes got."""

    is_open = False

    def __init__(self, lengths):
        if Licensed.is_open:
            raise OSError("no licence is free")
        Licensed.is_open, self.lengths, self.time = True, lengths, 0

    def reset(self, **arguments):
        self.lengths.append(self.time)
        return super().reset(**arguments)

    def close(self):
        Licensed.is_open = False


@pytest.mark.parametrize("how", ["refused", "same object", "asked"])
def test_the_only_instance_is_evaluated_between_its_episodes(how, capsys):
    config, lengths = tiny(observation="state", eval__every=25, eval__same_env=how == "asked"), []
    kept = Licensed(lengths) if how == "same object" else None
    run = worldagent.train(config, lambda: kept or Licensed(lengths))
    error = capsys.readouterr().err
    assert "on the training environment" in error and not Licensed.is_open
    assert ("no licence is free" in error) == (how == "refused")
    assert [row["env_steps"] for row in rows(run, "eval/return")] == [25, 50, 75, 100]
    assert lengths[-13:] == [10] * 13
    assert same_weights(run, worldagent.train(tiny(observation="state"), Pointing))


def test_a_resume_does_not_send_old_actions_to_the_only_instance():
    lengths = []
    run = worldagent.train(tiny(observation="state", steps=65), lambda: Licensed(lengths))
    worldagent.resume(run, steps=75, env_fn=lambda: Licensed(lengths))
    assert rows(run, "train/return")[-1]["env_steps"] == 75


def test_several_envs_must_be_several_instances():
    env = Dot()
    with pytest.raises(UserError, match="new environment"):
        worldagent.train(tiny(envs=2), lambda: env)


def test_arguments_wrappers_and_an_id_without_a_version(cli):
    Path("own.yaml").write_text(
        "env: Pendulum\nenv.kwargs:\n  g: 1e-1\n  max_episode_steps: 7\nenv_wrappers:\n"
        "  - 'gymnasium.wrappers:FrameStackObservation {stack_size: 2}'\n"
    )
    flags = ["--env", "Pendulum", "--env.kwargs", '{"g": 0.1, "max_episode_steps": 7}']
    flags += ["--env-wrappers", 'gymnasium.wrappers:FrameStackObservation{"stack_size":2}']
    common = ["--config", "debug", "--observation", "state", "--steps", 7, "--eval.video", "false"]
    assert cli("train", *common, "--config", "own.yaml", "--logdir", "a")[0] == 0
    assert cli("train", *common, *flags, "--logdir", "b")[0] == 0
    config = RunFolder(Path("a")).read_config()
    assert config == RunFolder(Path("b")).read_config() and config.env == "Pendulum-v1"
    env = worldagent.make_env("a")
    assert env.unwrapped.g == 0.1 and env.reset()[0].shape == (6,)
    assert [row["env_steps"] for row in rows("a", "train/return")] == [7]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--env-kwargs", "{gravity: 1}"], "unexpected keyword argument 'gravity'"),
        (["--env-kwargs", "g=1"], "expected names with plain values"),
        (["--env-kwargs", "{g: {0: 1}}"], "keys must be text"),
        (["--env-kwargs", "{g: 1, g: 2}"], "given twice"),
        (["--env-kwargs", "{a: &x [1], b: [*x, *x]}"], "alias"),
        (["--env-wrappers", "os:system"], "not a subclass of gymnasium.Wrapper"),
        (["--env-wrappers", "gymnasium.wrappers:FrameStackObservation"], "'stack_size'"),
        (["--env-workers", "true"], "unless envs is 2"),
        (["--parts", "joints"], "unknown part 'joints'"),
    ],
)
def test_a_bad_way_to_make_an_env_is_refused_by_name(flags, message, cli, tmp_path):
    code, _, error = cli("train", "--env", "Pendulum-v1", "--observation", "state", *flags)
    assert code == 2 and message in error and not list(tmp_path.iterdir())


def test_an_error_in_the_users_module_shows_its_line(cli):
    Path("faulty_robot.py").write_text("import gymnasium\nspeed = 1 / 0\n")
    code, _, error = cli("train", "--env", "faulty_robot:Robot-v0")
    assert code == 2 and "(faulty_robot.py, line 2: speed = 1 / 0)" in error


@pytest.mark.parametrize(
    ("env", "observation", "repeat", "discount", "warm_up"),
    [
        ("toys:StateDot-v0", "state", 1, 0.95, 500),
        ("Pendulum-v1", "state", 1, 0.975, 500),
        ("CartPole-v1", "state", 1, 0.99, 1000),
        ("CartPole-v1", "pixels", 2, 0.98, 500),
    ],
)
def test_defaults_follow_from_the_env_and_are_shown(
    env, observation, repeat, discount, warm_up, cli
):
    flags = ["--env", env, "--observation", observation, "--steps", 1, "--threads", 1]
    _, _, error = cli("train", *flags, "--eval.video", "false", "--logdir", "run")
    config = RunFolder(Path("run")).read_config()
    assert (config.action_repeat, config.sac.discount) == (repeat, discount)
    assert (config.explore.random_agent_steps, config.pixels.shift) == (warm_up, 0)
    assert f"discount {discount}, warm-up of {warm_up:,}" in error


def test_a_windows_pace_does_not_repeat_an_action():
    class Board(Dot):
        metadata, length = {"render_fps": 60}, 400

    run = worldagent.train(tiny(steps=1), Board)
    assert RunFolder(run).read_config().action_repeat == 1


def test_arguments_are_read_as_python_json_or_yaml_spell_them():
    text = Config(env_kwargs="{'a': None, b: True, c: [1e-4, off, '2', none]}").env_kwargs
    assert json.loads(text) == {"a": None, "b": True, "c": [1e-4, "off", "2", "none"]}


def test_numbers_in_info_reach_the_log_eval_and_the_report(cli):
    flags = ["--env", "toys:Buttons-v0", "--observation", "state", "--config", "debug"]
    flags += ["--steps", 60, "--eval.episodes", 8, "--threads", 1, "--logdir", "run"]
    error = cli("train", *flags)[2]
    trained, logged = rows("run", "train/return")[-1], rows("run")[-1]
    assert (trained["train/info/time"], trained["train/info_mean/time"]) == (10, 5.5)
    assert trained["train/info_mean/is_success"] == trained["train/return"] / 10
    success = logged["eval/info/is_success"]
    assert f"success {success:.0%}" in error
    printed = json.loads(cli("eval", "run", "--json")[1])
    assert printed["info"] == {"is_success": success, "time": 10}
    assert printed["info_mean"]["is_success"] == pytest.approx(printed["mean"] / 10)
    cli("report", "run", "--out", "report.html")
    assert "<td>is_success</td>" in Path("report.html").read_text()


@pytest.mark.parametrize("name", ["Pendulum-v1", "toys:StateDot-v0"])
def test_pixels_come_from_render_where_the_observation_is_a_state(name):
    run = worldagent.train(tiny(env=name, steps=60, time_limit=20, eval__video=True))
    assert worldagent.make_env(run).reset(seed=0)[0].std() > 5
    assert (run / "videos" / "000000060.mp4").stat().st_size > 1000


def test_a_run_on_a_function_loads_and_needs_the_function_again():
    run = worldagent.train(tiny(observation="state", checkpoint__keep_at=[60, 80]), StateDot)
    with pytest.raises(ValueError, match="env_fn"):
        worldagent.make_env(run)
    obs, _ = worldagent.make_env(run, StateDot).reset(seed=0)
    shorter = worldagent.train(tiny(observation="state", steps=60), StateDot)
    early, late = (worldagent.load(path).act(obs) for path in sorted((run / "weights").iterdir()))
    assert early == worldagent.load(shorter).act(obs) != late
