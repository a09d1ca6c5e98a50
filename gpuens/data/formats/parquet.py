"""Parquet."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import pyarrow.parquet

from gpuens.data.formats import CHUNK_CELLS


def frames(path: Path, sheet: str | None) -> Iterator[pd.DataFrame]:
    """Yield batches of rows. A saved pandas index is no column."""
    with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
        done = 0
        for batch in file.iter_batches(max(1, CHUNK_CELLS // max(1, file.metadata.num_columns))):
            yield batch.to_pandas().set_axis(pd.RangeIndex(done + 1, done + 1 + len(batch)))
            done += len(batch)
