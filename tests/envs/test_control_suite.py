import itertools
from contextlib import closing

import gymnasium
import numpy as np
import pytest
from dm_control.rl.control import PhysicsError
from helpers import make_env, rows, tiny

import worldagent
from worldagent import Config
from worldagent.envs.make import make_environments
from worldagent.errors import UserError
from worldagent.types import IMAGE


def make(task="cheetah-run", **settings):
    domain, name = task.split("-")
    return closing(make_env(Config(domain=domain, task=name, **settings)))


def play(env, seed, count=5, between=lambda: None):
    frames = [env.reset(seed=seed)[0]]
    for action in np.random.default_rng(0).uniform(-1, 1, (count, *env.action_space.shape)):
        between()
        frames.append(env.step(action)[0])
    return np.array(frames)


def test_frames_are_stacked_newest_last_and_never_across_a_reset():
    with make() as env:
        play(env, seed=1)
        obs = play(env, seed=0)
    assert obs.shape == (6, 3, 32, 32, 3) and obs.dtype == np.uint8
    assert (obs[0] == obs[0, 0]).all()
    assert np.array_equal(obs[1:, :2], obs[:-1, 1:])
    assert not np.array_equal(obs[-1, -1], obs[-1, -2])


@pytest.mark.parametrize("task", ["reacher-easy", "quadruped-escape"])
def test_a_seed_decides_the_episode_whatever_else_is_rendered(task):
    with make(task) as env, make(task) as other:
        first = play(env, seed=3)
        assert not np.array_equal(first, play(other, seed=4))
        assert np.array_equal(first, play(other, seed=3))
        assert np.array_equal(first, play(env, 3, between=lambda: (env.render(), other.render())))


def test_a_repeat_stops_at_the_time_limit_which_is_no_terminal():
    with make("cartpole-balance", observation="state", action_repeat=7) as env:
        env.reset(seed=0)
        outcomes = [env.step(np.zeros(1)) for _ in range(143)]
        assert env.unwrapped.physics.time() == pytest.approx(10)
        with pytest.raises(gymnasium.error.ResetNeeded):
            env.step(np.zeros(1))
    assert [outcome[4]["env_steps"] for outcome in outcomes] == [7] * 142 + [6]
    assert [outcome[2:4] for outcome in outcomes] == [(False, False)] * 142 + [(False, True)]
    assert outcomes[0][1] == pytest.approx(7, abs=0.1)


@pytest.mark.parametrize(
    "task", ["cheetah-run", "cartpole-swingup", "walker-walk", "finger-spin", "quadruped-walk"]
)
def test_states_rewards_and_the_end_equal_dm_controls_own(task):
    from dm_control import suite

    theirs = suite.load(*task.split("-"))
    bounds, random = theirs.action_spec(), np.random.default_rng(0)
    with make(task, observation="state") as env:
        ours = env.unwrapped
        ours.reset(seed=0)
        theirs.task.random.seed(int(np.random.default_rng(0).integers(2**32)))
        outcome = theirs.reset()
        while not outcome.last():
            action = random.uniform(bounds.minimum, bounds.maximum)
            outcome = theirs.step(action)
            assert ours.step(action)[1:4] == (outcome.reward, False, outcome.last())
            state = np.concatenate(list(outcome.observation.values()), axis=None, dtype=np.float32)
            assert np.array_equal(ours.state(), state)


def test_actions_span_each_actuators_own_bounds():
    with make("quadruped-walk", observation="state") as env:
        env.reset(seed=0)
        physics = env.unwrapped.physics
        for action, bounds in zip((-1, 1), physics.model.actuator_ctrlrange.T, strict=True):
            env.step(np.full(12, action))
            np.testing.assert_allclose(physics.data.ctrl, bounds)


def test_stock_rendering_is_dm_controls_own_and_fast_is_close_to_it():
    from dm_control import suite

    with make(pixels={"rendering": "stock", "size": 84, "supersample": 1}) as stock:
        ours = stock.reset(seed=0)[0][-1].astype(float)
        physics = suite.load("cheetah", "run").physics
        with physics.reset_context():
            physics.set_state(stock.unwrapped.physics.get_state())
        assert np.abs(ours - physics.render(84, 84, camera_id=0)).mean() < 0.05
    with make(pixels={"size": 84}) as fast:
        assert 0.1 < np.abs(ours - fast.reset(seed=0)[0][-1]).mean() < 15


@pytest.mark.parametrize(
    ("task", "settings", "message"),
    [("lqr-lqr_2_1", {}, "unbounded"), ("cheetah-run", {"pixels": {"camera": 9}}, "has 0 to 1")],
)
def test_what_cannot_work_is_refused(task, settings, message):
    with pytest.raises(UserError, match=message):
        make(task, **settings)


def test_physics_errors_end_the_episode_and_are_counted(monkeypatch):
    from dm_control.rl.control import Environment

    from worldagent.envs.control_suite import ControlSuiteEnv

    def failing(method, on_call):
        calls = iter(range(1, 10**9))

        def wrapped(*arguments):
            if next(calls) == on_call:
                raise PhysicsError("diverged")
            return method(*arguments)

        return wrapped

    def diverging(env, action, step=ControlSuiteEnv.step):
        # Before the run, each of its two envs is checked with a reset and eight steps.
        if next(steps) == 16 + 20:
            env.physics.data.qvel[:] = 1e20
        return step(env, action)

    steps = itertools.count(1)
    monkeypatch.setattr(ControlSuiteEnv, "step", diverging)
    monkeypatch.setattr(Environment, "reset", failing(Environment.reset, on_call=2 + 2))
    run = worldagent.train(tiny(domain="cartpole", task="balance", observation="state", steps=1020))
    episodes = [
        (row["env_steps"], row["train/physics_errors"]) for row in rows(run, "train/return")
    ]
    assert episodes == [(20, 1), (1020, 2)]


@pytest.mark.parametrize(
    ("task", "distract"),
    [("reacher-easy", "none"), ("quadruped-escape", "none"), ("cartpole-swingup", "hard")],
)
def test_environments_side_by_side_show_what_each_would_alone(task, distract):
    domain, name = task.split("-")
    with closing(make_environments(Config(domain=domain, task=name, distract=distract), 3)) as envs:
        for index in range(3):
            envs.reset(index, seed=index)
        frames = [envs.observation()[IMAGE]]
        for action in np.random.default_rng(0).uniform(-1, 1, (3, envs.spec.actions.size)):
            envs.step(dict.fromkeys(range(3), action))
            frames.append(envs.observation()[IMAGE])
    with make(task, distract=distract) as alone:
        for index in range(3):
            assert np.array_equal(np.array(frames)[:, index], play(alone, seed=index, count=3))
