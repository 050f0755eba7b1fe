"""Starting from another run, the weights that are kept, and resumes that change settings."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
import toys
from helpers import DEBUG, rows, tiny

import worldagent
from worldagent.runs.folder import RunFolder
from worldagent.training.trained import TrainedAgent

QUICK = ["--config", DEBUG, "--threads", 1, "--eval.video", "false"]


def config_of(run):
    return RunFolder(Path(run)).read_config()


def returns(run):
    return {row["env_steps"]: row["eval/return"] for row in rows(run, "eval/return")}


def same_parts(run, other):
    first, second = (torch.load(Path(each) / "checkpoint.pt")["networks"] for each in (run, other))
    parts = {name.partition(".")[0] for name in first} - {"reward_scale"}
    return parts - {
        name.partition(".")[0] for name in first if not torch.equal(first[name], second[name])
    }


def test_a_fine_tune_that_gets_worse_starts_at_its_source_and_keeps_its_best_weights(cli):
    settings = {"env": "toys:StateDot-v0", "observation": "state", "eval__episodes": 3}
    source = worldagent.train(tiny(steps=1000, training__update_every=2, **settings))

    def make():
        """Evaluations, which get the second instance, pay truly. Training pays the opposite."""
        made.append(env := toys.StateDot())
        return gymnasium.wrappers.TransformReward(env, np.negative) if len(made) == 1 else env

    made = []
    settings |= {"env": None, "init": source, "seed": 7, "eval__every": 500, "steps": 1000}
    run = worldagent.train(tiny(training__update_every=2, **settings), make)
    curve = returns(run)
    assert curve[0] == returns(source)[1000] > 15 and curve[1000] < 5
    best = worldagent.evaluate(run, toys.StateDot, weights="best")["mean"]
    assert best == max(curve.values())
    assert worldagent.evaluate(run, toys.StateDot)["mean"] == curve[1000]
    worldagent.resume(run, steps=1100, env_fn=toys.StateDot)
    assert worldagent.evaluate(run, toys.StateDot, weights="best")["mean"] == best
    assert [row["env_steps"] for row in rows(run, "eval/return")] == [0, 500, 1000, 1100]
    assert TrainedAgent(run, weights="best").recent()["valid"].any()
    assert cli("export", run, "--weights", "best", "--out", "best.onnx")[0] == 0
    (exported,) = onnxruntime.InferenceSession("best.onnx").run(None, {"observation": [[-0.8]]})
    assert exported[0] == pytest.approx(worldagent.load(run, "best").act([-0.8]), abs=1e-4)
    assert exported[0] > 0 > worldagent.load(run).act([-0.8])


def test_a_kept_step_is_named_by_the_number_that_was_asked_for(cli):
    settings = {"env": "toys:StateDot-v0", "observation": "state", "envs": 3, "eval__every": 100}
    run = worldagent.train(tiny(steps=200, checkpoint__keep_at=[100], **settings))
    for name in ("100", "1e2", "102"):
        code, text, _ = cli("eval", run, "--weights", name, "--json")
        assert code == 0 and json.loads(text)["mean"] == returns(run)[102]
    code, _, error = cli("eval", run, "--weights", 50)
    assert code == 2 and "it has: last, best, 100, 102" in error


def test_all_seeds_are_judged_on_the_same_episodes():
    config = tiny(observation="state", steps=5, eval__episodes=4)
    runs = [worldagent.train(config.model_copy(update={"seed": s}), toys.Counting) for s in (0, 1)]
    first, second = (rows(run, "eval/returns")[-1]["eval/returns"] for run in runs)
    assert first == second and len(set(first)) > 1
    assert worldagent.evaluate(runs[1], toys.Counting, seed=1)["returns"] != first


def test_init_hands_on_the_domain_and_the_learning_settings_and_lists_the_rest(cli):
    own = {"imagination__weight": 0.3, "training__learning_rate": 1e-4, "sac__target_entropy": -2}
    source = worldagent.train(
        tiny(domain="cartpole", task="balance", observation="state", steps=8, time_limit=50, **own)
    )
    flags = ["--init", source, "--task", "swingup", "--steps", 8, "--threads", 1, "--envs", 1]
    flags += ["--eval.episodes", 1, "--eval.video", "false", "--sac.target-entropy", -1]
    code, _, error = cli("train", *flags, "--logdir", "run")
    config = config_of("run")
    assert code == 0 and (config.domain, config.task) == ("cartpole", "swingup")
    assert (config.imagination.weight, config.training.learning_rate) == (0.3, 1e-4)
    assert (config.training.batch_size, config.sac.target_entropy) == (16, -1)
    assert "are not inherited: time_limit 50." in error
    code, _, error = cli("train", "--init", source, "--data", source, "--steps", 1, "--threads", 1)
    assert code == 0 and "training.learning_rate 0.0001" in error


@pytest.mark.parametrize("threads", [1, 2])
def test_frozen_networks_stay_as_they_were_until_a_resume_thaws_them(threads):
    source = worldagent.train(tiny(), toys.Dot)
    frozen = ["encoder", "actor"]
    run = worldagent.train(tiny(init=source, transfer__freeze=frozen, threads=threads), toys.Dot)
    assert same_parts(run, source) == set(frozen)
    worldagent.resume(run, steps=140, settings={"transfer.freeze": "actor"}, env_fn=toys.Dot)
    assert same_parts(run, source) == {"actor"}


def test_an_encoder_is_loaded_alone_even_under_other_actions():
    def make():
        return gymnasium.wrappers.DiscretizeAction(toys.Dot(), 3)

    source = worldagent.train(tiny(), toys.Dot)
    alone = tiny(init=source, transfer__load="encoder", steps=10, seed=1)
    assert same_parts(worldagent.train(alone, toys.Dot), source) == {"encoder"}
    assert returns(worldagent.train(alone, make)).keys() == {0, 10}
    with pytest.raises(ValueError, match=r"transfer\.load encoder takes what fits"):
        worldagent.train(tiny(init=source), make)
    with pytest.raises(ValueError, match="names actor, which no --init gives weights to"):
        worldagent.train(
            tiny(init=source, transfer__load="encoder", transfer__freeze="actor"), make
        )


def test_a_sweep_starts_each_seed_from_its_own_and_is_reported_as_one_variant(cli):
    flags = ["--env", "toys:StateDot-v0", "--observation", "state", *QUICK, "--steps", 60]
    for seed in (0, 1):
        logdir = f"first/default/toys_StateDot-v0/seed{seed}"
        assert cli("train", *flags, "--seed", seed, "--logdir", logdir)[0] == 0
    flags += ["--init", "first", "--logdir", "second", "--seeds"]
    assert "first has 0 runs of seed 2" in cli("sweep", *flags, 2)[2]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(toys.__file__).parent))
        assert cli("sweep", *flags, 0, 1)[0] == 0
    for place in (f"default/toys_StateDot-v0/seed{seed}" for seed in (0, 1)):
        assert returns(f"second/{place}")[0] == returns(f"first/{place}")[60]
    assert cli("report", "second", "--out", "r.html")[0] == 0
    assert "Variants: 1." in Path("r.html").read_text()


@pytest.mark.parametrize("threads", [1, 2])
def test_a_resume_takes_new_learning_settings_and_marks_the_place(threads, cli):
    config = tiny(env="toys:Dot-v0", steps=130, log__every=10, threads=threads, logdir="run")
    worldagent.train(config)
    changes = ["--training.learning-rate", 0.01, "--training.update-every", 2]
    changes += ["--training.batch-size", 8, "--pixels.shift", 2, "--sac.discount", 0.5]
    assert "give a larger one" in cli("train", "--resume", "run", *changes)[2]
    code, _, error = cli("train", "--resume", "run", "--steps", 150, *changes)
    assert code == 0 and "Changing training.update_every from 4 to 2 at 130 steps." in error
    last = rows("run", "loss/critic")[-1]
    assert last["updates"] == 20 + 10 and last["agent/learning_rate"] == pytest.approx(0.003)
    assert cli("train", "--resume", "run", "--steps", 160)[0] == 0
    (mark,) = rows("run", "run/changed")
    assert (
        mark["env_steps"] == 130 and tuple(mark["run/changed"]) == config_of("run").pinned.changes
    )
    assert "a resume changed sac.discount" in cli("report", "run", "--out", "r.html")[2]
    assert "settings changed" in Path("r_files/toys_Dot-v0-minutes.svg").read_text()
    for flag, cause in [
        ("--sac.hidden-size", "cannot change"),
        ("--imagination.weight", "on or off"),
    ]:
        code, _, error = cli("train", "--resume", "run", "--steps", 200, flag, 2 - ("imag" in flag))
        assert code == 2 and cause in error


def test_a_rate_of_zero_on_a_resume_stops_the_learning():
    run = worldagent.train(tiny(training__tau=1), toys.Dot)
    before = torch.load(run / "checkpoint.pt")["networks"]
    worldagent.resume(run, steps=150, settings={"training.learning_rate": 0}, env_fn=toys.Dot)
    after = torch.load(run / "checkpoint.pt")["networks"]
    assert all(torch.equal(before[name], after[name]) for name in before if "critics" in name)
