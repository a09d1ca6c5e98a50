"""Reading what `select` is given: a table of features, perhaps partly labelled, or detectors' scores."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gpuens.data.dependence import Dependence, column_named, find_dependence
from gpuens.data.formats import FILE_OPTIONS
from gpuens.data.matrix import ScoreMatrix
from gpuens.data.names import key, listing
from gpuens.data.origin import AS_PUBLISHED
from gpuens.data.scores import load_scores
from gpuens.data.table import Table, read_table
from gpuens.detectors.catalogue import CATALOGUE, kind_of
from gpuens.detectors.scoring import read_companion
from gpuens.errors import InputError
from gpuens.models.score_files import holds_scores
from gpuens.notices import log, option
from gpuens.selection.material import FEWEST_NORMALS, require_rows

_FOR_SCORE_TABLES = ("label", "anomaly_label", "normal_label", "ignore", "keep", *FILE_OPTIONS)


def read_features(
    data: Any, y: ArrayLike | None, group: str | None, time: str | None, train: Any, reading: dict[str, Any]
) -> tuple[Table, Table | None, bool]:
    """Return the rows to choose on, those to train on if they are apart, and whether classifiers may learn."""
    aside: dict[str, Any] = {"group": column_named(group), "time": column_named(time)}
    table = read_table(data, y, partial=True, labelled=False, **aside, **reading)
    if table.rule is None:
        read_table(data, y, **aside, **reading)  # it says why there are no labels
    if all(key(name) in CATALOGUE for name in table.features):
        raise InputError(
            f"{table.name}: its columns are named after detectors. If they are scores, say {option('scores', True)}."
        )
    unknown, labels_suffice = np.count_nonzero(~table.known), True
    if unknown and np.count_nonzero(table.labels[table.known] == 0) < FEWEST_NORMALS:
        labels_suffice = False
        note = (
            f"Hardly any row is labelled normal, so the model is label-free, and the {unknown:,} rows without a label "
            "stand in for normal rows in the figures. Anomalies among them count as false alarms."
        )
        table = replace(table, notes=(*table.notes, note))
    elif unknown:
        note = (
            f"{unknown:,} rows have no label and were not used. Precision and alerts hold only if anomalies are as "
            "common among new rows as among the labelled ones."
        )
        table = replace(table.take(table.known), notes=(*table.notes, note))
    require_rows(table.name, table.labels)
    return table, read_companion(train, table, reading), labels_suffice


def read_scores(
    data: Any, y: ArrayLike | None, group: str | None, time: str | None, options: dict[str, Any]
) -> tuple[ScoreMatrix, Dependence]:
    """Return a score matrix, and how its rows hang together. Only a table of scores can have ids or times."""
    is_matrix = isinstance(data, ScoreMatrix)
    known = () if is_matrix else ("reference", "invert", *_FOR_SCORE_TABLES) if y is None else ("reference",)
    if unused := [name for name in options if name not in known] + ["y"] * (is_matrix and y is not None):
        raise InputError(f"The option {unused[0]!r} does not apply to these scores.")
    aside: dict[str, Any] = {"group": column_named(group), "time": column_named(time)}
    if is_matrix or y is not None or holds_scores(data, options.get("sheet")):
        if named := [name for name, column in aside.items() if column]:
            raise InputError(
                f"{option(named[0])} names a column, but these scores have no others. Give them as a table."
            )
        matrix = data if is_matrix else load_scores(data, **options) if y is None else ScoreMatrix(data, y, **options)
        table = Table(matrix.name, pd.DataFrame(matrix.scores), matrix.labels, None)
    else:
        reading = {name: value for name, value in options.items() if name in _FOR_SCORE_TABLES}
        table = read_table(data, scores=True, partial=True, **aside, **reading)
        table = table.take(table.known)
        matrix = load_scores(table, **options)
    require_rows(matrix.name, matrix.labels)
    if not matrix.has_reference:
        log.warning(f"{matrix.name} has no reference rows, so the rows that make a choice also normalise it.")
    return matrix, find_dependence(table, group, time)


def warn_if_unsteady(matrix: ScoreMatrix, members: Sequence[str]) -> None:
    """Name the members whose scores come from stock PyOD, or may do, and there depend on their batch."""
    stock = [name for name in members if name not in matrix.forms or matrix.forms[name].algorithm == AS_PUBLISHED]
    if risky := [name for name in stock if kind_of(name) in CATALOGUE and CATALOGUE[kind_of(name)].unsteady_in_pyod]:
        log.warning(
            f"PyOD's scores from {listing(risky)} change with the batch or the call, so this choice may not carry over "
            f"to other batches. Choose from the table of features, or leave them out with {option('exclude')}."
        )
