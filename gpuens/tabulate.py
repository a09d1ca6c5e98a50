"""Result tables as text, CSV, JSON or LaTeX. Importing this module does not import pandas."""

from __future__ import annotations

import csv
import io
import json
import math
import re
import unicodedata
from collections.abc import Callable
from typing import TYPE_CHECKING

from gpuens.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

FORMATS = ("text", "csv", "json", "latex")

Cell = str | int | float | bool | None

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",  # after a row's closing \\, LaTeX reads [ and * as its arguments
        "*": "{*}",
        "≥": r"$\geq$",
        "≤": r"$\leq$",
        "−": "$-$",
    }
)


def render(frame: pd.DataFrame, format: str = "text", digits: int = 4) -> str:
    """Return a table in one of `FORMATS`, without a final newline.

    Named index levels become leading columns; unnamed ones are dropped. Text and LaTeX show floats with `digits`
    decimals; CSV and JSON (a list with one object per row) keep full precision. A missing value is empty, or null.
    Text stays text: it is escaped for LaTeX, and in CSV gets a leading ``'`` where a spreadsheet would run it.
    """
    if format not in FORMATS:
        raise InputError(f"There is no format {format!r}. Choose from {', '.join(FORMATS)}.")
    if levels := [name for name in frame.index.names if name is not None]:
        frame = frame.reset_index(levels, allow_duplicates=True)
    header = [str(name) for name in frame.columns]
    values = frame.astype(object).where(frame.notna(), None).to_numpy()
    rows = [[_plain(value) for value in row] for row in values]
    if format == "csv":
        return _csv(header, rows)
    if format == "json":
        return _json(header, rows)
    return _text(header, rows, digits) if format == "text" else _latex(header, rows, digits)


def _plain(value: object) -> Cell:
    value = value.item() if hasattr(value, "item") else value
    return value if value is None or isinstance(value, str | int | float) else str(value)


def _csv(header: list[str], rows: list[list[Cell]]) -> str:
    def line(row: list[str] | list[Cell]) -> str:
        out = io.StringIO()
        csv.writer(out).writerow(f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row)
        return out.getvalue().removesuffix("\r\n")

    return "\n".join([line(header), *map(line, rows)])


def _json(header: list[str], rows: list[list[Cell]]) -> str:
    def legal(cell: Cell) -> Cell:
        return str(cell) if isinstance(cell, float) and math.isinf(cell) else cell

    return json.dumps([dict(zip(header, map(legal, row), strict=True)) for row in rows], indent=2, ensure_ascii=False)


def _text(header: list[str], rows: list[list[Cell]], digits: int) -> str:
    head, *body = _aligned(header, rows, digits, str)
    rule = ["-" * _width(cell) for cell in head]
    return "\n".join("  ".join(line).rstrip() for line in (head, rule, *body))


def _latex(header: list[str], rows: list[list[Cell]], digits: int) -> str:
    cells = _aligned(header, rows, digits, lambda text: text.translate(_LATEX))
    head, *body = (" & ".join(line) + r" \\" for line in cells)
    sides = "".join("r" if _is_numeric(rows, j) else "l" for j in range(len(header)))
    return "\n".join(
        [rf"\begin{{tabular}}{{{sides}}}", r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
    )


def _aligned(header: list[str], rows: list[list[Cell]], digits: int, escape: Callable[[str], str]) -> list[list[str]]:
    """Return the header and rows as padded strings: numbers to the right, text to the left."""

    def show(cell: Cell) -> str:
        if isinstance(cell, float):
            return f"{cell:z.{digits}f}"
        return "" if cell is None else escape(_CONTROL.sub(" ", str(cell)))

    lines = [[show(cell) for cell in line] for line in (list[Cell](header), *rows)]
    for j in range(len(header)):
        width, right = max(_width(line[j]) for line in lines), _is_numeric(rows, j)
        for line in lines:
            padding = " " * (width - _width(line[j]))
            line[j] = padding + line[j] if right else line[j] + padding
    return lines


def _is_numeric(rows: list[list[Cell]], column: int) -> bool:
    return not any(isinstance(row[column], str | bool) for row in rows)


def _width(text: str) -> int:
    """Count terminal cells: two for an East Asian character, none for a combining accent."""
    return sum(0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)
