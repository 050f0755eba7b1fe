"""Compare runs on one HTML page, with CSV, LaTeX and figures beside it."""

import argparse
from pathlib import Path

from worldagent.cli.parser import at_least
from worldagent.errors import UserError, notify


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "folders",
        nargs="+",
        type=Path,
        metavar="DIR",
        help="Run folders, or folders that hold them.",
    )
    add("--out", type=Path, required=True, metavar="FILE.html", help="The page.")
    add(
        "--at",
        nargs="+",
        type=at_least(1),
        default=[],
        metavar="STEPS",
        help="Add tables at these env steps.",
    )
    add("--reference", type=Path, metavar="FILE.csv", help="Published results to overlay.")
    add(
        "--figures",
        choices=("svg", "pdf"),
        default="svg",
        help="Format of the figure files. Default: svg.",
    )


def run(args: argparse.Namespace) -> None:
    from worldagent.reports.reference import read_references
    from worldagent.reports.report import Report
    from worldagent.reports.runs import read_runs

    if args.out.suffix.lower() not in (".html", ".htm") or args.out.is_dir():
        raise UserError(f"--out must name a file that ends in .html, not {args.out}")
    references = read_references(args.reference) if args.reference else []
    notes: list[str] = []
    report = Report(read_runs(args.folders, notes), references, args.at, args.figures, notes)
    folder = report.write(args.out)
    for note in report.notes:
        notify(note)
    print(f"Wrote {args.out}, and its tables and figures in {folder}")
