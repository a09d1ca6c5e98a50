"""A score matrix, prepared for the backends."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpuens.data.matrix import ScoreMatrix
from gpuens.data.names import name_order
from gpuens.errors import InputError
from gpuens.procedures.statistics import Statistics

METRICS = ("auc", "ap")
MOST_DETECTORS = 64
MOST_ROWS = 1_000_000
MOST_REFERENCE_ROWS = 1_000_000

_WIDEST_GROUP = 7
_TABLE_BYTES = 32 << 20


def table_rows(width: int, group_bits: int) -> int:
    """Return how many partial sums are tabulated per test row. Groups of one detector need no table."""
    return -(-width // group_bits) << group_bits if group_bits > 1 else 0


class Ties(NamedTuple):
    """At how many distinct values scores tie in a way that the metric minds."""

    detector: float  # the mean for a single detector
    rows: int  # for a sum of all detectors: about how many rows are copies of others


class Problem:
    """One matrix under one metric and seed.

    Backends return integer *counts*, and the metric is ``count / scale``. For AUC a count is 2 per pair the anomaly
    wins and 1 per tie. For average precision it is the sum, over the anomalies, of the precision at their score in
    units of ``1 / precision_unit``. Integers make results independent of the order of the work.

    Attributes
    ----------
    order : int ndarray
        The matrix's columns in the order of their names. Backends work in this order, and so do their masks, so that
        rounding, ties and random draws do not depend on how a pool's columns happen to be arranged.
    columns : ndarray of shape (width, rows)
        Raw test scores in that order, with the anomalies' rows first.
    slack : int
        How far rounding can set two equal counts apart.
    group_bits : int
        A sum over members is taken within groups of this many detectors, rising, then across the groups,
        falling. Backends tabulate the groups' partial sums, and round alike because they keep to this order.
    """

    def __init__(self, matrix: ScoreMatrix, metric: str = "auc", seed: int = 0) -> None:
        if metric not in METRICS:
            raise InputError(f"Unknown metric {metric!r}. Choose from {', '.join(METRICS)}.")
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise InputError(f"The seed must be a whole number of 0 or more, not {seed!r}.")
        self.matrix, self.metric, self.seed = matrix, metric, int(seed)
        self.rows, self.width = matrix.scores.shape
        self.reference_rows = len(matrix.reference)
        for size, most, what in (
            (self.width, MOST_DETECTORS, "detectors"),
            (self.rows, MOST_ROWS, "test rows"),
            (self.reference_rows, MOST_REFERENCE_ROWS, "reference rows"),
        ):
            if size > most:
                raise InputError(f"{matrix.name} has {size:,} {what}; the limit is {most:,}.")
        self.order = name_order(matrix.names)
        self.in_order = bool((self.order == np.arange(self.width)).all())
        self.anomalies = int(np.count_nonzero(matrix.labels))
        self.normals = self.rows - self.anomalies
        self.precision_unit = 1 << (52 - self.anomalies.bit_length())
        self.scale = self.anomalies * (2 * self.normals if metric == "auc" else self.precision_unit)
        self.slack = 0 if metric == "auc" else self.anomalies
        fitting = (b for b in range(_WIDEST_GROUP, 1, -1) if table_rows(self.width, b) * self.rows * 8 <= _TABLE_BYTES)
        self.group_bits = next(fitting, 1)

    @cached_property
    def statistics(self) -> Statistics:
        return Statistics.of(self.matrix, self.order, self.seed)

    def own_masks(self, masks: np.ndarray) -> np.ndarray:
        """Turn masks of the matrix's columns into those that backends take."""
        return masks if self.in_order else _move_bits(masks, np.argsort(self.order))

    def given_masks(self, masks: np.ndarray) -> np.ndarray:
        """Undo `own_masks`."""
        return masks if self.in_order else _move_bits(masks, self.order)

    @cached_property
    def row_order(self) -> np.ndarray:
        return np.argsort(self.matrix.labels == 0, kind="stable")

    @cached_property
    def columns(self) -> np.ndarray:
        return self.statistics.scores.take(self.row_order, axis=1)

    @cached_property
    def neighbour_ranks(self) -> np.ndarray:
        return self.statistics.neighbour_ranks(not self.matrix.has_reference)

    @cached_property
    def singles(self) -> np.ndarray:
        """The count of each detector alone, on its raw scores, in the matrix's order."""
        return np.array([self._count(self.columns[at]) for at in np.argsort(self.order)], np.int64)

    @cached_property
    def ties(self) -> Ties:
        def tied(column: np.ndarray) -> int:
            anomalies, normals = np.sort(column[: self.anomalies]), np.sort(column[self.anomalies :])
            repeated = anomalies[1:][anomalies[1:] == anomalies[:-1]] if self.metric == "ap" else anomalies[:0]
            shared = anomalies[normals.searchsorted(anomalies, "left") < normals.searchsorted(anomalies, "right")]
            return len(np.union1d(repeated, shared))

        fingerprints = (self.columns / np.ptp(self.columns, axis=1, keepdims=True)).sum(axis=0)
        return Ties(float(np.mean([tied(column) for column in self.columns])), tied(fingerprints))

    def _count(self, column: np.ndarray) -> int:
        anomalies, normals = np.sort(column[: self.anomalies]), np.sort(column[self.anomalies :])
        beaten = normals.searchsorted(anomalies, "left")
        if self.metric == "auc":
            return int(beaten.sum() + normals.searchsorted(anomalies, "right").sum())
        found = self.anomalies - anomalies.searchsorted(anomalies, "left")
        return int(np.rint(found * float(self.precision_unit) / (found + self.normals - beaten)).sum())


def _move_bits(masks: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Move bit j of every mask to ``targets[j]``, by a table for each byte."""
    moved, parts = np.zeros(len(masks), np.uint64), masks.astype("<u8").view(np.uint8).reshape(-1, 8)
    for byte, start in enumerate(range(0, len(targets), 8)):
        places = np.uint64(1) << targets[start : start + 8].astype(np.uint64)
        has_bit = np.arange(256)[:, None] >> np.arange(len(places)) & 1
        moved |= (has_bit.astype(np.uint64) @ places)[parts[:, byte]]
    return moved
