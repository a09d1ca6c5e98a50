"""One sample in a worker, with the neighbour searches that its detectors share."""

import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba.core.event import install_timer

from gpuens.data.split import Sample
from gpuens.detectors.frozen.batch import Batch, Fitted, batches
from gpuens.detectors.frozen.by_neighbours import ByNeighbours
from gpuens.detectors.frozen.search import EuclideanSearch, LibrarySearch, Neighbours, Search
from gpuens.detectors.frozen.wrappers import Wrapper
from gpuens.detectors.unfrozen import Unfrozen

_EUCLIDEAN = {"algorithm": "auto", "metric": "minkowski", "p": 2, "metric_params": None}


class _Done(NamedTuple):
    k: int
    result: Any
    seconds: float


class Workbench:
    """Holds a sample between jobs.

    Attributes
    ----------
    saved_seconds : float
        The time of the shared work that was reused so far. It counts towards each detector's own cost.
    """

    def __init__(self, sample: Sample) -> None:
        self.sample, self.saved_seconds = sample, 0.0
        self._batches = [list(batches(rows, training=rows is sample.train)) for rows in sample.scored]
        self._done: dict[Hashable, _Done] = {}

    def search(self, model: Any, train: np.ndarray) -> Search:
        """Return the search among the first training rows that a PyOD detector's parameters ask for."""
        settings = {name: getattr(model, name, usual) for name, usual in _EUCLIDEAN.items()}
        if settings in (_EUCLIDEAN, _EUCLIDEAN | {"metric": "euclidean"}):
            return self._once(len(train), 0, partial(EuclideanSearch.of, train))
        return LibrarySearch(
            train, settings | {"n_neighbors": model.n_neighbors, "leaf_size": getattr(model, "leaf_size", 30)}
        )

    def own_neighbours(self, search: Search, k: int) -> Neighbours:
        """Return each training row's `k` nearest others."""
        found = self._once(("own", search.key), k, partial(search.among_themselves, k))
        return Neighbours(*(part[:, :k].copy() for part in found))

    def scores(self, fitted: Fitted) -> tuple[np.ndarray, ...]:
        """Score each part of the sample."""
        core = fitted
        while isinstance(core, Wrapper):
            core = core.inner
        if isinstance(core, Unfrozen):  # each part whole, since it may let the rows of a call influence each other
            whole = (Batch(rows, 0 if rows is self.sample.train else None) for rows in self.sample.scored)
            return tuple(map(fitted.scores, whole))
        if isinstance(fitted, ByNeighbours):
            self._once(("scored", fitted.search.key), fitted.k, partial(self._look_up, fitted.search, fitted.k))
        return tuple(np.concatenate([fitted.scores(batch) for batch in part]) for part in self._batches)

    def _look_up(self, search: Search, k: int) -> None:
        for part in self._batches:
            for batch in part:
                batch.nearest(search, k)

    def _once(self, what: Hashable, k: int, compute: Callable[[], Any]) -> Any:
        """Compute something for `k` neighbours, unless it is already known for at least as many."""
        if what in self._done and self._done[what].k >= k:
            self.saved_seconds += self._done[what].seconds
        else:
            with stopwatch() as seconds:
                result = compute()
            self._done[what] = _Done(k, result, seconds())
        return self._done[what].result


@contextmanager
def stopwatch() -> Iterator[Callable[[], float]]:
    """Yield a function that tells the seconds since the start, without those that Numba spent compiling."""
    compiling: list[float] = []
    start = time.perf_counter()
    with install_timer("numba:compiler_lock", compiling.append):
        yield lambda: time.perf_counter() - start - sum(compiling)
