"""Combining bare score arrays."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpuens.combining.combiner import SUPERVISED, Combiner
from gpuens.combining.freezing import Frozen, freeze, warn_of_left_out
from gpuens.combining.procedure import one_procedure
from gpuens.data.matrix import ScoreMatrix, Scores
from gpuens.errors import InputError


def combine(scores: ArrayLike, procedure: str = "mean:zscore", reference: Any = None, *, seed: int = 0) -> np.ndarray:
    """Combine (rows, detectors) into one score per row, as a sweep does for the subset of all detectors.

    The normalisers come from `reference`, the same detectors' scores on normal rows, or else from `scores`. To score
    further rows alike, use `fit_combiner`.
    """
    if reference is None:
        return _freeze(scores, procedure, None, None, None, seed).scores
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
    return _freeze(reference, procedure, scores, labels, names, seed).combiner


def _freeze(reference: Any, procedure: str, scores: Any, labels: Any, names: Iterable[str] | None, seed: int) -> Frozen:
    if procedure == SUPERVISED and labels is None:
        raise InputError("The supervised head needs labels.")
    test: Any = reference if scores is None else scores
    if names is None:
        names = getattr(test, "columns", [f"d{j}" for j in range(np.shape(test)[-1] if np.ndim(test) else 0)])
    given = tuple(map(str, names))
    held = None if scores is None else reference
    if labels is not None:
        known: Scores = ScoreMatrix(test, labels, held, given)
    elif held is None and np.ndim(test) == 2 and len(test) < 2:
        raise InputError("Normalising needs the scores of at least two rows. Give a reference.")
    else:
        known = Scores(test, held, given)
    warn_of_left_out(known)
    frozen = freeze(known, procedure, seed)
    return frozen._replace(combiner=replace(frozen.combiner, names=given))
