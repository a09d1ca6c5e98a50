"""A procedure of the engine, frozen, and applied to new rows by the engine's own scorers."""

from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from gpuens.combining.combiner import Rule
from gpuens.data.matrix import Scores
from gpuens.data.names import listing
from gpuens.engine.cpu.scorers import make_scorer
from gpuens.engine.cpu.weighted import learner, weighted_sums
from gpuens.engine.problem import MOST_DETECTORS
from gpuens.errors import InputError
from gpuens.procedures import statistics
from gpuens.procedures.forest import MOST_ROWS, TREES, Forest, draw_samples, prepare_forest
from gpuens.procedures.normalisers import Affine, Rank, fit_minmax
from gpuens.procedures.registry import Procedure, resolve
from gpuens.procedures.statistics import Statistics
from gpuens.storable import require, storable

_ACROSS_PARTS = {"max": np.maximum, "min": np.minimum}  # the sum family adds
_COMPARING_WITH_THE_REFERENCE = ("knn", "iforest", "custom")


def one_procedure(name: str) -> Procedure:
    """Resolve a name that must mean exactly one procedure."""
    first, *others = resolve(name)
    if others:
        raise InputError(f"An ensemble has one procedure, but {name!r} means {listing(p.name for p in resolve(name))}.")
    return first


@storable
class Learned:
    """What one procedure learned about up to `MOST_DETECTORS` members. What it does not need is empty.

    Attributes
    ----------
    normaliser : Affine, Rank or None
        For ``irt``, the min-max that comes before the logit. None for a user's normaliser.
    reference : ndarray of shape (members, rows)
    samples : ndarray
        The reference rows of each tree of ``iforest``.
    """

    names: tuple[str, ...]
    seed: int
    normaliser: Affine | Rank | None
    reference: np.ndarray
    weights: np.ndarray
    covariance: np.ndarray
    samples: np.ndarray

    def __post_init__(self) -> None:
        width = len(self.names)
        fits = self.weights.shape in ((0,), (1, width)) and self.covariance.shape in ((0,), (width, width))
        if isinstance(self.normaliser, Affine):
            fits &= self.normaliser.shift.shape == self.normaliser.scale.shape == (width,)
        require(fits and len(self.reference) in (0, width), "what the procedure learned does not fit its members")
        require(self.samples.shape[-1] <= MOST_ROWS, "the forest's samples are too large")

    @classmethod
    def of(cls, known: Statistics, procedure: Procedure) -> "Learned":
        reference = weights = covariance = samples = np.zeros(0)
        normaliser: Affine | Rank | None = None
        if procedure.normaliser == "logit":
            normaliser = fit_minmax(known.scores)
        elif not procedure.normalise:
            normaliser = known.normaliser(procedure.normaliser)
        if procedure.family in _COMPARING_WITH_THE_REFERENCE or procedure.normalise:
            reference = known.reference
        if procedure.family == "weighted":
            weights = learner(known, procedure)(_everyone(len(known.names)))
            weights = weights if procedure.combiner == "irt" else weights / weights.sum()
        elif procedure.family == "gaussian":
            covariance = known.covariance
        elif procedure.family == "iforest":
            samples = draw_samples(known.reference.shape[1], known.seed)
        return cls(tuple(known.names), known.seed, normaliser, reference, weights, covariance, samples)

    def normalise(self, procedure: Procedure, columns: np.ndarray) -> np.ndarray:
        if self.normaliser is None:
            return statistics.custom_normalise(procedure, columns, self.reference)
        values = self.normaliser(columns)
        return statistics.responses(values) if procedure.normaliser == "logit" else values

    def affine(self, procedure: Procedure) -> Affine | None:
        return self.normaliser if isinstance(self.normaliser, Affine) and procedure.normaliser != "logit" else None

    @cached_property
    def reference_zscores(self) -> np.ndarray:
        assert self.normaliser
        return self.normaliser(self.reference)

    @cached_property
    def forest(self) -> Forest:
        return prepare_forest(self.reference_zscores, self.samples)

    @cached_property
    def keys(self) -> np.ndarray:
        return statistics.detector_keys(self.names, self.seed)

    @property
    def group_order(self) -> np.ndarray:
        return self.keys.argsort().astype(np.int32)


class _Rows(NamedTuple):
    statistics: Learned
    columns: np.ndarray
    neighbour_ranks: np.ndarray
    row_order: np.ndarray
    group_bits: int = 1  # wider groups would only fill tables for other subsets


@storable
class FrozenProcedure(Rule):
    """All of some detectors under one procedure. It uses no labels.

    It works on the members in the engine's `order`, that of their names. Many members are cut into `parts`.
    """

    name: str
    order: np.ndarray
    parts: tuple[Learned, ...]

    def __post_init__(self) -> None:
        one_procedure(self.name)  # a user's own must have been registered again

    @classmethod
    def of(cls, scores: Scores, procedure: Procedure, seed: int, order: np.ndarray) -> "FrozenProcedure":
        width = len(scores.names)
        if width > MOST_DETECTORS and procedure.family not in ("sum", "extreme"):
            raise InputError(
                f"{procedure.name} combines at most {MOST_DETECTORS} detectors, not {width}. "
                "mean, max, min, pow and threshold take any number."
            )
        known = (Statistics.of(scores, order[span], seed) for span in _spans(width))
        return cls(procedure.name, order, tuple(Learned.of(part, procedure) for part in known))

    @cached_property
    def _procedure(self) -> Procedure:
        return one_procedure(self.name)

    def score(self, columns: np.ndarray, rows_are_reference: bool = False) -> np.ndarray:
        procedure, rows, columns = self._procedure, columns.shape[1], columns[self.order]
        ranking = np.empty((len(self.parts), 1, 1, rows))
        for span, learned, out in zip(_spans(len(columns)), self.parts, ranking, strict=True):
            if learned.weights.size:
                weighted_sums(learned.normalise(procedure, columns), learned.weights, out[0])
            else:
                ranks = statistics.neighbour_ranks(learned.reference.shape[-1], rows_are_reference)
                given = _Rows(learned, columns[span], ranks, np.arange(rows))
                make_scorer(given, [procedure])(_everyone(len(learned.names)), out)
        return self._finish(reduce(_ACROSS_PARTS.get(procedure.combiner, np.add), ranking[:, 0, 0]), len(columns))

    def recipe(self) -> dict[str, Any]:
        procedure, first, back = self._procedure, self.parts[0], np.argsort(self.order)
        recipe: dict[str, Any] = {"combiner": procedure.combiner, "normaliser": procedure.normaliser}
        normalisers = [part.normaliser for part in self.parts]
        references = [part.reference for part in self.parts if part.reference.size]
        if affine := [normaliser for normaliser in normalisers if isinstance(normaliser, Affine)]:
            recipe["shift"] = np.concatenate([normaliser.shift for normaliser in affine])[back].tolist()
            recipe["scale"] = np.concatenate([normaliser.scale for normaliser in affine])[back].tolist()
            recipe["limit"] = affine[0].limit if np.isfinite(affine[0].limit) else None
        if first.weights.size:
            recipe["weights"] = first.weights[0, back].tolist()
        elif first.covariance.size:
            recipe["covariance"] = first.covariance[np.ix_(back, back)].tolist()
        elif procedure.family == "grouped":
            recipe["order"] = self.order[first.group_order].tolist()
        if references := references or [rank.ascending for rank in normalisers if isinstance(rank, Rank)]:
            recipe |= {"reference": np.vstack(references)[back].T.tolist(), "seed": first.seed}
        return recipe

    def _finish(self, ranking: np.ndarray, members: int) -> np.ndarray:
        """Put back the roots and factors that a sweep skips."""
        match self._procedure.family:
            case "sum":
                return (ranking / members) ** (1 / self._procedure.power)
            case "median":
                return ranking / 2
            case "knn":
                return np.sqrt(ranking)
            case "iforest":
                forest = self.parts[0].forest
                return np.exp2(ranking / (TREES * float(forest.remaining_path[forest.rows])))
        return ranking


def _spans(width: int) -> list[slice]:
    return [slice(start, start + MOST_DETECTORS) for start in range(0, width, MOST_DETECTORS)]


def _everyone(width: int) -> np.ndarray:
    return np.array([(1 << width) - 1], np.uint64)
