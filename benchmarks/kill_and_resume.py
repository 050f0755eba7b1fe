"""Kills a run with SIGKILL at random moments, half of them during a save, and resumes it.

Each resume may lose one checkpoint interval at most, and the final weights must equal those of
a run that was never killed.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from worldagent.runs import checkpoint

INTERVAL = 200
DEBUG = Path(__file__).parents[1] / "configs" / "debug.yaml"
TRAIN = [sys.executable, "-m", "worldagent", "train"]
NEW_RUN = [
    *f"--domain cheetah --task run --envs 5 --checkpoint.every {INTERVAL}".split(),
    *["--log.every", "4", "--replay.capacity", "256", "--eval.video", "false", "--config"],
    str(DEBUG),
]


def logged_steps(run: Path) -> list[int]:
    path = run / "metrics.jsonl"
    whole_lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line)["env_steps"] for line in whole_lines]


def kill_once(run: Path, flags: list[str], delay: float, during: str | None) -> None:
    """Kill `delay` seconds into training or, after that, once a file matching `during` appears."""
    furthest = max(logged_steps(run), default=0)
    with subprocess.Popen([*TRAIN, *flags], stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None and max(logged_steps(run), default=0) <= furthest:
                time.sleep(0.02)
            time.sleep(delay)
            while during and process.poll() is None and not any(run.glob(during)):
                pass
            if process.poll() is not None:
                sys.exit(f"the run exited by itself, with status {process.returncode}")
        finally:
            process.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    kills, chance = parser.parse_args().kills, random.Random(0)
    moments = [None, "checkpoint.pt.partial", None, "replay/*.partial"]
    with tempfile.TemporaryDirectory() as folder:
        run, unbroken = Path(folder, "killed"), Path(folder, "unbroken")
        for kill in range(kills):
            flags = [f"--resume={run}"] if kill else [*NEW_RUN, "--steps=1e9", f"--logdir={run}"]
            kill_once(run, flags, chance.uniform(0, 0.5), moments[kill % len(moments)])
            reached = logged_steps(run)[-1]
            saved = checkpoint.load(run).env_steps if (run / "checkpoint.pt").exists() else 0
            torn = ", ".join(path.name for path in run.rglob("*.partial")) or "nothing"
            print(
                f"kill {kill + 1}: at {reached}, saved at {saved}, was writing {torn}", flush=True
            )
            if reached - saved > INTERVAL:
                sys.exit("more than one interval was lost")
        budget = f"--steps={reached + INTERVAL}"
        for flags in ([f"--resume={run}"], [*NEW_RUN, f"--logdir={unbroken}"]):
            subprocess.run([*TRAIN, *flags, budget], check=True, capture_output=True)
        ours, theirs = (checkpoint.load(each).networks for each in (run, unbroken))
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
        if logged_steps(run) != logged_steps(unbroken):
            sys.exit("the rows of metrics.jsonl differ from the unbroken run's")
    print("The final weights and the logged steps equal the unbroken run's.")


if __name__ == "__main__":
    main()
