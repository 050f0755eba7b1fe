"""Kills runs with SIGKILL at random moments, half of them during a save, and resumes them.

The final weights, the best weights and the logged rows must equal those of a run that was left
alone. Every tenth run has a learner process of its own. It needs Linux.
"""

import argparse
import importlib
import multiprocessing
import os
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import torch

from worldagent import cli
from worldagent.envs.opengl import choose_renderer
from worldagent.runs import checkpoint
from worldagent.runs.folder import RunFolder

DEBUG = Path(__file__).parents[1] / "configs" / "debug.yaml"
FLAGS = """--domain cheetah --task run --envs 2 --steps 800 --time-limit 100 --eval.every 320
--checkpoint.every 160 --log.every 8 --replay.capacity 256 --eval.video false"""
NEW_RUN = [*FLAGS.split(), f"--config={DEBUG}"]
# Forked from a process that has done the imports and the GL probe, a run starts much sooner.
CONTEXT = multiprocessing.get_context("fork")


def train(run: Path, threads: int) -> None:
    """As a user would: a resume, or the same command again where nothing was begun."""
    log = os.open(run.with_suffix(".log"), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(log, stream)
    fresh = [*NEW_RUN, f"--threads={threads}", f"--logdir={run}"]
    sys.exit(
        cli.main(["train", *([f"--resume={run}"] if RunFolder(run).config.exists() else fresh)])
    )


def finish(run: Path, threads: int) -> float:
    """Gives the seconds that it took."""
    began, process = time.monotonic(), CONTEXT.Process(target=train, args=(run, threads))
    process.start()
    process.join()
    if process.exitcode:
        sys.exit(run.with_suffix(".log").read_text())
    return time.monotonic() - began


def kill(run: Path, threads: int, delay: float, *, during_a_save: bool) -> str | None:
    """Gives what the run was doing, or None if it had ended."""
    process = CONTEXT.Process(target=train, args=(run, threads))
    process.start()
    time.sleep(delay)
    while during_a_save and process.is_alive() and not any(run.rglob("*.partial")):
        time.sleep(0.0005)
    process.kill()
    process.join()
    if process.exitcode == 0 or RunFolder(run).read_record().get("status") == "finished":
        return None
    if any(run.rglob("*.partial")):
        return "while writing a file"
    return "while training" if RunFolder(run).checkpoint.exists() else "before its first checkpoint"


def check_same(run: RunFolder, unbroken: RunFolder) -> None:
    for ours, theirs in ((run.checkpoint, unbroken.checkpoint), (run.best, unbroken.best)):
        weights = checkpoint.load(ours).networks, checkpoint.load(theirs).networks
        torch.testing.assert_close(*weights, rtol=0, atol=0)
    logs = (
        [row and row | {"seconds": 0} for row in each.read_metrics()] for each in (run, unbroken)
    )
    if next(logs) != next(logs):
        sys.exit(f"the rows of {run.metrics} differ from the unbroken run's")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0, help="Of the moments.")
    args = parser.parse_args()
    chance, moments, folder = random.Random(args.seed), Counter[str](), Path(tempfile.mkdtemp())
    torch.set_num_threads(1)  # A pool of threads does not survive a fork.
    choose_renderer()
    for module in ("worldagent.api", "torch._dynamo", "scipy.interpolate"):
        importlib.import_module(module)
    seconds = {threads: finish(folder / f"unbroken{threads}", threads) for threads in (1, 2)}
    while moments.total() < args.runs:
        run, threads = folder / "killed", 2 if moments.total() % 10 == 9 else 1
        delay = chance.uniform(0, seconds[threads])
        if moment := kill(run, threads, delay, during_a_save=chance.random() < 0.5):
            finish(run, threads)
            check_same(RunFolder(run), RunFolder(folder / f"unbroken{threads}"))
            moments[moment] += 1
            print(f"{moments.total()} equal, the last killed {moment}", flush=True)
        shutil.rmtree(run)
    shutil.rmtree(folder)
    print(f"All {moments.total()} runs equal the unbroken one. They were killed: {dict(moments)}")


if __name__ == "__main__":
    main()
