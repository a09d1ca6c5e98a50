"""Raw cells to typed columns: float64 with NaN for a missing value, or text with "" for one."""

from collections.abc import Collection
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpuens.errors import InputError
from gpuens.notices import option

PADDING = ' \t\r\n"\xa0\u200b\ufeff'

_MISSING = ["", "?", "-", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "nat"]
_MISSING += ["#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"]  # a spreadsheet's errors
_GAPS = pa.array(["", "?", "NA"])
_NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
_MEANT_AS_NUMBER = r"^[^\pL\d]*\d[\d\s\pZ.,'\x{2019}]*([eE][+-]?\d+)?[^\pL\d]*([\s\pZ]\pL{1,3})?$"
_ADDRESS = r"^\d+(\.\d+){3}$"
_DATE_OR_TIME = (
    r"^(\pL{3,9},? )?(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](\d\d?|\pL{3,9})[-/. ]\d{2,4}|\d\d?:\d\d"
    r"|\pL{3,9}\.? \d\d?,? \d{4}|\d{4}-[01]\d$)($|[ T:,])"
)


def named(source: str, frame: pd.DataFrame) -> pd.DataFrame:
    """Give every column a distinct, stripped name. A column that is there twice, with equal values, counts once."""
    names = pd.Index([" ".join(str(name).split()) or f"Unnamed: {at}" for at, name in enumerate(frame.columns)])
    frame = frame.set_axis(names, axis=1)
    if names.is_unique:
        return frame
    once = frame.loc[:, ~names.duplicated()]
    for at in np.flatnonzero(names.duplicated()):
        if not frame.iloc[:, at].equals(once[names[at]]):
            raise InputError(
                f"{source}: more than one column is called {names[at]!r}, and their values differ. "
                "Rename or remove one."
            )
    return once


def plain_numbers(cells: pa.Array) -> pa.Array:
    """Convert cells that are all plain numbers or usual gaps, quickly. Anything else raises `pyarrow.ArrowInvalid`."""
    with suppress(pa.ArrowInvalid):
        return cells.cast(pa.float64())
    return pc.if_else(pc.is_in(cells, _GAPS), None, cells).cast(pa.float64())


def is_text(column: pd.Series) -> bool:
    """Say whether a raw column is categorical, or most of its filled cells are words and not attempts at numbers."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    if column.dtype.kind in "biufcm":
        return False
    cells = _filled(column)
    numeric = flags(pc.match_substring_regex(_truth_as_digits(cells), f"{_MEANT_AS_NUMBER}|{_NUMBER}"))
    return 2 * (numeric & ~flags(pc.match_substring_regex(cells, _ADDRESS))).sum() < len(cells)


def is_time(column: pd.Series) -> bool:
    """Say whether a raw column holds dates or times of day."""
    if column.dtype.kind in "biufcmM":
        return column.dtype.kind == "M"
    cells = _filled(column.head(100))
    cells = (cells if len(cells) else _filled(column))[:100]
    return 10 * flags(pc.match_substring_regex(cells, _DATE_OR_TIME)).sum() > 9 * len(cells)


def as_text(column: pd.Series) -> np.ndarray:
    """Return a raw column's cells as stripped lower-case strings, with whole numbers spelled alike in every format."""
    cells = pc.utf8_lower(pc.utf8_normalize(strings(column), "NFKC"))
    cells = pc.replace_substring_regex(cells, r"^(-?)0*(\d+)(\.0+)?$", r"\1\2")
    return cells.to_numpy(zero_copy_only=False)


def as_numbers(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return a raw column as float64, and which of its cells are neither numbers nor missing. Those become NaN."""
    if column.dtype.kind in "biuf":
        return column.to_numpy(np.float64, na_value=np.nan), np.zeros(len(column), bool)
    if column.dtype.kind == "m":
        return as_numbers(column.dt.total_seconds())
    cells = strings(column)
    with suppress(pa.ArrowInvalid):
        return plain_numbers(cells).to_numpy(zero_copy_only=False), np.zeros(len(column), bool)
    cells = _truth_as_digits(pc.replace_substring(pc.replace_substring(cells, "−", "-"), "∞", "inf"))
    is_number = pc.match_substring_regex(cells, _NUMBER)
    numbers = pc.if_else(is_number, cells, None).cast(pa.float64()).to_numpy(zero_copy_only=False)
    return numbers, ~flags(is_number) & ~flags(_missing(cells))


def typed(frame: pd.DataFrame, text: Collection[str]) -> tuple[pd.DataFrame, np.ndarray]:
    """Convert raw columns: those in `text` to strings, the others to float64. Also mark the unreadable cells."""
    converted, unreadable = {}, np.zeros(frame.shape, bool)
    for at, (name, dtype) in enumerate(frame.dtypes.items()):
        if name in text:
            converted[name] = np.where(is_missing(frame[name]), "", as_text(frame[name]))
        elif not (isinstance(dtype, np.dtype) and dtype.kind in "biuf"):
            converted[name], unreadable[:, at] = as_numbers(frame[name])
    plain = frame.drop(columns=list(converted)) if converted else frame
    features = pd.DataFrame(plain.to_numpy(np.float64), frame.index, plain.columns, copy=False)
    if converted:
        features = pd.concat([features, pd.DataFrame(converted, frame.index)], axis=1)[frame.columns]
    return features, unreadable


def refuse_unreadable(source: str, frame: pd.DataFrame, unreadable: np.ndarray, fitting: bool = True) -> None:
    """Name the first of the raw cells that `typed` could not read, if there is one."""
    if not unreadable.any():
        return
    row, column = np.unravel_index(unreadable.argmax(), unreadable.shape)
    cell = strings(frame.iloc[[row], column])[0].as_py()
    ways = "Correct it"
    if "," in cell and not any(map(str.isalpha, cell)):
        ways += f", name the decimal mark with {option('decimal')}"
    if fitting:
        ways += f", or name the column with {option('categorical')} or {option('ignore')}"
    raise InputError(
        f"{source}, row {frame.index[row]}, column {frame.columns[column]!r}: {cell[:60]!r} is not a plain "
        f"number such as -1234.5. {ways}."
    )


def strings(column: pd.Series) -> pa.Array:
    """Return a raw column's cells as stripped strings, with "" for a null."""
    try:
        return pc.utf8_trim(pc.fill_null(pa.array(column.astype("string[pyarrow]")), ""), PADDING)
    except UnicodeError:
        raise InputError(
            f"Column {column.name!r} holds bytes, not text. Leave it out with {option('ignore')}."
        ) from None


def is_missing(column: pd.Series) -> np.ndarray:
    """Mark a raw column's empty cells, and those that say NA or the like."""
    return flags(_missing(strings(column)))


def flags(values: pa.Array) -> np.ndarray:
    """Return Arrow's booleans as NumPy's."""
    return values.to_numpy(zero_copy_only=False)


def _missing(cells: pa.Array) -> pa.Array:
    return pc.is_in(pc.utf8_lower(cells), pa.array(_MISSING))


def _filled(column: pd.Series) -> pa.Array:
    cells = strings(column)
    return cells.filter(pc.invert(_missing(cells)))


def _truth_as_digits(cells: pa.Array) -> pa.Array:
    lower = pc.utf8_lower(cells)
    return pc.if_else(pc.equal(lower, "true"), "1", pc.if_else(pc.equal(lower, "false"), "0", cells))
