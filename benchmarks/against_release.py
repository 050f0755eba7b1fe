"""This checkout beside an earlier commit, in turn: updates, steps and arithmetic a second.

Run it from a clone, on an idle machine. Both train cheetah-run by their own defaults.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).parent.parent
RELEASED = "b08068662981e25228bdec6cbfa8c4e7ed49edb3"
TRAIN = "train.py --domain cheetah --task run --eval.every 1e9 --eval.episodes 1 --eval.video false"


def run_in(tree: Path, *arguments: str) -> str:
    """With the tree's own package, whichever is installed."""
    environment = os.environ | {"PYTHONPATH": str(tree)}
    command = [sys.executable, *arguments]
    return subprocess.check_output(command, cwd=tree, env=environment, text=True)


def rates(tree: Path, env_steps: int, logdir: Path) -> list[float]:
    """Updates and env steps a second in a run's last third, when compiling is long over."""
    run_in(tree, *TRAIN.split(), f"--steps={env_steps}", f"--logdir={logdir}")
    rows = map(json.loads, (logdir / "metrics.jsonl").read_text().splitlines())
    first, *_, last = (
        row for row in rows if "loss/critic" in row and row["env_steps"] >= env_steps * 2 / 3
    )
    seconds = last["seconds"] - first["seconds"]
    return [(last[count] - first[count]) / seconds for count in ("updates", "env_steps")]


def share_of_product_rate(tree: Path) -> str:
    (share,) = re.findall(r"GFLOP/s, (\d+%) of", run_in(tree, "benchmarks/step_time.py"))
    return str(share)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commit", default=RELEASED, help="Default: the release, 0.1.0.")
    parser.add_argument("--steps", type=int, default=90_000, help="Default: 90000.")
    args = parser.parse_args()
    with TemporaryDirectory() as folder:
        earlier = Path(folder, "earlier")
        subprocess.run(["git", "clone", "--quiet", "--shared", ROOT, earlier], check=True)
        subprocess.run(["git", "checkout", "--quiet", args.commit, "--"], cwd=earlier, check=True)
        print("| Tree | Updates a second | Env steps a second | Share of the matrix-product rate |")
        print("|---|---|---|---|")
        for name, tree in ((args.commit[:7], earlier), ("this checkout", ROOT.resolve())):
            updates, env_steps = rates(tree, args.steps, Path(folder, f"run of {tree.name}"))
            share = share_of_product_rate(tree)
            print(f"| {name} | {updates:.1f} | {env_steps:.0f} | {share} |", flush=True)


if __name__ == "__main__":
    main()
