"""From scores to p-values and labels."""

from typing import NamedTuple

import numpy as np

from gpuens.data.gaps import Tail

_SHARE_FOR_GROSS_ROWS = 0.1  # of the false-discovery rate
_VERY_FEW = 0.05


class Flags(NamedTuple):
    """Which rows are flagged, the score above which a new row is, and the rule in words."""

    flagged: np.ndarray
    threshold: float
    rule: str


def p_values(scores: np.ndarray, normal: np.ndarray | None) -> np.ndarray:
    """Return the share of the `normal` rows and the row itself that score as high; without any, the share of all."""
    known, itself = (scores, 0) if normal is None else (normal, 1)
    as_high = len(known) - np.sort(known).searchsorted(scores, "left")
    return (as_high + itself) / (len(known) + itself)


def highest(scores: np.ndarray, count: int) -> Flags:
    """Flag a number of rows. Of equal scores the earlier row comes first."""
    order, flagged = np.argsort(-scores, kind="stable"), np.zeros(len(scores), bool)
    flagged[order[:count]] = True
    threshold = scores[order[count]] if count < len(scores) else np.nextafter(scores.min(), -np.inf)
    return Flags(flagged, float(threshold), "They are those with the highest scores, as asked.")


def against_normal_rows(scores: np.ndarray, normal: np.ndarray, rate: float) -> Flags:
    """Flag by Benjamini and Hochberg's rule on the conformal p-values, and flag gross rows.

    No p-value is below 1 / (normal rows + 1), so that rule alone overlooks a few anomalies however far out they are.
    """
    p = p_values(scores, normal)
    ascending, for_gross = np.sort(p), rate * _SHARE_FOR_GROSS_ROWS
    passing = ascending[ascending <= (rate - for_gross) * np.arange(1, len(p) + 1) / len(p)]
    threshold = max(_gross_limit(np.r_[normal, scores], for_gross), normal.max())
    if len(passing):  # those rows beat some normal row, and a row that beats the same one has as small a p-value
        threshold = normal[normal < scores[p <= passing[-1]].min()].max()
    rule = f"The false-discovery rate is {rate * 100:g}%: on average, at most that share of flagged rows are normal."
    fewest = int(np.ceil(len(p) / (len(normal) + 1) / (rate - for_gross)))
    if fewest > 1 and not len(passing):
        rule += (
            f" With {len(normal):,} training rows held back, fewer than {fewest:,} rows are flagged only if they are "
            "gross. More training rows would lower that number."
        )
    return Flags(scores > threshold, float(threshold), rule)


def among_themselves(scores: np.ndarray, rate: float) -> Flags:
    """Flag gross rows. A row's rank among the others cannot make it significant, since some row always comes first."""
    threshold = _gross_limit(scores, rate)
    rule = (
        "A row is flagged if a gap in the scores parts it from the rest. Without anomalies, the chance of such a gap "
        f"is meant to stay under {rate * 100:g}%."
    )
    return Flags(scores > threshold, threshold, rule)


def _gross_limit(scores: np.ndarray, level: float) -> float:
    """Where nearly all rows have one score there is no tail to go by, and the very few above it are gross."""
    tail = Tail.of(scores)
    if np.isfinite(limit := tail.gross_limit(level)):
        return limit
    return tail.median if np.mean(scores > tail.median) <= _VERY_FEW else float(scores.max())
