"""The one reader: a file, an array or a DataFrame in, typed features and 0/1 labels out."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gpuens.data import cells, formats, roles
from gpuens.data.labels import AnomalyLabel, LabelRule, read_labels
from gpuens.data.names import LABEL_NAMES, Names, default_names, find_column, key, listing, match_columns, named_columns
from gpuens.errors import InputError
from gpuens.notices import log

_LARGEST_VALUE = 1e150  # its square still fits a float64


class ColumnError(InputError):
    """A table lacks the columns that were asked for."""


@dataclass(frozen=True, eq=False)
class Table:
    """Rows as they were read. `Preparation` turns the features into a matrix of numbers.

    Attributes
    ----------
    name : str
        The data set's name.
    features : DataFrame
        Each column is float64 (NaN where missing) or text ("" where missing). The index is the file's row number.
    labels : uint8 ndarray
        1 for anomalies, 0 otherwise; all 0 when `rule` is None.
    rule : LabelRule or None
        Where the labels came from; None if there were none.
    layouts : list of list of str
        If the columns had no names: those that they were given, with and without the label column.
    """

    name: str
    features: pd.DataFrame
    labels: np.ndarray
    rule: LabelRule | None
    layouts: list[list[str]] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.features)

    @property
    def text_columns(self) -> list[str]:
        """The features that hold categories."""
        return [name for name, dtype in self.features.dtypes.items() if dtype != np.float64]

    def take(self, rows: ArrayLike) -> "Table":
        """Return the table of some rows, given as positions or as a boolean mask."""
        return replace(self, features=self.features.iloc[np.asarray(rows)], labels=self.labels[np.asarray(rows)])


def read_table(
    data: Any,
    y: ArrayLike | None = None,
    *,
    label: str | None = None,
    anomaly_label: AnomalyLabel = None,
    ignore: Names = (),
    keep: Names = (),
    categorical: Names = (),
    sheet: str | None = None,
    name: str | None = None,
    labelled: bool = True,
    like: Table | None = None,
    scores: bool = False,
) -> Table:
    """Read a table, and say which labels were taken and which columns were left out.

    Parameters
    ----------
    data : path, DataFrame, array of shape (n_rows, n_features), or Table
        A Table is returned as it is.
    y : array of shape (n_rows,) or (n_rows, 1), optional
        The labels, if they are not a column of `data`.
    label : str, optional
        The label column; by default it is found by its usual names.
    anomaly_label : value or list of values, optional
        What marks an anomaly, where the usual spellings do not tell.
    ignore, keep, categorical : str or list of str
        Columns to leave out; to use although they look like ids; to treat as categories although they hold numbers.
    sheet : str, optional
        The worksheet, or the HDF5 group.
    name : str, optional
        The data set's name; by default the file's.
    labelled : bool
        False accepts a table without labels, or with one class.
    like : Table, optional
        A companion table, whose feature columns and label values this one shares. Labels are then optional.
    scores : bool
        The columns are detectors' scores, so missing and infinite values are left for `ScoreMatrix` to judge.
    """
    if isinstance(data, Table):
        return data
    is_file = isinstance(data, str | PathLike)
    name = name or (formats.stem(Path(data)) if is_file else "data")
    source = str(data) if is_file else name
    frame = _whole(source, _frames(source, data, sheet))
    nameless = _nameless(frame)

    labelling = None
    if y is not None:
        labelling = _given_labels(source, y, frame.index)
    elif column := _label_column(source, frame, label, labelled, like):
        labelling, frame = frame[column], frame.drop(columns=column)
    labels, rule = np.zeros(len(frame), np.uint8), None
    values = labels
    if labelling is not None:
        values = labelling.to_numpy() if labelling.dtype.kind in "biuf" else cells.as_text(labelling)
        known = None if like is None else like.rule
        labels, rule = read_labels(source, str(labelling.name), values, frame.index, anomaly_label, known, labelled)

    if like is not None:
        features = _matched(source, frame, list(like.features.columns), like.text_columns)
    else:
        options = (named_columns(source, list(frame.columns), names) for names in (ignore, keep, categorical))
        features = _features(source, frame, labels, values, scores, *options)
    layouts = [nameless, [column for column in nameless if column in frame]] if set(features) <= set(nameless) else []
    table = Table(name, features, labels, rule, layouts)
    if not scores:
        _check_finite(source, features)
        _say_how_prepared(source, table)
    return table


def read_chunks(
    data: Any,
    columns: Sequence[str],
    text_columns: Collection[str] = (),
    layouts: Sequence[list[str]] = (),
    *,
    sheet: str | None = None,
) -> Iterator[pd.DataFrame]:
    """Yield the named columns of a file, DataFrame or array, in row order, typed like `Table.features`.

    Other columns are ignored. CSV and Parquet files are read in bounded memory. Columns without names, such
    as an array's, take the names of the first of `layouts` that is as wide; by default, of `columns`.
    """
    is_file = isinstance(data, str | PathLike)
    source = str(data) if is_file else "data"
    empty = True
    for frame in _frames(source, data, sheet, empty_rows=True):
        step = max(1, formats.CHUNK_CELLS // frame.shape[1])
        for start in range(0, len(frame), step):
            empty = False
            chunk = _matched(source, frame.iloc[start : start + step], columns, text_columns, layouts)
            _check_finite(source, chunk)
            yield chunk
    if empty:
        raise InputError(f"{source} holds no rows.")


def _frames(source: str, data: Any, sheet: str | None, empty_rows: bool = False) -> Iterator[pd.DataFrame]:
    if isinstance(data, str | PathLike):
        for frame in formats.read_frames(Path(data), sheet, empty_rows):
            yield cells.named(source, frame)
        return
    if not isinstance(data, pd.DataFrame):
        try:
            values = np.asarray(data.toarray() if hasattr(data, "toarray") else data)
        except ValueError as error:
            raise InputError(f"{source} must be rows × features ({error}).") from None
        if values.ndim != 2:
            raise InputError(f"{source} must be rows × features, but its shape is {values.shape}.")
        data = pd.DataFrame(values, columns=list(getattr(data, "columns", default_names(values.shape[1]))), copy=False)
    yield cells.named(source, data.set_axis(pd.RangeIndex(1, len(data) + 1)))


def _whole(source: str, frames: Iterator[pd.DataFrame]) -> pd.DataFrame:
    parts, size = [], 0
    for frame in frames:
        parts.append(frame)
        formats.check_size(source, size := size + frame.size)
    if not size:
        raise InputError(f"{source} holds no rows.")
    return pd.concat(parts) if len(parts) > 1 else parts[0]


def _label_column(
    source: str, frame: pd.DataFrame, label: str | None, labelled: bool, like: Table | None
) -> str | None:
    if label is not None:
        return find_column(source, list(frame.columns), str(label))
    if like is None:
        return roles.label_column(source, frame, labelled)
    others = frame.drop(columns=like.features.columns, errors="ignore")
    same = [column for column in others.columns if like.rule and key(column) == key(like.rule.column)]
    return same[0] if same else roles.label_column(source, others, required=False)


def _given_labels(source: str, y: ArrayLike, rows: pd.Index) -> pd.Series:
    values = np.asarray(y)
    if values.shape not in ((len(rows),), (len(rows), 1)):
        raise InputError(f"{source} has {len(rows):,} rows but y has shape {values.shape}.")
    return pd.Series(values.ravel(), rows, name="y")


def _features(
    source: str,
    frame: pd.DataFrame,
    labels: np.ndarray,
    label_values: np.ndarray,
    scores: bool,
    ignore: list[str],
    keep: list[str],
    categorical: list[str],
) -> pd.DataFrame:
    """Type the columns, and leave out those that are no measurements."""
    frame = frame.drop(columns=ignore)
    unsure = [name for name, dtype in frame.dtypes.items() if dtype.kind not in "biuf" and name not in categorical]
    times = [name for name in unsure if cells.is_time(frame[name])]
    ids = [name for name in unsure if roles.is_id(name) and name not in keep]  # may mix numbers and words
    text = {*times, *ids, *categorical}
    features = cells.typed(source, frame, text | {name for name in set(unsure) - text if cells.is_text(frame[name])})
    left_out = (
        dict.fromkeys(roles.following_the_rows(features, labels, scores), "it follows the row order, as the labels do")
        | roles.giveaways(features)
        | dict.fromkeys(roles.copies(features, labels) + roles.copies(features, label_values), "the same as the labels")
        | dict.fromkeys(times, "a date or time")
    )
    left_out = {name: reason for name, reason in left_out.items() if name not in keep + categorical}
    for reason in dict.fromkeys(left_out.values()):
        names = listing(repr(name) for name in left_out if left_out[name] == reason)
        log.warning(f"{source}: left out {names}: {reason}." + " Use it anyway with --keep." * (reason != "empty"))
    if len(left_out) == features.shape[1]:
        raise InputError(f"{source} has no columns to use besides labels and ids.")
    return features.drop(columns=list(left_out))


def _nameless(frame: pd.DataFrame) -> list[str]:
    """Return the invented names of a table without a header. A file of arrays may add a named vector of labels."""
    names = [name for name in frame.columns if key(name) not in LABEL_NAMES]
    return names if names == default_names(len(names)) else []


def _matched(
    source: str, frame: pd.DataFrame, columns: Sequence[str], text: Collection[str], layouts: Sequence[list[str]] = ()
) -> pd.DataFrame:
    if not layouts and list(columns) == default_names(len(columns)):
        layouts = [list(columns)]
    given = _nameless(frame)
    if given and layouts:
        fitting = [layout for layout in layouts if len(layout) == len(given)]
        had_names = layouts[0] != default_names(len(layouts[0]))
        if not fitting and not (had_names and set(columns) <= set(frame.columns)):
            widths = " or ".join(map(str, dict.fromkeys(map(len, layouts))))
            raise ColumnError(
                f"{source} has {len(given):,} columns without names. They go by position, so there must be {widths}."
            )
        if fitting and set(fitting[0]) != set(given):
            frame = frame[given].set_axis(fitting[0], axis=1)
    elif given == list(frame.columns) and len(given) == len(columns) and set(given) != set(columns):
        frame = frame.set_axis(list(columns), axis=1)
    try:
        frame = frame[match_columns(source, list(frame.columns), columns)]
    except InputError as error:
        raise ColumnError(str(error)) from None
    return cells.typed(source, frame.set_axis(list(columns), axis=1), text)


def _check_finite(source: str, features: pd.DataFrame) -> None:
    numbers = features.select_dtypes(np.float64)
    values = numbers.to_numpy()
    if (huge := (values >= _LARGEST_VALUE) | (values <= -_LARGEST_VALUE)).any():
        row, column = np.unravel_index(huge.argmax(), huge.shape)
        raise InputError(
            f"{source}, row {numbers.index[row]}, column {numbers.columns[column]!r}: {values[row, column]:g} is "
            "infinite or too large (the limit is 1e150). Correct it, or empty the cell."
        )


def _say_how_prepared(source: str, table: Table) -> None:
    if text := table.text_columns:
        log.info(f"{source}: text in {listing(map(repr, text))} becomes one 0/1 feature per category.")
    if (gaps := table.features.isna().sum()).any():
        log.warning(
            f"{source}: the training median stands in for missing values in "
            f"{listing(f'{name!r} ({count:,})' for name, count in gaps[gaps > 0].items())}."
        )
