"""What must not affect a run: the environment's seeds, evaluation, and how settings were given."""

import json
import pickle
import random
from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import recordings
import torch
import yaml
from gymnasium.spaces import Box
from helpers import DEBUG, rows, same_weights, tiny
from recordings import counted, loaded
from toys import Dot, Pointing

import worldagent
from worldagent import Config
from worldagent.envs.make import make_environments
from worldagent.training.evaluation import evaluate
from worldagent.types import Policy


class SecretGoal(Pointing):
    length = 1

    def reset(self, *, seed=None, options=None):
        self.goal = np.random.default_rng(seed).uniform(-1, 1)
        return super().reset(seed=seed)

    def reward(self, action):
        return float(abs(action - self.goal) < 1e-6)


gymnasium.register("SecretGoal-v0", SecretGoal)


def test_random_actions_do_not_repeat_the_environments_draws(cli):
    run = worldagent.train(tiny(env="SecretGoal-v0", observation="state", steps=40))
    assert [row["train/return"] for row in rows(run, "train/return")] == [0] * 40
    assert cli("collect", run, "--policy", "random", "--episodes", 5, "--out", "data")[0] == 0
    assert not loaded("data").columns["reward"].any()


def test_an_evaluated_policy_does_not_get_the_environments_seed():
    class Guessing(Policy):
        def act(self, observation, carry, is_first):
            seeds = (each.initial_seed() for each in carry.random)
            return torch.tensor(
                [[np.random.default_rng(seed).uniform(-1, 1)] for seed in seeds]
            ), carry

    envs = make_environments(Config(observation="state"), 2, SecretGoal)
    assert evaluate(envs, Guessing(), episodes=5, seed=0).returns == [0] * 5
    assert evaluate(envs, Guessing(), episodes=5, seed=0, own_policy_seeds=False).returns == [1] * 5


def test_an_environment_that_seeds_or_uses_torch_leaves_the_updates_alone():
    class Meddling(Dot):
        def step(self, action):
            torch.manual_seed(random.Random(self.time).getrandbits(16))
            return super().step(action)

    assert same_weights(worldagent.train(tiny(), Dot), worldagent.train(tiny(), Meddling))


def test_an_environment_that_draws_from_torch_resumes_where_it_was():
    class Drawing(Pointing):
        def observe(self):
            return torch.rand(1).numpy()

    whole, half = (worldagent.train(tiny(observation="state", steps=n), Drawing) for n in (80, 40))
    assert same_weights(whole, worldagent.resume(half, steps=80, env_fn=Drawing))


class OneSimulator(Pointing):
    """Its clock, which it shows, is shared by all instances."""

    observation_space = Box(0, 100, (1,), np.float32)
    length = 25

    def reset(self, **arguments):
        OneSimulator.clock = -1
        return super().reset(**arguments)

    def observe(self):
        OneSimulator.clock += 1
        return np.float32([OneSimulator.clock])


def test_evaluation_leaves_the_episode_in_a_shared_simulator_alone():
    config = tiny(observation="state", steps=110, eval__every=20, checkpoint__every=7)
    run = worldagent.train(config, OneSimulator)
    stored = loaded(run).columns
    assert stored["observation.state"][:, 0].tolist() == stored["position"].tolist()
    assert [row["env_steps"] for row in rows(run, "eval/return")] == [20, 40, 60, 80, 100, 110]

    # The evaluation that waited for step 100 is of the weights at step 80.
    ended = worldagent.train(config.model_copy(update={"steps": 80}), OneSimulator)
    assert rows(ended)[-1]["eval/returns"] == rows(run, "eval/return")[3]["eval/returns"]
    assert same_weights(run, worldagent.resume(ended, steps=110, env_fn=OneSimulator))


def test_an_evaluation_that_waits_survives_a_crash():
    class Crashing(OneSimulator):
        def step(self, action):
            self.lived = getattr(self, "lived", 0) + 1
            if self.time == 22 and self.lived > 40:  # not yet in the survey at the start
                raise RuntimeError("the simulator hung up")
            return super().step(action)

    config = tiny(observation="state", steps=30, eval__every=20, checkpoint__every=7, logdir="run")
    with pytest.raises(RuntimeError, match="hung up"):
        worldagent.train(config, Crashing)
    worldagent.resume("run", env_fn=OneSimulator)
    assert [row["env_steps"] for row in rows("run", "eval/return")] == [20, 30]


@pytest.mark.parametrize("recording", [None, {"time_limit": 8}])
def test_naming_an_environment_does_not_change_offline_training(recording, cli):
    Path("data").mkdir()
    episode = counted(side=16)
    recordings.dreamer(Path("data"), [episode | {"reward": episode["reward"] / 10}])
    if recording:
        Path("data/recording.json").write_text(json.dumps({"format_version": 1} | recording))
    flags = ["train", "--data", "data", "--config", DEBUG, "--steps", 3, "--time-limit", 8]
    assert cli(*flags, "--logdir", "alone")[0] == 0
    assert cli(*flags, "--domain", "reacher", "--task", "easy", "--logdir", "watched")[0] == 0
    assert same_weights("alone", "watched")


@pytest.fixture
def sources():
    source = worldagent.train(tiny(env="toys:Dot-v0", steps=40, pixels__shift=2))
    return {
        "data": {"data": str(source)},
        "init": {"init": str(source), "env": "toys:Dot-v0"},
        "prefill": {"replay": {"prefill": str(source)}, "env": "toys:Dot-v0"},
    }


@pytest.mark.parametrize("kind", ["data", "init", "prefill"])
def test_equal_configs_give_one_run_and_its_config_file_repeats_it(kind, sources, cli):
    small = {"steps": 12, "threads": 1, "runtime": {"compile": False}, "eval": {"episodes": 1}}
    config = Config(**sources[kind], **small, training={"batch_size": 4})
    spelled_out = Config(**config.model_dump())
    assert config == spelled_out == pickle.loads(pickle.dumps(config))
    first, second = worldagent.train(config), worldagent.train(spelled_out)
    assert cli("train", "--config", first / "config.yaml", "--logdir", "again")[0] == 0
    for other in (second, Path("again")):
        assert (first / "config.yaml").read_text() == (other / "config.yaml").read_text()
        assert same_weights(first, other)


def test_a_config_without_a_model_can_be_spelled_out():
    config = Config(init="elsewhere", model={"weight": 0})
    assert Config(**config.model_dump()) == config and not config.imitates


def test_a_default_that_is_asked_for_wins_over_a_source_and_makes_another_config(sources):
    asked = {"pixels": {"shift": 1}, "steps": 1, "threads": 1, "runtime": {"compile": False}}
    config = Config(**sources["init"], **asked)
    assert config != Config(**sources["init"], **asked | {"pixels": {}})
    stored = yaml.safe_load((worldagent.train(config) / "config.yaml").read_text())
    assert (stored["pixels"]["shift"], stored["pixels"]["size"]) == (1, 16)
    assert stored["imagination"]["weight"] == 0


def test_closing_one_mujoco_environment_leaves_the_others_pictures(cheetah):
    def pendulum():
        return gymnasium.make("InvertedPendulum-v5", render_mode="rgb_array", width=32, height=32)

    run = worldagent.train(tiny(steps=1), pendulum)
    with closing(worldagent.make_env(cheetah)) as suite_env:
        envs = [suite_env, *(worldagent.make_env(run, pendulum) for _ in range(3))]
        views = [env.reset(seed=0)[0] for env in envs]
        assert all(view.std() > 5 for view in views)
        for index in (3, 1, 2):
            envs.pop(min(index, len(envs) - 1)).close()
            for env, view in zip(envs, views, strict=False):
                assert np.array_equal(env.reset(seed=0)[0], view)
