"""A supervised model knows only the anomalies it was shown. The guard flags rows that are extreme in any other way."""

import numpy as np

from gpuens.storable import storable

_BEYOND = 0.5  # of the way from the normal rows' median to their highest score


@storable
class Guard:
    """For each of some label-free detectors, a score that lies well above those of all normal rows."""

    names: tuple[str, ...]
    limits: np.ndarray

    @classmethod
    def of(cls, names: tuple[str, ...], normal: np.ndarray) -> "Guard":
        """Set the limits from (normal rows, detectors) scores."""
        highest = normal.max(axis=0)
        return cls(names, highest + _BEYOND * (highest - np.median(normal, axis=0)))

    @classmethod
    def none(cls) -> "Guard":
        return cls((), np.zeros(0))

    def extreme(self, values: np.ndarray) -> np.ndarray:
        """Say which of (rows, detectors) scores are above their limit, or no number."""
        return ~(values <= self.limits)

    def lift(self, scores: np.ndarray, values: np.ndarray, threshold: float) -> np.ndarray:
        """Raise the scores of extreme rows to just above the threshold: flagged, but behind the rows that are sure."""
        least = threshold + 1e-9 * max(1.0, abs(threshold))
        return np.where(self.extreme(values).any(axis=1), np.maximum(scores, least), scores)
