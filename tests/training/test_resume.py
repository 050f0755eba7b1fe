import errno
import itertools
import os
import shutil
import signal
from pathlib import Path

import pytest
import torch
from helpers import DEBUG, launch, rows, same_weights, status, tiny, wait_for
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from toys import Counting, Dot

import worldagent
from worldagent.agent.update import ActorCritic
from worldagent.errors import RunError, UserError
from worldagent.runs.folder import RunFolder
from worldagent.training.rollout import Collector

TOY = {"env": "toys:Dot-v0", "checkpoint__every": 50, "log__every": 10}
EVERYTHING = {
    "explore__policy": "planner",
    "explore__noise": "linear(0.5, 0, 300)",
    "imagination__weight": "warmup(0.5, 300)",
    "model__warmup": 2,
    "model__coarse_stride": 3,
    "planner__samples": 8,
}


def curve(run, tag="loss/critic"):
    events = EventAccumulator(str(run), size_guidance={"tensors": 0})
    events.Reload()
    return [event.step for event in events.Tensors(tag)]


def untimed(run, key):
    return [row | {"seconds": 0} for row in rows(run, key)]


def interfere(monkeypatch, owner, name, on_call, effect):
    """Call `effect` just before one call of a method."""
    method, calls = getattr(owner, name), itertools.count(1)

    def wrapped(*arguments):
        if next(calls) == on_call:
            effect(*arguments)
        return method(*arguments)

    monkeypatch.setattr(owner, name, wrapped)


@pytest.mark.parametrize(
    "settings",
    [
        {
            "domain": "reacher",
            "task": "easy",
            "replay__capacity": 256,
            "envs": 3,
            "action_repeat": 4,
            "time_limit": 200,
            "explore__restart_after": 70,
            "runtime__precision": "auto",
        },
        {"domain": "cartpole", "task": "swingup", "observation": "state", "action_repeat": 4},
        {"env": "toys:Dot-v0", "action_repeat": 4, "envs": 2, **EVERYTHING},
        {"env": "toys:Dot-v0", "action_repeat": 4, "envs": 3, "threads": 2},
    ],
    ids=["pixels across a wrap", "state", "planner and schedules", "learner process"],
)
@pytest.mark.slow
def test_a_run_stopped_moved_and_resumed_twice_equals_one_that_was_not(settings):
    whole = worldagent.train(tiny(steps=1300, **settings))
    parts = worldagent.train(tiny(steps=388, **settings))
    for steps, name in [(1108, "moved"), (1300, "moved again")]:
        parts = worldagent.resume(parts.rename(name), steps=steps)
    assert same_weights(whole, parts)
    assert untimed(whole, "eval/return")[-1] == untimed(parts, "eval/return")[-1]
    assert untimed(whole, "train/return") == untimed(parts, "train/return")
    assert curve(parts) == curve(whole)
    seconds = [row["seconds"] for row in rows(parts)]
    assert seconds == sorted(seconds)


def test_environments_whose_episodes_end_at_different_times_resume_exactly():
    settings = {"observation": "state", "envs": 4, "replay__capacity": 256, "eval__episodes": 6}
    whole = worldagent.train(tiny(steps=400, **settings), Counting)
    parts = worldagent.train(tiny(steps=90, **settings), Counting)
    for steps in (310, 400):
        worldagent.resume(parts, steps=steps, env_fn=Counting)
    assert same_weights(whole, parts) and rows(whole)[-1]["updates"] == (400 - 50) // 4
    assert untimed(whole, "train/return") == untimed(parts, "train/return")
    # This environment ignores its actions, so a seed alone decides a return.
    alone = worldagent.train(tiny(steps=1, **settings | {"envs": 1}), Counting)
    assert rows(whole)[-1]["eval/returns"] == rows(alone)[-1]["eval/returns"]


def test_evaluating_and_saving_more_often_does_not_change_training():
    rarely = worldagent.train(tiny(env="toys:Dot-v0", steps=150))
    often = worldagent.train(tiny(steps=150, eval__every=30, eval__video=True, **TOY))
    assert [row["env_steps"] for row in rows(often, "eval/return")] == [30, 60, 90, 120, 150]
    assert same_weights(rarely, often)
    assert not same_weights(rarely, worldagent.train(tiny(env="toys:Dot-v0", steps=150, seed=1)))


def fill_disk(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def poison(agent, *_):
    agent.networks.critics.twins[0][0].weight.data.fill_(torch.nan)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ((Collector, "step", 141, fill_disk), "No space left"),
        ((ActorCritic, "training_state", 6, fill_disk), "No space left"),
        ((ActorCritic, "update", 22, poison), "not finite: loss/critic"),
    ],
    ids=["between saves", "between replay and checkpoint", "NaN"],
)
def test_a_failed_run_names_the_cause_and_resumes_without_doubling_back(
    fault, message, monkeypatch
):
    config = tiny(steps=200, eval__every=50, **TOY)
    whole = worldagent.train(config)
    interfere(monkeypatch, *fault)
    with pytest.raises(RunError, match=message):
        worldagent.train(config.model_copy(update={"logdir": Path("run")}))
    assert status("run") == "failed"
    assert torch.load("run/checkpoint.pt")["env_steps"] == 100 < rows("run")[-1]["env_steps"]
    worldagent.resume("run")
    assert same_weights(whole, "run") and status("run") == "finished"
    assert untimed("run", "eval/return") == untimed(whole, "eval/return")
    assert curve("run") == curve(whole) == [row["env_steps"] for row in rows("run", "loss/critic")]


def test_a_write_that_fails_midway_leaves_the_old_checkpoint(monkeypatch):
    run = worldagent.train(tiny(**TOY))
    before, fsync = (run / "checkpoint.pt").read_bytes(), os.fsync
    partial = run / "checkpoint.pt.partial"
    monkeypatch.setattr(os, "fsync", lambda file: fill_disk() if partial.exists() else fsync(file))
    with pytest.raises(RunError, match="last checkpoint is whole"):
        worldagent.resume(run, steps=200)
    assert (run / "checkpoint.pt").read_bytes() == before and not partial.exists()


def test_a_signal_during_an_evaluation_does_not_lose_it(monkeypatch):
    whole = worldagent.train(tiny(eval__every=65, **TOY))
    interfere(monkeypatch, Collector, "step", 65, lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        worldagent.train(tiny(eval__every=65, logdir="run", **TOY))
    assert rows("run", "eval/return") == [] and status("run") == "interrupted"
    assert untimed(worldagent.resume("run"), "eval/return") == untimed(whole, "eval/return")


@pytest.mark.slow
def test_sigterm_saves_and_a_second_writer_is_refused(cli):
    process = launch("train", "--env=toys:Dot-v0", "--config", DEBUG, "--steps=1e9", "--logdir=run")
    try:
        wait_for(
            lambda: Path("run/metrics.jsonl").exists() and Path("run/metrics.jsonl").stat().st_size
        )
        assert cli("train", "--resume", "run") == (2, "", "error: another process is writing run\n")
        process.terminate()
        error = process.communicate(timeout=60)[1]
    finally:
        process.kill()
    assert process.returncode == 143 and "--resume run" in error and "Traceback" not in error
    assert torch.load("run/checkpoint.pt")["env_steps"] >= rows("run")[-1]["env_steps"]


def test_without_a_checkpoint_the_run_starts_again_and_says_so(cli):
    whole = worldagent.train(tiny(**TOY))
    shutil.copytree(whole, "run")
    Path("run/checkpoint.pt").unlink()
    code, _, error = cli("train", "--resume", "run")
    assert code == 2 and "put it back" in error
    RunFolder(Path("run")).update_record(has_checkpoint=False)
    assert "starts again" in cli("train", "--resume", "run")[2]
    assert same_weights(whole, "run") and curve("run") == curve(whole)
    assert len(rows("run")) == len(rows(whole))


def test_an_env_that_cannot_repeat_itself_starts_a_new_episode(capsys):
    starts = itertools.count()

    class Unseeded(Dot):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=next(starts))

    run = worldagent.resume(worldagent.train(tiny(steps=62), Unseeded), steps=90, env_fn=Unseeded)
    assert "a new one begins" in capsys.readouterr().err
    assert [row["env_steps"] for row in rows(run, "train/return")] == [20, 40, 60, 82]


def test_flags_on_a_resume_act_or_are_refused(cli):
    run = worldagent.train(tiny(**TOY))
    before = len(rows(run))
    code, _, error = cli("train", "--resume", run, "--sac.hidden-size", 64, "--steps", 200)
    assert code == 2 and "sac.hidden_size is 32 in the run, not 64" in error
    code, _, error = cli("train", "--resume", run, "--steps", 50)
    assert code == 2 and "budgets are totals" in error and RunFolder(run).read_config().steps == 100
    code, _, error = cli("train", "--resume", run)
    assert "Importing the module 'toys'" in error
    assert code == 0 and "budget is spent" in error and len(rows(run)) == before
    assert cli("train", "--resume", run, "--steps", 120, "--eval.episodes", 3)[0] == 0
    assert (rows(run)[-1]["env_steps"], len(rows(run)[-1]["eval/returns"])) == (120, 3)
    assert RunFolder(run).read_config().steps == 120


def test_minutes_are_a_total_over_resumes():
    run = worldagent.train(tiny(steps=None, minutes=0.01, **TOY))
    last = rows(run)[-1]
    assert last["seconds"] >= 0.6 and "eval/return" in last
    assert rows(worldagent.resume(run, minutes=0.01))[-1] == last


def test_a_new_run_never_overwrites_anything():
    run = worldagent.train(tiny(**TOY))
    for folder, message in [(run, "--resume"), (run.parent, "not an empty folder")]:
        with pytest.raises(UserError, match=message):
            worldagent.train(tiny(logdir=folder, **TOY))
    assert len({RunFolder.under_logs("task", 0).path for _ in range(3)}) == 3
