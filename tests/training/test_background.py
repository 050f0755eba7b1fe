import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import torch
from helpers import CPU, PIXELS, TESTS, random_batch, status, tiny

from worldagent import build
from worldagent.errors import RunError
from worldagent.training.background import BackgroundAgent


def test_it_learns_what_a_local_agent_learns_one_update_later_and_reports_faults():
    config = tiny()
    batch = random_batch(config)
    with closing(BackgroundAgent(config, PIXELS, CPU)) as background:
        local = build.build_agent(config, PIXELS, CPU)
        expected = {}
        for env_steps in range(4):
            assert background.update(batch, env_steps) == expected
            torch.testing.assert_close(background.weights(), local.weights(), rtol=0, atol=0)
            expected = {
                name: value.item() for name, value in local.update(batch, env_steps).items()
            }

        resumed = build.build_agent(config, PIXELS, CPU)
        resumed.restore(background.weights(), background.training_state())
        torch.testing.assert_close(resumed.weights(), local.weights(), rtol=0, atol=0)

        batch.past.action[:] = torch.nan
        background.update(batch, 0)
        with pytest.raises(RunError, match="not finite: loss/past_action"):
            background.training_state()
        background._process.kill()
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
assert multiprocessing.get_start_method() == "fork"
"""


@pytest.mark.slow
def test_a_script_needs_no_main_guard_and_may_train_in_a_pool(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TESTS))
    Path("script.py").write_text(SCRIPT)
    monkeypatch.setenv("CXX", "no-such-compiler")  # So that the learner has something to say.
    done = subprocess.run([sys.executable, "script.py"], text=True, capture_output=True, check=True)
    assert done.stdout == "the script ran\n" and "Warning" not in done.stderr
    assert status("pooled") == status("joblib") == status("plain") == "finished"
