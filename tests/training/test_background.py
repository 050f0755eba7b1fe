import copy
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import torch
from helpers import CPU, PIXELS, TESTS, random_batch, status, tiny

from worldagent import build
from worldagent.agent.base import CONTROL, WORLD, stage_of
from worldagent.errors import RunError
from worldagent.training.background import BackgroundAgent


def test_the_control_stage_runs_one_world_stage_behind_and_faults_are_reported():
    config = tiny()
    batch = random_batch(config)
    with closing(BackgroundAgent(config, PIXELS, CPU)) as background:
        local, expected = build.build_agent(config, PIXELS, CPU), {}
        for agent in (background, local):
            agent.expect_rewards(1)
        for env_steps in range(4):
            # Both stages start from the same state, and neither sees the other's result.
            other = copy.deepcopy(local)
            expected |= local.run_stage(CONTROL, None, env_steps) if env_steps else {}
            assert background.update(batch, env_steps) == expected
            torch.testing.assert_close(background.weights(), local.weights(), rtol=0, atol=0)
            expected = other.run_stage(WORLD, batch, env_steps)
            world = {
                name: each for name, each in other.state_dict().items() if stage_of(name) == WORLD
            }
            local.load_state_dict(world, strict=False)
            local._random[WORLD] = other._random[WORLD]
            local.updates += 1

        resumed = build.build_agent(config, PIXELS, CPU)
        resumed.restore(background.weights(), background.training_state())
        torch.testing.assert_close(resumed.state_dict(), local.state_dict(), rtol=0, atol=0)

        batch.past.action[:] = torch.nan
        background.update(batch, 0)
        with pytest.raises(RunError, match="not finite: loss/past_action"):
            background.training_state()
        background._worker.process.kill()
        with pytest.raises(RunError, match="learner process died"):
            background.update(batch, 0)


SCRIPT = """
import joblib, multiprocessing, worldagent
print("the script ran")
def train(logdir):
    settings = {"eval": {"video": False, "episodes": 1}}
    config = worldagent.Config(env="toys:Dot-v0", steps=5, threads=2, logdir=logdir, **settings)
    worldagent.train(config)
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.map(train, ["pooled"])
joblib.Parallel(2)([joblib.delayed(train)("joblib")])
train("plain")
assert multiprocessing.get_start_method() == multiprocessing.get_all_start_methods()[0]
"""


@pytest.mark.slow
def test_a_script_needs_no_main_guard_and_may_train_in_a_pool(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TESTS))
    Path("script.py").write_text(SCRIPT)
    monkeypatch.setenv("CXX", "no-such-compiler")  # So that the learner has something to say.
    done = subprocess.run([sys.executable, "script.py"], text=True, capture_output=True, check=True)
    assert done.stdout == "the script ran\n" and "Warning" not in done.stderr
    assert status("pooled") == status("joblib") == status("plain") == "finished"
