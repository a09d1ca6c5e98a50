"""Fitting `detect`'s ensemble and scoring the table: by itself, or against rows known to be normal."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuens.data.chunks import Chunk, read_chunks
from gpuens.data.frames import is_file
from gpuens.data.labels import LabelOptions
from gpuens.data.names import is_id, key
from gpuens.data.split import FEWEST_ROWS, hold_back
from gpuens.data.table import Table, read_features
from gpuens.detection import truth
from gpuens.detectors.runner import Runner
from gpuens.errors import InputError
from gpuens.models.fitting import fit_without_labels
from gpuens.models.model import Model
from gpuens.notices import log

_FEWEST_TRAINING_ROWS = 10
_MOST_HELD_BACK = 100_000
_ROWS_PER_CHUNK = 1 << 16


class Scored(NamedTuple):
    """A model without a threshold, and what it found in the rows. `alarms` flag a row whatever its score."""

    name: str
    model: Model
    chunks: list[Chunk]
    scores: np.ndarray
    alarms: list[dict[str, np.ndarray]]  # for each chunk
    training: pd.DataFrame | None = None
    held_back: np.ndarray | None = None  # the scores of normal rows that the model has not seen


def _require_rows(table: Table, fewest: int) -> None:
    if len(table) < fewest:
        raise InputError(f"{table.name}: it takes {fewest} rows to learn what is usual, and it has {len(table)}.")


def score_alone(table: Table, runner: Runner, procedure: str) -> Scored:
    """Fit on the very rows that are scored."""
    _require_rows(table, FEWEST_ROWS)
    fit = fit_without_labels(table, runner, procedure)
    chunks = list(_in_chunks(table))
    return Scored(table.name, fit.model, chunks, fit.scores, [{} for _ in chunks])


def _in_chunks(table: Table) -> Iterator[Chunk]:
    carried = pd.concat([table.ids, table.times], axis=1)
    for start in range(0, len(table), _ROWS_PER_CHUNK):
        features = table.features.iloc[start : start + _ROWS_PER_CHUNK]
        yield Chunk(features, np.zeros(features.shape, bool), carried.iloc[start : start + _ROWS_PER_CHUNK])


def training_table(train: Any, values: LabelOptions, reading: Mapping[str, Any]) -> Table:
    """Read the normal rows. They need not have the label column that the other table has."""
    label = reading.get("label")
    if label is not None and key(label) not in map(key, truth.column_names(train, reading)):
        label = None
    table = read_features(train, **{**reading, "label": label, "name": None if is_file(train) else "train"})
    labels = truth.labels_in(train, label, values, reading)
    if labels and (anomalies := int(labels.values.sum())):
        log.warning(f"{table.name}: its labels mark {anomalies:,} anomalies, but all training rows count as normal.")
    _require_rows(table, _FEWEST_TRAINING_ROWS)
    return table


def score_against(data: Any, train: Table, runner: Runner, procedure: str, reading: Mapping[str, Any]) -> Scored:
    """Fit on 80% of the normal rows. The others are then scored exactly as a new normal row would be."""
    seen, unseen = hold_back(np.random.default_rng(runner.seed).permutation(len(train)))
    held_back = train.take(unseen[:_MOST_HELD_BACK])
    model = fit_without_labels(train.take(seen), runner, procedure, others=[held_back]).model
    preparation = model.preparation
    ids = [name for name in truth.column_names(data, reading) if is_id(name) and name not in preparation.columns]
    carry = list(dict.fromkeys([*model.source.carried, *ids]))
    wanted = preparation.columns, preparation.categories, preparation.layouts
    chunks = list(read_chunks(data, *wanted, carry=carry, **truth.file_options(reading)))
    with ThreadPoolExecutor(runner.jobs if all(detector.freezes for detector in runner.detectors) else 1) as threads:
        verdicts = list(threads.map(lambda chunk: model.judge(model.prepare(chunk.features)), chunks))
    scores, alarms = np.concatenate([verdict.scores for verdict in verdicts]), [verdict.alarms for verdict in verdicts]
    normal = model.judge(model.prepare(held_back.features)).scores
    return Scored(str(data) if is_file(data) else "data", model, chunks, scores, alarms, train.features, normal)
