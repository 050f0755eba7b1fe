"""Draw the README's figure from docs/curves/cheetah-run.csv and the published scores."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from worldagent.tools.report.reference import read_references

ROOT = Path(__file__).parent.parent
COMPARED = {"DrQ-v2": "--", "DreamerV3 (2024 scores)": ":"}


def main() -> None:
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    by_minutes, by_steps = figure.subplots(1, 2, sharey=True)
    for seed, rows in pd.read_csv(ROOT / "docs/curves/cheetah-run.csv").groupby("seed"):
        by_minutes.plot(rows["minutes"], rows["return"], ".-")
        by_steps.plot(rows["env_steps"], rows["return"], ".-", label=f"worldagent, seed {seed}")
    for each in read_references(ROOT / "benchmarks/published.csv"):
        if each.task == "cheetah-run" and each.method in COMPARED:
            style, label = COMPARED[each.method], f"{each.method}, published"
            by_steps.plot(each.returns.keys(), each.returns.values(), style, c="0.4", label=label)

    by_minutes.set(xlabel="Minutes on two CPU cores", ylabel="Evaluation return, cheetah-run")
    by_steps.set(xlabel="Env steps")
    by_steps.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.legend(frameon=False, loc="outside upper center", ncols=5, fontsize="small")
    for axes in (by_minutes, by_steps):
        axes.set(xlim=(0, None), ylim=(0, 800))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    figure.savefig(ROOT / "docs/images/cheetah-run.png", dpi=100)


if __name__ == "__main__":
    main()
