"""Vector environments, and environments in worker processes."""

import os
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from helpers import rows, same_weights, tiny
from recordings import loaded
from toys import Counting, Dot, Fixed, Pointing

import worldagent


class Reporting(Counting):
    def step(self, action):
        *outcome, _ = super().step(action)
        return *outcome, {"time": self.time}


def streams(run):
    replay = loaded(run)
    columns = {name: column[: replay.count] for name, column in replay.columns.items()}
    for stream in np.unique(columns["stream"]):
        yield {name: column[columns["stream"] == stream] for name, column in columns.items()}


@pytest.mark.parametrize("only_one", [False, True])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_envs_transitions_line_up_however_it_resets(mode, only_one):
    def make():
        return SyncVectorEnv([Reporting] * 3, autoreset_mode=mode)

    settings = {"eval__every": 40, "eval__episodes": 4, "eval__same_env": only_one}
    run = worldagent.train(tiny(observation="state", envs=None, **settings), make)
    worldagent.resume(run, steps=160, env_fn=make)
    ends = 0
    for each in streams(run):
        name, time = each["observation.state"].T
        assert (time == each["position"]).all() and (time == each["reward"]).all()
        assert (name[1:] == name[:-1])[time[1:] > 0].all()
        assert (time[1:][each["terminal"][:-1]] == 0).all()
        ends += each["terminal"].sum()
    episodes, last = rows(run, "train/return"), rows(run)[-1]
    assert ends == len(episodes) > 10
    assert sum((each["position"] > 0).sum() for each in streams(run)) == last["env_steps"]
    for row in episodes:
        assert row["train/return"] == sum(range(int(row["train/info/time"]) + 1))
    assert set(last["eval/returns"]) <= set(np.arange(15).cumsum())
    assert worldagent.evaluate(run, make)["returns"] == last["eval/returns"]


def test_gymnasiums_own_vector_cartpole_trains_with_videos():
    def make():
        return gymnasium.make_vec("CartPole-v1", 4, render_mode="rgb_array")

    run = worldagent.train(tiny(observation="state", envs=None, eval__video=True), make)
    assert len(list(streams(run))) == 4 and list((run / "videos").iterdir())
    single = worldagent.evaluate(run, lambda: gymnasium.make("CartPole-v1"))
    assert single["mean"] >= 8


def test_an_endless_vector_env_is_cut_by_the_time_limit():
    def make():
        return SyncVectorEnv(
            [lambda: Fixed(Pointing.action_space, np.zeros(1), reward=1, info={})] * 2
        )

    run = worldagent.train(tiny(observation="state", envs=None, time_limit=10), make)
    assert [row["train/return"] for row in rows(run, "train/return")] == [10] * 10
    assert rows(run)[-1]["eval/returns"] == [10]


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"envs": 3}, "has 2"), ({"envs": 2, "action_repeat": 2}, "its own stepping")],
)
def test_settings_that_a_vector_env_cannot_follow_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        worldagent.train(tiny(**settings), lambda: SyncVectorEnv([Dot] * 2))


def test_a_resume_needs_a_vector_env_of_the_same_size():
    run = worldagent.train(tiny(envs=None, steps=10), lambda: SyncVectorEnv([Dot] * 2))
    with pytest.raises(ValueError, match="envs is 2, but the vector environment has 3"):
        worldagent.resume(run, steps=20, env_fn=lambda: SyncVectorEnv([Dot] * 3))


def test_workers_give_the_same_run_from_other_processes_and_end_with_it():
    class Signing(Dot):
        def reset(self, **arguments):
            Path(f"{os.getpid()}.pid").touch()
            return super().reset(**arguments)

    gymnasium.register("Signing-v0", Signing)
    run = worldagent.train(tiny(env="Signing-v0", envs=2, eval__video=True, env_workers=True))
    others = {int(path.stem) for path in Path().glob("*.pid")} - {os.getpid()}
    assert len(others) == 2 and not any(map(psutil.pid_exists, others))
    assert same_weights(run, worldagent.train(tiny(envs=2), Dot))


@pytest.mark.slow
def test_one_seed_gives_one_run_where_workers_draw_from_torchs_generator():
    class Noisy(Dot):
        def __init__(self):
            super().__init__()
            self.size_of_noise = torch.rand(()).item()

        def reward(self):
            return self.size_of_noise * torch.rand(()).item()

    assert same_weights(*(worldagent.train(tiny(envs=2, env_workers=True), Noisy) for _ in "ab"))


@pytest.mark.slow
def test_an_error_in_a_worker_shows_the_users_line():
    class Late(Dot):
        def reward(self):
            return 1 / (os.getpid() == parent or self.time < 3)

    parent = os.getpid()
    with pytest.raises(RuntimeError, match=r"ZeroDivisionError.*in (\S+\.)?reward, line \d+"):
        worldagent.train(tiny(envs=2, env_workers=True), Late)
