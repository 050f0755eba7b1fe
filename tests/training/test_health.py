"""Runs that explain themselves."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
import toys
from helpers import CPU, DEBUG, rows, spec_of, tiny

import worldagent
from worldagent import build
from worldagent.config.resolve import resolve
from worldagent.envs.environments import Outcome
from worldagent.runs.health import Health
from worldagent.training.vitals import MAX_SAMPLES, Vitals

CONFIG = resolve(worldagent.Config(domain="cheetah", task="run"))
# The largest value is 4 / 0.03.
HEALTHY = {"updates": 5000, "agent/latent_spread": 0.6, "agent/reward_scale": 4}
HEALTHY |= {"eval/value": 60, "eval/value_earned": 50, "eval/action_stuck": 0.2}


def faults(*logged, config=CONFIG, has_ended=True):
    return list(Health(config, logged).findings(has_ended=has_ended))


@pytest.mark.parametrize(
    ("changes", "found"),
    [
        ({}, []),
        ({"agent/latent_spread": 0.01}, ["collapsed latent"]),
        ({"agent/latent_spread": 0.01, "updates": 100}, []),
        ({"eval/value": 120}, ["diverging values"]),
        ({"eval/value": 0, "eval/value_earned": -100}, []),
        ({"eval/action_stuck": 1}, ["saturated actions"]),
        ({"eval/action_saturation": 1}, []),  # Switching between the bounds is often best.
        ({"updates": 0}, ["nothing learned"]),
    ],
)
def test_each_fault_has_its_line(changes, found):
    assert faults(HEALTHY | changes) == found


def test_a_reward_is_waited_for_and_a_constant_one_is_none():
    few, many = ([{"train/return": -200}] * count for count in (5, 100))
    assert faults(HEALTHY, *few, has_ended=False) == []
    assert faults(HEALTHY, *few) == faults(HEALTHY, *many, has_ended=False) == ["no reward seen"]
    assert faults(HEALTHY, {"train/return": -199}, *many) == []


def watched(rewards, actions, *, terminal):
    vitals, last = Vitals(), len(rewards)
    for t, (reward, action) in enumerate(zip([0, *rewards], [[0, 0], *actions], strict=True)):
        outcome = Outcome(reward, terminal and t == last, t == last, 1, 0, {})
        vitals.watch(0, {"state": np.float32([np.sin(t)])}, np.float32(action), outcome)
    return vitals


def test_vitals_match_numbers_worked_out_on_paper():
    networks = build.build_networks(tiny(observation="state"), spec_of((1,), 2), CPU.device)
    with torch.no_grad():
        networks.actor.layers[1].bias[:] = 100
        networks.actor.layers[4].bias[:] = torch.tensor([-100, 100]).repeat(16)
    episode = [1, 2], [[1, 1], [1, -1]]
    ended = watched(*episode, terminal=True).measure(networks, 0.5, can_saturate=True)
    assert ended["eval/value_earned"] == (2 + 2) / 2
    assert (ended["eval/action_saturation"], ended["eval/action_stuck"]) == (1, 0.5)
    assert ended["dead_units/actor"] == 0.25
    cut = watched(*episode, terminal=False).measure(networks, 0.5, can_saturate=False)
    assert cut["eval/value_earned"] == pytest.approx((2 / 0.75 + 2 / 0.5) / 2)
    assert "eval/action_stuck" not in cut


def test_a_long_episode_is_sampled_evenly():
    times = [time for _, time, _ in watched([0] * 3000, [[0, 0]] * 3000, terminal=False)._samples]
    assert len(times) <= MAX_SAMPLES and times == list(range(0, 3000, 8))


def test_the_console_and_the_report_say_that_the_budget_was_too_small(cli):
    flags = ["--env", "toys:Dot-v0", "--config", DEBUG, "--steps", 40, "--threads", 1]
    line = "Nothing learned: the budget ended before the first update, at 54 env steps"
    assert line in cli("train", *flags, "--logdir", "run")[2]
    assert line in cli("report", "run", "--out", "r.html")[2] and line in Path("r.html").read_text()


def test_a_run_without_rewards_says_so_once_and_logs_its_vitals(capsys):
    def make():
        return gymnasium.wrappers.TransformReward(toys.Pointing(), lambda _: 0)

    settings = {"eval__every": 100, "training__update_every": 100, "training__learning_rate": 1e-3}
    run = worldagent.train(tiny(observation="state", steps=1200, **settings), make)
    assert capsys.readouterr().err.count("No reward seen: all 100 training episodes earned 0") == 1
    assert {"eval/value", "dead_units/critics"} <= rows(run, "eval/return")[-1].keys()
    assert rows(run, "loss/critic")[-1]["agent/learning_rate"] == pytest.approx(11e-5)
