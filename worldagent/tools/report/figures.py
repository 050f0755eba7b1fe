"""Learning curves."""

import io
import textwrap
from typing import Any, Literal

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from worldagent.tools.report.reference import Reference
from worldagent.tools.report.runs import Run, Variant

Axis = Literal["env_steps", "minutes"]

AXIS_LABELS: dict[Axis, str] = {"env_steps": "Environment steps", "minutes": "Wall-clock minutes"}
_STYLE = {
    "text.parse_math": False,
    "font.size": 9,
    "pdf.fonttype": 42,
    "svg.hashsalt": "worldagent",
}
_DASHES = ("-", "-.", "--")
_MARKERS = "s^Dv<>PX*h"


def axis_label(task: str, axis: Axis, variants: list[Variant]) -> str:
    in_updates = [run.counts_updates for variant in variants for run in variant.runs_of(task)]
    if axis == "minutes" or not any(in_updates):
        return AXIS_LABELS[axis]
    return "Updates" if all(in_updates) else "Environment steps; updates if offline or searched"


def draw_curves(
    task: str, axis: Axis, variants: list[Variant], references: list[Reference], formats: set[str]
) -> dict[str, bytes]:
    """The figure's file in each format."""
    label = axis_label(task, axis, variants)
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(4.2, 2.7))
        axes = figure.add_subplot(title=task, xlabel=label, ylabel="Evaluation return")
        legend = {}
        for index, variant in enumerate(variants):
            if runs := [run for run in variant.runs_of(task) if len(run.returns)]:
                legend[variant.name] = _draw_variant(axes, runs, axis, index)
        if any(
            not run.finished and len(run.returns) for each in variants for run in each.runs_of(task)
        ):
            legend["unfinished run"] = Line2D([], [], color="black", marker="x", linestyle="")
        if axis == "env_steps":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        if label == AXIS_LABELS["env_steps"]:
            legend |= _draw_references(axes, references)
        axes.set_xlim(left=0)
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
        if legend:
            labels = [textwrap.fill(name, 34) for name in legend]
            placing: dict[str, Any] = {
                "loc": "upper center",
                "bbox_to_anchor": (0.5, -0.2),
                "ncols": 2,
            }
            axes.legend(legend.values(), labels, frameon=False, fontsize=8, **placing)
        return {name: _encode(figure, name) for name in formats}


def _draw_variant(axes: Axes, runs: list[Run], axis: Axis, index: int) -> Line2D:
    """Each seed thin, and their mean bold over the span that all of them cover."""
    colour = f"C{index % 10}"
    curves = [(run.steps if axis == "env_steps" else run.minutes, run.returns) for run in runs]
    for run, (x, y) in zip(runs, curves, strict=True):
        axes.plot(x, y, color=colour, linewidth=0.7, alpha=0.55, marker=".", markersize=5)
        if not run.finished:
            axes.plot(x[-1], y[-1], color=colour, marker="x")
    grid = np.unique(np.concatenate([x for x, _ in curves]))
    grid = grid[(grid >= max(x[0] for x, _ in curves)) & (grid <= min(x[-1] for x, _ in curves))]
    mean = np.mean([np.interp(grid, x, y) for x, y in curves], axis=0)
    dashes, marker = _DASHES[index // 10 % len(_DASHES)], "o" if len(grid) == 1 else ""
    return axes.plot(grid, mean, color=colour, linewidth=2, linestyle=dashes, marker=marker)[0]


def _draw_references(axes: Axes, references: list[Reference]) -> dict[str, Line2D]:
    """As far as the runs go, so that a long published curve does not squash them."""
    end = axes.get_xlim()[1]
    lines = {}
    for index, reference in enumerate(references):
        if points := [point for point in reference.returns.items() if point[0] <= end]:
            x, y = zip(*points, strict=True)
            marker, every = _MARKERS[index % len(_MARKERS)], max(1, len(x) // 6)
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
