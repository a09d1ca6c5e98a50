"""Reading rows for a fitted model, a piece at a time: one row out for each row in."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gpuens.data import cells, formats
from gpuens.data.formats import FileOptions
from gpuens.data.frames import ColumnError, is_file, matched, raw_frames, with_layout
from gpuens.data.names import key
from gpuens.errors import InputError

__all__ = ["Chunk", "ColumnError", "read_chunks"]


@dataclass(frozen=True, eq=False)
class Chunk:
    """Some consecutive rows.

    Attributes
    ----------
    features : DataFrame
        Typed like `Table.features`.
    unreadable : bool ndarray of the shape of `features`
        The cells that should have held a number and held something else. They are NaN in `features`.
    carried : DataFrame
        Those of the columns to carry that the input has, as they were written.
    """

    features: pd.DataFrame
    unreadable: np.ndarray
    carried: pd.DataFrame


def read_chunks(
    data: Any,
    columns: Sequence[str],
    text_columns: Collection[str] = (),
    layouts: Sequence[list[str]] = (),
    *,
    carry: Sequence[str] = (),
    strict: bool = False,
    **file_options: Any,
) -> Iterator[Chunk]:
    """Yield the named columns of a file, DataFrame or array, in row order. Other columns are ignored.

    Text and Parquet files are read in bounded memory.

    Parameters
    ----------
    layouts : list of list of str
        Columns without names, such as an array's, take the names of the first layout that is as wide; by default,
        those of `columns`.
    carry : list of str
        Id and time columns to hand on, where the input has them.
    strict : bool
        Refuse an unreadable cell.
    **file_options
        ``sheet``, ``separator``, ``decimal`` and ``skip_rows``, as in `gpuens.read_table`.
    """
    source = str(data) if is_file(data) else "data"
    to_carry = {key(name): name for name in carry}
    options = FileOptions(**file_options, verbatim=lambda name: key(name) in to_carry, streaming=True)
    empty = True
    for frame in raw_frames(data, options):
        if not len(frame):
            continue
        empty = False
        frame = with_layout(source, frame, columns, layouts)
        wanted, present = matched(source, frame, columns), set(map(key, frame.columns))
        carried = matched(source, frame, [name for spelling, name in to_carry.items() if spelling in present])
        step = max(1, formats.CHUNK_CELLS // max(1, frame.shape[1]))
        for start in range(0, len(frame), step):
            piece = wanted.iloc[start : start + step]
            features, unreadable = cells.typed(piece, text_columns)
            if strict:
                cells.refuse_unreadable(source, piece, unreadable, fitting=False)
            yield Chunk(features, unreadable, carried.iloc[start : start + step])
    if empty:
        raise InputError(f"{source} holds no rows.")
