"""A column of dates or times as numbers that sort as they do."""

import warnings

import numpy as np
import pandas as pd

from gpuens.data import cells
from gpuens.errors import InputError


def time_numbers(column: pd.Series) -> np.ndarray:
    """Return a column of `Table.times` as float64, with NaN where it is empty. Dates become seconds since 1970.

    Whether 01/02/2024 has the day or the month first is taken from the other dates, or else from their order.
    """
    if column.dtype.kind == "M":
        return _seconds(pd.to_datetime(column, utc=True))
    numbers, unreadable = cells.as_numbers(column)
    if not unreadable.any():
        return numbers
    filled = ~cells.is_missing(column)
    written = pd.Series(cells.strings(column).to_numpy(zero_copy_only=False), column.index)[filled]
    numbers = np.full(len(column), np.nan)
    numbers[filled] = _read_dates(written, str(column.name))
    return numbers


def _read_dates(written: pd.Series, name: str) -> np.ndarray:
    if not np.isnan(iso := _parsed(written, format="ISO8601")).any():
        return iso
    day_first = [True] if written.str.match(r"\d\d?\.\d\d?\.").all() else [False, True]  # with points, it always is
    readings = [iso, *(_parsed(written, dayfirst=order) for order in day_first)]
    whole = [reading for reading in readings if not np.isnan(reading).any()]
    if not whole:
        at = np.isnan(min(readings, key=lambda reading: np.isnan(reading).sum())).argmax()
        raise InputError(
            f"Row {written.index[at]}, column {name!r}: {written.iloc[at][:60]!r} is not a date or time like the "
            "others. Write them as 2024-01-31 13:45, or as numbers."
        )
    if np.array_equal(np.argsort(whole[0], kind="stable"), np.argsort(whole[-1], kind="stable")):
        return whole[0]
    in_order = [reading for reading in whole if (np.diff(reading) >= 0).all() or (np.diff(reading) <= 0).all()]
    if not in_order:
        raise InputError(
            f"Column {name!r}: dates such as {written.iloc[0]!r} may have the day or the month first. "
            "Write them as 2024-01-31."
        )
    return in_order[0]


def _parsed(written: pd.Series, format: str | None = None, dayfirst: bool = False) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):  # about the format that pandas infers
        return _seconds(pd.to_datetime(written, format=format, dayfirst=dayfirst, utc=True, errors="coerce"))


def _seconds(times: pd.Series) -> np.ndarray:
    return (times - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
