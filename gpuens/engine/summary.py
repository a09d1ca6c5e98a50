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
    """What a backend adds up, in counts. Every array has a leading axis of procedures."""

    by_size: np.ndarray  # (width + 1, FIELDS)
    detectors: np.ndarray  # (2, width + 1, width): sum of counts, and number of subsets
    pairs: np.ndarray  # (2, width, width): the same, over the counted sizes; only a <= b is read
    histogram: np.ndarray  # (HISTOGRAM_BINS,), over the counted sizes
    best_counts: np.ndarray  # (parts, TOP + width + 1): each part's best overall, then per size; −1 if there is none
    best_masks: np.ndarray  # 0 there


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
        both = (self, other)
        per_size = _best(np.array([s.size_best_auc for s in both]).T, np.array([s.size_best_mask for s in both]).T, 0)
        top = _best(np.hstack([s.top_auc for s in both]), np.hstack([s.top_mask for s in both]), slice(TOP))
        sums["size_best_auc"], sums["size_best_mask"], sums["top_auc"], sums["top_mask"] = *per_size, *top
        return Summary(**sums)


def pool_thresholds(problem: Problem) -> np.ndarray:
    """Return the least count that reaches the worst, mean and best detector of the pool."""
    singles = problem.singles
    return np.array([singles.min(), -(-int(singles.sum()) // len(singles)), singles.max()]) - problem.slack


def finish(totals: Totals, problem: Problem) -> list[Summary]:
    """Turn a backend's totals into one summary per procedure."""
    by_size, scale, singles = totals.by_size, float(problem.scale), problem.singles
    count, log_error, subsets = by_size[..., [COUNT]], by_size[..., [LOG_ERROR]], by_size[..., [SUBSETS]]

    def measures(reached: int, baselines: np.ndarray, divisor: np.ndarray, log_errors: np.ndarray) -> np.ndarray:
        gain = (count * divisor - baselines) / (scale * divisor)
        return np.dstack([count / scale, by_size[..., reached : reached + 3], gain, log_errors - log_error])

    divisor = np.ones((problem.width + 1, 3))
    divisor[1:, 1] = np.arange(1, problem.width + 1)
    of_members = by_size[..., MEMBERS_COUNT:MEMBERS_LOG_ERROR]
    members = measures(REACHES_MEMBERS, of_members, divisor, by_size[..., MEMBERS_LOG_ERROR:])
    of_pool, divisor = np.array([singles.min(), singles.sum(), singles.max()]), np.array([1, len(singles), 1])
    pool_log_errors = np.log(1 - of_pool / (scale * divisor) + ERROR_FLOOR)
    pool = measures(REACHES_POOL, subsets * of_pool, divisor, subsets * pool_log_errors)

    pairs = np.where(np.tri(problem.width, dtype=bool), totals.pairs.swapaxes(2, 3), totals.pairs)
    best = (np.where(totals.best_counts < 0, np.nan, totals.best_counts / scale), totals.best_masks)
    (size_auc, top_auc), (size_masks, top_masks) = (
        (part[..., TOP:].swapaxes(1, 2), part[..., :TOP].reshape(len(part), -1)) for part in best
    )
    is_ranked = totals.best_counts.shape[1] == 1  # as each part is by itself
    fields = (
        subsets[..., 0].astype(np.int64),
        np.stack([members, pool], axis=1),
        totals.detectors[:, 0] / scale,
        totals.detectors[:, 1].astype(np.int64),
        pairs[:, 0] / scale,
        pairs[:, 1].astype(np.int64),
        totals.histogram.astype(np.int64, copy=False),
        *((size_auc[..., 0], size_masks[..., 0]) if is_ranked else _best(size_auc, size_masks, 0)),
        *((top_auc, top_masks) if is_ranked else _best(top_auc, top_masks, slice(TOP))),
    )
    return [Summary(*parts) for parts in zip(*fields, strict=True)]


def _best(auc: np.ndarray, masks: np.ndarray, places: int | slice) -> tuple[np.ndarray, np.ndarray]:
    """Rank subsets along the last axis: higher AUC, then smaller, then lower mask; NaN last. Keep some places."""
    order = np.lexsort((masks, np.bitwise_count(masks), -auc))[..., :TOP]
    return np.take_along_axis(auc, order, -1)[..., places], np.take_along_axis(masks, order, -1)[..., places]
