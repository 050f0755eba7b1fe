import importlib.util
import json
import runpy
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from dm_control import suite
from gymnasium.spaces import Box
from helpers import TESTS, tiny
from toys import Dot, StateDot

import worldagent

WITHOUT_TORCH = """
import json, sys, numpy, onnxruntime
session = onnxruntime.InferenceSession("out/policy.onnx")
obs = numpy.load("obs.npy")
actions = [session.run(["action"], {"observation": each})[0].tolist() for each in (obs, obs[:1])]
assert "torch" not in sys.modules
print(json.dumps([actions, session.get_modelmeta().custom_metadata_map]))
"""
LOW, HIGH = np.array([[-3, 10]], np.float32), np.array([[1, 30]], np.float32)


class OwnUnits(Dot):
    action_space = Box(LOW, HIGH)

    def step(self, action):
        return super().step(action[0])


@pytest.mark.parametrize("network", ["merging", "patches", "lip", "resnet", "palette"])
def test_the_graph_acts_as_the_actor_does_in_the_envs_own_units(cli, network):
    quickly = {"training__learning_rate": 0.1, "encoder__network": network}
    run = worldagent.train(tiny(action_repeat=2, steps=200, **quickly), OwnUnits)
    assert cli("export", run / "checkpoint.pt", "--out", "out/policy.onnx")[0] == 0
    obs = np.random.default_rng(0).integers(256, size=(5, 3, 16, 16, 3), dtype=np.uint8)
    obs //= np.uint8([1, 2, 4, 8, 32]).reshape(5, 1, 1, 1, 1)  # Pooled, all noise looks alike.
    np.save("obs.npy", obs)
    output = subprocess.check_output([sys.executable, "-c", WITHOUT_TORCH])
    (batch, single), facts = json.loads(output)
    policy = worldagent.load(run)
    expected = [LOW + (policy.act(each) + 1) / 2 * (HIGH - LOW) for each in obs]
    assert np.ptp(expected, axis=0).min() > 0.01
    np.testing.assert_allclose(batch, expected, atol=1e-4)
    np.testing.assert_allclose(single, expected[:1], atol=1e-4)
    assert facts.items() >= {"frame_size": "16", "frame_stack": "3", "action_repeat": "2"}.items()
    assert str(TESTS.parent).encode() not in Path("out/policy.onnx").read_bytes()


def test_a_checkpoint_without_action_bounds_takes_them_from_its_env(cli):
    sample = TESTS / "samples" / "format-1"
    assert cli("export", sample, "--out", "old.onnx")[0] == 0
    obs = np.arange(3 * 16 * 16 * 3).reshape(1, 3, 16, 16, 3).astype(np.uint8)
    (action,) = onnxruntime.InferenceSession("old.onnx").run(None, {"observation": obs})
    expected = json.loads(sample.with_suffix(".json").read_text())["action"]
    assert action[0] == pytest.approx(expected, abs=1e-4)


def test_what_cannot_be_exported_is_refused_by_name(cli, monkeypatch):
    run = worldagent.train(tiny(observation="state", eval__policy="planner", steps=10), StateDot)
    assert "planner, cannot be exported" in cli("export", run, "--out", "a.onnx")[2]
    assert "ends in .onnx" in cli("export", run, "--out", run / "checkpoint.pt")[2]
    assert cli("export", run, "--out", "a.onnx", "--policy", "actor")[0] == 0
    state = np.array([[0.3]], np.float32)
    (action,) = onnxruntime.InferenceSession("a.onnx").run(None, {"observation": state})
    assert action.shape == (1, 1)
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    assert 'pip install ".[onnx]"' in cli("export", run, "--out", "a.onnx", "--policy", "actor")[2]


def metadata(path):
    return onnxruntime.InferenceSession(path).get_modelmeta().custom_metadata_map


@pytest.mark.parametrize(
    "picture",
    [
        {"pixels__supersample": 3, "pixels__zoom": 1.5, "pixels__camera": 1},
        {"pixels__render_size": 20, "pixels__rendering": "stock"},
    ],
)
@pytest.mark.slow
def test_the_example_films_what_the_policy_learned_from(picture, cli):
    run = worldagent.train(tiny(domain="walker", task="walk", steps=8, time_limit=8, **picture))
    assert cli("export", run, "--out", "run.onnx")[0] == 0
    theirs = suite.load("walker", "walk")
    film = runpy.run_path(str(TESTS.parent / "examples" / "onnx_policy.py"))["film"]
    look = film(theirs, metadata("run.onnx"))
    with closing(worldagent.make_env(run)) as env:
        learned_from = env.reset(seed=0)[0][-1]
        with theirs.physics.reset_context():
            theirs.physics.set_state(env.unwrapped.physics.get_state())
    assert np.abs(look().astype(int) - learned_from).max() <= 1


@pytest.mark.slow
def test_a_clone_acts_in_the_units_that_its_data_was_recorded_in(cli):
    teacher = worldagent.train(
        tiny(env="Pendulum-v1", observation="state", time_limit=20, steps=20)
    )
    assert cli("collect", teacher, "--episodes", 2, "--noise", 0.5, "--out", "data")[0] == 0
    recording = json.loads(Path("data/recording.json").read_text())
    Path("data/recording.json").write_text(json.dumps(recording | {"env": "no_such_module:A-v0"}))
    state = np.float32([[1, 0, 3]])

    def clone(data):
        run = worldagent.train(tiny(data=data, observation="state", steps=5, time_limit=20))
        assert cli("export", run, "--out", "clone.onnx")[0] == 0
        (action,) = onnxruntime.InferenceSession("clone.onnx").run(None, {"observation": state})
        return action.item() / worldagent.load(run).act(state[0]).item(), metadata("clone.onnx")

    for data in ("data", teacher):
        factor, facts = clone(data)
        assert factor == pytest.approx(2, rel=1e-3) and facts["action_units"] == "environment"
        assert json.loads(facts["action_bounds"]) == [[-2], [2]]

    del recording["action_bounds"]
    Path("data/recording.json").write_text(json.dumps(recording))
    factor, facts = clone("data")
    assert factor == pytest.approx(1, rel=1e-3) and facts["action_units"] == "normalised"

    for bounds in ([[2], [-2]], [[-2, 0], [2, 1]], "wide", [[-2], [None]]):
        Path("data/recording.json").write_text(json.dumps(recording | {"action_bounds": bounds}))
        code, _, error = cli("train", "--data", "data")
        assert code == 2 and "action_bounds" in error
