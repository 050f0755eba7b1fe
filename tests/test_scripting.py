"""Callbacks, evaluating, tables and driving, from Python."""

import json
import re
import runpy
from pathlib import Path

import gymnasium
import pytest
from helpers import EXAMPLES, rows, same_weights, status, tiny
from toys import Buttons, Pointing, Robot

import worldagent
from worldagent.seeds import derive_seed


def test_the_callback_and_the_table_get_every_row():
    seen = []
    run = worldagent.train(tiny(observation="state", log__every=30), Pointing, seen.append)
    table = worldagent.metrics(run)
    assert seen == rows(run) and len(table) == len(seen)
    assert table["eval/return"].dropna().tolist() == [seen[-1]["eval/return"]]
    with pytest.raises(ValueError, match="not a run folder"):
        worldagent.metrics("nowhere")


def test_a_callback_ends_a_run_as_a_budget_would():
    config = tiny(observation="state")
    run = worldagent.train(config, Pointing, lambda row: row["env_steps"] < 70)
    assert rows(run, "eval/return")[-1]["env_steps"] == 70 and status(run) == "finished"
    worldagent.resume(run, env_fn=Pointing)
    assert same_weights(run, worldagent.train(config, Pointing))


def test_evaluate_gives_what_the_command_prints(cli):
    run = worldagent.train(tiny(env="Pendulum-v1", observation="state", time_limit=10))
    printed = json.loads(cli("eval", run, "--json", "--episodes", 3, "--seed", 4)[1])
    assert worldagent.evaluate(run, episodes=3, seed=4, video="swing.gif") == printed
    assert Path("swing.gif").exists() and len(set(printed["returns"])) == 3


def pendulum():
    return gymnasium.make("Pendulum-v1", max_episode_steps=20, render_mode="rgb_array")


@pytest.mark.parametrize(
    ("env_fn", "settings"),
    [
        (pendulum, {"observation": "state"}),
        (pendulum, {"action_repeat": 3}),
        (Robot, {}),
        (Buttons, {"observation": "state"}),
    ],
)
def test_driving_the_users_own_env_earns_the_logged_return(env_fn, settings):
    run = worldagent.train(tiny(**settings, eval__episodes=2), env_fn)
    policy, env, returns = worldagent.load(run), env_fn(), []
    for episode in range(2):
        obs, _ = env.reset(seed=derive_seed(0, "evaluation episode", episode))
        policy.reset()
        total, over = 0, False
        while not over:
            action = policy.drive(obs, env.render() if env.render_mode else None)
            assert action in env.action_space
            obs, reward, _, over, _ = env.step(action)
            total += reward
        returns.append(total)
    assert returns == pytest.approx(rows(run)[-1]["eval/returns"])


def test_the_wrong_call_names_the_right_one(cheetah):
    policy = worldagent.load(worldagent.train(tiny(steps=10), Robot))
    with pytest.raises(ValueError, match="call drive"):
        policy.act(Robot().reset()[0])
    with pytest.raises(ValueError, match=r"env\.render\(\)"):
        worldagent.load(worldagent.train(tiny(steps=10), pendulum)).drive([0, 0, 0])
    with pytest.raises(ValueError, match="use act"):
        worldagent.load(cheetah).drive([0])


@pytest.mark.slow
def test_the_manual_leads_from_a_class_to_a_video_and_a_policy_that_succeeds(cli):
    manual = (EXAMPLES.parent / "docs" / "environments.md").read_text()
    module, commands, script = re.findall(r"```\w+\n(.*?)```", manual, re.DOTALL)[:3]
    Path("lamp.py").write_text(module)
    for command in commands.splitlines():
        assert cli(*command.split()[1:])[0] == 0
    exec(script, names := {})
    assert names["info"]["is_success"] and Path("lamp.mp4").exists()


def example(name):
    return runpy.run_path(str(EXAMPLES / name))


@pytest.mark.slow
def test_the_optuna_example_prunes_a_trial_early():
    import optuna

    objective = example("optuna_search.py")["objective"]
    study = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(lower=0))
    study.optimize(objective, n_trials=1)
    (trial,), (run,) = study.trials, Path("logs").iterdir()
    assert trial.state == optuna.trial.TrialState.PRUNED
    assert rows(run)[-1]["env_steps"] == min(trial.intermediate_values) == 2000


@pytest.mark.slow
def test_the_wandb_example_logs_offline(monkeypatch, tmp_path):
    import wandb

    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path))
    example("wandb_logging.py")["train"](tiny(env="toys:Dot-v0"))
    wandb.teardown()
    (record,) = Path("wandb").glob("offline-run-*/*.wandb")
    assert b"eval/return" in record.read_bytes()
