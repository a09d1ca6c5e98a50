"""Raw cells to typed columns: float64 with NaN for a missing value, or text with "" for one."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpuens.errors import InputError
from gpuens.notices import log

_MISSING = ["", "?", "-", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "nat"]
_GAPS = pa.array(["", "?", "NA"])
_PADDING = ' \t\r\n"\xa0\u200b'
_NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
_MEANT_AS_NUMBER = r"^[^\pL\d]*\d[\d\s\pZ.,'\x{2019}]*([eE][+-]?\d+)?[^\pL\d]*([\s\pZ]\pL{1,3})?$"
_DATE_OR_TIME = r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](\d\d?|\pL{3,9})[-/. ]\d{2,4}|\d\d?:\d\d)($|[ T:,])"


def named(source: str, frame: pd.DataFrame) -> pd.DataFrame:
    """Give every column a distinct, stripped name."""
    names = [" ".join(str(name).split()) or f"Unnamed: {at}" for at, name in enumerate(frame.columns)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{source}: more than one column is called {repeated[0]!r}. Rename or remove one.")
    return frame.set_axis(names, axis=1)


def text_frame(names: list[str], columns: list[pa.Array], rows: np.ndarray) -> pd.DataFrame:
    """Return a file's text cells without the blank rows. Columns of plain numbers become float64 at once."""
    blank = np.arange(len(rows))
    for column in columns:
        if len(blank):
            blank = blank[_flags(pc.equal(pc.utf8_trim(column.take(blank), _PADDING), ""))]
    if len(blank):
        filled = np.delete(np.arange(len(rows)), blank)
        columns, rows = pa.record_batch(columns, names=names).take(filled).columns, rows[filled]
    table = pa.table([_numbers_if_plain(column) for column in columns], names=list(map(str, range(len(names)))))
    return table.to_pandas().set_axis(names, axis=1).set_axis(rows)


def with_empty_rows(
    source: object, frames: Iterable[pd.DataFrame], header: int, has_cells: Callable[[int], bool]
) -> Iterator[pd.DataFrame]:
    """Put back, as missing values, the empty rows between the `header` row and the last row of data.

    `has_cells` is asked about each, in rising order. One without cells is a blank line, and stays out.
    """
    done, first_blank, blanks = header, 0, 0
    for frame in frames:
        if not len(frame):
            continue
        absent = np.setdiff1d(np.arange(done + 1, frame.index[-1]), frame.index, assume_unique=True)
        kept = np.array([has_cells(row) for row in absent.tolist()], bool)
        if not kept.all():
            first_blank, blanks = first_blank or absent[~kept][0], blanks + int((~kept).sum())
        done = frame.index[-1]
        yield frame.reindex(np.union1d(frame.index, absent[kept])) if kept.any() else frame
    if blanks:
        more = f" and {blanks - 1:,} more" * (blanks > 1)
        log.warning(f"{source}: skipped the blank line at row {first_blank}{more}. Blank lines get no result.")


def is_text(column: pd.Series) -> bool:
    """Say whether most of a raw column's filled cells are words, not attempts at numbers."""
    if column.dtype.kind in "biufc":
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
    """Return a raw column's cells as stripped lower-case strings, with whole numbers spelled alike in every format."""
    cells = pc.utf8_lower(pc.utf8_normalize(_strings(column), "NFKC"))
    cells = pc.replace_substring_regex(cells, r"^(-?)0*(\d+)(\.0+)?$", r"\1\2")
    return cells.to_numpy(zero_copy_only=False)


def _as_numbers(source: str, column: pd.Series) -> np.ndarray:
    """Return a raw column as float64, or refuse its first cell that is neither a number nor missing."""
    if column.dtype.kind in "biuf":
        return column.to_numpy(np.float64, na_value=np.nan)
    cells = _truth_as_digits(pc.replace_substring(_strings(column), "−", "-"))
    cells = pc.if_else(_missing(cells), None, cells)
    if (at := pc.index(pc.match_substring_regex(cells, _NUMBER), False).as_py()) >= 0:
        raise InputError(
            f"{source}, row {column.index[at]}, column {column.name!r}: {cells[at].as_py()[:60]!r} is not a plain "
            "number such as -1234.5. Correct it, or name the column with --categorical or --ignore."
        )
    return pc.cast(cells, pa.float64()).to_numpy(zero_copy_only=False)


def typed(source: str, frame: pd.DataFrame, text: Collection[str]) -> pd.DataFrame:
    """Convert raw columns: those in `text` to strings, the others to float64."""
    converted = {}
    for name, dtype in frame.dtypes.items():
        if name in text:
            converted[name] = np.where(_flags(_missing(_strings(frame[name]))), "", as_text(frame[name]))
        elif not (isinstance(dtype, np.dtype) and dtype.kind in "biuf"):
            converted[name] = _as_numbers(source, frame[name])
    plain = frame.drop(columns=list(converted))
    numbers = pd.DataFrame(plain.to_numpy(np.float64), frame.index, plain.columns, copy=False)
    return pd.concat([numbers, pd.DataFrame(converted, frame.index)], axis=1)[frame.columns] if converted else numbers


def _strings(column: pd.Series) -> pa.Array:
    try:
        return pc.utf8_trim(pc.fill_null(pa.array(column.astype("string[pyarrow]")), ""), _PADDING)
    except UnicodeError:
        raise InputError(f"Column {column.name!r} holds bytes, not text. Leave it out with --ignore.") from None


def _numbers_if_plain(cells: pa.Array) -> pa.Array:
    with suppress(pa.ArrowInvalid):
        return cells.cast(pa.float64())
    with suppress(pa.ArrowInvalid):
        return pc.if_else(pc.is_in(cells, _GAPS), None, cells).cast(pa.float64())
    return cells


def _missing(cells: pa.Array) -> pa.Array:
    return pc.is_in(pc.utf8_lower(cells), pa.array(_MISSING))


def _filled(column: pd.Series) -> pa.Array:
    cells = _strings(column)
    return cells.filter(pc.invert(_missing(cells)))


def _truth_as_digits(cells: pa.Array) -> pa.Array:
    lower = pc.utf8_lower(cells)
    return pc.if_else(pc.equal(lower, "true"), "1", pc.if_else(pc.equal(lower, "false"), "0", cells))


def _flags(values: pa.Array) -> np.ndarray:
    return values.to_numpy(zero_copy_only=False)
