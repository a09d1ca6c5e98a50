"""Excel workbooks."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa

from gpuens.data.formats import FileOptions, check_size
from gpuens.data.formats.decimals import Decimals
from gpuens.data.formats.header import SAMPLE_ROWS, find_header
from gpuens.data.formats.text import Block, to_frame
from gpuens.data.names import find_column
from gpuens.notices import log, option

_BYTES_PER_CELL = 32  # about what a number takes in a worksheet's XML


def frames(path: Path, options: FileOptions) -> Iterator[pd.DataFrame]:
    """Yield the named worksheet, or the first visible one."""
    with zipfile.ZipFile(path) as archive:
        check_size(path, sum(part.file_size for part in archive.infolist()) // _BYTES_PER_CELL)
    skipped = options.skip_rows or 0
    with (
        warnings.catch_warnings(action="ignore"),  # about styles
        closing(openpyxl.load_workbook(path, read_only=True, data_only=True, keep_links=False)) as book,
    ):
        rows = _filled_cells(path, _sheet(path, book, options.sheet), options.decimal or ".")[skipped:]
    used = sorted(set().union(*rows))
    header = find_header(path, [[row.get(at, "") for at in used] for row in rows[:SAMPLE_ROWS]], skipped)
    numbers = np.arange(header.start, len(rows)) + skipped + 1
    columns = [pa.array([row.get(at, "") for row in rows[header.start :]], pa.string()) for at in used]
    if options.decimal:  # for numbers that were typed as text
        decimals = Decimals(path, options.decimal, "", [])
        columns = [decimals.with_points(*named, numbers) for named in zip(header.names, columns, strict=True)]
    yield to_frame(path, header, Block(columns, numbers), options, has_cells=lambda row: True)


def _sheet(path: Path, book: Any, name: str | None) -> Any:
    if name:
        return book[find_column(path, [page.title for page in book.worksheets], name, "sheet")]
    first, *others = [page.title for page in book.worksheets if page.sheet_state == "visible"]
    if others:
        log.warning(f"{path}: reading the sheet {first!r}. Choose {' or '.join(others)} with {option('sheet')}.")
    return book[first]


def _filled_cells(path: Path, sheet: Any, decimal: str) -> list[dict[int, str]]:
    """Return each row's filled cells by position. Empty rows count at the end only while the sheet has them."""
    sheet.reset_dimensions()  # or every row is padded to the sheet's farthest cell
    rows: list[dict[int, str]] = []
    width = 0
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        written = {at: _written(value, decimal) for at, value in enumerate(values) if value is not None}
        cells = {at: text for at, text in written.items() if text}
        if cells or (values and number == len(rows) + 1):
            width = max(width, max(cells, default=-1) + 1)
            check_size(path, number * width)
            rows += [{}] * (number - 1 - len(rows)) + [cells]
    return rows


def _written(value: object, decimal: str) -> str:
    return str(value).replace(".", decimal) if isinstance(value, float) else str(value).strip()
