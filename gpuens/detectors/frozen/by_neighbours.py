"""Detectors that judge a row by its nearest training rows: knn, lof, abod, cof, sod and gp."""

import numpy as np

from gpuens.detectors.frozen.arithmetic import squared_distances
from gpuens.detectors.frozen.batch import Batch, Fitted
from gpuens.detectors.frozen.search import Neighbours, Search
from gpuens.jit import jit
from gpuens.storable import require, storable

_COINCIDING = 1e-10  # keeps a ratio finite where neighbours coincide, as in scikit-learn's LOF


@storable
class ByNeighbours(Fitted):
    search: Search
    k: int

    @property
    def stored_rows(self) -> int:
        return len(self.search.rows)

    @property
    def neighbours(self) -> int:
        return self.k

    def _nearest(self, batch: Batch) -> Neighbours:
        return batch.nearest(self.search, self.k)


@storable
class Knn(ByNeighbours):
    """The largest, mean or median distance of the k nearest."""

    method: str

    def scores(self, batch: Batch) -> np.ndarray:
        distances = self._nearest(batch).distances
        if self.method == "largest":
            return distances[:, -1]
        return distances.mean(axis=1) if self.method == "mean" else np.median(distances, axis=1)


@storable
class Lof(ByNeighbours):
    """The neighbours' mean density over the row's own."""

    radius: np.ndarray  # each training row's distance to its k-th neighbour
    density: np.ndarray

    @classmethod
    def of(cls, search: Search, own: Neighbours) -> "Lof":
        radius = own.distances[:, -1].copy()
        return cls(search, own.k, radius, _density(own, radius))

    def scores(self, batch: Batch) -> np.ndarray:
        near = self._nearest(batch)
        return self.density[near.positions].mean(axis=1) / _density(near, self.radius)


def _density(near: Neighbours, radius: np.ndarray) -> np.ndarray:
    return 1 / (np.maximum(near.distances, radius[near.positions]).mean(axis=1) + _COINCIDING)


@storable
class Abod(ByNeighbours):
    """Minus the variance of the weighted cosines between pairs of neighbours.

    A row that equals all its neighbours but one has no such pair. It is ordinary, and gets the `typical` score.
    """

    typical: float

    @classmethod
    def of(cls, search: Search, own: Neighbours) -> "Abod":
        scores = _angle_scores(search.rows, search.rows, own.positions)
        defined = scores[~np.isnan(scores)]
        return cls(search, own.k, float(np.median(defined)) if len(defined) else 0.0)

    def scores(self, batch: Batch) -> np.ndarray:
        scores = _angle_scores(self.search.rows, batch.rows, self._nearest(batch).positions)
        return np.where(np.isnan(scores), self.typical, scores)


@jit
def _angle_scores(train: np.ndarray, rows: np.ndarray, near: np.ndarray) -> np.ndarray:
    k, width = near.shape[1], rows.shape[1]
    out, arms, lengths = np.empty(len(rows)), np.empty((k, width)), np.empty(k)
    for i in range(len(rows)):
        pairs, mean, spread = 0, 0.0, 0.0  # Welford's running variance
        for a in range(k):
            lengths[a] = 0.0
            for f in range(width):
                arms[a, f] = train[near[i, a], f] - rows[i, f]
                lengths[a] += arms[a, f] ** 2
            for b in range(a):
                if lengths[a] and lengths[b]:
                    dot = 0.0
                    for f in range(width):
                        dot += arms[a, f] * arms[b, f]
                    cosine = dot / lengths[a] / lengths[b]
                    pairs, step = pairs + 1, cosine - mean
                    mean += step / pairs
                    spread += step * (cosine - mean)
        out[i] = -spread / pairs if pairs else np.nan
    return out


@storable
class Cof(ByNeighbours):
    """A row's chaining distance through its neighbours, over the mean of theirs."""

    chaining: np.ndarray

    @classmethod
    def of(cls, search: Search, own: Neighbours) -> "Cof":
        return cls(search, own.k, _chaining_distances(search.rows, search.rows, own.positions))

    def scores(self, batch: Batch) -> np.ndarray:
        near = self._nearest(batch).positions
        theirs = self.chaining[near].mean(axis=1)
        return _chaining_distances(self.search.rows, batch.rows, near) / (theirs + _COINCIDING)


@jit
def _chaining_distances(train: np.ndarray, rows: np.ndarray, near: np.ndarray) -> np.ndarray:
    """Each neighbour in turn is linked to the closest row before it. Earlier links weigh more."""
    k, width = near.shape[1], rows.shape[1]
    out, path, links = np.zeros(len(rows)), np.empty((width, k)), np.empty(k)
    distances = np.empty(k)
    for i in range(len(rows)):
        for step in range(k):
            for f in range(width):
                path[f, step] = train[near[i, step], f]
        squared_distances(path, rows[i], links)
        for step in range(k):
            out[i] += (k - step) * np.sqrt(links[step])
            squared_distances(path, train[near[i, step]], distances)
            for later in range(step + 1, k):
                links[later] = min(links[later], distances[later])
    return out * (2 / (k * (k + 1)))


@storable
class Sod(ByNeighbours):
    """The distance from the mean of a reference set, along the features in which that set varies little.

    The reference set is those of a row's neighbours that share the most neighbours with it.
    """

    own: np.ndarray  # the training rows' neighbours
    reference_set: int
    alpha: float

    def __post_init__(self) -> None:
        rows = len(self.search.rows)
        fits = self.own.shape == (rows, self.k) and 0 < self.reference_set <= self.k
        require(fits and 0 <= self.own.min() <= self.own.max() < rows, "sod's neighbours do not fit its rows")

    def scores(self, batch: Batch) -> np.ndarray:
        near = self._nearest(batch).positions
        closest = np.argsort(-_shared_neighbours(self.own, near), axis=1, kind="stable")[:, : self.reference_set]
        return _subspace_distances(self.search.rows, batch.rows, np.take_along_axis(near, closest, axis=1), self.alpha)


@jit
def _shared_neighbours(own: np.ndarray, near: np.ndarray) -> np.ndarray:
    shared, is_near = np.zeros(near.shape, np.int32), np.zeros(len(own), np.uint8)
    for i in range(len(near)):
        for neighbour in near[i]:
            is_near[neighbour] = 1
        for place, neighbour in enumerate(near[i]):
            for theirs in own[neighbour]:
                shared[i, place] += is_near[theirs]
        for neighbour in near[i]:
            is_near[neighbour] = 0
    return shared


@jit
def _subspace_distances(train: np.ndarray, rows: np.ndarray, sets: np.ndarray, alpha: float) -> np.ndarray:
    size, width = sets.shape[1], rows.shape[1]
    out, mean, variance = np.empty(len(rows)), np.empty(width), np.empty(width)
    for i in range(len(rows)):
        mean[:], variance[:] = 0.0, 0.0
        for member in sets[i]:
            for f in range(width):
                mean[f] += train[member, f]
        mean /= size
        for member in sets[i]:
            for f in range(width):
                variance[f] += (train[member, f] - mean[f]) ** 2
        limit, total, relevant = alpha * variance.mean(), 0.0, 0
        for f in range(width):
            if variance[f] < limit:
                total, relevant = total + (rows[i, f] - mean[f]) ** 2, relevant + 1
        out[i] = np.sqrt(total / max(relevant, 1))
    return out


@storable
class LocalProcess(ByNeighbours):
    """Minus the log of the share of a row's variance that its neighbours explain, in a Gaussian process.

    The kernel is exp(−distance / `length`). It ranks as the predictive variance does, but keeps growing with distance.
    """

    length: float
    noise: float

    def scores(self, batch: Batch) -> np.ndarray:
        near = self._nearest(batch)
        return _unexplained(self.search.rows, near.positions, near.distances, self.length, self.noise)


@jit
def _unexplained(train: np.ndarray, near: np.ndarray, distances: np.ndarray, length: float, noise: float) -> np.ndarray:
    """Factor the neighbours' kernel matrix by Cholesky's method, a neighbour at a time, and solve along the way.

    A row's own kernel values are taken relative to its nearest neighbour's, so that they cannot underflow.
    """
    k, width = near.shape[1], train.shape[1]
    out, points, squares = np.empty(len(near)), np.empty((width, k)), np.empty(k)
    factor, solved = np.empty((k, k)), np.empty(k)
    for i in range(len(near)):
        explained = 0.0
        for a in range(k):
            neighbour = train[near[i, a]]
            squared_distances(points, neighbour, squares[:a])
            points[:, a] = neighbour
            variance, rest = 1 + noise, np.exp((distances[i, 0] - distances[i, a]) / length)
            for b in range(a):
                entry = np.exp(-np.sqrt(squares[b]) / length)
                for c in range(b):
                    entry -= factor[a, c] * factor[b, c]
                factor[a, b] = entry = entry / factor[b, b]
                variance, rest = variance - entry * entry, rest - entry * solved[b]
            factor[a, a] = np.sqrt(variance)
            solved[a] = rest / factor[a, a]
            explained += solved[a] ** 2
        out[i] = 2 * distances[i, 0] / length - np.log(explained)
    return out
