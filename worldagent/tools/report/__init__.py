"""From run folders to one self-contained page, with tables and figures beside it."""

import base64
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib import resources
from pathlib import Path
from typing import NamedTuple

import jinja2

from worldagent.errors import unknown
from worldagent.files import write_atomically
from worldagent.runs.folder import file_name
from worldagent.tools.report import tables
from worldagent.tools.report.figures import AXIS_LABELS, Plot
from worldagent.tools.report.reference import Reference, task_key
from worldagent.tools.report.runs import RETURN, Run
from worldagent.tools.report.statistics import MIN_SEEDS
from worldagent.tools.report.variants import Variant, group_variants

MAX_PANELS = 30


class Options(NamedTuple):
    at: Sequence[int]
    figure_format: str
    metrics: Sequence[str]  # to plot beside the return
    baseline: str | None
    label: str  # for LaTeX


class TaskSection(NamedTuple):
    name: str
    figures: dict[str, bytes]  # SVG, by its description
    scores: list[tables.Table]
    filmed: str  # the run whose video is shown
    video: bytes


class Report:
    def __init__(
        self, runs: list[Run], references: list[Reference], options: Options, notes: list[str]
    ) -> None:
        self._runs = runs
        self._variants = group_variants(runs)
        self._references, unmatched = _match(references, runs)
        self._moments = [None, *sorted(set(options.at))]
        self._options = options
        by_name = {variant.name: variant for variant in self._variants}
        if options.baseline and options.baseline not in by_name:
            raise unknown("variant", options.baseline, by_name)
        self._baseline = by_name.get(options.baseline or "")
        self._plots = [
            Plot(metric, axis, self._variants, self._references, self._baseline)
            for metric in dict.fromkeys([RETURN, *options.metrics])
            for axis in AXIS_LABELS
        ]
        self._files: dict[str, bytes] = {}
        self.notes = [*notes, *_warnings(self._variants)]
        if references and not self._references:
            self.notes.append("No reference row matches these runs' tasks and kind of observation.")
        if unmatched:
            listed = textwrap.shorten(", ".join(unmatched), 500, placeholder=" ...")
            self.notes.append(f"Reference rows that match no run are left out: {listed}")

    def write(self, out: Path) -> Path:
        """Write the page. Returns the folder beside it that holds the CSV, LaTeX and figures."""
        variants, names = self._variants, sorted({run.task for run in self._runs})
        results = {at: tables.results_table(variants, names, at) for at in self._moments}
        summary = [
            each
            for at in self._moments
            for each in tables.aggregate_tables(variants, names, at, self._baseline)
        ]
        for plot in self._plots if len(names) <= MAX_PANELS else ():
            self._draw(plot, "curves", names)
        tasks, runs = [self._section(name) for name in names], tables.runs_table(variants)
        page = _template().render(
            notes=self.notes,
            variants=len(variants),
            min_seeds=MIN_SEEDS,
            summary=[*results.values(), *summary],
            settings=tables.settings_table(variants),
            tasks=tasks,
            protocol=tables.protocol_table(self._runs),
            sources=tables.sources_table(self._references),
            runs=runs,
        )
        label = self._options.label
        scores = [*summary, *(each for task in tasks for each in task.scores)]
        texts = {
            "runs.csv": tables.to_csv(runs),
            "curves.csv": tables.to_csv(tables.curves_table(variants)),
            "tables.tex": "\n".join(tables.to_latex(each) for each in scores if each.rows),
            "results.tex": "\n".join(
                tables.to_latex(each, f"tab:{label}-{at}" if at else f"tab:{label}")
                for at, each in results.items()
            ),
        }
        if (figure := "curves-env_steps.pdf") in self._files:
            texts["paper.tex"] = tables.latex_document(figure, label)
        self._files |= {name: text.encode(errors="replace") for name, text in texts.items()}
        folder = out.with_name(f"{out.stem}_files")
        folder.mkdir(parents=True, exist_ok=True)
        for name, data in self._files.items():
            (folder / name).write_bytes(data)
        with write_atomically(out) as file:
            file.write(page.encode(errors="replace"))
        return folder

    def _draw(self, plot: Plot, name: str, tasks: list[str]) -> bytes:
        """Adds the figure's file, and gives it as SVG."""
        extension = self._options.figure_format
        drawn = plot.draw(tasks, {"svg", extension})
        name += "" if plot.metric == RETURN else f"-{plot.metric}"
        self._files[f"{file_name(name)}-{plot.axis}.{extension}"] = drawn[extension]
        return drawn["svg"]

    def _section(self, task: str) -> TaskSection:
        variants = self._variants
        references = [each for each in self._references if each.task == task]
        figures = {
            f"{task}: {plot.quantity} against {plot.axis_label(task)}".lower(): self._draw(
                plot, task, [task]
            )
            for plot in self._plots
        }
        scores = [tables.task_table(variants, references, task, at) for at in self._moments]
        scores += [info] if (info := tables.info_table(variants, task)).rows else []
        for run in (run for variant in variants for run in variant.runs_of(task)):
            if videos := sorted(run.folder.videos.glob("[0-9]*.mp4")):
                return TaskSection(task, figures, scores, run.name, videos[-1].read_bytes())
        return TaskSection(task, figures, scores, "", b"")


def _template() -> jinja2.Template:
    pages = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    pages.filters["base64"] = lambda data: base64.b64encode(data).decode()
    return pages.from_string(resources.files(__name__).joinpath("page.html").read_text("utf-8"))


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
