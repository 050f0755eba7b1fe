from contextlib import closing

import pytest
import torch
from helpers import CPU, PIXELS, random_batch, tiny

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
