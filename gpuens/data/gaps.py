"""Gross values: the few largest of a column, where a gap too wide for chance parts them from the rest.

Take the largest values first. If they fall off as a power law, then k times the log of the ratio of the k-th to the
next is exponentially distributed, with one mean for all k. So each such spacing can be tested against the mean of
those below it, which the gross values do not touch. The values are measured from an origin below their median, where
that of a power law with the exponent 2 would lie. Lighter tails, as most are, make the test stricter than its level.
"""

from typing import NamedTuple

import numpy as np

_MOST_GROSS_SHARE = 0.1
_FEW = 3  # so many can be gross in a table of any length
_SPACINGS = 30  # below a gap, which tell how wide it may be
_FEWEST_BELOW = 5
_RATIOS = (1.5, 10)  # of distances from the median: a narrower gap never counts, and a wider one always does
_ORIGIN = 1 / (2**0.5 - 1)  # below the median, in units of the distance from there to the upper quartile


class Tail(NamedTuple):
    """The largest distinct distances of some values above their median, falling, and how many values reach each."""

    median: float
    offset: float  # from the origin to the median
    distances: np.ndarray
    reached_by: np.ndarray
    rows: int

    @classmethod
    def of(cls, values: np.ndarray) -> "Tail":
        median = float(np.median(values))
        distances, counts = np.unique(values[values > median] - median, return_counts=True)
        offset = _ORIGIN * (float(np.quantile(values, 0.75)) - median)
        return cls(median, offset, distances[::-1], counts[::-1].cumsum(), len(values))

    def gross_limit(self, level: float) -> float:
        """Return the limit above which values are gross. Without any, some value passes it with a chance of `level`.

        Where none is gross, it is the limit for one more value.
        """
        if not len(self.distances) or self.reached_by[-1] < _FEWEST_BELOW:
            return np.inf
        few_above = self.reached_by <= max(_FEW, _MOST_GROSS_SHARE * self.rows)
        enough_below = self.reached_by[-1] - self.reached_by >= _FEWEST_BELOW
        above = 1 + np.flatnonzero(few_above & enough_below)
        limits = self._limits(above, level / (above * (above + 1.0)))  # these levels add up to `level`
        gaps = np.flatnonzero(self.distances[above - 1] > limits)
        limit = limits[gaps[-1]] if len(gaps) else self._limits(np.array([0]), np.array([level / 2]))[0]
        return self.median + float(limit)

    def _limits(self, above: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """For each number of distances `above` a gap, return how far the gap may reach by chance."""
        spacings = np.arange(1, len(self.distances)) * -np.diff(np.log(self.offset + self.distances))
        totals = np.r_[0, spacings.cumsum()]
        count = np.minimum(_SPACINGS, len(spacings) - above)
        with np.errstate(divide="ignore", invalid="ignore"):  # a lone distance has no spacings: its gap must be wide
            # An exponential variable exceeds t times the sum of m others with a chance of (1 + t) ** -m.
            widest = (totals[above + count] - totals[above]) * (levels ** (-1 / count) - 1) / np.maximum(above, 1)
        below, ratios = self.distances[above], np.exp(np.fmin(widest, np.log(_RATIOS[1])))
        return np.clip((self.offset + below) * ratios - self.offset, _RATIOS[0] * below, _RATIOS[1] * below)


def is_gross(values: np.ndarray, level: float) -> np.ndarray:
    """Mark the values above `Tail.gross_limit`."""
    return values > Tail.of(values).gross_limit(level)
