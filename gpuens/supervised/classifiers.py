"""Two classifiers that can be members of an ensemble, as plain arrays. They see features and detectors' scores."""

import numpy as np

from gpuens.detectors.frozen.arithmetic import product
from gpuens.detectors.frozen.trees import Trees, single_precision
from gpuens.storable import storable

CLASSIFIERS = ("extratrees", "logistic")

_TIE_BREAK = 1e-3  # the trees give many rows the very same vote, which the regression then orders


@storable
class Inputs:
    """Turns prepared rows and detectors' scores into tame columns: asinh of robust z-scores, standardised."""

    detectors: tuple[str, ...]
    typical: np.ndarray
    spread: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray

    def __call__(self, rows: np.ndarray, scores: np.ndarray) -> np.ndarray:
        zscores = np.nan_to_num((scores - self.typical) / self.spread)
        return (np.arcsinh(np.hstack([rows, zscores])) - self.mean) / self.deviation


@storable
class Classifiers:
    """Extremely randomised trees, and logistic regression.

    As in Rotation Forest, the trees may also split along `axes`: the principal axes of the normal rows' features.
    """

    inputs: Inputs
    axes: np.ndarray
    trees: Trees
    weights: np.ndarray
    bias: float

    def probabilities(self, rows: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Return (rows, `CLASSIFIERS`), given prepared rows and the scores of `Inputs.detectors`."""
        columns = self.inputs(rows, scores)
        logistic = np.exp(-np.logaddexp(0, -self.bias - product(columns, self.weights[:, None])[:, 0]))
        votes = self.trees.total(with_axes(columns, self.axes))
        return np.column_stack([(1 - _TIE_BREAK) * votes + _TIE_BREAK * logistic, logistic])


def with_axes(columns: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Return what the trees see: the columns, and then the features' coordinates along the axes."""
    return single_precision(np.hstack([columns, product(columns[:, : len(axes)], axes)]))
