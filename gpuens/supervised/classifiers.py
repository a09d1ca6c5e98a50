"""Three classifiers that can be members of an ensemble, as plain arrays. They see features and detectors' scores."""

import numpy as np

from gpuens.detectors.frozen.arithmetic import product
from gpuens.detectors.frozen.trees import Trees, single_precision
from gpuens.storable import storable

CLASSIFIERS = ("extratrees", "logistic", "rotatedtrees")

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
    """Two forests of extremely randomised trees, and logistic regression.

    As in Rotation Forest, the `rotated` trees may also split along `axes`: the principal axes of the normal rows'
    features. An older file has only `trees`, and there they may.
    """

    inputs: Inputs
    axes: np.ndarray
    trees: Trees
    weights: np.ndarray
    bias: float
    rotated: Trees | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return CLASSIFIERS if self.rotated else CLASSIFIERS[:-1]

    def probabilities(self, rows: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Return (rows, `names`), given prepared rows and the scores of `Inputs.detectors`."""
        columns = self.inputs(rows, scores)
        logistic = np.exp(-np.logaddexp(0, -self.bias - product(columns, self.weights[:, None])[:, 0]))
        seen = with_axes(columns, self.axes)

        def votes(trees: Trees) -> np.ndarray:
            return (1 - _TIE_BREAK) * trees.total(seen[:, : trees.width]) + _TIE_BREAK * logistic

        return np.column_stack([votes(self.trees), logistic, *([votes(self.rotated)] if self.rotated else [])])


def with_axes(columns: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Return what the trees see: the columns, and then the features' coordinates along the axes."""
    return single_precision(np.hstack([columns, product(columns[:, : len(axes)], axes)]))
