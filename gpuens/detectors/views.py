"""Learning a view of the features, and choosing the training rows that trimming keeps."""

from dataclasses import replace

import numpy as np

from gpuens.data.gaps import is_gross
from gpuens.detectors.frozen.batch import batches
from gpuens.detectors.frozen.wrappers import View
from gpuens.detectors.own import Anne

_SHRINKAGE = 0.1  # of the covariance, towards its mean variance
_QUARTILES_IN_SIGMAS = 1.349
_GROSS_LEVEL = 0.01
_NO_SPREAD = 1e-9  # prepared features have a standard deviation of 1, so less than this is rounding


def fit_view(name: str, train: np.ndarray) -> View:
    """Learn one of `catalogue.VIEWS` from prepared rows."""
    scaling = {"minmax": _minmax, "robust": _robust}.get(name.partition("-")[0], _standard)(train)
    return _whitened(scaling, train) if name.endswith("whitened") else scaling


def kept_rows(train: np.ndarray, trim: float, seed: int) -> np.ndarray:
    """Mark the rows that are left when the share `trim` is dropped that ``anne:p=1:view=minmax`` finds the oddest.

    That first pass serves every detector, since many are blind to anomalies that they were fitted on.
    """
    rows = _minmax(train)(train)
    first_pass = Anne(p=1, random_state=seed).freeze(rows)
    scores = np.concatenate([first_pass.scores(batch) for batch in batches(rows, training=True)])
    kept = np.zeros(len(train), bool)
    kept[np.argsort(scores, kind="stable")[: len(train) - int(trim * len(train))]] = True
    return kept


def _minmax(train: np.ndarray) -> View:
    """A gross value is no part of the range: it would lie only one range from the rest, however far out it is."""
    ordinary = (c[~is_gross(c, _GROSS_LEVEL) & ~is_gross(-c, _GROSS_LEVEL)] for c in np.ascontiguousarray(train.T))
    low, high = np.array([(column.min(), column.max()) for column in ordinary]).T
    return View(low, _spread(high - low))


def _robust(train: np.ndarray) -> View:
    lower, median, upper = np.percentile(train, [25, 50, 75], axis=0)
    return View(median, _spread((upper - lower) / _QUARTILES_IN_SIGMAS, _spread(train.std(axis=0))), squashes=True)


def _standard(train: np.ndarray) -> View:
    return View(train.mean(axis=0), _spread(train.std(axis=0)))


def _spread(spread: np.ndarray, otherwise: np.ndarray | float = 1.0) -> np.ndarray:
    return np.where(spread > _NO_SPREAD, spread, otherwise)


def _whitened(scaling: View, train: np.ndarray) -> View:
    """Up to one factor, distances become Mahalanobis distances under the shrunk covariance.

    Directions in which the rows do not vary stay as they are, so a wide table needs only as many axes as it has rows.
    """
    rows = scaling(train)
    _, lengths, axes = np.linalg.svd(rows - rows.mean(axis=0), full_matrices=False)
    variances = lengths**2 / len(rows)
    floor = _SHRINKAGE * variances.sum() / rows.shape[1] or 1.0
    return replace(scaling, axes=axes.T.copy(), factors=np.sqrt(floor / ((1 - _SHRINKAGE) * variances + floor)))
