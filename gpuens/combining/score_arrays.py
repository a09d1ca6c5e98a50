"""Combining bare score arrays."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpuens.combining.combiner import SUPERVISED, Combiner
from gpuens.combining.procedure import Plain
from gpuens.combining.supervised_head import Head
from gpuens.data.matrix import ScoreMatrix
from gpuens.data.names import listing
from gpuens.errors import InputError
from gpuens.notices import log
from gpuens.procedures.registry import Procedure, resolve


def combine(scores: ArrayLike, procedure: str = "mean:zscore", reference: Any = None, *, seed: int = 0) -> np.ndarray:
    """Combine (rows, detectors) into one score per row, as a sweep does for the subset of all detectors.

    The normalisers come from `reference`, the same detectors' scores on normal rows, or else from `scores`. To score
    further rows alike, use `fit_combiner`.
    """
    if reference is None:
        return fit_combiner(scores, procedure, seed=seed).fitted_scores()
    learned_from = scores if one_procedure(procedure).family == "weighted" else None
    return fit_combiner(reference, procedure, scores=learned_from, seed=seed).combine(scores)


def fit_combiner(
    reference: ArrayLike,
    procedure: str = "mean:zscore",
    *,
    scores: ArrayLike | None = None,
    labels: ArrayLike | None = None,
    names: Iterable[str] | None = None,
    seed: int = 0,
) -> Combiner:
    """Freeze a procedure. Detectors whose scores cannot be used are left out, with a warning.

    Parameters
    ----------
    reference : array or DataFrame of shape (n_rows, n_detectors)
        Scores on normal rows, best ones that the detectors were not fitted on. Higher is more anomalous.
    procedure : str
        One procedure, or ``"supervised"``.
    scores : array or DataFrame, optional
        The rows that ``affinity``, ``greedy``, ``irt`` and ``supervised`` learn from; by default `reference`.
    labels : array, optional
        1 for the anomalies among those rows, 0 for the others. Only ``supervised`` uses them.
    names : sequence of str, optional
        By default a DataFrame's columns, or ``d0``, ``d1``, ...
    """
    if procedure == SUPERVISED and labels is None:
        raise InputError("The supervised head needs labels.")
    test: Any = reference if scores is None else scores
    if names is None:
        names = getattr(test, "columns", [f"d{j}" for j in range(np.shape(test)[-1] if np.ndim(test) else 0)])
    given = tuple(map(str, names))
    matrix = score_matrix(test, labels, None if scores is None else reference, given)
    warn_of_left_out(matrix)
    combiner = freeze(matrix, procedure, seed)
    combiner.names = given
    return combiner


def freeze(matrix: ScoreMatrix, procedure: str, seed: int) -> Combiner:
    """Fit a procedure, or the supervised head, on all of a matrix's detectors."""
    return Head(matrix, seed) if procedure == SUPERVISED else Plain(matrix, one_procedure(procedure), seed)


def one_procedure(name: str) -> Procedure:
    """Resolve a name that must mean exactly one procedure."""
    first, *others = resolve(name)
    if others:
        raise InputError(f"An ensemble has one procedure, but {name!r} means {listing(p.name for p in resolve(name))}.")
    return first


def score_matrix(scores: Any, labels: Any, reference: Any, names: Iterable[str], **more: Any) -> ScoreMatrix:
    """Make a matrix whose `labels` may be None, for combiners that never read them."""
    if labels is None:
        if np.ndim(scores) == 2 and len(scores) < 2:
            raise InputError("Normalising needs the scores of at least two rows. Give a reference.")
        labels = np.arange(len(scores) if np.ndim(scores) else 0) == 0
    return ScoreMatrix(scores, labels, reference, names, **more)


def warn_of_left_out(matrix: ScoreMatrix) -> None:
    """Say which detectors are missing from a matrix, and why."""
    for name, reason in matrix.left_out.items():
        log.warning(f"Left out {name}: {reason.rstrip('.')}.")
