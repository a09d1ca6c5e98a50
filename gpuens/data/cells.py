"""Raw cells to typed columns: float64 with NaN for a missing value, or text with "" for one."""

from collections import Counter
from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpuens.errors import InputError

_MISSING = ["", "?", "-", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "nat"]
_NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
_MEANT_AS_NUMBER = r"^[^\pL\d]*\d[\d\s\pZ.,'\x{2019}]*([eE][+-]?\d+)?[^\pL\d]*([\s\pZ]\pL{1,3})?$"
_DATE_OR_TIME = r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](\d\d?|\pL{3,9})[-/. ]\d{2,4}|\d\d?:\d\d)($|[ T:,])"


def named(source: str, frame: pd.DataFrame) -> pd.DataFrame:
    """Give every column a distinct, stripped name."""
    names = [" ".join(str(name).split()) or f"Unnamed: {at}" for at, name in enumerate(frame.columns)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{source}: more than one column is called {repeated[0]!r}. Rename or remove one.")
    return frame.set_axis(names, axis=1)


def without_blank_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Remove the rows of a text file or worksheet in which no cell is filled."""
    blank = np.arange(len(frame))
    for at in range(frame.shape[1]):
        if not len(blank):
            return frame
        blank = blank[_flags(pc.equal(_strings(frame.iloc[blank, at]), ""))]
    return frame.drop(index=frame.index[blank])


def is_text(column: pd.Series) -> bool:
    """Say whether most of a raw column's filled cells are words, not attempts at numbers."""
    if column.dtype.kind in "biufc" or _plain_numbers(column) is not None:
        return False
    cells = _filled(column)
    numeric = pc.match_substring_regex(_truth_as_digits(cells), f"{_MEANT_AS_NUMBER}|{_NUMBER}")
    return 2 * _flags(numeric).sum() < len(cells)


def is_time(column: pd.Series) -> bool:
    """Say whether a raw column holds dates or times of day."""
    if column.dtype.kind in "biufcmM":
        return column.dtype.kind in "mM"
    cells = _filled(column.head(100))
    return len(cells) > 0 and pc.all(pc.match_substring_regex(cells, _DATE_OR_TIME)).as_py()


def as_text(column: pd.Series) -> np.ndarray:
    """Return a raw column's cells as stripped strings, with whole numbers spelled alike in every format."""
    cells = pc.replace_substring_regex(_strings(column), r"^(-?\d+)\.0+$", r"\1")
    return cells.to_numpy(zero_copy_only=False)


def as_numbers(source: str, column: pd.Series) -> np.ndarray:
    """Return a raw column as float64, or refuse its first cell that is neither a number nor missing."""
    if column.dtype.kind in "biuf":
        return column.to_numpy(np.float64, na_value=np.nan)
    if (numbers := _plain_numbers(column)) is not None:
        return numbers
    cells = _truth_as_digits(pc.replace_substring(_strings(column), "−", "-"))
    cells = pc.if_else(_missing(cells), None, cells)
    if (at := pc.index(pc.match_substring_regex(cells, _NUMBER), False).as_py()) >= 0:
        raise InputError(
            f"{source}, row {column.index[at]}, column {column.name!r}: {cells[at].as_py()[:60]!r} is not a plain "
            "number. Correct it (no units or thousands separators), or leave the column out with --ignore."
        )
    return pc.cast(cells, pa.float64()).to_numpy(zero_copy_only=False)


def typed(source: str, frame: pd.DataFrame, text: Collection[str]) -> pd.DataFrame:
    """Convert raw columns: those in `text` to strings, the others to float64."""
    if not text and all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in frame.dtypes):
        return frame.astype(np.float64)
    columns = {}
    for name, column in frame.items():
        if name in text:
            columns[name] = np.where(_flags(_missing(_strings(column))), "", as_text(column))
        else:
            columns[name] = as_numbers(source, column)
    return pd.DataFrame(columns, index=frame.index)


def _strings(column: pd.Series) -> pa.ChunkedArray:
    if not (isinstance(column.dtype, pd.ArrowDtype) and column.dtype.kind == "U"):
        column = column.astype("string[pyarrow]")
    cells = pa.array(column)
    return pc.utf8_trim(pc.fill_null(cells, ""), ' \t\r\n"\xa0\u200b')


def _plain_numbers(column: pd.Series) -> np.ndarray | None:
    """The quick way, for text columns in which every cell is a number."""
    cells = pa.array(column) if isinstance(column.dtype, pd.ArrowDtype) else _strings(column)
    try:
        pc.cast(cells[:100], pa.float64())  # a failing cast still visits every cell
        return pc.cast(cells, pa.float64()).to_numpy(zero_copy_only=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def _missing(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.is_in(pc.utf8_lower(cells), pa.array(_MISSING))


def _filled(column: pd.Series) -> pa.ChunkedArray:
    cells = _strings(column)
    return cells.filter(pc.invert(_missing(cells)))


def _truth_as_digits(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    lower = pc.utf8_lower(cells)
    return pc.if_else(pc.equal(lower, "true"), "1", pc.if_else(pc.equal(lower, "false"), "0", cells))


def _flags(values: pa.ChunkedArray) -> np.ndarray:
    return values.to_numpy(zero_copy_only=False)
