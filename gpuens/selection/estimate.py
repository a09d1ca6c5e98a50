"""The honest estimate: the whole choice is made again in each fold, and judged on the rows that it never saw."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuens.data.matrix import ScoreMatrix
from gpuens.selection.choice import Choice, Rules
from gpuens.selection.learners import Learners
from gpuens.selection.material import Material
from gpuens.supervised.classifiers import CLASSIFIERS

FOREST = "random forest"

_OWN_NEIGHBOURS = ("knn", "iforest", "custom")  # families that compare a row with the reference rows themselves


class HeldOut(NamedTuple):
    """Each row's score from the choice that did not see it, on a scale that all folds share, and its 0/1 label."""

    scores: np.ndarray
    flagged: np.ndarray


def with_classifiers(material: Material, learners: Learners, tested: int | None = None) -> ScoreMatrix:
    """Return the material's matrix, with the classifiers' columns that suit the choice to be tested on a fold."""
    matrix = material.matrix
    if not learners.final:
        return matrix
    columns, seconds = learners.columns(tested), matrix.seconds
    scores = np.hstack([matrix.scores, columns])
    return ScoreMatrix(
        scores,
        matrix.labels,
        scores[matrix.labels == 0],
        [*matrix.names, *CLASSIFIERS],
        None if seconds is None else np.r_[seconds, [learners.seconds / len(CLASSIFIERS)] * len(CLASSIFIERS)],
        name=matrix.name,
        left_out=matrix.left_out,
        notes=matrix.notes,
    )


def choose(material: Material, matrix: ScoreMatrix, rows: np.ndarray, rules: Rules) -> Choice:
    """Choose from some rows of a matrix that `with_classifiers` made."""
    scores, labels = matrix.scores[rows], matrix.labels[rows]
    reference = matrix.reference if matrix.has_reference else None
    if material.normal_rows_are_reference or rules.inputs:
        # Where a row must not be its own neighbour, all rows serve as the reference, which the engine allows for.
        reference = None if any(p.family in _OWN_NEIGHBOURS for p in rules.procedures) else scores[labels == 0]
    seen = ScoreMatrix(scores, labels, reference, matrix.names, name=matrix.name)
    return Choice(seen, material.folds.take(rows), rules)


def cross_validate(
    material: Material, learners: Learners, rules: Rules, advance: Callable[[float], object]
) -> dict[str, HeldOut]:
    """Return how each way of choosing, and the random forest, did on the folds."""
    folds, labels = material.folds, material.matrix.labels
    found: dict[str, HeldOut] = {}
    forest = HeldOut(learners.forest, np.zeros(len(labels), bool))
    for fold, (training, held) in zip(folds.numbers, folds.pairs(), strict=True):
        matrix = with_classifiers(material, learners, fold)
        choice = choose(material, matrix, training, rules)
        for role, candidate in choice.roles.items():
            ready = choice.ready(candidate)
            scores = ready.judge(matrix.scores[held], matrix.names)
            result = found.setdefault(role, HeldOut(np.full(len(labels), np.nan), np.zeros(len(labels), bool)))
            result.scores[held] = _place_among(ready.scores[labels[training] == 0], scores)
            result.flagged[held] = scores > ready.threshold
        forest.flagged[held] = forest.scores[held] > choice.evidence.threshold(
            forest.scores[training], rules.false_alarms
        )
        advance(1)
    return {role: result for role, result in found.items() if not np.isnan(result.scores).any()} | {FOREST: forest}


def finally_flagged(choice: Choice, held_out: dict[str, HeldOut]) -> dict[str, np.ndarray]:
    """Return which held-out scores lie above the thresholds that were set from all rows."""
    normal, forest = choice.matrix.labels == 0, held_out[FOREST].scores
    flagged = {FOREST: forest > choice.evidence.threshold(forest, choice.rules.false_alarms)}
    for role in held_out.keys() & choice.roles:
        ready = choice.ready(choice.roles[role])
        flagged[role] = held_out[role].scores > _place_among(ready.scores[normal], np.array([ready.threshold]))
    return flagged


def _place_among(normal: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Put scores on a scale that all ensembles share: the share of `normal` rows below, carried on past its ends."""
    values, counts = np.unique(normal, return_counts=True)
    inside = np.interp(scores, values, (counts.cumsum() - counts / 2) / len(normal))
    outside = scores - scores.clip(values[0], values[-1])
    return inside + np.arcsinh(outside / (np.ptp(values) or 1.0))
