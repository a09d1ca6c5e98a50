"""CSV and TSV, as people save them: any usual separator, decimal commas, blank rows, title lines."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gpuens.data.cells import text_frame, with_empty_rows
from gpuens.data.formats.header import SAMPLE_ROWS, find_header
from gpuens.errors import InputError

_SEPARATORS = "\t;|, "  # of two that fit equally well, the earlier one wins
_BLOCK_BYTES = 2 << 20  # also the longest row
_DECIMAL_COMMA = r"^\s*([+-]?\d*),(\d+(?:[eE][+-]?\d+)?)\s*$"
_THOUSANDS = r"^\s*[+-]?[1-9]\d{0,2}[%s]\d{3}\s*$"
_HUNDREDS = r"^\s*[+-]?[1-9]\d\d\s*$"


def frames(path: Path, sheet: str | None, empty_rows: bool = False) -> Iterator[pd.DataFrame]:
    """Yield blocks of rows, with decimal commas turned into points."""
    with _text(path) as text:
        lines = list(islice(iter(lambda: text.readline(_BLOCK_BYTES), ""), SAMPLE_ROWS))
    separator = max(_SEPARATORS, key=lambda candidate: _fit(lines, candidate))
    if not _fit(lines, separator):
        separator = ","
    reader = csv.reader(lines, delimiter=separator)
    rows, ends = [], [0]
    for row in reader:
        rows.append([cell.strip().strip('"') for cell in row])
        ends.append(reader.line_num)
    names, start = find_header(path, rows)
    if start == len(rows) < SAMPLE_ROWS:
        return
    blocks = _converted(path, separator, names, ends[start], [cell for row in rows[start:] for cell in row])
    if not empty_rows:
        yield from blocks
        return
    with _text(path) as text:  # Arrow reads a blank line as it does ",,,", so they are told apart here, on demand
        records = enumerate(csv.reader(islice(text, ends[start], None), delimiter=separator), ends[start] + 1)

        def has_cells(wanted: int) -> bool:
            row = next((row for number, row in records if number == wanted), [])
            return len(row) > 1 or row == [""]

        yield from with_empty_rows(path, blocks, ends[start], has_cells)


def _converted(path: Path, separator: str, names: list[str], skip: int, cells: list[str]) -> Iterator[pd.DataFrame]:
    """Yield the rows after the first `skip` lines. `cells` is a sample that shows how numbers are written."""
    commas = [cell for cell in cells if "," in cell and re.match(_DECIMAL_COMMA, cell)]
    european = separator == ";" and not any(re.fullmatch(r"[+-]?\d*\.(\d\d?|\d{4,})", cell) for cell in cells)
    commas_seen = any(european or not re.match(_THOUSANDS % ",", cell) for cell in commas)
    points = [_PointedColumn(path, name) for name in names]

    for block, numbers in _blocks(path, separator, len(names), skip):
        columns = block.columns
        if commas_seen:
            for name, column in zip(names, columns, strict=True):
                if (at := pc.index(pc.match_substring_regex(column, _THOUSANDS % "."), True).as_py()) >= 0:
                    raise InputError(
                        f"{path}, row {numbers[at]}, column {name!r}: {column[at].as_py()!r} is ambiguous in a file "
                        "with decimal commas. Save the numbers without thousands separators."
                    )
        elif european:
            for pointed, column in zip(points, columns, strict=True):
                pointed.check(column, numbers)
        if commas_seen or european:
            columns = [pc.replace_substring_regex(column, _DECIMAL_COMMA, r"\1.\2") for column in columns]
        yield text_frame(names, columns, numbers)


class _PointedColumn:
    """Refuses 1.012 beside 986 in a column of a semicolon file, unless another value shows the point is decimal."""

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path, name
        self.decimal = self.hundreds = False
        self.first: tuple[int, str] | None = None

    def check(self, column: pa.Array, rows: np.ndarray) -> None:
        if self.decimal:
            return
        pointed = pc.indices_nonzero(pc.match_substring(column, ".")).to_numpy()
        if len(pointed):
            self.decimal = not pc.all(pc.match_substring_regex(column.take(pointed), _THOUSANDS % ".")).as_py()
            self.first = self.first or (rows[pointed[0]], column[pointed[0]].as_py())
        self.hundreds = self.hundreds or pc.any(pc.match_substring_regex(column, _HUNDREDS)).as_py()
        if self.first and self.hundreds and not self.decimal:
            raise InputError(
                f"{self.path}, row {self.first[0]}, column {self.name!r}: {self.first[1]!r} seems to have a thousands "
                "separator, as the column also has three-digit numbers. Save the file without thousands separators."
            )


def _open(path: Path) -> pa.NativeFile:
    return pa.input_stream(path, compression="gzip" if path.suffix.lower() == ".gz" else None)


def _text(path: Path) -> io.TextIOWrapper:
    return io.TextIOWrapper(_open(path), encoding="utf-8-sig", newline="")


def _fit(lines: list[str], separator: str) -> int:
    """Count the lines that `separator` cuts into the commonest number of cells, if that is more than one."""
    widths = Counter(len(row) for row in csv.reader(lines, delimiter=separator) if "".join(row).strip())
    width, count = max(widths.items(), key=lambda item: item[::-1], default=(1, 0))
    return count if width > 1 and (separator != " " or count == widths.total()) else 0


def _blocks(path: Path, separator: str, width: int, skip: int) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
    """Yield the rows after the first `skip` lines, with their numbers."""
    blank: list[int] = []
    ragged: list[pyarrow.csv.InvalidRow] = []

    def judge(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(separator + " \t\x1a"):
            ragged.append(row)
            return "error"
        blank.append(row.number)
        return "skip"

    names = [str(column) for column in range(width)]
    done = skip
    try:
        for block in pyarrow.csv.open_csv(
            _open(path),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=_BLOCK_BYTES, skip_rows=skip, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=judge
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        ):
            numbers = np.setdiff1d(np.arange(done + 1, done + 1 + len(block) + len(blank)), blank)[: len(block)]
            done = numbers.max(initial=done)
            blank[:] = [number for number in blank if number > done]
            yield block, numbers
    except pa.ArrowInvalid:
        if ragged:
            row = ragged[0]
            raise InputError(
                f"{path}, row {row.number}: expected {width} cells separated by {separator!r}, "
                f"but found {row.actual_columns} in {row.text[:60]!r}."
            ) from None
        raise
