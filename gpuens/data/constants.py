"""Features that never varied. Detectors can learn nothing from them, but a row in which one moves is an anomaly."""

import numpy as np

from gpuens.data.preparation import Preparation
from gpuens.storable import storable

_ROUNDING = 1e-6  # a constant may come back through float32, or with fewer digits


@storable
class Constants:
    """Some columns of a prepared matrix, with the value that each had and how far rounding may move it."""

    columns: np.ndarray
    values: np.ndarray
    tolerance: np.ndarray

    @classmethod
    def of(cls, preparation: Preparation, *matrices: np.ndarray) -> "Constants":
        """Find the columns that have one value in all of some prepared matrices."""
        first = matrices[0][0]
        columns = np.flatnonzero(np.all([(rows == first).all(axis=0) for rows in matrices], axis=0))
        raw = first * preparation.scale + preparation.centre
        return cls(columns, first[columns], _ROUNDING * np.abs(raw / preparation.scale)[columns])

    @classmethod
    def none(cls) -> "Constants":
        return cls(np.zeros(0, int), np.zeros(0), np.zeros(0))

    def without(self, rows: np.ndarray) -> np.ndarray:
        """Return the other columns of prepared rows."""
        return np.ascontiguousarray(np.delete(rows, self.columns, axis=1)) if len(self.columns) else rows

    def moved(self, rows: np.ndarray) -> np.ndarray:
        """Say for each prepared row whether a constant has another value in it."""
        return (np.abs(rows[:, self.columns] - self.values) > self.tolerance).any(axis=1)
