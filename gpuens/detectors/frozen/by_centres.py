"""Detectors that judge a row by its distances from a few points: gmm, mcd, pca, cblof and inne."""

from functools import cached_property

import numpy as np

from gpuens.detectors.frozen.arithmetic import in_blocks, product, reduce_distances
from gpuens.detectors.frozen.batch import Batch, Fitted
from gpuens.jit import jit
from gpuens.storable import require, storable


@storable
class Gaussians(Fitted):
    """Minus the log density of a mixture. Each component's factor whitens a row, and its offset is a log weight."""

    means: np.ndarray
    factors: np.ndarray
    offsets: np.ndarray

    def scores(self, batch: Batch) -> np.ndarray:
        components = zip(self.means, self.factors, self.offsets, strict=True)
        logs = [
            offset - np.square(product(batch.rows - mean, white)).sum(axis=1) / 2 for mean, white, offset in components
        ]
        return -np.logaddexp.reduce(logs)


@storable
class Centres(Fitted):
    centres: np.ndarray

    @cached_property
    def _blocks(self) -> np.ndarray:
        return in_blocks(self.centres)


@storable
class Pca(Centres):
    """PyOD's score: the distances from the standardised row to the tips of the components, each over its weight."""

    weights: np.ndarray
    shift: np.ndarray
    scale: np.ndarray

    def scores(self, batch: Batch) -> np.ndarray:
        return reduce_distances((batch.rows - self.shift) / self.scale, self._blocks, self._total)

    def _total(self, squares: np.ndarray) -> np.ndarray:
        return (np.sqrt(squares[:, : len(self.centres)]) / self.weights).sum(axis=1)


@storable
class Cblof(Centres):
    """The distance to the nearest of the first `large` centres, times the weight of the nearest of all."""

    large: int
    weights: np.ndarray

    def scores(self, batch: Batch) -> np.ndarray:
        return reduce_distances(batch.rows, self._blocks, self._weighted)

    def _weighted(self, squares: np.ndarray) -> np.ndarray:
        nearest = squares[:, : len(self.centres)].argmin(axis=1)
        return np.sqrt(squares[:, : self.large].min(axis=1)) * self.weights[nearest]


@storable
class Inne(Centres):
    """In each set of spheres, the ratio of the smallest that holds the row, or 1 if none does; averaged over the sets.

    `squared_radii` and `ratios` are (sets, spheres), with the smallest sphere of a set first.
    """

    squared_radii: np.ndarray
    ratios: np.ndarray

    def __post_init__(self) -> None:
        fits = self.ratios.ndim == 2 and self.ratios.shape == self.squared_radii.shape
        require(fits and self.ratios.size == len(self.centres), "inne's spheres do not fit their centres")

    @property
    def stored_rows(self) -> int:
        return len(np.unique(self.centres, axis=0))

    def scores(self, batch: Batch) -> np.ndarray:
        return reduce_distances(
            batch.rows, self._blocks, lambda found: _isolation(found, self.squared_radii, self.ratios)
        )


@jit
def _isolation(squares: np.ndarray, squared_radii: np.ndarray, ratios: np.ndarray) -> np.ndarray:
    (sets, spheres), out = ratios.shape, np.zeros(len(squares))
    for i in range(len(squares)):
        for group in range(sets):
            ratio = 1.0
            for sphere in range(spheres - 1, -1, -1):
                inside = squares[i, group * spheres + sphere] <= squared_radii[group, sphere]
                ratio = ratios[group, sphere] if inside else ratio
            out[i] += ratio
    return out / sets
