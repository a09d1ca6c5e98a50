"""What a choice is made from: every labelled row, with scores from detectors that had not seen it, and honest folds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuens.data.dependence import Dependence, find_dependence
from gpuens.data.folds import Folds, make_folds
from gpuens.data.matrix import ScoreMatrix
from gpuens.data.preparation import Preparation
from gpuens.data.split import Sample, prepare, split_table
from gpuens.data.table import Table
from gpuens.detectors.members import Members, fit_members
from gpuens.detectors.runner import Runner, Started, finished, side_by_side
from gpuens.errors import InputError
from gpuens.notices import progress
from gpuens.predictor import Source

FOLDS = 5
FEWEST_ANOMALIES = 3  # one to test, one for the test within the test, one to learn from
FEWEST_NORMALS = 10


@dataclass(frozen=True, eq=False)
class Features:
    """The part of the material that only a table has.

    Attributes
    ----------
    rows : ndarray
        The prepared rows of the matrix.
    sample : Sample
        What the model's detectors are fitted on.
    """

    rows: np.ndarray
    preparation: Preparation
    source: Source
    sample: Sample
    runner: Runner

    def fit(self, names: Sequence[str], source: str) -> Members:
        """Fit the detectors that the model needs."""
        members, columns = fit_members(self.runner, Sample(self.sample.train, ()), source, names)
        for name, reason in columns.left_out.items():
            raise InputError(f"{source}: {name} was chosen, but cannot be fitted on all normal rows: {reason}.")
        return members


@dataclass(frozen=True, eq=False)
class Material:
    """Labelled scores, and their folds.

    Attributes
    ----------
    normal_rows_are_reference : bool
        The matrix has no reference of its own. Each choice then normalises by the normal rows that it sees.
    anomaly_rate : float or None
        The natural rate, if the matrix's rows were drawn at another.
    """

    matrix: ScoreMatrix
    folds: Folds
    features: Features | None = None
    normal_rows_are_reference: bool = False
    anomaly_rate: float | None = None

    def only(self, names: Sequence[str]) -> "Material":
        return replace(self, matrix=self.matrix.take(None, names))


def require_rows(name: str, labels: np.ndarray) -> None:
    """Refuse labelled rows that are too few to learn from and to test on."""
    normals, anomalies = np.bincount(labels, minlength=2)
    if anomalies < FEWEST_ANOMALIES or normals < FEWEST_NORMALS:
        raise InputError(
            f"{name} has {anomalies:,} anomalies and {normals:,} normal rows. Choosing takes at least "
            f"{FEWEST_ANOMALIES} and {FEWEST_NORMALS}. Label more rows, or use `gpuens detect`, which needs no labels."
        )


def _folds(labels: np.ndarray, dependence: Dependence, seed: int) -> Folds:
    return make_folds(labels, FOLDS, np.random.default_rng(seed), dependence)


def _start(runner: Runner, sample: Sample, advance: Callable[[float], object]) -> Started:
    """A detector that is not frozen must show that it is fit to be a member. The others' columns can be cached."""
    return runner.start(sample, advance, as_members=not all(detector.freezes for detector in runner.detectors))


def of_scores(matrix: ScoreMatrix, dependence: Dependence, seed: int) -> Material:
    """Take scores as they are. Those from the paper's protocol remember their table's anomaly rate."""
    rate = matrix.origin.anomaly_rate if matrix.origin and matrix.origin.protocol == "paper" else None
    drawn_at_another = rate is not None and not np.isclose(rate, matrix.labels.mean(), rtol=0.05)
    return Material(matrix, _folds(matrix.labels, dependence, seed), anomaly_rate=rate if drawn_at_another else None)


def of_table(table: Table, runner: Runner, group: str | None, time: str | None) -> Material:
    """Score each fold's rows with detectors fitted on the normal rows that the fold allows."""
    labels, random = table.labels, np.random.default_rng(runner.seed)
    folds = _folds(labels, find_dependence(table, group, time), runner.seed)
    preparation, constants, (rows,) = prepare(table.features[labels == 0], table)

    def normal(among: np.ndarray) -> np.ndarray:
        return rows[random.permutation(among[labels[among] == 0])]

    pairs = folds.pairs()
    with progress(f"Scoring {table.name}", len(pairs) * len(runner.detectors)) as advance:
        samples = [Sample(normal(training), (rows[held],)) for training, held in pairs]
        by_fold = [finished(started) for started in [_start(runner, s, advance) for s in samples]]
    back, columns = np.argsort(np.concatenate([held for _, held in pairs])), {}
    for name in by_fold[0]:
        parts = [fold[name] for fold in by_fold]
        if failed := [part for part in parts if part.failure]:
            columns[name] = failed[0]
        else:
            scores = np.concatenate([part.scores[0] for part in parts])[back]
            columns[name] = replace(parts[0], scores=(scores,), seconds=float(np.mean([p.seconds for p in parts])))
    found = side_by_side(table.name, columns)
    details: dict[str, Any] = {"name": table.name, "left_out": found.left_out, "notes": table.notes}
    usable = ScoreMatrix(found.scores[0], labels, found.scores[0][labels == 0], found.names, found.seconds, **details)
    everything = Sample(normal(np.arange(len(table))), ())
    return Material(usable, folds, Features(rows, preparation, Source.of(table, constants), everything, runner), True)


def of_two_tables(table: Table, train: Table, runner: Runner, group: str | None, time: str | None) -> Material:
    """Fit the detectors once, on `train`, and score all of `table`."""
    split = split_table(table, seed=runner.seed, train=train)
    with progress(f"Scoring {table.name}", len(runner.detectors)) as advance:
        found = side_by_side(table.name, finished(_start(runner, split.sample, advance)))
    details: dict[str, Any] = {"name": table.name, "left_out": found.left_out, "notes": table.notes}
    matrix = ScoreMatrix(found.scores[0], table.labels, found.scores[1], found.names, found.seconds, **details)
    features = Features(split.test, split.preparation, Source.of(table, split.constants), split.sample, runner)
    return Material(matrix, _folds(table.labels, find_dependence(table, group, time), runner.seed), features)
