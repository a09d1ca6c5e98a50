"""Cells that are infinite or absurd, such as the 3.4e38 that some loggers write for a failed reading."""

import numpy as np

FARTHEST = 1e6  # times the usual spread of a column: no reading lies beyond

_ABSURD = 1e36  # the largest float32, and netCDF's fill value, lie above
TOO_LARGE = 1e150  # the square of a smaller value still fits a float64
_MOST_MARKERS = 2  # a column with more sizes of absurd values simply has large units


def extreme(values: np.ndarray) -> np.ndarray:
    """Mark a column's values that are infinite, absurdly large, or a million times farther out than most.

    A value under a million never is: beside rounding noise, an ordinary reading would be that far out.
    """
    sizes = np.abs(values)
    if not (sizes > FARTHEST).any():
        return np.zeros(len(values), bool)
    found = sizes >= _ABSURD
    if found.any() and len(np.unique(sizes[found & (sizes < TOO_LARGE)])) > _MOST_MARKERS:
        found = sizes >= TOO_LARGE
    ordinary = values[~found & ~np.isnan(values)]
    if not len(ordinary):
        return found
    middle = np.median(ordinary)
    distances = np.abs(ordinary[ordinary != middle] - middle)
    if len(distances):
        usual = np.quantile(distances, 0.9, method="lower")
        found |= np.abs(values - middle) > FARTHEST * max(usual, 1)
    return found
