"""anne: the distance to the nearest of a few sampled training rows, averaged over many samples."""

from functools import cached_property

import numpy as np

from gpuens.detectors.frozen.arithmetic import in_blocks, reduce_distances
from gpuens.detectors.frozen.batch import Batch, Fitted
from gpuens.storable import require, storable


@storable
class NearestOfSamples(Fitted):
    """`rows` is (size of a sample, samples, features).

    A sampled row is `alone` if no other training row equals it. A row that equals such a one is taken to be that very
    row, and is not its own neighbour. So a training row scores the same when it comes again as a new row.
    """

    rows: np.ndarray
    alone: np.ndarray
    manhattan: bool

    def __post_init__(self) -> None:
        require(self.rows.ndim == 3 and self.alone.shape == self.rows.shape[:2], "anne's samples do not fit")

    @property
    def stored_rows(self) -> int:
        return len(np.unique(self.rows.reshape(self.alone.size, -1), axis=0))

    @cached_property
    def _blocks(self) -> np.ndarray:
        return in_blocks(self.rows.reshape(self.alone.size, -1))

    def scores(self, batch: Batch) -> np.ndarray:
        return reduce_distances(batch.rows, self._blocks, self._mean_nearest, self.manhattan)

    def _mean_nearest(self, distances: np.ndarray) -> np.ndarray:
        by_sample = distances[:, : self.alone.size].reshape(-1, *self.alone.shape)
        nearest = by_sample.min(axis=1)
        if (is_sampled := (nearest == 0).any(axis=1)).any():
            theirs = by_sample[is_sampled]
            nearest[is_sampled] = np.where((theirs == 0) & self.alone, np.inf, theirs).min(axis=1)
        return (nearest if self.manhattan else np.sqrt(nearest)).mean(axis=1)
