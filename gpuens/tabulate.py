"""Result tables as text, CSV, JSON or LaTeX. Importing this module does not import pandas."""

from __future__ import annotations

import csv
import io
import json
import math
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from gpuens import latex
from gpuens.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

FORMATS = ("text", "csv", "json", "latex")

Cell = str | int | float | bool | None

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


@dataclass(frozen=True)
class Style:
    """How a column appears in LaTeX.

    Attributes
    ----------
    heading : str, optional
        In place of the column's name.
    digits : int, optional
        In place of the table's.
    best : {"max", "min", "row"}, optional
        Set the column's highest or lowest value in bold, or in each row the highest of all the "row" columns.
    """

    heading: str | None = None
    digits: int | None = None
    best: Literal["max", "min", "row"] | None = None


def render(
    frame: pd.DataFrame, format: str = "text", digits: int = 4, styles: Mapping[str, Style] | None = None
) -> str:
    """Return a table in one of `FORMATS`, without a final newline.

    Named index levels become leading columns; unnamed ones are dropped. Text and LaTeX show floats with `digits`
    decimals; CSV and JSON (a list with one object per row) keep full precision. A missing value is empty, or null.
    Text stays text: it is escaped for LaTeX, and in CSV gets a leading ``'`` where a spreadsheet would run it.

    LaTeX follows the columns' `styles`. It moves ``X_low`` and ``X_high``, or ``X_std``, into the cell of ``X``, and
    ``low`` and ``high`` into the cell before them.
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
    return _text(header, rows, digits) if format == "text" else _latex(header, rows, digits, styles or {})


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
    lines = [[_shown(cell, digits) for cell in line] for line in (list[Cell](header), *rows)]
    for j in range(len(header)):
        width, right = max(_width(line[j]) for line in lines), _is_numeric(rows, j)
        for line in lines:
            padding = " " * (width - _width(line[j]))
            line[j] = padding + line[j] if right else line[j] + padding
    lines.insert(1, ["-" * _width(cell) for cell in lines[0]])
    return "\n".join("  ".join(line).rstrip() for line in lines)


def _latex(header: list[str], rows: list[list[Cell]], digits: int, styles: Mapping[str, Style]) -> str:
    margins = {j: _margin_columns(header, j) if _is_numeric(rows, j) else [] for j in range(len(header))}
    merged = {j for columns in margins.values() for j in columns}
    shown = {j: styles.get(name, Style()) for j, name in enumerate(header) if j not in merged}
    places = {j: digits if style.digits is None else style.digits for j, style in shown.items()}
    best = _best_cells(rows, shown, places)

    def entry(i: int, j: int) -> latex.Entry:
        ends = [_shown(rows[i][k], places[j]) for k in margins[j] if rows[i][k] is not None]
        margin = "[{}, {}]".format(*ends) if len(ends) == 2 else f"± {ends[0]}" if ends else ""
        return latex.Entry(_shown(rows[i][j], places[j]), margin, (i, j) in best)

    return latex.table(
        [_shown(style.heading or header[j], digits) for j, style in shown.items()],
        [[entry(i, j) for j in shown] for i in range(len(rows))],
        [_is_numeric(rows, j) for j in shown],
    )


def _margin_columns(header: list[str], j: int) -> list[int]:
    """Return the positions of the columns that hold the interval or the spread of column `j`."""
    if header[j + 1 : j + 3] == ["low", "high"]:
        return [j + 1, j + 2]
    for endings in (("_low", "_high"), ("_std",)):
        if all(header[j] + ending in header for ending in endings):
            return [header.index(header[j] + ending) for ending in endings]
    return []


def _best_cells(rows: list[list[Cell]], styles: dict[int, Style], places: dict[int, int]) -> set[tuple[int, int]]:
    """Return the row and column of each best value. Values that print alike are equally good."""
    rivals: dict[tuple[str, int], dict[tuple[int, int], float]] = {}
    for i, row in enumerate(rows):
        for j, style in styles.items():
            if style.best and isinstance(value := row[j], int | float):
                among = ("row", i) if style.best == "row" else ("column", j)
                rivals.setdefault(among, {})[i, j] = round(-value if style.best == "min" else value, places[j])
    best: set[tuple[int, int]] = set()
    for values in rivals.values():
        top = max(values.values())
        if min(values.values()) < top:
            best.update(cell for cell, value in values.items() if value == top)
    return best


def _shown(cell: Cell, digits: int) -> str:
    if isinstance(cell, float):
        return f"{cell:z.{digits}f}"
    return "" if cell is None else _CONTROL.sub(" ", str(cell))


def _is_numeric(rows: list[list[Cell]], column: int) -> bool:
    return not any(isinstance(row[column], str | bool) for row in rows)


def _width(text: str) -> int:
    """Count terminal cells: two for an East Asian character, none for a combining accent."""
    return sum(0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)
