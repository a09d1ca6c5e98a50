"""Fitting one detector, in a worker: trim its training rows, learn its view from those left, and fit it on that."""

from typing import Any

import numpy as np

from gpuens.data.split import Sample
from gpuens.detectors.catalogue import ADDED
from gpuens.detectors.frozen.batch import Fitted
from gpuens.detectors.frozen.wrappers import Trimmed, Viewed
from gpuens.detectors.specs import Detector
from gpuens.detectors.unfrozen import Unfrozen
from gpuens.detectors.views import fit_view, kept_rows
from gpuens.detectors.workbench import Workbench


def fit(detector: Detector, model: Any, train: np.ndarray, bench: Workbench, seed: int) -> Fitted:
    """Fit the unfitted `model` that was built for a detector."""
    if not (detector.trim or detector.view):
        return _fit_bare(detector, model, train, bench)
    kept = kept_rows(train, detector.trim, seed) if detector.trim else np.ones(len(train), bool)
    view = fit_view(detector.view, train[kept]) if detector.view else None
    rows = view(train[kept]) if view else train[kept]
    fitted = _fit_bare(detector, model, rows, Workbench(Sample(rows, ())))  # the shared searches are of other rows
    fitted = Viewed(fitted, view) if view else fitted
    return Trimmed(fitted, kept) if detector.trim else fitted


def _fit_bare(detector: Detector, model: Any, train: np.ndarray, bench: Workbench) -> Fitted:
    if detector.kind in ADDED:
        return model.freeze(train)
    if detector.freezes:
        from gpuens.detectors.freezing import freeze  # it imports much that other detectors can do without

        return freeze(detector.kind, model, train, bench)
    model.fit(train.copy())  # a detector may write to its input
    return Unfrozen(model, len(train))
