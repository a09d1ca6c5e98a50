"""A procedure of the engine, frozen, and applied to new rows by the engine's own scorers."""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from gpuens.combining.combiner import Combiner
from gpuens.data.matrix import ScoreMatrix
from gpuens.engine.cpu.scorers import make_scorer
from gpuens.engine.cpu.weighted import learner, weighted_sums
from gpuens.engine.problem import MOST_DETECTORS
from gpuens.errors import InputError
from gpuens.procedures.forest import TREES
from gpuens.procedures.normalisers import Affine, fit_normaliser
from gpuens.procedures.registry import Procedure
from gpuens.procedures.statistics import Statistics

_ACROSS_PARTS = {"max": np.maximum, "min": np.minimum}  # the sum family adds


class _Rows(NamedTuple):
    statistics: Statistics
    columns: np.ndarray
    neighbour_ranks: np.ndarray
    row_order: np.ndarray
    group_bits: int = 1  # wider groups would only fill tables for other subsets


class Plain(Combiner):
    """All of a matrix's detectors under one procedure. It uses no labels."""

    def __init__(self, matrix: ScoreMatrix, procedure: Procedure, seed: int) -> None:
        super().__init__(matrix, procedure.name, seed)
        self._procedure, width = procedure, len(matrix.names)
        if width > MOST_DETECTORS and procedure.family not in ("sum", "extreme"):
            raise InputError(
                f"{procedure.name} combines at most {MOST_DETECTORS} detectors, not {width}. "
                "mean, max, min, pow and threshold take any number."
            )
        spans = [slice(start, start + MOST_DETECTORS) for start in range(0, width, MOST_DETECTORS)]
        self._parts = [
            (span, Statistics(matrix.scores[:, span], matrix.reference[:, span], matrix.names[span], seed))
            for span in spans
        ]
        self._weights = None
        if procedure.family == "weighted":
            weights = learner(self._parts[0][1], procedure)(_everyone(width))
            self._weights = weights if procedure.combiner == "irt" else weights / weights.sum()

    def fitted_scores(self) -> np.ndarray:
        return self.of_members(self.matrix.scores) if self.matrix.has_reference else self.reference_scores()

    def reference_scores(self) -> np.ndarray:
        return self._score(self.matrix.reference.T.copy(), rows_are_reference=True)

    def recipe(self) -> dict[str, Any]:
        procedure, reference = self._procedure, self.matrix.reference
        recipe: dict[str, Any] = {"combiner": procedure.combiner, "normaliser": procedure.normaliser}
        normaliser = None
        if procedure.normaliser == "logit":
            normaliser = fit_normaliser("minmax", self.matrix.scores.T)
        elif not procedure.normalise:
            normaliser = fit_normaliser(procedure.normaliser, reference.T)
        if isinstance(normaliser, Affine):
            limit = normaliser.limit if np.isfinite(normaliser.limit) else None
            recipe |= {"shift": normaliser.shift.tolist(), "scale": normaliser.scale.tolist(), "limit": limit}
        if self._weights is not None:
            recipe["weights"] = self._weights[0].tolist()
        elif procedure.family == "gaussian":
            recipe["covariance"] = self._parts[0][1].covariance.tolist()
        elif procedure.family == "grouped":
            recipe["order"] = self._parts[0][1].group_order.tolist()
        if procedure.family in ("knn", "iforest", "custom") or not isinstance(normaliser, Affine):
            recipe |= {"reference": reference.tolist(), "seed": self.seed}
        return recipe

    def _score(self, columns: np.ndarray, rows_are_reference: bool = False) -> np.ndarray:
        procedure, rows = self._procedure, columns.shape[1]
        ranking = np.empty((len(self._parts), 1, 1, rows))
        for (span, statistics), out in zip(self._parts, ranking, strict=True):
            if self._weights is not None:
                weighted_sums(statistics.normalise(procedure, columns), self._weights, out[0])
            else:
                given = _Rows(
                    statistics, columns[span], statistics.neighbour_ranks(rows_are_reference), np.arange(rows)
                )
                make_scorer(given, [procedure])(_everyone(len(statistics.names)), out)
        return self._finish(reduce(_ACROSS_PARTS.get(procedure.combiner, np.add), ranking[:, 0, 0]))

    def _finish(self, ranking: np.ndarray) -> np.ndarray:
        """Put back the roots and factors that a sweep skips."""
        match self._procedure.family:
            case "sum":
                return (ranking / len(self.members)) ** (1 / self._procedure.power)
            case "extreme" | "median":
                return ranking / 2
            case "knn":
                return np.sqrt(ranking)
            case "iforest":
                forest = self._parts[0][1].forest
                return np.exp2(ranking / (TREES * float(forest.remaining_path[forest.rows])))
        return ranking


def _everyone(width: int) -> np.ndarray:
    return np.array([(1 << width) - 1], np.uint64)
