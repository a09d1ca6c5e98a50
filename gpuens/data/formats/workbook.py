"""Excel workbooks."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from gpuens.data.cells import without_blank_rows
from gpuens.data.formats.header import SAMPLE_ROWS, find_header
from gpuens.data.names import find_column
from gpuens.notices import log


def frames(path: Path, sheet: str | None) -> Iterator[pd.DataFrame]:
    """Yield the named worksheet, or the first visible one."""
    with warnings.catch_warnings(action="ignore"), pd.ExcelFile(path, engine="openpyxl") as book:  # about styles
        titles = [page.title for page in book.book.worksheets if sheet or page.sheet_state == "visible"]
        title = find_column(path, titles, sheet, "sheet") if sheet else titles[0]
        if len(titles) > 1 and not sheet:
            log.warning(f"{path}: reading the sheet {title!r}. Choose {' or '.join(titles[1:])} with --sheet.")
        cells = book.parse(title, header=None, dtype=object, na_filter=False)
    cells.index += 1
    sample = [[str(cell).strip() for cell in row] for row in cells.head(SAMPLE_ROWS).to_numpy()]
    names, start = find_header(path, sample)
    yield without_blank_rows(cells.iloc[start:].set_axis(names, axis=1))
