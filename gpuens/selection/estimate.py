"""The honest estimate: the whole choice is made again in each fold, and judged on the rows that it never saw."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuens.data.matrix import ScoreMatrix
from gpuens.errors import InputError
from gpuens.selection.auc import Placements
from gpuens.selection.choice import CHOSEN, ROLES, Choice, Rules

FOLDS = 5
FEWEST_PER_CLASS = 2 * FOLDS
# The folds share training rows, so their errors are correlated. Without this, 95% intervals on shuffled labels hold
# the truth only 88% of the time.
WIDENING = 1.25


class HeldOut(NamedTuple):
    """How each role did on held-out rows, and the shares of anomalies and normal rows that the choice flagged."""

    placements: dict[str, Placements]
    recall: float
    false_alarms: float


def require_rows(name: str, labels: np.ndarray) -> None:
    """Refuse labelled rows that are too few for an estimate."""
    normals, anomalies = np.bincount(labels, minlength=2)
    if min(normals, anomalies) < FEWEST_PER_CLASS:
        raise InputError(
            f"{name} has {anomalies:,} anomalies and {normals:,} normal rows to test on. An honest estimate needs at "
            f"least {FEWEST_PER_CLASS} of each. Label more rows, or use gpuens.Ensemble(), which needs no labels."
        )


def cross_validate(matrix: ScoreMatrix, rules: Rules, advance: Callable[[float], object]) -> HeldOut:
    """Choose on all folds but one, for each of `FOLDS` stratified folds."""
    labels = matrix.labels
    order = np.random.default_rng(rules.seed).permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    placements: dict[str, list[Placements]] = {role: [] for role in ROLES}
    flagged = np.empty(len(labels), bool)
    for fold in range(FOLDS):
        held = order[fold::FOLDS]
        choice, rows = Choice(matrix.take(np.delete(np.arange(len(labels)), held)), rules), matrix.scores[held]
        for role, candidate in choice.roles.items():
            scores = choice.frozen(candidate).combiner.of_members(
                rows[:, list(map(matrix.names.index, candidate.members))]
            )
            placements[role].append(Placements.of(scores, labels[held]))
            if role == CHOSEN:
                flagged[held] = scores > choice.threshold
        advance(1)
    joined = {role: Placements.joined(folds) for role, folds in placements.items()}
    return HeldOut(joined, float(flagged[labels == 1].mean()), float(flagged[labels == 0].mean()))
