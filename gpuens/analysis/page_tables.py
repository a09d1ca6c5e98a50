"""The tables of the report, cell by cell. Each has one row of headings, so that a copy pastes as it looks."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd


class Column(NamedTuple):
    """How to show one key of records. The keys ``KEY_low``, ``KEY_high``, ``KEY_link`` and ``KEY_title`` add to it.

    Attributes
    ----------
    style : str
        The format of its numbers; empty for text.
    best : str
        ``max`` or ``min``, if LaTeX should set that value in bold.
    meaning : str
        Explains the heading.
    """

    key: str
    heading: str
    style: str = ""
    best: str = ""
    meaning: str = ""


class Cell(NamedTuple):
    """What a cell shows, and the numbers behind it. `more` is the hidden rest of a long list."""

    text: str = ""
    value: float | None = None
    interval: str = ""
    bounds: tuple[float, float] | None = None
    link: str = ""
    title: str = ""
    more: str = ""


@dataclass(frozen=True)
class Table:
    """Rows of cells under their columns. `name` is that of its downloads."""

    name: str
    columns: list[Column]
    rows: list[list[Cell]]


_ITEMS_SHOWN = 3


def table(name: str, columns: Sequence[Column], records: Iterable[Mapping[str, Any]]) -> Table:
    """Lay out records, without the columns that would be empty."""
    rows = [[_cell(column, record) for column in columns] for record in records]
    filled = [j for j in range(len(columns)) if any(row[j].text for row in rows)]
    return Table(name, [columns[j] for j in filled], [[row[j] for j in filled] for row in rows])


def _cell(column: Column, record: Mapping[str, Any]) -> Cell:
    key, style = column.key, column.style
    value = record.get(key)
    if isinstance(value, list):
        shown = _ITEMS_SHOWN if len(value) > _ITEMS_SHOWN + 1 else len(value)
        return Cell(", ".join(value[:shown]), more=", ".join(value[shown:]))
    if value is None or pd.isna(value):
        return Cell()
    if not style:
        return Cell(str(value), link=record.get(f"{key}_link", ""), title=record.get(f"{key}_title", ""))
    low, high = record.get(f"{key}_low"), record.get(f"{key}_high")
    if low is None or high is None or pd.isna(low):
        return Cell(format(value, style), value)
    return Cell(format(value, style), value, f"[{low:{style}}, {high:{style}}]", (low, high))
