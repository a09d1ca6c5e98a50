"""The one reader: a file, an array or a DataFrame in, typed features and 0/1 labels out."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gpuens.data import cells, formats, leaks, roles
from gpuens.data.announcing import say_how_prepared, say_left_out
from gpuens.data.formats import FileOptions
from gpuens.data.frames import is_file, matched, nameless, whole_frame, with_layout
from gpuens.data.label_column import any_labels, find_label_column, label_values, possible_labels, refuse_totals
from gpuens.data.labels import LabelOptions, LabelRule, Labels, LabelValues, read_labels, usual_labels
from gpuens.data.names import Names, find_column, is_id, key, named_columns
from gpuens.data.roles import Choices, Roles
from gpuens.errors import InputError

_LABELS = "it holds labels"


@dataclass(frozen=True, eq=False)
class Table:
    """Rows as they were read. `Preparation` turns the features into a matrix of numbers.

    Attributes
    ----------
    name : str
        The data set's name.
    features : DataFrame
        Each column is float64 (NaN where missing, and perhaps infinite) or text ("" where missing). The index is
        the file's row number.
    labels : uint8 ndarray
        1 for anomalies, 0 otherwise; all 0 when `rule` is None.
    rule : LabelRule or None
        Where the labels came from; None if there were none.
    layouts : list of list of str
        The names to give to new columns that come without names, for each width they may have.
    left_out : dict of str to str
        The columns that the reader's rules left out, with the reason.
    notes : tuple of str
        Sentences for the results: what was left out, and which columns separate the classes by themselves.
    ids, times : DataFrame
        The id and date columns, with the index of `features` and their values as they were written.
    group, time : str or None
        The column of `ids`, and of `times`, that the caller named.
    known : bool ndarray
        False for the rows whose label was blank, which ``partial=True`` allows. Their `labels` are 0.
    """

    name: str
    features: pd.DataFrame
    labels: np.ndarray
    rule: LabelRule | None
    layouts: list[list[str]] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    ids: pd.DataFrame = field(default_factory=pd.DataFrame)
    times: pd.DataFrame = field(default_factory=pd.DataFrame)
    group: str | None = None
    time: str | None = None
    known: np.ndarray = field(default_factory=lambda: np.ones(0, bool))

    def __post_init__(self) -> None:
        """Fit the parts that were not given to the number of rows."""
        for part in ("ids", "times"):
            if not getattr(self, part).shape[1]:
                object.__setattr__(self, part, pd.DataFrame(index=self.features.index))
        if not len(self.known):
            object.__setattr__(self, "known", np.ones(len(self), bool))

    def __len__(self) -> int:
        return len(self.features)

    @property
    def text_columns(self) -> list[str]:
        """The features that hold categories."""
        return [name for name, dtype in self.features.dtypes.items() if dtype != np.float64]

    def take(self, rows: ArrayLike) -> "Table":
        """Return the table of some rows, given as positions or as a boolean mask."""
        rows = np.asarray(rows)
        features, ids, times = (frame.iloc[rows] for frame in (self.features, self.ids, self.times))
        return replace(self, features=features, ids=ids, times=times, labels=self.labels[rows], known=self.known[rows])


def read_table(
    data: Any,
    y: ArrayLike | None = None,
    *,
    label: str | None = None,
    anomaly_label: LabelValues = None,
    normal_label: LabelValues = None,
    ignore: Names = (),
    keep: Names = (),
    categorical: Names = (),
    group: str | None = None,
    time: str | None = None,
    sheet: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    skip_rows: int | None = None,
    name: str | None = None,
    labelled: bool = True,
    partial: bool = False,
    like: Table | None = None,
    scores: bool = False,
) -> Table:
    """Read a table, and say which labels were taken and which columns were left out.

    Parameters
    ----------
    data : path, DataFrame, array of shape (n_rows, n_features), or Table
        A polars or Arrow table counts as a DataFrame. A Table is returned as it is.
    y : array of shape (n_rows,) or (n_rows, 1), optional
        The labels, if they are not a column of `data`.
    label : str, optional
        The label column; by default it is found by its usual names.
    anomaly_label, normal_label : value or list of values, optional
        What marks an anomaly, or a normal row, where the usual spellings do not tell. One of the two is enough.
    ignore, keep, categorical : str or list of str
        Columns to leave out; to use although the rules would not; to treat as categories although they hold numbers.
    group, time : str, optional
        A column to set aside as the rows' id, or as their time.
    sheet : str, optional
        The worksheet, or the HDF5 group.
    separator : str, optional
        What stands between a text file's cells: one character, "tab" or "space".
    decimal : {".", ","}, optional
        A text file's decimal mark. Naming it allows thousands separators.
    skip_rows : int, optional
        How many lines at the top of a text file or worksheet to pass over.
    name : str, optional
        The data set's name; by default the file's.
    labelled : bool
        False accepts a table without labels, or with one class.
    partial : bool
        A blank label means unknown, and is no error.
    like : Table, optional
        A companion table, whose feature columns and label values this one shares. Labels are then optional.
    scores : bool
        The columns are detectors' scores, so missing and infinite values are left for `ScoreMatrix` to judge.
    """
    if isinstance(data, Table):
        return data
    columns = _Columns(data, name, FileOptions(sheet, separator, decimal, skip_rows), ignore, label, group, time)
    source, frame = columns.source, columns.frame
    choices = columns.choices(keep, categorical, scores)

    labelling = None if y is None else _given_labels(source, y, frame.index)
    if labelling is None and (column := columns.label or _label_column(source, frame, labelled, like, choices)):
        labelling, frame = frame[column], frame.drop(columns=column)
    labels = _no_labels(len(frame))
    if labelling is not None:
        options = LabelOptions(anomaly_label, normal_label, like.rule if like else None, labelled, partial)
        labels = read_labels(source, str(labelling.name), label_values(labelling), frame.index, options)

    if like is not None:
        wanted = list(like.features.columns)
        cut = matched(source, with_layout(source, frame, wanted, ()), wanted)
        features, unreadable = cells.typed(cut, like.text_columns)
        cells.refuse_unreadable(source, cut, unreadable, fitting=False)
        return columns.table(Roles(features, {}), labels, scores)
    other_labels = any_labels(frame) if labelling is None or y is not None else possible_labels(frame)
    found = _without_label_columns(source, frame, other_labels + ([columns.label] if y is not None else []), choices)
    if labelling is not None:
        roles.leave_out_disguises(found, labels, choices)
        if labels.rule and len(labels.rule.anomalous + labels.rule.normal) > 2:
            roles.leave_out_copies(found, label_values(labelling), choices)
        if not scores:
            roles.refuse_sorted(source, found, labels, choices)
    return columns.table(found, labels, scores)


def read_features(
    data: Any,
    y: ArrayLike | None = None,
    *,
    label: str | None = None,
    ignore: Names = (),
    keep: Names = (),
    categorical: Names = (),
    group: str | None = None,
    time: str | None = None,
    name: str | None = None,
    **file_options: Any,
) -> Table:
    """Read a table by `read_table`'s rules, for a fit that uses no labels. The result has none.

    Label columns are never features, and their values are never an error. `y` may be anything: columns that repeat it
    are left out, and that is all. The first of the `layouts` names every column of the input.
    """
    if isinstance(data, Table):
        return data
    columns = _Columns(data, name, FileOptions(**file_options), ignore, label, group, time)
    frame, choices = columns.frame, columns.choices(keep, categorical, scores=False)
    label_columns = [columns.label] if columns.label else any_labels(frame)
    found = _without_label_columns(columns.source, frame, [*label_columns, *any_labels(frame)], choices)

    labellings = [frame[column] for column in label_columns if not choices.insist_on(column)]
    if y is not None and np.shape(given := np.asarray(y)) in ((len(frame),), (len(frame), 1)):
        labellings.append(pd.Series(given.ravel(), name="y"))
    for labelling in labellings:
        values = label_values(labelling)
        roles.leave_out_copies(found, values, choices)
        if len(pd.unique(values)) <= leaks.MOST_CODES and (labels := usual_labels(str(labelling.name), values)):
            roles.leave_out_disguises(found, labels, choices)
    found.near_perfect = []  # no result depends on the labels
    table = columns.table(found, _no_labels(len(frame)), scores=False)
    layouts = [columns.given, *table.layouts, list(table.features.columns)]
    return replace(table, layouts=[layout for at, layout in enumerate(layouts) if layout not in layouts[:at]])


class _Columns:
    """A whole input as raw columns. `frame` lacks those to ignore, and those named as the group and the time."""

    def __init__(
        self,
        data: Any,
        name: str | None,
        options: FileOptions,
        ignore: Names,
        label: str | None,
        group: str | None,
        time: str | None,
    ) -> None:
        self.name = name or (formats.stem(Path(data)) if is_file(data) else "data")
        self.source = source = str(data) if is_file(data) else self.name
        aside = {key(column) for column in (group, time) if column is not None}
        options = replace(options, verbatim=lambda column: is_id(column) or key(column) in aside)
        whole = whole_frame(data, options, self.name)
        refuse_totals(source, whole)
        self.given, self.nameless = list(whole.columns), nameless(whole)
        self.index = _index_levels(data, whole, aside)
        self.whole = pd.concat([whole, self.index], axis=1) if self.index.shape[1] else whole
        self.label, self.group, self.time = (
            None if column is None else find_column(source, list(self.whole.columns), str(column))
            for column in (label, group, time)
        )
        dropped = {*named_columns(source, self.given, ignore), self.group, self.time} - {self.label}
        self.frame = whole.drop(columns=[column for column in self.given if column in dropped])

    def choices(self, keep: Names, categorical: Names, scores: bool) -> Choices:
        kept, codes = (named_columns(self.source, self.given, names) for names in (keep, categorical))
        return Choices(kept, codes, scores)

    def table(self, found: Roles, labels: Labels, scores: bool) -> Table:
        """Put the result together, and tell the user about it."""
        features, left_out = found.features, dict(found.left_out)
        for column, reason in ((self.group, "it groups the rows"), (self.time, "it is the rows' time")):
            if column:
                left_out[column] = reason
        say_left_out(self.source, found)
        if not features.shape[1]:
            raise InputError(f"{self.source} has no columns to use besides labels and ids.")
        if not scores:
            say_how_prepared(self.source, features)

        dated = [column for column in self.index if self.index[column].dtype.kind == "M"]
        ids = [self.group, *found.ids, *(column for column in self.index if is_id(column))]
        times = [self.time, *found.times, *dated]
        ids_frame, times_frame = (self.whole[list(dict.fromkeys(filter(None, names)))] for names in (ids, times))
        label = labels.rule.column if labels.rule else None
        layouts = [self.nameless, [column for column in self.nameless if column != label]]
        return Table(
            self.name,
            features,
            labels.values,
            labels.rule,
            layouts if set(features) <= set(self.nameless) else [],
            left_out,
            leaks.notes(left_out, found.near_perfect),
            ids_frame,
            times_frame,
            self.group,
            self.time,
            labels.known,
        )


def _index_levels(data: Any, whole: pd.DataFrame, wanted: set[str]) -> pd.DataFrame:
    """Return the levels of a DataFrame's index that are dates or ids. They are kept aside, and are never features."""
    levels = {}
    for at in range(data.index.nlevels if isinstance(data, pd.DataFrame) else 0):
        level = data.index.get_level_values(at)
        dated = isinstance(level, pd.DatetimeIndex)
        name = str(level.name or ("time" if dated else ""))
        if name not in whole and (dated or is_id(name) or key(name) in wanted):
            levels[name] = level
    return pd.DataFrame(levels, whole.index)


def _no_labels(rows: int) -> Labels:
    return Labels(np.zeros(rows, np.uint8), np.ones(rows, bool), None)


def _label_column(source: str, frame: pd.DataFrame, labelled: bool, like: Table | None, choices: Choices) -> str | None:
    if like is None:
        return find_label_column(source, frame.drop(columns=choices.keep, errors="ignore"), labelled)
    others = frame.drop(columns=like.features.columns, errors="ignore")
    same = [column for column in others.columns if like.rule and key(column) == key(like.rule.column)]
    return same[0] if same else find_label_column(source, others, required=False)


def _given_labels(source: str, y: ArrayLike, rows: pd.Index) -> pd.Series:
    values = np.asarray(y)
    if values.shape not in ((len(rows),), (len(rows), 1)):
        raise InputError(f"{source} has {len(rows):,} rows but y has shape {values.shape}.")
    return pd.Series(values.ravel(), rows, name="y")


def _without_label_columns(source: str, frame: pd.DataFrame, names: list[Any], choices: Choices) -> Roles:
    dropped = [name for name in frame.columns if name in names and not choices.insist_on(name)]
    found = roles.measurements(source, frame.drop(columns=dropped) if dropped else frame, choices)
    found.left_out |= dict.fromkeys(dropped, _LABELS)
    return found
