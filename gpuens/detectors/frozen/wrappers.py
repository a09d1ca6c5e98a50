"""What can be put around any fitted detector: a view of the features, and the trimming of its training rows."""

import numpy as np

from gpuens.detectors.frozen.arithmetic import product
from gpuens.detectors.frozen.batch import Batch, Fitted
from gpuens.storable import storable


@storable
class View:
    """Features are shifted and scaled, perhaps squashed by asinh, and then stretched along some orthonormal `axes`."""

    shift: np.ndarray
    scale: np.ndarray
    squashes: bool = False
    axes: np.ndarray | None = None  # (features, axes)
    factors: np.ndarray | None = None

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        rows = (rows - self.shift) / self.scale
        if self.squashes:
            np.arcsinh(rows, out=rows)
        if self.axes is not None and self.factors is not None:
            rows += product(product(rows, self.axes) * (self.factors - 1), self.axes.T)
        return rows


@storable
class Wrapper(Fitted):
    inner: Fitted

    @property
    def stored_rows(self) -> int:
        return self.inner.stored_rows


@storable
class Viewed(Wrapper):
    """A detector that was fitted on a view of the features."""

    view: View

    def scores(self, batch: Batch) -> np.ndarray:
        return self.inner.scores(Batch(self.view(batch.rows), batch.start))


@storable
class Trimmed(Wrapper):
    """A detector that was fitted on the training rows that are `kept`. To it, the others are new rows."""

    kept: np.ndarray

    def scores(self, batch: Batch) -> np.ndarray:
        if not (count := batch.trained_on(len(self.kept))):
            return self.inner.scores(Batch(batch.rows))
        is_own, scores = np.zeros(len(batch.rows), bool), np.empty(len(batch.rows))
        is_own[:count] = self.kept[batch.start :][:count]
        for part, start in ((is_own, int(self.kept[: batch.start].sum())), (~is_own, None)):
            if part.any():
                scores[part] = self.inner.scores(Batch(batch.rows[part], start))
        return scores
