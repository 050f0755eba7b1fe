"""Published results, from a CSV file as a program or a spreadsheet saves it."""

import io
import re
import unicodedata
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from worldagent.errors import UserError
from worldagent.files import read_text

MAX_BYTES = 16 * 1024 * 1024
REQUIRED = ("method", "domain", "task", "env_steps", "mean_return")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*")

Row = tuple[int, dict[str, str]]  # the line's number, and its cells by column


class Reference(NamedTuple):
    method: str
    observation: str  # empty where the file does not say
    task: str
    returns: dict[int, float]  # by env_steps
    source: str


def task_key(task: str) -> str:
    """The same for `ball_in_cup-catch` and `Ball In Cup, Catch`."""
    return "".join(filter(str.isalnum, task.casefold()))


def read_references(path: Path) -> list[Reference]:
    rows = _rows(read_text(path, MAX_BYTES), path)
    if not rows:
        raise UserError(f"{path} has no rows below its header")
    decimal_mark = _decimal_mark([row["mean_return"] for _, row in rows])
    curves: dict[tuple[str, str, str], dict[int, float]] = defaultdict(dict)
    sources: dict[tuple[str, str, str], dict[str, None]] = defaultdict(dict)
    spellings: dict[str, str] = {}
    for line, row in rows:
        try:
            if not (row["method"] and row["task"]):
                raise ValueError("method or task is empty")
            env_steps, value = (
                _env_steps(row["env_steps"]),
                _number(row["mean_return"], decimal_mark),
            )
            task = "-".join(filter(None, (row["domain"], row["task"])))
            task = spellings.setdefault(task_key(task), task)
            key = (row["method"], row.get("observation", "").lower(), task)
            if curves[key].setdefault(env_steps, value) != value:
                raise ValueError(
                    f"{row['method']} has another return at {env_steps} steps of {task}"
                )
        except ValueError as error:
            raise UserError(f"{path}, line {line}: {error}") from None
        sources[key][row.get("source", "")] = None
    return [
        Reference(*key, dict(sorted(returns.items())), "; ".join(filter(None, sources[key])))
        for key, returns in sorted(curves.items())
    ]


def _rows(text: str, path: Path) -> list[Row]:
    """The delimiter is the one that reveals the header; lines above the header are titles."""
    for delimiter in filter(text.__contains__, ",;\t|"):
        lines = enumerate(_cells(text, delimiter, path), start=1)
        names = (_column_names(cells) for _, cells in lines)
        if header := next((each for each in names if set(REQUIRED) <= set(each)), None):
            while not header[-1]:
                header.pop()
            return [
                _row(line, cells, header, path)
                for line, cells in lines
                if _holds_data(cells, header)
            ]
    raise UserError(f"{path} has no header with the columns {', '.join(REQUIRED)}")


def _cells(text: str, delimiter: str, path: Path) -> list[list[str]]:
    """As text, so that each column's own numbers can say what its marks mean."""
    lines = text.splitlines()
    width = 2 * max(line.count(delimiter) for line in lines) + 1  # A quoted cell may wrap its row.
    if width * len(lines) > MAX_BYTES:
        raise UserError(f"{path} would have more than {MAX_BYTES:,} cells")
    try:
        table = pd.read_csv(
            io.StringIO(delimiter * (width - 1) + "\n" + text, newline=None),
            sep=delimiter,
            header=None,
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError:
        raise UserError(
            f"{path} has a quote that is not closed, or a row that wraps too often"
        ) from None
    return [list(map(_clean, row)) for row in table[1:].itertuples(index=False)]


def _holds_data(cells: list[str], header: list[str]) -> bool:
    return (
        any(cells)
        and not cells[0].startswith("#")
        and _column_names(cells)[: len(header)] != header
    )


def _row(line: int, cells: list[str], header: list[str], path: Path) -> Row:
    if any(cells[len(header) :]):
        raise UserError(
            f"{path}, line {line}: more cells than columns; quote cells that hold the delimiter"
        )
    if repeated := [name for name in REQUIRED if header.count(name) > 1]:
        raise UserError(f"{path} has the column {repeated[0]} twice")
    return line, dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))


def _column_names(cells: list[str]) -> list[str]:
    return [re.sub(r"[ -]", "_", _clean(cell).lower()) for cell in cells]


def _clean(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).strip(" \t\ufeff\u200b\x1a")


def _digits(text: str) -> str:
    return re.sub(r"[ '\u2019]", "", text).replace("\u2212", "-")


def _decimal_mark(cells: list[str]) -> str | None:
    """The mark that the column's unambiguous numbers agree on."""
    clear = (cell for cell in map(_digits, cells) if not _GROUPED.fullmatch(cell))
    marks = {found[-1] for cell in clear if (found := re.findall("[.,]", cell))}
    return marks.pop() if len(marks) == 1 else None


def _number(text: str, decimal_mark: str | None) -> float:
    digits = _digits(text)
    if grouped := _GROUPED.fullmatch(digits):
        if decimal_mark is None:
            raise ValueError(
                f"{text!r} may hold a decimal or a thousands mark; write it with one decimal"
            )
        digits = digits if grouped[1] == decimal_mark else digits.replace(grouped[1], "")
    digits = re.sub(r"[.,](?=\d{3}[.,])", "", digits).replace(",", ".")
    if not re.fullmatch(r"[+-]?(\d{1,18}\.?\d*|\.\d+)([eE][+-]?\d{1,2})?", digits):
        raise ValueError(f"{text!r} is not a number")
    return float(digits)


def _env_steps(text: str) -> int:
    """Steps are whole, so in `100.000` the mark groups thousands."""
    value = _number(text, decimal_mark="")
    if value < 0 or not value.is_integer():
        raise ValueError(f"env_steps is {text!r}, not a whole number")
    return int(value)
