"""Detectors that add up how rare each of a row's values is: hbos, loda, ecod and copod."""

from functools import cached_property

import numpy as np

from gpuens.detectors.frozen.arithmetic import product
from gpuens.detectors.frozen.batch import Batch, Fitted
from gpuens.jit import inline, jit
from gpuens.storable import require, storable


@storable
class Histograms(Fitted):
    """The sum of a step function of each feature, or of each of some `projections` of the row.

    A value that lies above j of a function's `edges` gets its j-th of `steps`. Short functions are padded with
    infinite edges.
    """

    edges: np.ndarray
    steps: np.ndarray
    projections: np.ndarray | None = None

    def __post_init__(self) -> None:
        require(self.steps.shape == (len(self.edges), self.edges.shape[1] + 1), "the steps do not fit their edges")

    def scores(self, batch: Batch) -> np.ndarray:
        values = batch.rows if self.projections is None else product(batch.rows, self.projections)
        require(values.shape[1] == len(self.edges), "the histograms do not fit the rows")
        return _add_steps(values, self.edges, self.steps)


@jit
def _add_steps(values: np.ndarray, edges: np.ndarray, steps: np.ndarray) -> np.ndarray:
    out = np.zeros(len(values))
    for i in range(len(values)):
        for f in range(len(edges)):
            out[i] += steps[f, _count_below(edges[f], values[i, f])]
    return out


@storable
class Tails(Fitted):
    """What ECOD or COPOD gives a batch of one row, with the training rows' skewness.

    A value's surprise on either side is minus the log of the share of rows that lie as far out. ECOD takes the larger
    of the two and COPOD their mean; but at least that on the side of the skew, or their sum without a skew.
    """

    ascending: np.ndarray  # (features, training rows)
    skew: np.ndarray  # −1, 0 or 1
    averaged: bool

    @property
    def stored_rows(self) -> int:
        return self.ascending.shape[1]

    @cached_property
    def _surprise(self) -> np.ndarray:
        return -np.log(np.arange(1, self.stored_rows + 2) / (self.stored_rows + 1))

    def scores(self, batch: Batch) -> np.ndarray:
        require(batch.rows.shape[1] == len(self.ascending) == len(self.skew), "the tails do not fit the rows")
        return _add_tails(batch.rows, self.ascending, self.skew, self.averaged, self._surprise)


@jit
def _add_tails(
    rows: np.ndarray, ascending: np.ndarray, skew: np.ndarray, averaged: bool, surprise: np.ndarray
) -> np.ndarray:
    out = np.zeros(len(rows))
    for f, known in enumerate(ascending):
        for i in range(len(rows)):
            below = up_to = _count_below(known, rows[i, f])
            if below < len(known) and known[below] == rows[i, f]:
                up_to = _count_below(known, np.nextafter(rows[i, f], np.inf))
            left, right = surprise[up_to], surprise[len(known) - below]
            skewed = left * (skew[f] <= 0) + right * (skew[f] >= 0)
            out[i] += max(skewed, (left + right) / 2 if averaged else max(left, right))
    return out


@inline
def _count_below(ascending: np.ndarray, value: float) -> int:
    """A binary search without branches, which random values would mispredict."""
    start, length = np.uint64(0), np.uint64(len(ascending))
    while length > np.uint64(1):
        half = length >> np.uint64(1)
        start += half * np.uint64(ascending[start + half - np.uint64(1)] < value)
        length -= half
    return int(np.int64(start)) + (len(ascending) > 0 and ascending[start] < value)
