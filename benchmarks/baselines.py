"""What one would write without gpuens. Each baseline maps masks to AUCs, as (procedures, masks)."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from gpuens import ScoreMatrix
from gpuens.procedures.registry import Procedure
from tests import oracle

Baseline = Callable[[np.ndarray], np.ndarray]

_PAPER_NORMALISERS = {
    "minmax": "minmax",
    "zscore": "zscore",
    "simple": "none",
    "clip1": "clipped1",
    "clip2": "clipped2",
}


def _bits(masks: np.ndarray, width: int) -> np.ndarray:
    return (masks[:, None] >> np.arange(width, dtype=np.uint64) & np.uint64(1)).astype(bool)


def _terms(matrix: ScoreMatrix, procedure: Procedure) -> np.ndarray:
    x = np.maximum(oracle.normalise(procedure.normaliser, matrix.scores, matrix.reference), procedure.floor)
    return np.abs(x) ** procedure.power if procedure.power > 1 else x


def scikit_learn_loop(matrix: ScoreMatrix, procedures: list[Procedure]) -> Baseline:
    """One subset at a time, with scikit-learn's estimators where it has one."""

    def auc(procedure: Procedure, mask: int) -> float:
        return roc_auc_score(matrix.labels, oracle.combined_scores(matrix, procedure.name, mask))

    return lambda masks: np.array([[auc(procedure, mask) for mask in masks] for procedure in procedures])


def paper_code(matrix: ScoreMatrix, procedures: list[Procedure]) -> Baseline:
    """The paper's library, anoens, one subset at a time. Some of its definitions differ, so it is only timed."""
    import anoens

    def function(procedure: Procedure) -> Callable[..., np.ndarray]:
        if procedure.combiner == "threshold":
            return anoens.gen_threshold_ensemble(procedure.floor)
        if procedure.combiner == "knn":
            return anoens.gen_knn(procedure.neighbour)
        fitted = {"iforest": "ifor_fit", "gaussian": "gaussian_fit", "affinity": "clustered_weights"}
        fitted |= {"greedy": "greedy_ensemble", "irt": "irt_ensemble"}
        if procedure.combiner in fitted:
            return getattr(anoens, fitted[procedure.combiner])
        plain = {"max": anoens.maximum, "min": anoens.minimum, "mean": anoens.mean, "median": anoens.median}
        combine = plain.get(procedure.combiner) or anoens.lnmean(procedure.power)
        return partial(combine, norm=_PAPER_NORMALISERS[procedure.normaliser])

    def run(masks: np.ndarray) -> np.ndarray:
        auc = np.full((len(procedures), len(masks)), np.nan)
        for j, members in enumerate(_bits(masks, len(matrix.names))):
            for i, procedure in enumerate(procedures):
                with suppress(ValueError, np.linalg.LinAlgError), warnings.catch_warnings(action="ignore"):
                    scores = function(procedure)(matrix.scores[:, members], matrix.reference[:, members])
                    auc[i, j] = roc_auc_score(matrix.labels, scores)
        return auc

    return run


def batched_numpy(
    matrix: ScoreMatrix, procedures: list[Procedure], scores_per_block: int, metric: str = "auc"
) -> Baseline:
    """A matrix product, or a masked maximum or median; then a sort of each class, and binary searches."""
    anomalies, block = int(matrix.labels.sum()), max(1, scores_per_block // len(matrix.labels))
    normals, order = len(matrix.labels) - anomalies, np.argsort(matrix.labels == 0)
    terms = [_terms(matrix, procedure)[order].T.copy() for procedure in procedures]

    def combine(procedure: Procedure, x: np.ndarray, bits: np.ndarray) -> np.ndarray:
        if procedure.family == "sum":
            return bits.astype(float) @ x if len(bits) > 1 else x[bits[0]].sum(axis=0, keepdims=True)
        if len(bits) == 1 and procedure.family == "median":
            ordered, size = np.sort(x[bits[0]].T.copy()), bits.sum()
            return (ordered[:, (size - 1) // 2] + ordered[:, size // 2])[None]
        if procedure.family == "extreme":
            reduce, start = (np.max, -np.inf) if procedure.combiner == "max" else (np.min, np.inf)
            return reduce(np.broadcast_to(x, (len(bits), *x.shape)), axis=1, where=bits[:, :, None], initial=start)
        ordered, size, each = np.sort(np.where(bits[:, None], x.T, np.inf)), bits.sum(axis=1), np.arange(len(bits))
        return ordered[each, :, (size - 1) // 2] + ordered[each, :, size // 2]

    def value(odd: np.ndarray, plain: np.ndarray) -> float:
        below = plain.searchsorted(odd)
        if metric == "auc":
            return (below.sum() + plain.searchsorted(odd, "right").sum()) / (2 * anomalies * normals)
        found = anomalies - odd.searchsorted(odd)
        return np.mean(found / (found + normals - below))

    def values(scores: np.ndarray) -> list[float]:
        scores[:, :anomalies].sort()
        scores[:, anomalies:].sort()
        return [value(row[:anomalies], row[anomalies:]) for row in scores]

    def run(masks: np.ndarray) -> np.ndarray:
        blocks = np.split(_bits(masks, len(matrix.names)), range(block, len(masks), block))
        pairs = zip(procedures, terms, strict=True)
        return np.array([np.concatenate([values(combine(*pair, bits)) for bits in blocks]) for pair in pairs])

    return run


def batched_torch(matrix: ScoreMatrix, procedures: list[Procedure]) -> Iterator[tuple[str, Baseline]]:
    """On the card, in float64: a product, a sort of the normals alone, and two binary searches."""
    import torch

    def on_card(values: np.ndarray) -> Any:
        return torch.as_tensor(values, device="cuda")

    classes = [[on_card(_terms(matrix, p)[matrix.labels == label]) for label in (1, 0)] for p in procedures]
    width, pairs = len(matrix.names), len(classes[0][0]) * len(classes[0][1])

    def product(bits: Any, x: Any) -> Any:
        return bits.double() @ x.T

    def median_by_sorting(bits: Any, x: Any) -> Any:
        ordered, size = torch.where(bits[:, None], x, torch.inf).sort().values, bits.sum(1)[:, None, None]
        return ordered.gather(2, torch.cat([(size - 1) // 2, size // 2], 2).expand(-1, len(x), -1)).sum(2)

    def median_by_product(bits: Any, x: Any) -> Any:
        """Sort each row once; a half-precision product counts the members up to each place."""
        ordered, order = x.sort()
        upto = order.argsort().T[:, None] <= torch.arange(width, device="cuda")[:, None]
        seen, size = (bits.half() @ upto.half().flatten(1)).view(len(bits), width, len(x)), bits.sum(1)[:, None, None]
        return sum(
            ordered.T.gather(0, (seen <= k.half()).sum(1, dtype=torch.uint8).long())
            for k in ((size - 1) // 2, size // 2)
        )

    def run(combine: Callable[[Any, Any], Any], masks: np.ndarray) -> np.ndarray:
        bits = (on_card(masks.astype(np.int64))[:, None] >> torch.arange(width, device="cuda") & 1).bool()
        block = (1 << 26) // len(matrix.labels) // (1 if combine is product else 8)
        counts = []
        for odd, plain in classes:
            for part in bits.split(block):
                probes, ordered = combine(part, odd), combine(part, plain).sort().values
                below = [torch.searchsorted(ordered, probes, right=right, out_int32=True) for right in (False, True)]
                counts.append((below[0] + below[1]).sum(1))
        return torch.cat(counts).view(len(classes), -1).cpu().numpy() / (2 * pairs)

    for combine in [product] if procedures[0].family == "sum" else [median_by_sorting, median_by_product]:
        yield f"PyTorch {combine.__name__.replace('_', ' ')}", partial(run, combine)
