import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import rows, tiny

import worldagent
from worldagent.seeds import derive_seed


def test_the_loaded_policy_earns_the_logged_return(cheetah):
    policy, env = worldagent.load(str(cheetah)), worldagent.make_env(cheetah)
    obs, _ = env.reset(seed=derive_seed(0, "evaluation episode"))
    policy.reset()
    total, truncated = 0.0, False
    while not truncated:
        obs, reward, _, truncated, _ = env.step(policy.act(obs))
        total += reward
    assert total == rows(cheetah)[-1]["eval/return"]
    for wrong in (obs[0], obs / 255, obs[None]):
        with pytest.raises(ValueError, match="shape"):
            policy.act(wrong)


def test_the_loaded_model_encodes_observes_and_steps(cheetah):
    model = worldagent.load_model(cheetah)
    obs = np.random.default_rng(0).integers(256, size=(3, 5, 3, 32, 32, 3), dtype=np.uint8)
    latents, actions = model.encode(obs), np.ones((2, 5, 6))
    torch.testing.assert_close(latents[1, 2], model.encode(obs[1, 2]))
    state = model.observe(latents, actions)
    assert torch.equal(state.latent, latents[-1])
    after, reward, continues = model.step(state, actions[0])
    assert (after.latent.shape, reward.shape) == ((5, 64), (5,)) and (continues > 0.9).all()
    assert not torch.equal(
        after.latent, model.step(model.observe(latents[-1:]), actions[0])[0].latent
    )
    assert not torch.equal(after.latent, model.step(state, actions[0], torch.Generator())[0].latent)
    with pytest.raises(ValueError, match=r"shape \[2, 5, 6\]"):
        model.observe(latents, actions[:1])


def test_loading_needs_no_simulator_and_imports_nothing_that_the_checkpoint_names(cheetah, cli):
    contents = torch.load(cheetah / "checkpoint.pt", weights_only=True)
    contents["config"] |= {"domain": None, "task": None, "env": "planted:Env-v0"}
    torch.save(contents, "named.pt")
    Path("planted.py").write_text("open('imported', 'w').close()")
    script = (
        "import sys; sys.modules['mujoco'] = sys.modules['dm_control'] = None\n"
        "import worldagent; assert 'torch' not in sys.modules\n"
        "import numpy; obs = numpy.zeros((3, 32, 32, 3), 'uint8')\n"
        "print(worldagent.load('named.pt').act(obs).shape)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "(6,)\n"
    assert not Path("imported").exists()
    assert "Importing the module 'planted'" in cli("eval", "named.pt")[2]
    assert Path("imported").exists()


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("code ran",)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path, data, _: path.write_bytes(data[: len(data) // 2]), "damaged"),
        (
            lambda path, data, _: path.write_bytes(data[:500_000] + b"flip" + data[500_004:]),
            "damaged",
        ),
        (lambda path, *_: path.write_bytes(b""), "damaged"),
        (lambda path, *_: torch.save({"weights": torch.ones(1)}, path), "not a worldagent"),
        (
            lambda path, _, good: torch.save(good | {"spec": MakesAFolder()}, path),
            "not a worldagent",
        ),
        (
            lambda path, _, good: torch.save(good | {"format_version": 3}, path),
            "upgrade worldagent",
        ),
        (lambda path, _, good: torch.save(good | {"spec": {}}, path), "incomplete"),
        (lambda path, _, good: torch.save(good | {"networks": {}}, path), "do not fit"),
    ],
)
def test_a_bad_checkpoint_is_refused_by_name(spoil, message, cheetah, cli):
    good = cheetah / "checkpoint.pt"
    spoil(Path("bad.pt"), good.read_bytes(), torch.load(good))
    code, _, error = cli("eval", "bad.pt")
    assert code == 2 and "bad.pt" in error and message in error
    assert not Path("code ran").exists()


def test_a_run_without_a_model_is_refused_where_one_is_needed(cli):
    run = worldagent.train(
        tiny(env="toys:Dot-v0", model__weight=0, imagination__weight=0, steps=10)
    )
    with pytest.raises(ValueError, match="no world model"):
        worldagent.load_model(run)
    for command in (["eval", run, "--policy", "planner"], ["dream", run, "--video", "a.mp4"]):
        code, _, error = cli(*command)
        assert code == 2 and "world model" in error
