"""Parquet."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import pyarrow.parquet

from gpuens.data.formats import CHUNK_CELLS, FileOptions, check_size


def frames(path: Path, options: FileOptions) -> Iterator[pd.DataFrame]:
    """Yield batches of rows. A saved pandas index is a column only if it holds dates."""
    with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
        if not options.streaming:
            check_size(path, file.metadata.num_rows * file.metadata.num_columns)
        done = 0
        for batch in file.iter_batches(max(1, CHUNK_CELLS // max(1, file.metadata.num_columns))):
            frame = batch.to_pandas()
            if isinstance(frame.index, pd.DatetimeIndex) and (frame.index.name or "time") not in frame:
                frame = frame.reset_index(names=frame.index.name or "time")
            yield frame.set_axis(pd.RangeIndex(done + 1, done + 1 + len(batch)))
            done += len(batch)
