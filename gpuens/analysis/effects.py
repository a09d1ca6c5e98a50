"""What the sums of one data set under one procedure say about detectors and sizes.

Each function returns columns of equal length. A value is NaN where the subsets cannot give it. ``drawn`` is the number
of subsets behind a value that is an estimate, and NaN where it rests on all there are.
"""

from math import comb

import numpy as np

from gpuens.analysis.metrics import chance
from gpuens.engine.summary import Summary
from gpuens.study.dataset import Dataset

Columns = dict[str, np.ndarray]


def is_drawn(dataset: Dataset) -> bool:
    return dataset.subsets.kind in ("sample", "explicit")


def contributions(dataset: Dataset, summary: Summary) -> Columns:
    """The mean of the counted subsets that hold a detector, minus the mean of all of them."""
    count, mean, holding, means = _counted(dataset, summary)
    return {
        "detector": np.array(dataset.names, object),
        "contribution": np.where(holding < count, means - mean, np.nan),
        "drawn": _drawn(dataset, np.minimum(holding, count - holding)),
    }


def interactions(dataset: Dataset, summary: Summary) -> Columns:
    """The mean of the counted subsets that hold two detectors, minus the average of the means for either one."""
    count, _, _, means = _counted(dataset, summary)
    names = np.array(dataset.names, object)
    a, b = names.argsort()[np.array(np.triu_indices(len(names), 1))]
    holding = summary.pair_subsets[a, b]
    together = _mean(summary.pair_auc[a, b], holding)
    return {
        "detector": names[a],
        "other": names[b],
        "interaction": np.where(holding < count, together - (means[a] + means[b]) / 2, np.nan),
        "drawn": _drawn(dataset, holding),
    }


def shapley(dataset: Dataset, summary: Summary, metric: str) -> Columns:
    """Exact Shapley values, NaN unless every subset was evaluated. The empty one is worth a random guess.

    A value is the average over k of the mean of the k-subsets that hold the detector, minus that of the
    (k − 1)-subsets that do not. ``excess`` is what it has over an equal share.
    """
    width = len(dataset.names)
    holding, totals = summary.detector_auc, summary.measures[0, :, :1].copy()
    totals[0] = chance(metric, dataset.anomaly_rate)
    values = ((holding[1:] - (totals - holding)[:-1]) / _binomials(width - 1)[:, None]).mean(axis=0)
    if int(summary.subsets.sum()) < 2**width - 1:
        values[:] = np.nan
    return {"detector": np.array(dataset.names, object), "shapley": values, "excess": values - values.mean()}


def pool_without(dataset: Dataset, summary: Summary, metric: str) -> Columns:
    """The whole pool, and the pool without each detector: the only subset one short of it that lacks the detector."""
    width = len(dataset.names)
    totals, counts = summary.measures[0, :, 0], summary.subsets
    without = _mean(
        totals[width - 1] - summary.detector_auc[width - 1], counts[width - 1] - summary.detector_subsets[width - 1]
    )
    return {
        "detector": np.array(dataset.names, object),
        "alone": dataset.singles,
        "pool_with": np.full(width, _mean(totals, counts)[width]),
        "pool_without": without if width > 1 else np.array([chance(metric, dataset.anomaly_rate)]),
    }


def sizes(dataset: Dataset, summary: Summary, largest: int) -> Columns:
    """The mean and best of each size up to `largest`. The whole pool stands in for sizes that it lacks."""
    width, asked = len(dataset.names), np.arange(1, largest + 1)
    size = np.minimum(asked, width)
    count = summary.subsets[size]
    return {
        "size": asked,
        "mean": _mean(summary.measures[0, size, 0], count),
        "best": summary.size_best_auc[size],
        "reached": asked <= width,
        "drawn": np.where(count < _binomials(width)[size], count, np.nan),
    }


def _counted(dataset: Dataset, summary: Summary) -> tuple[int, float, np.ndarray, np.ndarray]:
    """Return the number and mean of the counted subsets, and the same of those that hold each detector."""
    counted = slice(dataset.subsets.sizes[0], dataset.subsets.sizes[1] + 1)
    count, holding = summary.subsets[counted].sum(), summary.detector_subsets[counted].sum(axis=0)
    means = _mean(summary.detector_auc[counted].sum(axis=0), holding)
    return count, summary.measures[0, counted, 0].sum() / count, holding, means


def _mean(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return sums / np.where(counts > 0, counts, np.nan)


def _drawn(dataset: Dataset, counts: np.ndarray) -> np.ndarray:
    return np.where(is_drawn(dataset), counts, np.nan)


def _binomials(n: int) -> np.ndarray:
    return np.array([comb(n, k) for k in range(n + 1)], float)
