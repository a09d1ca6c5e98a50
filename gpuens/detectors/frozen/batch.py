"""Rows to be scored, and what every fitted detector offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from gpuens.detectors.frozen.arithmetic import plain
from gpuens.detectors.frozen.search import Neighbours, Search

_ROWS_PER_BATCH = 1 << 14


class Batch:
    """Some prepared rows. It remembers their nearest neighbours, so that one search serves several detectors.

    Attributes
    ----------
    rows : C-ordered float64 ndarray of shape (n_rows, n_features)
    start : int or None
        If these are training rows, the position of the first among them. No row is then its own neighbour.
    """

    def __init__(self, rows: np.ndarray, start: int | None = None) -> None:
        self.rows, self.start = plain(rows), start
        self._found: dict[str, Neighbours] = {}

    def trained_on(self, training_rows: int) -> int:
        """Return how many leading rows a detector has seen that was fitted on the first `training_rows`."""
        return 0 if self.start is None else int(np.clip(training_rows - self.start, 0, len(self.rows)))

    def nearest(self, search: Search, k: int) -> Neighbours:
        """Return each row's `k` nearest training rows."""
        own = self.trained_on(len(search.rows))
        needed = k + (own > 0)
        if search.key not in self._found or self._found[search.key].k < needed:
            self._found[search.key] = search.nearest(self.rows, needed)
        first = (np.arange(len(self.rows)) < own).astype(int)  # a training row's nearest is itself, or a copy of it
        return self._found[search.key].take(first[:, None] + np.arange(k))


def batches(rows: np.ndarray, training: bool = False) -> Iterator[Batch]:
    """Cut rows into batches that bound the working memory. `training` says that they are the training rows."""
    for start in range(0, len(rows), _ROWS_PER_BATCH):
        yield Batch(rows[start : start + _ROWS_PER_BATCH], start if training else None)


class Fitted(ABC):
    """A fitted detector."""

    @abstractmethod
    def scores(self, batch: Batch) -> np.ndarray:
        """Return a float64 score for each row; higher is more anomalous."""

    @property
    def stored_rows(self) -> int:
        """How many training rows it holds, whole or column by column."""
        return 0

    @property
    def neighbours(self) -> int:
        """How many neighbours it looks up. Whoever needs the most should score a batch first."""
        return 0
