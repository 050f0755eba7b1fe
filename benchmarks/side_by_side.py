"""Our default, the conventional baseline and Stable-Baselines3, in turn, for equal minutes.

Run it on an idle machine. It needs the `benchmarks` extra. Further flags of `train` go to our
default alone.
"""

import argparse
import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

TRAIN = [sys.executable, "-m", "worldagent", "train", "--eval.video=false", "--eval.every=1e9"]
CONTENDERS = {
    "default": TRAIN,
    "conventional": [
        *TRAIN,
        "--config=standard",
        "--runtime.precision=fp32",
        "--runtime.compile=false",
        "--log.every=40",
    ],
    "stable-baselines3": [sys.executable, str(Path(__file__).with_name("stable_baselines.py"))],
}


def peak_memory(command: list[str]) -> int:
    """Run the command. Memory that its processes share is counted once."""
    process, peak = psutil.Popen(command, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_full_info().pss for member in family))
        time.sleep(2)
    if process.returncode:
        sys.exit(f"failed: {' '.join(command)}")
    return peak


def learning_rates(rows: list[dict[str, float]]) -> tuple[float, float]:
    """Env steps and updates a second, once updates have begun and before the last evaluation."""
    learning = [row for row in rows if row["updates"] and "eval/return" not in row]
    if len(learning) < 2:
        sys.exit("a contender made too few updates to be timed; give more --minutes")
    first, last = learning[0], learning[-1]
    steps, updates, seconds = (
        last[key] - first[key] for key in ("env_steps", "updates", "seconds")
    )
    return steps / seconds, updates / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    shared = {"domain": "cheetah", "task": "run", "minutes": 15, "seed": 0, "eval.episodes": 50}
    for name, default in shared.items():
        parser.add_argument(f"--{name}", default=default, help=f"Default: {default}.")
    parser.add_argument("--logdir", type=Path, default=Path("logs/side_by_side"))
    known, train_flags = parser.parse_known_args()
    args = vars(known)
    flags = [f"--{name}={args[name]}" for name in shared]

    print("| Agent | Env steps | Steps a second | Updates a second | Peak memory | Return |")
    print("|---|---|---|---|---|---|")
    for name, command in CONTENDERS.items():
        folder = args["logdir"] / name
        own_flags = train_flags if name == "default" else []
        memory = peak_memory([*command, *flags, *own_flags, f"--logdir={folder}"])
        rows = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
        steps, updates = learning_rates(rows)
        print(
            f"| {name} | {rows[-1]['env_steps']:,} | {steps:.1f} | {updates:.2f} "
            f"| {memory / 1e9:.1f} GB | {rows[-1]['eval/return']:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
