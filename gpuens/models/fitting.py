"""Fitting given detectors and a given procedure on a table."""

import math
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from gpuens.combining.freezing import freeze, warn_of_left_out
from gpuens.data.gaps import is_gross
from gpuens.data.matrix import ScoreMatrix, Scores
from gpuens.data.split import Sample, hold_back, prepare, split_table
from gpuens.data.table import Table
from gpuens.detectors.catalogue import RECIPES
from gpuens.detectors.members import fit_members
from gpuens.detectors.runner import Runner
from gpuens.detectors.specs import Detector, resolve_detectors, without_rows
from gpuens.errors import InputError
from gpuens.models.model import Calibration, Model
from gpuens.predictor import Source

_NOT_CALIBRATED = Calibration(np.zeros(0), math.nan)
_USUAL_PROCEDURE = "mean:zscore"
_PLUS_BEFORE_A_NAME = r"\+(?=\s*[A-Za-z])"  # not that of 1e+3
_GROSS_LEVEL = 0.01
_ROWS_PER_TASK = 1 << 14


class Fit(NamedTuple):
    """A model that still lacks its threshold, its scores of the table's rows, and why some detectors are not in it."""

    model: Model
    scores: np.ndarray
    left_out: dict[str, str]


def recipe_of(detectors: Any, procedure: str | None = None, no_rows: bool = False) -> tuple[list[Detector], str]:
    """Return the detectors that a user named, and their procedure: the one given, or else the one that they bring.

    A `Recommendation`, its text ``a+b@procedure``, and the presets that were recommended bring one.
    """
    if isinstance(text := getattr(detectors, "recipe", detectors), str):
        if text.strip().lower() in RECIPES:  # their members are made of rows
            text = "classical" if no_rows else RECIPES[text.strip().lower()]
        members, at, brought = text.rpartition("@")
        detectors = re.split(_PLUS_BEFORE_A_NAME, members if at else text)
        procedure = procedure or (brought.strip() if at else None)
    resolved = resolve_detectors(detectors)
    return without_rows(resolved) if no_rows else resolved, procedure or _USUAL_PROCEDURE


def fit_without_labels(
    table: Table, runner: Runner, procedure: str, budget: float = math.inf, others: Sequence[Table] = ()
) -> Fit:
    """Fit the detectors on 80% of the rows, and the procedure with the other 20% as its reference.

    If every detector scores a training row as it would a new one, nothing is held back: the rows that they train on
    are the reference, but for any with a gross score, which would inflate the normalisers. A feature that varies
    in `others` does not count as constant.
    """
    preparation, constants, (rows, *_) = prepare(table.features, table, *others)
    order = np.random.default_rng(runner.seed).permutation(len(rows))
    if all(detector.fair_to_own_rows for detector in runner.detectors):
        order, rest = np.split(order, [max(detector.training_rows(*rows.shape) for detector in runner.detectors)])
        train = rows[order]
        members, found = fit_members(runner, Sample(train, (train,)), table.name, budget=budget)
        is_reference = ~np.any([is_gross(column, _GROSS_LEVEL) for column in found.scores[0].T], axis=0)
    else:
        rest, (train, held_back) = order[:0], hold_back(rows[order])
        members, found = fit_members(runner, Sample(train, (train, held_back)), table.name, budget=budget)
        is_reference = np.arange(len(rows)) >= len(train)
    values = np.vstack(found.scores)
    if (values == values[0]).all():
        raise InputError(f"{table.name}: its rows are so alike that they all get the same score. None stands out.")
    known = Scores(values, values[is_reference], found.names, name=table.name, left_out=found.left_out)
    warn_of_left_out(known)
    frozen, members = freeze(known, procedure, runner.seed), members.take(known.names)
    scores = np.empty(len(rows))
    scores[order], scores[order[is_reference]] = frozen.scores, frozen.reference

    def score_rest(start: int) -> None:
        part = rest[start : start + _ROWS_PER_TASK]
        scores[part] = frozen.combiner.of_members(members.scores(rows[part]))

    with ThreadPoolExecutor(runner.jobs) as threads:
        list(threads.map(score_rest, range(0, len(rest), _ROWS_PER_TASK)))
    model = Model(preparation, Source.of(table, constants), -math.inf, frozen.combiner, _NOT_CALIBRATED, members)
    return Fit(model, scores, known.left_out)


def fit_with_labels(table: Table, runner: Runner, procedure: str, budget: float = math.inf) -> Fit:
    """Fit the detectors on normal rows, and the combiner on the test rows of the paper's protocol."""
    split = split_table(table, seed=runner.seed)
    members, found = fit_members(runner, split.sample, table.name, budget=budget)
    test, reference = found.scores
    known = ScoreMatrix(test, split.labels, reference, found.names, name=table.name, left_out=found.left_out)
    warn_of_left_out(known)
    combiner, source = freeze(known, procedure, runner.seed).combiner, Source.of(table, split.constants)
    model = Model(split.preparation, source, -math.inf, combiner, _NOT_CALIBRATED, members.take(known.names))
    return Fit(model, model.judge(model.prepare(table.features)).scores, known.left_out)
