"""Detectors that add up Gaussian kernels around training rows: kde and ocsvm."""

import math
from functools import cached_property

import numpy as np

from gpuens.detectors.frozen.arithmetic import BLOCK, in_blocks, reduce_distances
from gpuens.detectors.frozen.batch import Batch, Fitted
from gpuens.jit import fma, inline, jit
from gpuens.storable import require, storable

_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10  # ln 2, split so that k × the first is exact
_ROUNDER = 1.5 * 2**52  # adding it leaves the nearest whole number in a float's low bits
_TAYLOR = tuple(1 / math.factorial(power) for power in range(12, -1, -1))


@storable
class Kernels(Fitted):
    """Σ weight × exp(−rate × squared distance) over some training rows."""

    rows: np.ndarray
    weights: np.ndarray
    rate: float

    def __post_init__(self) -> None:
        require(self.weights.shape == self.rows.shape[:1], "the kernels' weights do not fit their rows")

    @property
    def stored_rows(self) -> int:
        return len(self.rows)

    @cached_property
    def _padded(self) -> tuple[np.ndarray, np.ndarray]:
        return in_blocks(self.rows), np.pad(self.weights, (0, -len(self.weights) % BLOCK))

    def _log_sums(self, rows: np.ndarray, without_own: bool = False) -> np.ndarray:
        blocks, weights = self._padded
        return reduce_distances(rows, blocks, lambda squares: _log_sums(squares, weights, self.rate, without_own))


@storable
class Kde(Kernels):
    """Minus the log of the density."""

    offset: float

    def scores(self, batch: Batch) -> np.ndarray:
        own = batch.trained_on(len(self.rows))
        parts = [self._log_sums(batch.rows[:own], without_own=True)] if own else []
        return self.offset - np.concatenate([*parts, self._log_sums(batch.rows[own:])])


@storable
class OneClassSvm(Kernels):
    """Minus the decision function of the support vectors."""

    offset: float

    def scores(self, batch: Batch) -> np.ndarray:
        return self.offset - np.exp(self._log_sums(batch.rows))


@jit
def _log_sums(squares: np.ndarray, weights: np.ndarray, rate: float, without_own: bool) -> np.ndarray:
    """Terms are taken relative to the nearest row's, so that the sum cannot underflow."""
    out, lanes = np.empty(len(squares)), np.empty(BLOCK)
    for i in range(len(squares)):
        row = squares[i]
        if without_own:
            row[row.argmin()] = np.inf
        nearest = _least(row)
        lanes[:] = 0.0
        for start in range(0, len(row), BLOCK):
            block, weight = row[start : start + BLOCK], weights[start : start + BLOCK]
            for j in range(BLOCK):
                lanes[j] = fma(weight[j], _exp(rate * (nearest - block[j])), lanes[j])
        out[i] = np.log(lanes.sum()) - rate * nearest
    return out


@inline
def _least(squares: np.ndarray) -> float:
    """Floats of 0 or more order as their bits do, and only a minimum of integers is compiled to vector code."""
    bits = squares.view(np.int64)
    least = bits[0]
    for j in range(len(bits)):
        least = min(least, bits[j])
    return np.int64(least).view(np.float64)


@inline
def _exp(x: float) -> float:
    """exp(x) for x ≤ 0, as 2**k × exp(rest). Unlike the C library's, it is compiled to vector code."""
    x = x if x > -700.0 else -700.0
    rounded = fma(x, 1 / math.log(2), _ROUNDER)
    k = rounded - _ROUNDER
    rest = fma(-k, _LN2_LOW, fma(-k, _LN2_HIGH, x))
    series = 0.0
    for coefficient in _TAYLOR:
        series = fma(series, rest, coefficient)
    return series * np.int64((np.float64(rounded).view(np.int64) + 1023) << 52).view(np.float64)
