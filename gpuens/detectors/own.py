"""The detectors that gpuens adds to PyOD's. Each class holds the parameters, and `freeze` fits it."""

from collections import Counter
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from gpuens.detectors.frozen.arithmetic import in_blocks, reduce_distances
from gpuens.detectors.frozen.batch import Fitted
from gpuens.detectors.frozen.by_neighbours import LocalProcess
from gpuens.detectors.frozen.by_samples import NearestOfSamples
from gpuens.detectors.frozen.search import EuclideanSearch
from gpuens.errors import GpuensError

_ROWS_FOR_THE_MEDIAN = 256
_NOISE = 1e-3  # of the process's variance; it keeps the kernel matrix of duplicate rows invertible


@dataclass(frozen=True)
class Anne:
    """The distance to the nearest of `size` sampled rows, averaged over `n_samples` samples.

    A small sample seldom holds an anomaly, so anomalies in the training rows do not hide each other. `p` is 2 for the
    Euclidean distance and 1 for the Manhattan distance.
    """

    size: int = 16
    n_samples: int = 48
    p: int = 2
    random_state: int = 0

    def freeze(self, train: np.ndarray) -> Fitted:
        _require_count("size", self.size, 2)
        _require_count("n_samples", self.n_samples, 1)
        if self.p not in (1, 2):
            raise GpuensError(f"p must be 1 or 2, not {self.p!r}")
        random, size = np.random.default_rng(self.random_state), min(self.size, max(2, len(train) // 2))
        positions = np.column_stack([random.choice(len(train), size, replace=False) for _ in range(self.n_samples)])
        copies = Counter(map(bytes, train + 0.0))  # adding 0 gives −0 the bytes of 0
        alone = np.array([[copies[bytes(row)] == 1 for row in rows] for rows in train[positions] + 0.0])
        return NearestOfSamples(train[positions], alone, self.p == 1)


@dataclass(frozen=True)
class Gp:
    """The predictive variance of a Gaussian process on a row's `n_neighbors` nearest training rows.

    It is low for a row that is near them, and lower still if they surround it. The exponential kernel's `length` is
    in units of the median distance between training rows.
    """

    n_neighbors: int = 16
    length: float = 2.0

    def freeze(self, train: np.ndarray) -> Fitted:
        _require_count("n_neighbors", self.n_neighbors, 1)
        if not (isinstance(self.length, Real) and 0 < self.length < np.inf):
            raise GpuensError(f"length must be a number above 0, not {self.length!r}")
        some = train[:_ROWS_FOR_THE_MEDIAN]
        squares = reduce_distances(some, in_blocks(some), lambda found: found[:, : len(some)].copy())
        median = np.median(np.sqrt(squares[squares > 0])) if squares.any() else 1.0
        neighbours = min(self.n_neighbors, len(train) - 1)
        return LocalProcess(EuclideanSearch.of(train), neighbours, float(self.length * median), _NOISE)


def _require_count(name: str, value: object, least: int) -> None:
    if not (isinstance(value, Integral) and int(value) >= least):
        raise GpuensError(f"{name} must be a whole number of at least {least}, not {value!r}")
