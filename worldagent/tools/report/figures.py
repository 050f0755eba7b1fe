"""Learning curves."""

import io
import math
import textwrap
from typing import Any, Literal, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from worldagent.tools.report.reference import Reference
from worldagent.tools.report.runs import RETURN, Curve, Run
from worldagent.tools.report.statistics import MIN_SEEDS, band
from worldagent.tools.report.variants import Variant

Axis = Literal["env_steps", "minutes"]

AXIS_LABELS: dict[Axis, str] = {"env_steps": "Environment steps", "minutes": "Wall-clock minutes"}
_STYLE = {
    "text.parse_math": False,
    "font.size": 9,
    "pdf.fonttype": 42,
    "svg.hashsalt": "worldagent",
}
PAGE_WIDTH = 6.75  # inches of text in a paper
_DASHES = ("-", "-.", "--")
_MARKERS = "s^Dv<>PX*h"


class Plot(NamedTuple):
    """One metric against one axis, for any of the tasks."""

    metric: str
    axis: Axis
    variants: list[Variant]
    references: list[Reference]
    baseline: Variant | None

    @property
    def quantity(self) -> str:
        return "Evaluation return" if self.metric == RETURN else self.metric

    def axis_label(self, task: str) -> str:
        in_updates = [run.counts_updates for each in self.variants for run in each.runs_of(task)]
        if self.axis == "minutes" or not any(in_updates):
            return AXIS_LABELS[self.axis]
        return "Updates" if all(in_updates) else "Environment steps; updates if offline or searched"

    def draw(self, tasks: list[str], formats: set[str]) -> dict[str, bytes]:
        """A panel for each task, over one legend. Gives the figure's file in each format."""
        columns = 2 if len(tasks) == 4 else min(len(tasks), 3)
        rows = math.ceil(len(tasks) / columns)
        size = (4.2, 2.7) if len(tasks) == 1 else (PAGE_WIDTH, 2.1 * rows)
        with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
            figure, legend = Figure(figsize=size, layout="constrained"), dict[str, Line2D]()
            for index, task in enumerate(tasks):
                axes = figure.add_subplot(rows, columns, index + 1, title=task)
                axes.set(xlabel=self.axis_label(task), ylabel=self.quantity * (not index % columns))
                legend |= self._panel(axes, task)
            if legend:
                labels = [textwrap.fill(name, 34) for name in legend]
                placing: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 0)}
                placing["ncols"] = 2 if len(tasks) == 1 else 4
                figure.legend(legend.values(), labels, frameon=False, fontsize=8, **placing)
            return {name: _encode(figure, name) for name in formats}

    def _panel(self, axes: Axes, task: str) -> dict[str, Line2D]:
        legend, marks = {}, {}
        for index, variant in enumerate(self.variants):
            runs = [run for run in variant.runs_of(task) if len(run.curves[self.metric].values)]
            colour = "0.2" if variant is self.baseline else f"C{index % 10}"
            if runs:
                dashes = _DASHES[index // 10 % len(_DASHES)]
                legend[variant.name] = self._draw_variant(axes, runs, colour, dashes)
            if not all(run.finished for run in runs):
                marks["unfinished run"] = Line2D([], [], color="black", marker="x", linestyle="")
            for place in {place for run in runs for place in self._x(run.changes)}:
                axes.axvline(place, color=colour, linestyle=":", linewidth=1)
                marks["settings changed"] = Line2D([], [], color="black", linestyle=":")
        if self.axis == "env_steps":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        if self.metric == RETURN and self.axis_label(task) == AXIS_LABELS["env_steps"]:
            marks |= _draw_references(axes, self.references, task)
        axes.set_xlim(left=0)
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
        return legend | marks

    def _x(self, curve: Curve) -> np.ndarray:
        return curve.steps if self.axis == "env_steps" else curve.minutes

    def _draw_variant(self, axes: Axes, runs: list[Run], colour: str, dashes: str) -> Line2D:
        """The mean over the span that all seeds cover, with its interval or else each seed."""
        curves = [
            (self._x(run.curves[self.metric]), run.curves[self.metric].values) for run in runs
        ]
        grid = np.unique(np.concatenate([x for x, _ in curves]))
        grid = grid[
            (grid >= max(x[0] for x, _ in curves)) & (grid <= min(x[-1] for x, _ in curves))
        ]
        values = np.array([np.interp(grid, x, y) for x, y in curves])
        if has_band := len(runs) >= MIN_SEEDS and len(grid) > 1:
            axes.fill_between(grid, *band(values), color=colour, alpha=0.2, linewidth=0)
        for run, (x, y) in zip(runs, curves, strict=True):
            if not (has_band and all(each.finished for each in runs)):
                marker = "." if len(x) < 50 else ""
                axes.plot(
                    x, y, color=colour, linewidth=0.7, alpha=0.55, marker=marker, markersize=5
                )
            if not run.finished:
                axes.plot(x[-1], y[-1], color=colour, marker="x")
        style: dict[str, Any] = {"linestyle": dashes, "marker": "o" if len(grid) == 1 else ""}
        return axes.plot(grid, values.mean(0), color=colour, linewidth=1.6, **style)[0]


def _draw_references(axes: Axes, references: list[Reference], task: str) -> dict[str, Line2D]:
    """As far as the runs go, so that a long published curve does not squash them."""
    end = axes.get_xlim()[1]
    lines, markers = {}, list(dict.fromkeys(each.method for each in references))
    for reference in (each for each in references if each.task == task):
        if points := [point for point in reference.returns.items() if point[0] <= end]:
            x, y = zip(*points, strict=True)
            marker, every = (
                _MARKERS[markers.index(reference.method) % len(_MARKERS)],
                max(1, len(x) // 6),
            )
            style = {"color": "0.45", "linestyle": ":", "linewidth": 1, "markerfacecolor": "white"}
            lines[f"{reference.method} (published)"] = axes.plot(
                x,
                y,
                marker=marker,
                markersize=4,
                markevery=every,
                **style,  # type: ignore[arg-type]
            )[0]
    return lines


def _encode(figure: Figure, file_format: str) -> bytes:
    buffer = io.BytesIO()
    undated = {"Date" if file_format == "svg" else "CreationDate": None}
    figure.savefig(buffer, format=file_format, bbox_inches="tight", metadata=undated)
    return buffer.getvalue()
