"""Fitting given detectors and a given procedure on a table."""

import math
from typing import NamedTuple

import numpy as np

from gpuens.combining.freezing import freeze, warn_of_left_out
from gpuens.data.matrix import ScoreMatrix, Scores
from gpuens.data.split import Sample, hold_back, prepare, split_table
from gpuens.data.table import Table
from gpuens.detectors.members import fit_members
from gpuens.detectors.runner import Runner
from gpuens.models.model import Calibration, Model
from gpuens.predictor import Source

_NOT_CALIBRATED = Calibration(np.zeros(0), math.nan)


class Fit(NamedTuple):
    """A model that still lacks its threshold, its scores of the table's rows, and why some detectors are not in it."""

    model: Model
    scores: np.ndarray
    left_out: dict[str, str]


def fit_without_labels(table: Table, runner: Runner, procedure: str, budget: float = math.inf) -> Fit:
    """Fit the detectors on 80% of the rows, and the procedure with the other 20% as its reference."""
    preparation, constants, (rows,) = prepare(table.features, table)
    order = np.random.default_rng(runner.seed).permutation(len(rows))
    train, reference = hold_back(rows[order])
    members, found = fit_members(runner, Sample(train, (train, reference)), table.name, budget=budget)
    known = Scores(np.vstack(found.scores), found.scores[1], found.names, name=table.name, left_out=found.left_out)
    warn_of_left_out(known)
    frozen = freeze(known, procedure, runner.seed)
    scores = np.empty(len(rows))
    scores[order] = np.r_[frozen.scores[: len(train)], frozen.reference]
    source = Source.of(table, constants)
    model = Model(preparation, source, math.inf, frozen.combiner, _NOT_CALIBRATED, members.take(known.names))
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
