"""Puts a report together."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from worldagent.atomic import write_atomically
from worldagent.reports import tables
from worldagent.reports.figures import AXIS_LABELS, axis_label, draw_curves
from worldagent.reports.formats import to_csv, to_latex
from worldagent.reports.page import Page
from worldagent.reports.reference import Reference, task_key
from worldagent.reports.runs import Run
from worldagent.reports.statistics import MIN_SEEDS
from worldagent.reports.variants import Variant, group_variants
from worldagent.runs.folder import file_name

METHOD = (
    "Scores are raw evaluation returns. Brackets are 95% intervals from a stratified bootstrap "
    f"over seeds. They need {MIN_SEEDS} seeds of every task, and are widened by Student's t where "
    "seeds are few. In the figures, thin lines are seeds, and a bold line is their mean over the "
    "span that all of them cover."
)
PROTOCOLS = (
    "Published results follow their own protocols. Those for dm_control from pixels usually use "
    "stock rendering at 64 or 84 px, on a GPU, with an action repeat of 2 or one chosen by task. "
    "Compare that with the table below before comparing scores."
)


class Report:
    def __init__(
        self,
        runs: list[Run],
        references: list[Reference],
        at: Sequence[int],
        figure_format: str,
        notes: list[str],
    ) -> None:
        self._runs = runs
        self._variants = group_variants(runs)
        self._tasks = sorted({run.task for run in runs})
        self._references, unmatched = _match(references, runs)
        self._moments = [None, *sorted(set(at))]
        self._figure_format = figure_format
        self.notes = [*notes, *_warnings(self._variants)]
        if references and not self._references:
            self.notes.append("No reference row matches these runs' tasks and kind of observation.")
        if unmatched:
            listed = textwrap.shorten(", ".join(unmatched), 500, placeholder=" ...")
            self.notes.append(f"Reference rows that match no run are left out: {listed}")
        counts = f"Runs: {len(runs)}. Tasks: {len(self._tasks)}. Variants: {len(self._variants)}."
        self._page = Page("worldagent report", counts)
        self._score_tables: list[tables.Table] = []
        self._files: dict[str, bytes] = {}
        self._add_summary()
        for task in self._tasks:
            self._add_task(task)
        self._add_appendix()

    def write(self, out: Path) -> Path:
        """Write the page. Returns the folder beside it that holds the CSV, LaTeX and figures."""
        folder = out.with_name(f"{out.stem}_files")
        folder.mkdir(parents=True, exist_ok=True)
        for name, data in self._files.items():
            (folder / name).write_bytes(data)
        with write_atomically(out) as file:
            file.write(self._page.html().encode(errors="replace"))
        return folder

    def _add_summary(self) -> None:
        self._page.notes(self.notes)
        self._page.heading("Summary")
        self._page.paragraph(METHOD)
        for at in self._moments:
            for table in tables.aggregate_tables(self._variants, self._tasks, at):
                self._add_scores(table)
        self._page.table(tables.settings_table(self._variants))

    def _add_task(self, task: str) -> None:
        self._page.heading(task)
        references = [each for each in self._references if each.task == task]
        svgs = {}
        for axis in AXIS_LABELS:
            label = axis_label(task, axis, self._variants)
            drawn = draw_curves(
                task, axis, self._variants, references, {"svg", self._figure_format}
            )
            self._files[f"{file_name(task)}-{axis}.{self._figure_format}"] = drawn[
                self._figure_format
            ]
            svgs[f"{task}: return against {label.lower()}"] = drawn["svg"]
        self._page.figures(svgs)
        for at in self._moments:
            self._add_scores(tables.task_table(self._variants, references, task, at))
        for run in (run for variant in self._variants for run in variant.runs_of(task)):
            if videos := sorted(run.folder.videos.glob("[0-9]*.mp4")):
                caption = f"The last video of {run.name}, chosen by order and not by score."
                self._page.video(videos[-1].read_bytes(), caption)
                break

    def _add_scores(self, table: tables.Table) -> None:
        self._page.table(table)
        if table.rows:
            self._score_tables.append(table)

    def _add_appendix(self) -> None:
        self._page.heading("Protocol")
        if self._references:
            self._page.paragraph(PROTOCOLS)
        self._page.table(tables.protocol_table(self._runs))
        if self._references:
            self._page.table(tables.sources_table(self._references))
        self._page.heading("Runs")
        runs = tables.runs_table(self._variants)
        self._page.table(runs)
        texts = {
            "runs.csv": to_csv(runs),
            "curves.csv": to_csv(tables.curves_table(self._variants)),
            "tables.tex": "\n".join(map(to_latex, self._score_tables)),
        }
        self._files |= {name: text.encode(errors="replace") for name, text in texts.items()}


def _match(references: list[Reference], runs: list[Run]) -> tuple[list[Reference], list[str]]:
    """Those for these runs, with the runs' spelling of the task; and the names of the others."""
    tasks = {
        (task_key(run.task), kind): run.task
        for run in runs
        for kind in (run.config.observation, "")
    }
    matched, others = [], set()
    for each in references:
        if task := tasks.get((task_key(each.task), each.observation)):
            matched.append(each._replace(task=task))
        else:
            others.add(f"{each.task} ({each.observation})" if each.observation else each.task)
    return matched, sorted(others)


def _warnings(variants: list[Variant]) -> Iterator[str]:
    runs = [run for variant in variants for run in variant.runs]
    if unfinished := sum(not run.finished for run in runs):
        yield (
            f"Unfinished runs: {unfinished} of {len(runs)}. They count only at the steps where "
            "they were evaluated, and never at the end."
        )
    for variant in variants:
        for (task, seed), count in Counter(
            (run.task, run.config.seed) for run in variant.runs
        ).items():
            if count > 1:
                yield f"{variant.name} has {count} runs of {task} that share the seed {seed}."
