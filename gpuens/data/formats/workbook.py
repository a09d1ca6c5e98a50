"""Excel workbooks."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from gpuens.data.cells import text_frame, with_empty_rows
from gpuens.data.formats.header import SAMPLE_ROWS, find_header
from gpuens.data.names import find_column
from gpuens.notices import log


def frames(path: Path, sheet: str | None, empty_rows: bool = False) -> Iterator[pd.DataFrame]:
    """Yield the named worksheet, or the first visible one."""
    with warnings.catch_warnings(action="ignore"), pd.ExcelFile(path, engine="openpyxl") as book:  # about styles
        titles = [page.title for page in book.book.worksheets if sheet or page.sheet_state == "visible"]
        title = find_column(path, titles, sheet, "sheet") if sheet else titles[0]
        if len(titles) > 1 and not sheet:
            log.warning(f"{path}: reading the sheet {title!r}. Choose {' or '.join(titles[1:])} with --sheet.")
        cells = book.parse(title, header=None, dtype=object, na_filter=False)
    cells = cells.map(lambda cell: "" if pd.isna(cell) else str(cell).strip())  # NaN is an error such as #DIV/0!
    names, start = find_header(path, cells.head(SAMPLE_ROWS).to_numpy().tolist())
    columns = [pa.array(column, pa.string()) for column in cells.to_numpy()[start:].T]
    whole = [text_frame(names, columns, np.arange(start, len(cells)) + 1)]
    yield from with_empty_rows(path, whole, start, lambda row: True) if empty_rows else whole
