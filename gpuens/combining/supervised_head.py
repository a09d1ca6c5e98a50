"""The supervised head: a regression of the labels on the members' scores, with a linear and a kernel part.

Each member gives two features, the asinh of its z-score and its rank among the labelled rows. The kernel compares
whitened features with a few centres. `head_fitting` learns all this.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuens.combining.combiner import Rule
from gpuens.engine.cpu.weighted import weighted_sums
from gpuens.jit import fma, jit
from gpuens.procedures.normalisers import Affine
from gpuens.storable import require, storable

KERNEL_RATE = 0.125

Knots = Sequence[tuple[np.ndarray, np.ndarray]]


@storable
class Head(Rule):
    """Its scores are near 1 for anomalies and −1 for normal rows."""

    zscore: Affine
    knots: Knots
    standardise: Affine
    whitening: np.ndarray
    centres: np.ndarray
    on_features: np.ndarray
    on_centres: np.ndarray

    def __post_init__(self) -> None:
        width = 2 * len(self.knots)
        shapes = self.whitening.shape, self.centres.shape, self.on_features.shape
        require(shapes == ((width, width), (len(self.on_centres), width), (width,)), "the head's arrays do not fit")

    def score(self, columns: np.ndarray) -> np.ndarray:
        features = self.standardise(raw_features(columns, self.zscore, self.knots))
        similarity = kernel(product(self.whitening, features), self.centres)
        return (product(self.on_features[None], features) + product(self.on_centres[None], similarity))[0]

    def recipe(self) -> dict[str, Any]:
        arrays = {
            "shift": self.zscore.shift,
            "scale": self.zscore.scale,
            "mean": self.standardise.shift,
            "spread": self.standardise.scale,
            "weights": self.on_features,
            "whitening": KERNEL_RATE * self.whitening,
            "centres": KERNEL_RATE * self.centres,
            "centre_weights": self.on_centres,
        }
        knots = [[part.tolist() for part in pair] for pair in self.knots]
        return {"knots": knots} | {name: array.tolist() for name, array in arrays.items()}


def raw_features(columns: np.ndarray, zscore: Affine, knots: Knots) -> np.ndarray:
    """Turn (members, rows) into (features, rows)."""
    ranks = [np.interp(column, *pair) for column, pair in zip(columns, knots, strict=True)]
    return np.vstack([np.arcsinh(zscore(columns)), *ranks])


def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """A matrix product that, unlike BLAS, rounds a column alike in any batch."""
    out = np.empty((len(left), right.shape[1]))
    weighted_sums(right, left, out)
    return out


@jit
def kernel(white: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return (1 + rate × distance)⁻⁴, a Laplace kernel without the cost of exp, as (centres, rows)."""
    out = np.zeros((len(centres), white.shape[1]))
    for centre, total in enumerate(out):
        for feature, at in enumerate(centres[centre]):
            x = white[feature]
            for row in range(len(x)):
                total[row] = fma(x[row] - at, x[row] - at, total[row])
        for row in range(len(total)):
            square = (1 + KERNEL_RATE * np.sqrt(total[row])) ** 2
            total[row] = 1 / (square * square)
    return out
