"""What the report's tables say, and how they read as CSV and LaTeX, where text stays text."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from worldagent.config.resolve import action_repeat
from worldagent.config.schema import SUCCESS
from worldagent.tools.report import statistics
from worldagent.tools.report.reference import Reference
from worldagent.tools.report.runs import Run
from worldagent.tools.report.statistics import Estimate, estimate
from worldagent.tools.report.variants import Variant

MAX_VARIANTS_FOR_ALL_PAIRS = 5
NO_INTERVAL = "†"
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "†": r"\dag{}"}
_LATEX |= {symbol: "\\" + symbol for symbol in "&%$#_{}"}

Cell = str | int | float


class Table(NamedTuple):
    caption: str
    header: list[str]
    rows: Sequence[Sequence[Cell]]

    @property
    def full_caption(self) -> str:
        marked = any(str(cell).endswith(NO_INTERVAL) for row in self.rows for cell in row)
        return self.caption + marked * f" ({NO_INTERVAL} too few seeds for an interval)"


def results_table(variants: list[Variant], tasks: list[str], at: int | None) -> Table:
    """Variants by tasks, with the longer of the two downwards."""
    grid = [["Variant", *tasks, *["Mean"] * (len(tasks) > 1)]]
    for variant in variants:
        scores = [variant.scores(task, at) for task in tasks]
        groups = [[each] for each in scores] + [scores] * (len(tasks) > 1)
        means = (estimate(statistics.mean, g) if all(map(len, g)) else None for g in groups)
        grid.append([variant.name, *(_text(each) if each else "none" for each in means)])
    if len(grid[0]) > len(grid):
        grid = [list(column) for column in zip(["Task", *grid[0][1:]], *grid[1:], strict=True)]
    counts = sorted({len(each.scores(task, at)) for each in variants for task in tasks} - {0}) or [
        0
    ]
    seeds = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else counts[0]
    return Table(f"{_when(at)}: mean return and 95% interval, seeds: {seeds}", grid[0], grid[1:])


def aggregate_tables(
    variants: list[Variant], tasks: list[str], at: int | None, baseline: Variant | None
) -> list[Table]:
    scores = {variant: {task: variant.scores(task, at) for task in tasks} for variant in variants}
    scored = [variant for variant in variants if any(map(len, scores[variant].values()))]
    shared = [
        task for task in tasks if scored and all(len(scores[variant][task]) for variant in scored)
    ]
    if not shared:
        reason = (
            "no task has a score for every variant" if scored else "no run has an evaluation there"
        )
        return [Table(f"{_when(at)}: nothing to aggregate, since {reason}", [], [])]
    on_shared = {variant: [scores[variant][task] for task in shared] for variant in scored}
    left_out = [task for task in tasks if task not in shared]
    caption = f"{_when(at)}, over {len(shared)} task{'s' * (len(shared) > 1)}"
    caption += f" (not every variant has {', '.join(left_out)})" if left_out else ""
    rows = [
        [
            variant.name,
            _count(sum(map(len, each)), sum(len(variant.runs_of(task)) for task in shared)),
            _text(estimate(statistics.mean, each)),
            _text(estimate(statistics.interquartile_mean, each)),
        ]
        for variant, each in on_shared.items()
    ]
    tables = [Table(caption, ["Variant", "Runs", "Mean", "Interquartile mean"], rows)]
    pairs = list(itertools.combinations(scored, 2))
    if baseline:
        pairs = [(baseline, each) for each in scored if each is not baseline and baseline in scored]
    elif len(scored) > MAX_VARIANTS_FOR_ALL_PAIRS:
        pairs = pairs[: len(scored) - 1]
    if pairs:
        rows = [
            [
                x.name,
                y.name,
                _text(
                    estimate(statistics.probability_of_improvement, on_shared[x] + on_shared[y]), 2
                ),
            ]
            for y, x in pairs
        ]
        tables.append(
            Table(f"{_when(at)}: probability of improvement", ["X", "Y", "P(X beats Y)"], rows)
        )
    return tables


def task_table(
    variants: list[Variant], references: list[Reference], task: str, at: int | None
) -> Table:
    rows = []
    for variant in variants:
        if runs := variant.runs_of(task):
            scores = variant.scores(task, at)
            mean = _text(estimate(statistics.mean, [scores])) if len(scores) else "none"
            seeds = ", ".join(f"{run.config.seed}: {_seed_score(run, at)}" for run in runs)
            rows.append([variant.name, _count(len(scores), len(runs)), mean, seeds])
    for reference in references:
        if at in reference.returns:
            rows.append(
                [f"{reference.method} (published)", "", _rounded(reference.returns[at]), ""]
            )
    return Table(f"{task}: {_when(at).lower()}", ["Variant", "Runs", "Mean", "Seed: return"], rows)


def info_table(variants: list[Variant], task: str) -> Table:
    """Such as the success rate, of the finished runs."""
    rows = []
    for variant in variants:
        runs = [run for run in variant.runs_of(task) if run.finished]
        for name in dict.fromkeys(name for run in runs for name in run.info):
            known = [run for run in runs if name in run.info or name in SUCCESS]
            values = np.array([run.info.get(name, 0.0) for run in known])
            seeds = [f"{run.config.seed}: {_rounded(run.info.get(name, 0.0))}" for run in known]
            mean = _text(estimate(statistics.mean, [values]))
            rows.append([variant.name, name, mean, ", ".join(seeds)])
    caption = f"{task}: info at the episodes' end, in the last evaluation"
    return Table(caption, ["Variant", "Name", "Mean", "Seed: value"], rows)


def settings_table(variants: list[Variant]) -> Table:
    if not variants[0].settings:
        return Table("The runs differ only in task and seed", [], [])
    grid = [
        ["Variant", *variants[0].settings],
        *([each.name, *each.settings.values()] for each in variants),
    ]
    if len(grid[0]) > len(grid):  # A page has more room downwards.
        grid = [list(column) for column in zip(*grid, strict=True)]
    return Table("Settings that differ", grid[0], grid[1:])


def protocol_table(runs: list[Run]) -> Table:
    rows = sorted({(run.task, _observation(run), action_repeat(run.config)) for run in runs})
    return Table("Protocol of these runs", ["Task", "Observation", "Action repeat"], rows)


def sources_table(references: list[Reference]) -> Table:
    return Table(
        "Sources", ["Method", "Source"], sorted({(each.method, each.source) for each in references})
    )


def runs_table(variants: list[Variant]) -> Table:
    rows = [
        [run.name, variant.name, run.task, run.config.seed, run.status, *_evaluation(run, -1)]
        for variant in variants
        for run in variant.runs
    ]
    header = ["run", "variant", "task", "seed", "status", "env_steps", "minutes", "return"]
    header += ["updates"] if _any_counts_updates(variants) else []
    return Table("Each run's last evaluation", header, [row[: len(header)] for row in rows])


def curves_table(variants: list[Variant]) -> Table:
    rows: list[list[Cell]] = [
        [variant.name, run.task, run.config.seed, *_evaluation(run, index)]
        for variant in variants
        for run in variant.runs
        for index in range(len(run.returns))
    ]
    header = ["variant", "task", "seed", "env_steps", "minutes", "return"]
    header += ["updates"] if _any_counts_updates(variants) else []
    return Table("Every evaluation", header, [row[: len(header)] for row in rows])


def _any_counts_updates(variants: list[Variant]) -> bool:
    return any(run.counts_updates for variant in variants for run in variant.runs)


def _evaluation(run: Run, index: int) -> list[Cell]:
    if not len(run.returns):
        return ["", "", "", ""]
    return [
        int(run.env_steps[index]),
        round(float(run.minutes[index]), 2),
        round(float(run.returns[index]), 2),
        int(run.updates[index]),
    ]


def _observation(run: Run) -> str:
    pixels = run.config.pixels
    if run.config.observation == "state":
        return "state"
    return f"{pixels.size} px" + (f", {pixels.rendering} rendering" if run.config.domain else "")


def _when(at: int | None) -> str:
    return "At the end" if at is None else f"At {at:,} steps"


def _count(scored: int, total: int) -> str:
    return str(total) if scored == total else f"{scored} of {total}"


def _seed_score(run: Run, at: int | None) -> str:
    score = run.score(at)
    if score is None:
        return "not evaluated there" if run.finished else "unfinished"
    return _rounded(score) + ("" if run.finished else " (unfinished)")


def _rounded(value: float) -> str:
    return (
        f"{value:.1f}"
        if abs(value) >= 10
        else np.format_float_positional(value, 3, fractional=False, trim="0")
    )


def _text(result: Estimate, decimals: int | None = None) -> str:
    numbers = [result.value, *(result.interval or ())]
    value, *ends = (
        _rounded(each) if decimals is None else f"{each:.{decimals}f}" for each in numbers
    )
    return f"{value} [{', '.join(ends)}]" if ends else value + NO_INTERVAL


def to_csv(table: Table) -> str:
    rows = [list(map(_defuse, row)) for row in table.rows]
    return pd.DataFrame(rows, columns=table.header, dtype=object).to_csv(
        index=False, lineterminator="\n"
    )


def _defuse(cell: Cell) -> Cell:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+@-]|[\t\r]", cell) else cell


def to_latex(table: Table, label: str = "") -> str:
    """Needs the booktabs package."""
    # The braces keep a row's leading [ or * from being read as part of the \\ before it.
    header, *rows = (
        "{}" + " & ".join(map(_latex, row)) + r" \\" for row in [table.header, *table.rows]
    )
    lines = [r"\begin{table}", r"\centering", rf"\caption{{{_latex(table.full_caption)}}}"]
    lines += [rf"\label{{{label}}}"] if label else []
    lines += [
        rf"\begin{{tabular}}{{{'l' * len(table.header)}}}",
        r"\toprule",
        header,
        r"\midrule",
        *rows,
    ]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""])


def latex_document(figure: str, label: str) -> str:
    """The least that shows results.tex and a figure together."""
    caption = "Mean evaluation return, with its 95% interval where there are three seeds or more."
    lines = [
        r"\documentclass{article}",
        r"\usepackage[margin=2cm]{geometry}",
        r"\usepackage{booktabs,graphicx}",
        r"\begin{document}",
        r"\begin{figure}",
        r"\centering",
        rf"\includegraphics{{{figure}}}",
        rf"\caption{{{_latex(caption)}}}",
        rf"\label{{fig:{label}}}",
        r"\end{figure}",
        r"\input{results.tex}",
        r"\end{document}",
    ]
    return "\n".join([*lines, ""])


def _latex(cell: Cell) -> str:
    return "".join(_LATEX.get(symbol, symbol) for symbol in str(cell))
