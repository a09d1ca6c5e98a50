"""Fitting a combiner on some scores."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuens.combining.combiner import SUPERVISED, Combiner, Rule
from gpuens.combining.procedure import FrozenProcedure, one_procedure
from gpuens.data.matrix import ScoreMatrix, Scores
from gpuens.data.names import name_order
from gpuens.notices import log
from gpuens.procedures.normalisers import fit_zscore


class Frozen(NamedTuple):
    """A combiner, with its scores of the test and reference rows that it was fitted on.

    No row is its own neighbour in them, and no row's label has a say in its own score.
    """

    combiner: Combiner
    scores: np.ndarray
    reference: np.ndarray


def freeze(known: Scores, procedure: str, seed: int, order: np.ndarray | None = None) -> Frozen:
    """Fit a procedure, or the supervised head, on all of some detectors; by default in the order of their names."""
    if procedure == SUPERVISED:
        assert isinstance(known, ScoreMatrix)
        return freeze_head(known)
    rule = FrozenProcedure.of(
        known, one_procedure(procedure), seed, name_order(known.names) if order is None else order
    )
    combiner = _combiner(known, rule.name, rule, np.full(len(known.names), np.inf))
    reference = rule.score(known.reference.T.copy(), rows_are_reference=True)
    return _finished(combiner, combiner.of_members(known.scores) if known.has_reference else reference, reference)


def freeze_head(matrix: ScoreMatrix, **options: object) -> Frozen:
    """Fit the supervised head. The options are those of `fit_head`."""
    from gpuens.combining.head_fitting import fit_head  # it imports SciPy, which predicting does not need

    head, left_out = fit_head(matrix, **options)  # type: ignore[arg-type]
    # A regression says nothing far outside its data, and may slope downwards there.
    seen = np.vstack([matrix.scores, matrix.reference])
    combiner = _combiner(matrix, SUPERVISED, head, seen.max(axis=0) + np.ptp(seen, axis=0))
    return _finished(combiner, left_out, combiner.of_members(matrix.reference))


def _combiner(known: Scores, procedure: str, rule: Rule, far: np.ndarray) -> Combiner:
    return Combiner(procedure, known.names, known.names, rule, fit_zscore(known.reference.T), far, np.inf)


def _finished(combiner: Combiner, scores: np.ndarray, reference: np.ndarray) -> Frozen:
    return Frozen(replace(combiner, highest=float(max(scores.max(), reference.max()))), scores, reference)


def warn_of_left_out(known: Scores) -> None:
    """Say which detectors are missing from some scores, and why."""
    for name, reason in known.left_out.items():
        log.warning(f"Left out {name}: {reason.rstrip('.')}.")
