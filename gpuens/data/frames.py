"""Any input as DataFrames of raw cells, and finding wanted columns in them."""

from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpuens.data import cells, formats
from gpuens.data.formats import FileOptions
from gpuens.data.matrix import as_frame
from gpuens.data.names import LABEL_NAMES, default_names, key, match_columns
from gpuens.errors import InputError

__all__ = ["ColumnError", "as_frame", "is_file", "matched", "nameless", "raw_frames", "whole_frame", "with_layout"]


class ColumnError(InputError):
    """A table lacks the columns that were asked for."""


def is_file(data: Any) -> bool:
    """Say whether `data` names a file."""
    return isinstance(data, str | PathLike)


def raw_frames(data: Any, options: FileOptions, name: str = "data") -> Iterator[pd.DataFrame]:
    """Yield the rows of a file, DataFrame or array, with distinct column names and numbered as a user would."""
    if is_file(data):
        for frame in formats.read_frames(Path(data), options):
            yield cells.named(str(data), frame)
        return
    if not isinstance(data := as_frame(data), pd.DataFrame):
        data = _from_array(name, data)
    yield cells.named(name, data.set_axis(pd.RangeIndex(1, len(data) + 1)))


def whole_frame(data: Any, options: FileOptions, name: str = "data") -> pd.DataFrame:
    """Return all of `raw_frames` in one."""
    source = str(data) if is_file(data) else name
    parts, size = [], 0
    for frame in raw_frames(data, options, name):
        parts.append(frame)
        formats.check_size(source, size := size + frame.size)
    if not size:
        raise InputError(f"{source} holds no rows.")
    return pd.concat(parts) if len(parts) > 1 else parts[0]


def nameless(frame: pd.DataFrame) -> list[str]:
    """Return the invented names of a table without a header. A file of arrays may add a named vector of labels."""
    names = [name for name in frame.columns if key(name) not in LABEL_NAMES]
    return names if names == default_names(len(names)) else []


def with_layout(source: str, frame: pd.DataFrame, columns: Sequence[str], layouts: Sequence[list[str]]) -> pd.DataFrame:
    """Give columns without names those of the first of `layouts` that is as wide; by default, of `columns`."""
    if not layouts and list(columns) == default_names(len(columns)):
        layouts = [list(columns)]
    given = nameless(frame)
    if given and layouts:
        fitting = [layout for layout in layouts if len(layout) == len(given)]
        had_names = layouts[0] != default_names(len(layouts[0]))
        if not fitting and not (had_names and set(columns) <= set(frame.columns)):
            widths = " or ".join(map(str, dict.fromkeys(map(len, layouts))))
            raise ColumnError(
                f"{source} has {len(given):,} columns without names. They go by position, so there must be {widths}."
            )
        if fitting and set(fitting[0]) != set(given):
            return frame[given].set_axis(fitting[0], axis=1)
    elif given == list(frame.columns) and len(given) == len(columns) and set(given) != set(columns):
        return frame.set_axis(list(columns), axis=1)
    return frame


def matched(source: str, frame: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    """Return the named columns, in that order and spelling."""
    try:
        return frame[match_columns(source, list(frame.columns), columns)].set_axis(list(columns), axis=1)
    except InputError as error:
        raise ColumnError(str(error)) from None


def _from_array(source: str, data: Any) -> pd.DataFrame:
    if hasattr(data, "toarray"):
        formats.check_size(source, int(np.prod(data.shape, dtype=object)))
        data = data.toarray()
    try:
        values = np.asarray(data)
    except ValueError as error:
        raise InputError(f"{source} must be rows × features ({error}).") from None
    if values.dtype.names and values.ndim == 1:
        return pd.DataFrame(values)
    if values.ndim != 2:
        raise InputError(f"{source} must be rows × features, but its shape is {values.shape}.")
    frame = pd.DataFrame(values, columns=list(getattr(data, "columns", default_names(values.shape[1]))), copy=False)
    return frame.infer_objects() if values.dtype == object else frame
