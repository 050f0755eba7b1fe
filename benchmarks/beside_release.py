"""The default run's speed beside that of another commit, in turn. Run it on an idle machine."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from side_by_side import learning_rates

ROOT = Path(__file__).resolve().parent.parent
RELEASED = "b080686"
TRAIN = ["train.py", "--domain=cheetah", "--task=run", "--eval.video=false", "--eval.every=1e9"]


def output_of(tree: Path, *arguments: str) -> str:
    environment = os.environ | {"PYTHONPATH": str(tree)}
    command = [sys.executable, *arguments]
    return subprocess.check_output(command, cwd=tree, env=environment, text=True)


def measure(tree: Path, minutes: float) -> str:
    """A table's cells. `step_time.py` goes first, so that it does most of the compiling."""
    arithmetic = output_of(tree, "benchmarks/step_time.py").splitlines()[-1]
    with tempfile.TemporaryDirectory() as run:
        output_of(tree, *TRAIN, f"--minutes={minutes}", "--eval.episodes=1", f"--logdir={run}")
        rows = [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]
    last_quarter = [row for row in rows if row["seconds"] / 60 > 0.75 * minutes]  # compiled by now
    steps, updates = learning_rates(last_quarter)
    return f"{steps:.0f} | {updates:.1f} | {arithmetic.removeprefix('update: ')}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commit", default=RELEASED, help=f"Default: {RELEASED}, the release.")
    parser.add_argument("--minutes", type=float, default=3, help="Of each run. Default: 3.")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as other:
        subprocess.run(["git", "clone", "--quiet", "--no-checkout", ROOT, other], check=True)
        subprocess.run(["git", "checkout", "--quiet", args.commit, "--"], cwd=other, check=True)
        trees = {args.commit: Path(other), "This tree": ROOT}
        rows = [f"| {name} | {measure(tree, args.minutes)} |" for name, tree in trees.items()]
    print("| | Env steps a second | Updates a second | An update |", "|---" * 4 + "|", sep="\n")
    print(*rows, sep="\n")


if __name__ == "__main__":
    main()
