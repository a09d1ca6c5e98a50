"""Fitted detectors that stay objects: stock PyOD, and users' own."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuens.detectors.frozen.batch import Batch, Fitted
from gpuens.errors import GpuensError


@dataclass(frozen=True, eq=False)
class Unfrozen(Fitted):
    """An object with ``decision_function``, and the number of rows that it was fitted on."""

    model: Any
    training_rows: int

    def scores(self, batch: Batch) -> np.ndarray:
        # PyOD's scores of its training rows do not count a row as its own neighbour.
        known = np.ravel(getattr(self.model, "decision_scores_", ()))
        own = batch.trained_on(self.training_rows) if len(known) == self.training_rows else 0
        parts = [known[batch.start :][:own]]
        if len(rows := batch.rows[own:]):
            scores = np.asarray(self.model.decision_function(rows.copy()), dtype=np.float64)
            if scores.shape not in ((len(rows),), (len(rows), 1)):
                raise GpuensError(f"its decision_function gave shape {scores.shape} for {len(rows):,} rows")
            parts.append(-scores.ravel() if lower_is_anomalous(self.model) else scores.ravel())
        return np.concatenate(parts, dtype=np.float64)


def lower_is_anomalous(model: Any) -> bool:
    """Say whether a scikit-learn outlier detector gives the scores. Those score normal rows high.

    It may be wrapped in any number of pipelines and searches.
    """
    if "sklearn" not in sys.modules:
        return False
    from sklearn.base import OutlierMixin

    while getattr(getattr(model, "decision_function", None), "__module__", "").startswith("sklearn."):
        if isinstance(model, OutlierMixin):
            return True
        model = model.steps[-1][1] if hasattr(model, "steps") else getattr(model, "estimator", None)
    return False
