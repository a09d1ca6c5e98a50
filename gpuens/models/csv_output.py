"""Writing predictions as CSV."""

from collections.abc import Iterable
from typing import BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from gpuens.tabulate import render

_FORMULA = r"\s*[=+\-@]|[\t\r]"
_NUMBER = r"[+-]?[\d.]+"


def write_csv(chunks: Iterable[pd.DataFrame], stream: BinaryIO) -> None:
    """Write pieces of a table as one CSV file, at full precision."""
    for number, chunk in enumerate(chunks):
        if not number:
            stream.write(f"{render(chunk.head(0), 'csv')}\n".encode())
        columns = [pa.array(part if part.dtype.kind in "biuf" else _as_text(part)) for _, part in chunk.items()]
        table = pa.Table.from_arrays(columns, list(map(str, range(len(columns)))))
        pyarrow.csv.write_csv(table, stream, pyarrow.csv.WriteOptions(include_header=False))


def _as_text(column: pd.Series) -> pd.Series:
    """Put ``'`` before text that a spreadsheet would run. An empty cell stays empty."""
    text = column.astype("string")
    runs = (text.str.match(_FORMULA) & ~text.str.fullmatch(_NUMBER)).fillna(False)
    return text.mask(runs, "'" + text).replace("", pd.NA)
