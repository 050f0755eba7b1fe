"""Trains every dm_control suite task for a few steps, from pixels and from state."""

import contextlib
import io
import tempfile
from collections import Counter
from pathlib import Path

import worldagent
from worldagent.config.load import read_config
from worldagent.config.settings import replace, validate
from worldagent.envs.opengl import choose_renderer
from worldagent.errors import UserError

DEBUG = validate(read_config(Path(__file__).parents[1] / "configs" / "debug.yaml"))
BRIEF = {"steps": 96, "time_limit": 32, "explore.random_agent_steps": 4, "threads": 1, "envs": 2}


def attempt(domain: str, task: str, observation: str) -> str:
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
        choice = {"domain": domain, "task": task, "observation": observation, "logdir": folder}
        try:
            worldagent.train(replace(DEBUG, BRIEF | choice))
        except UserError as error:
            return f"refused: {error}"
    return "trained"


def main() -> None:
    choose_renderer()
    from dm_control import suite

    counts: Counter[str] = Counter()
    for domain, task in suite.ALL_TASKS:
        for observation in ("pixels", "state"):
            outcome = attempt(domain, task, observation)
            counts[outcome.partition(":")[0]] += 1
            print(f"{domain}-{task}, {observation}: {outcome}", flush=True)
    print(f"{len(suite.ALL_TASKS)} tasks:", dict(counts))


if __name__ == "__main__":
    main()
