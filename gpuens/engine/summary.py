"""What is kept of many subsets' results: sums that can be merged in any order and cut by size later."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuens.engine.problem import Problem

MEASURES = ("auc", *(f"{kind}_{b}" for kind in ("ge", "dauc", "derr") for b in ("worst", "mean", "best")))
BASELINES = ("members", "pool")
HISTOGRAM_BINS = 100
TOP = 10
ERROR_FLOOR = 1e-10

# The fields of `Totals.by_size`. Those marked ×3 are for the worst, mean and best single detector.
COUNT = 0  # the subsets' counts
LOG_ERROR = 1  # ln(1 − metric + ERROR_FLOOR)
REACHES_MEMBERS = 2  # ×3: subsets at least as good as their members
REACHES_POOL = 5  # ×3: the same for all detectors
SUBSETS = 8  # 1 per subset; this field and the later ones do not depend on the procedure
MEMBERS_COUNT = 9  # ×3: the worst member's count, the members' total, the best member's count
MEMBERS_LOG_ERROR = 12  # ×3
FIELDS = 15


class Totals(NamedTuple):
    """What a backend adds up for one procedure, in counts."""

    by_size: np.ndarray  # (width + 1, FIELDS)
    detectors: np.ndarray  # (2, width + 1, width): sum of counts, and number of subsets
    pairs: np.ndarray  # (2, width, width): the same, over the counted sizes; only a <= b is read
    histogram: np.ndarray  # (HISTOGRAM_BINS,), over the counted sizes
    best_counts: np.ndarray  # candidates for the best subsets, overall and per size; −1 where there is none
    best_masks: np.ndarray


@dataclass(frozen=True)
class Summary:
    """Sums over some subsets of one matrix under one procedure. ``a + b`` summarises the subsets of both.

    "AUC" stands for the problem's metric. Sizes index from 0 to the number of detectors.
    """

    subsets: np.ndarray  # (sizes,) how many were evaluated
    measures: np.ndarray  # (BASELINES, sizes, MEASURES) sums
    detector_auc: np.ndarray  # (sizes, detectors) sum of AUC over the subsets that hold the detector
    detector_subsets: np.ndarray  # (sizes, detectors)
    pair_auc: np.ndarray  # (detectors, detectors) the same for pairs, over the counted sizes; symmetric
    pair_subsets: np.ndarray  # (detectors, detectors)
    histogram: np.ndarray  # (HISTOGRAM_BINS,) equal bins from 0 to 1, over the counted sizes
    size_best_auc: np.ndarray  # (sizes,) NaN where no subset was evaluated
    size_best_mask: np.ndarray  # (sizes,) 0 there
    top_auc: np.ndarray  # (TOP,) the best of the counted sizes, best first; padded with NaN
    top_mask: np.ndarray  # (TOP,) padded with 0

    def __add__(self, other: "Summary") -> "Summary":
        sums = {name: value + getattr(other, name) for name, value in vars(self).items()}
        auc, masks = np.r_[self.size_best_auc, other.size_best_auc], np.r_[self.size_best_mask, other.size_best_mask]
        sums["size_best_auc"], sums["size_best_mask"] = _best_per_size(*_ranked(auc, masks), len(self.subsets))
        auc, masks, _ = _ranked(np.r_[self.top_auc, other.top_auc], np.r_[self.top_mask, other.top_mask])
        sums["top_auc"], sums["top_mask"] = _top(auc, masks)
        return Summary(**sums)


def pool_thresholds(problem: Problem) -> np.ndarray:
    """Return the least count that reaches the worst, mean and best detector of the pool."""
    singles = problem.singles
    return np.array([singles.min(), -(-int(singles.sum()) // len(singles)), singles.max()]) - problem.slack


def finish(totals: Totals, problem: Problem, sizes: tuple[int, int]) -> Summary:
    """Turn a backend's totals into a summary."""
    by_size, scale, singles = totals.by_size, float(problem.scale), problem.singles
    count, log_error, subsets = by_size[:, [COUNT]], by_size[:, [LOG_ERROR]], by_size[:, [SUBSETS]]

    def measures(reached: int, totals: np.ndarray, divisor: np.ndarray, log_errors: np.ndarray) -> np.ndarray:
        gain = (count * divisor - totals) / (scale * divisor)
        return np.hstack([count / scale, by_size[:, reached : reached + 3], gain, log_errors - log_error])

    divisor = np.ones((len(by_size), 3))
    divisor[1:, 1] = np.arange(1, len(by_size))
    members = measures(
        REACHES_MEMBERS, by_size[:, MEMBERS_COUNT:MEMBERS_LOG_ERROR], divisor, by_size[:, MEMBERS_LOG_ERROR:]
    )
    best_of_pool, divisor = np.array([singles.min(), singles.sum(), singles.max()]), np.array([1, len(singles), 1])
    pool_log_errors = np.log(1 - best_of_pool / (scale * divisor) + ERROR_FLOOR)
    pool = measures(REACHES_POOL, subsets * best_of_pool, divisor, subsets * pool_log_errors)

    pairs = np.triu(totals.pairs) + np.triu(totals.pairs, 1).swapaxes(1, 2)
    found = totals.best_counts >= 0
    auc, masks, size = _ranked(totals.best_counts[found] / scale, totals.best_masks[found])
    counted = (size >= sizes[0]) & (size <= sizes[1])
    return Summary(
        subsets[:, 0].astype(np.int64),
        np.stack([members, pool]),
        totals.detectors[0] / scale,
        totals.detectors[1].astype(np.int64),
        pairs[0] / scale,
        pairs[1].astype(np.int64),
        totals.histogram.astype(np.int64),
        *_best_per_size(auc, masks, size, len(by_size)),
        *_top(auc[counted], masks[counted]),
    )


def _ranked(auc: np.ndarray, masks: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the distinct subsets' AUC, mask and size, best first: higher AUC, then smaller, then lower mask."""
    masks, first = np.unique(masks, return_index=True)
    auc, masks = auc[first][masks > 0], masks[masks > 0]
    size = np.bitwise_count(masks)
    order = np.lexsort((size, -auc))
    return auc[order], masks[order], size[order]


def _best_per_size(auc: np.ndarray, masks: np.ndarray, size: np.ndarray, sizes: int) -> tuple[np.ndarray, np.ndarray]:
    best_auc, best_mask = np.full(sizes, np.nan), np.zeros(sizes, np.uint64)
    present, first = np.unique(size, return_index=True)
    best_auc[present], best_mask[present] = auc[first], masks[first]
    return best_auc, best_mask


def _top(auc: np.ndarray, masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    top_auc, top_mask = np.full(TOP, np.nan), np.zeros(TOP, np.uint64)
    top_auc[: len(auc)], top_mask[: len(auc)] = auc[:TOP], masks[:TOP]
    return top_auc, top_mask
