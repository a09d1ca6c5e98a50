"""anne: the distance to the nearest of a few sampled training rows, averaged over many samples."""

from functools import cached_property, partial

import numpy as np

from gpuens.detectors.frozen.arithmetic import in_blocks, reduce_distances
from gpuens.detectors.frozen.batch import Batch, Fitted
from gpuens.storable import require, storable


@storable
class NearestOfSamples(Fitted):
    """`positions` is (size of a sample, samples), and says which training row each of `rows` is."""

    rows: np.ndarray
    positions: np.ndarray
    manhattan: bool

    def __post_init__(self) -> None:
        require(self.positions.ndim == 2 and self.positions.size == len(self.rows), "anne's samples do not fit")

    @property
    def stored_rows(self) -> int:
        return len(np.unique(self.positions))

    @cached_property
    def _blocks(self) -> np.ndarray:
        return in_blocks(self.rows)

    def scores(self, batch: Batch) -> np.ndarray:
        scores = reduce_distances(batch.rows, self._blocks, self._mean_nearest, self.manhattan)
        if batch.start is not None:
            for at in np.intersect1d(self.positions - batch.start, np.arange(len(scores))):
                without_own = partial(self._mean_nearest, own=batch.start + at)
                scores[at] = reduce_distances(batch.rows[at : at + 1], self._blocks, without_own, self.manhattan)[0]
        return scores

    def _mean_nearest(self, distances: np.ndarray, own: int | None = None) -> np.ndarray:
        by_sample = distances[:, : len(self.rows)].reshape(-1, *self.positions.shape)
        if own is not None:
            by_sample[:, self.positions == own] = np.inf
        nearest = by_sample.min(axis=1)
        return (nearest if self.manhattan else np.sqrt(nearest)).mean(axis=1)
