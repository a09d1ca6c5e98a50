"""AUC with its sampling noise, by DeLong's method, and the threshold of a 0/1 label."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_Z95 = 1.959964


class Placements(NamedTuple):
    """For each anomaly the share of normal rows that it beats, and for each normal row the share that beat it."""

    anomalies: np.ndarray
    normals: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, labels: np.ndarray) -> "Placements":
        anomalies, normals = scores[labels == 1], scores[labels == 0]
        return cls(_below(np.sort(normals), anomalies), 1 - _below(np.sort(anomalies), normals))

    @classmethod
    def joined(cls, folds: Sequence["Placements"]) -> "Placements":
        """Pool folds. No score is compared with one of another fold, whose model may have another scale."""
        return cls(*map(np.concatenate, zip(*folds, strict=True)))

    @property
    def auc(self) -> float:
        return float(self.anomalies.mean())

    @property
    def error(self) -> float:
        """The standard error of `auc`."""
        return float(np.sqrt(sum(part.var(ddof=1) / len(part) for part in self)))

    def minus(self, other: "Placements") -> "Placements":
        """Return the paired difference from other scores of the same rows."""
        return Placements(self.anomalies - other.anomalies, self.normals - other.normals)

    def margin(self, widening: float = 1) -> float:
        """Return half the width of a 95% interval."""
        return _Z95 * widening * self.error

    def interval(self, widening: float = 1) -> tuple[float, float]:
        """Return a 95% interval of Wilson's form, which stays inside [0, 1] and does not vanish at an AUC of 1."""
        auc, fewest = self.auc, min(map(len, self))
        trials = auc * (1 - auc) / self.error**2 if self.error > 1e-12 else fewest
        pull = (_Z95 * widening) ** 2 / trials
        centre, half = auc + pull / 2, np.sqrt(pull * auc * (1 - auc) + pull**2 / 4)
        return max(0.0, float(centre - half) / (1 + pull)), min(1.0, float(centre + half) / (1 + pull))


def _below(ascending: np.ndarray, values: np.ndarray) -> np.ndarray:
    return (ascending.searchsorted(values, "left") + ascending.searchsorted(values, "right")) / (2 * len(ascending))


def balanced_threshold(scores: np.ndarray, labels: np.ndarray) -> float:
    """Return the cut, midway between two scores, with the most of (share of anomalies − share of normals) above it."""
    values, position = np.unique(scores, return_inverse=True)
    normals, anomalies = (np.bincount(position[labels == label], minlength=len(values)).cumsum() for label in (0, 1))
    gain = normals * anomalies[-1] - anomalies * normals[-1]
    best = np.flatnonzero(gain == gain.max())[-1]
    return float(values[best : best + 2].mean())
