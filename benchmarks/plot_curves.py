"""Draw the README's figure from docs/curves/six-tasks.csv and the published scores."""

import csv
from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from worldagent.tools.report.reference import read_references

ROOT = Path(__file__).parent.parent
COMPARED = {"DrQ-v2": "--", "DreamerV3 (2024 scores)": ":"}


def main() -> None:
    curves: dict[str, dict[str, dict[int, float]]] = defaultdict(lambda: defaultdict(dict))
    with (ROOT / "docs/curves/six-tasks.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            curves[row["task"]][row["seed"]][int(row["env_steps"])] = float(row["return"])
    published = read_references(ROOT / "benchmarks/published.csv")

    figure = Figure(figsize=(10, 5.8), layout="constrained")
    panels = figure.subplots(2, 3, sharey=True)
    for axes, (task, seeds) in zip(panels.flat, curves.items(), strict=True):
        for seed, returns in seeds.items():
            axes.plot(returns.keys(), returns.values(), ".-", label=f"worldagent, seed {seed}")
        for each in published:
            if each.task == task and each.method in COMPARED:
                style, label = COMPARED[each.method], f"{each.method}, published"
                axes.plot(each.returns.keys(), each.returns.values(), style, c="0.4", label=label)
        axes.set(title=task, xlim=(0, None), ylim=(0, 1000))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    figure.supxlabel("Env steps", fontsize="medium")
    figure.supylabel("Evaluation return", fontsize="medium")
    fullest = max(panels.flat, key=lambda axes: len(axes.lines))
    figure.legend(*fullest.get_legend_handles_labels(), loc="outside upper center", ncols=2)
    figure.savefig(ROOT / "docs/images/six-tasks.png", dpi=100)


if __name__ == "__main__":
    main()
