"""Times `worldagent report` on 300 synthetic runs: 10 tasks, 3 variants and 10 seeds."""

import itertools
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from worldagent.config.resolve import resolve
from worldagent.config.schema import Config
from worldagent.config.settings import replace
from worldagent.runs.folder import RunFolder


def write_runs(root: Path) -> None:
    chance = random.Random(0)
    losses = {f"loss/term{index}": chance.random() for index in range(15)}
    for task, horizon, seed in itertools.product(range(10), (3, 4, 5), range(10)):
        folder = RunFolder(root / f"horizon{horizon}" / f"synthetic-task{task}" / f"seed{seed}")
        folder.path.mkdir(parents=True)
        config = Config(domain="synthetic", task=f"task{task}", seed=seed)
        folder.write_config(resolve(replace(config, {"model.horizon": horizon})))
        folder.update_record(status="finished")
        with folder.metrics.open("w") as metrics:
            for env_steps in range(1000, 500_001, 1000):
                row = {
                    "env_steps": env_steps,
                    "updates": env_steps // 16,
                    "seconds": env_steps / 500,
                }
                score = {"eval/return": chance.gauss(horizon * env_steps**0.4, 50)}
                print(json.dumps(row | (losses if env_steps % 25_000 else score)), file=metrics)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_runs(Path(folder))
        flags = [folder, "--out", f"{folder}/report.html", "--at", "100000", "500000"]
        began = time.perf_counter()
        subprocess.run([sys.executable, "-m", "worldagent", "report", *flags], check=True)
        print(f"{time.perf_counter() - began:.1f} s")


if __name__ == "__main__":
    main()
