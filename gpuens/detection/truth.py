"""A table's label column, if it has one. `detect` uses it only to say how well it did."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from gpuens.analysis.metrics import measure
from gpuens.data.formats import FILE_OPTIONS, FileOptions
from gpuens.data.frames import is_file, raw_frames
from gpuens.data.label_column import any_labels, label_values
from gpuens.data.labels import LabelOptions, Labels, read_labels
from gpuens.data.names import find_column
from gpuens.errors import InputError
from gpuens.notices import log


def file_options(reading: Mapping[str, Any]) -> dict[str, Any]:
    return {name: reading[name] for name in FILE_OPTIONS if name in reading}


def column_names(data: Any, reading: Mapping[str, Any]) -> list[str]:
    return list(next(raw_frames(data, FileOptions(**file_options(reading)))).columns)


def labels_in(data: Any, label: str | None, values: LabelOptions, reading: Mapping[str, Any]) -> Labels | None:
    """Read the labels. Those that cannot be understood cost only a notice, unless the user has named their values."""
    source = str(data) if is_file(data) else "data"
    frames = raw_frames(data, FileOptions(**file_options(reading)))
    first = next(frames)
    columns = any_labels(first) if label is None else [find_column(source, list(first.columns), str(label))]
    if not columns:
        return None
    column = pd.concat([frame[columns[0]].copy() for frame in chain([first], frames)])
    try:
        return read_labels(source, columns[0], label_values(column), column.index, values)
    except InputError as error:
        if values.names_values:
            raise
        log.warning(f"The result is not compared with the labels. {error}")
        return None


def how_well(labels: Labels | None, scores: np.ndarray, flagged: np.ndarray) -> str:
    """Compare with the labels, on the rows that have both a label and a score."""
    if labels is None or labels.rule is None:
        return ""
    known = labels.known & ~np.isnan(scores)
    truth, scores, flagged = labels.values[known] == 1, scores[known], flagged[known]
    counts = (
        f"flagged {(flagged & truth).sum():,} of {truth.sum():,} anomalies and "
        f"{(flagged & ~truth).sum():,} of {(~truth).sum():,} normal rows"
    )
    if truth.any() and not truth.all():
        found = measure(scores, truth)
        counts = f"AUC {found['auc']:.3f}, average precision {found['ap']:.3f}; {counts}"
    return f"Against the column {labels.rule.column!r}, which no detector saw: {counts}."
