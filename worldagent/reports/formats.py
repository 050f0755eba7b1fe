"""Tables as HTML, CSV and LaTeX. In each, a user's text stays text."""

import csv
import io
import re
from html import escape

from worldagent.reports.tables import Cell, Table

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "†": r"\dag{}"}
_LATEX |= {symbol: "\\" + symbol for symbol in "&%$#_{}"}


def to_html(table: Table) -> str:
    caption = f'<p class="caption">{escape(table.full_caption)}</p>'
    if not table.rows:
        return caption
    head = "".join(f"<th>{escape(name)}</th>" for name in table.header)
    body = "".join(
        f"<tr>{''.join(f'<td>{escape(str(cell))}</td>' for cell in row)}</tr>" for row in table.rows
    )
    grid = f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
    return f'{caption}<div class="scroll">{grid}</div>'


def to_csv(table: Table) -> str:
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(table.header)
    writer.writerows(map(_defuse, row) for row in table.rows)
    return output.getvalue()


def _defuse(cell: Cell) -> Cell:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+@-]|[\t\r]", cell) else cell


def to_latex(table: Table) -> str:
    """Needs the booktabs package."""
    # The braces keep a row's leading [ or * from being read as part of the \\ before it.
    header, *rows = (
        "{}" + " & ".join(map(_latex, row)) + r" \\" for row in [table.header, *table.rows]
    )
    lines = [r"\begin{table}", r"\centering", rf"\caption{{{_latex(table.full_caption)}}}"]
    lines += [
        rf"\begin{{tabular}}{{{'l' * len(table.header)}}}",
        r"\toprule",
        header,
        r"\midrule",
        *rows,
    ]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""])


def _latex(cell: Cell) -> str:
    return "".join(_LATEX.get(symbol, symbol) for symbol in str(cell))
