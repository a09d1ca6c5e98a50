"""Judging subsets of detector names on one score matrix, or on many whose pools differ."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from gpuens.data.matrix import ScoreMatrix
from gpuens.engine import cost
from gpuens.engine.engine import Engine
from gpuens.engine.problem import MOST_DETECTORS, Problem
from gpuens.jit import jit
from gpuens.procedures.registry import Procedure
from gpuens.selection.frames import Frame, member_sums

_MOST_KEPT_SCORES = 1 << 24  # in all the problems that are kept between calls


class Seat(NamedTuple):
    """A matrix, its weight in a mean, and the fold that it is left out with."""

    matrix: ScoreMatrix
    weight: float = 1.0
    fold: int = 0


class Panel:
    """Matrices that judge subsets of `names` together.

    The members that a matrix has stand in for those that it lacks, and a subset of which it has none is worth chance.

    Attributes
    ----------
    names : tuple of str
        The pool, sorted: a search breaks ties by mask, which must not depend on how the columns came.
    choosers : int
        How many means there are. The first is over all matrices. With several folds, one follows for each, without it.
    """

    def __init__(
        self, engine: Engine, seats: Sequence[Seat], names: Sequence[str], metric: str = "auc", seed: int = 0
    ) -> None:
        self.engine, self.seats, self.names, self.metric, self.seed = engine, seats, tuple(sorted(names)), metric, seed
        self._fold_weights = np.bincount([seat.fold for seat in seats], [seat.weight for seat in seats])
        self.choosers = 1 if len(self._fold_weights) == 1 else 1 + len(self._fold_weights)
        self._shapes = Counter(cost.Shape.of(seat.matrix, metric) for seat in seats)
        self._problems: dict[int, Problem] = {}
        sizes = (len(seat.matrix.scores) + len(seat.matrix.reference) for seat in seats)
        self._keeps_problems = len(seats) == 1 or sum(sizes) * min(len(names), MOST_DETECTORS) <= _MOST_KEPT_SCORES

    def work(self, procedures: Sequence[Procedure], subsets: int, size: int, frames: int) -> float:
        """Count the work of some scattered subsets of one size, in a number of frames."""
        total = 0.0
        for shape, count in self._shapes.items():
            fixed = cost.setting_up(shape._replace(width=min(shape.width, MOST_DETECTORS)))
            listed = cost.work(shape._replace(width=2 * size), procedures, subsets, consecutive=False)
            total += count * (listed + frames * fixed)
        return total

    def work_in_order(self, procedures: Sequence[Procedure], block: int) -> float:
        """Count the work of all subsets of a narrow pool, in ranges of `block` masks."""
        bits = min(len(self.names), block.bit_length() - 1)
        blocks, total = 1 << (len(self.names) - bits), 0.0
        for seat in self.seats:
            has = [name in seat.matrix.names for name in self.names]
            shape = cost.Shape.of(seat.matrix, self.metric)._replace(width=max(1, sum(has)))
            total += blocks * (cost.work(shape, procedures, 1 << sum(has[:bits]), consecutive=True) + (1 << bits))
        return total

    def fold_sums(self, procedures: Sequence[Procedure], frame: Frame) -> np.ndarray:
        """Return the weighted sums of each fold's values, as (procedures, folds, masks)."""
        sums = np.zeros((len(procedures), len(self._fold_weights), len(frame.masks)))
        for at, seat in enumerate(self.seats):
            values, places = self._own_values(at, procedures, frame)
            for row, own in enumerate(values):
                _add_weighted(sums[row, seat.fold], own, places, float(seat.weight))
        return sums

    def mean(self, fold_sums: np.ndarray, chooser: int) -> np.ndarray:
        """Turn (folds, masks) sums into a chooser's means. The fold left out does not even round them."""
        first, *others = counted = [fold for fold in range(len(fold_sums)) if fold != chooser - 1]
        total = fold_sums[first].copy()
        for fold in others:
            total += fold_sums[fold]
        return np.divide(total, self._fold_weights[counted].sum(), out=total)

    def values(self, at: int, procedures: Sequence[Procedure], frame: Frame) -> np.ndarray:
        """Return the (procedures, masks) values on the matrix at a position."""
        values, places = self._own_values(at, procedures, frame)
        return values if places is None else values[:, places]

    def _own_values(
        self, at: int, procedures: Sequence[Procedure], frame: Frame
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the values and the places of `_own_masks`, so that no subset is evaluated twice."""
        matrix, names = self.seats[at].matrix, [self.names[column] for column in frame.columns]
        has = np.array([name in matrix.names for name in names])
        own, places = _own_masks(has, frame.masks)
        values = np.full((len(procedures), len(own)), 0.5 if self.metric == "auc" else matrix.labels.mean())
        empty = int(own[0] == 0)
        if len(own) > empty:
            problem = self._problem(at, tuple(compress(names, has)))
            self.engine.values(problem, procedures, own[empty:], out=values[:, empty:])
        return values, places

    def _problem(self, at: int, names: tuple[str, ...]) -> Problem:
        if at in self._problems and self._problems[at].matrix.names == names:
            return self._problems[at]
        matrix = self.seats[at].matrix
        problem = Problem(matrix if matrix.names == names else matrix.take(None, names), self.metric, self.seed)
        if self._keeps_problems:
            self._problems[at] = problem
        return problem


def _own_masks(has: np.ndarray, masks: range | np.ndarray) -> tuple[range | np.ndarray, np.ndarray | None]:
    """Drop from some masks the bits that a matrix lacks.

    Return the distinct results and the place of each mask among them, or None if nothing is dropped. Only the first
    result can be the empty mask. A range, which must be a whole block of a power of two, stays a range.
    """
    if has.all():
        return masks, None
    own_bits = has.astype(np.uint64) << (np.cumsum(has) - has).astype(np.uint64)
    if not isinstance(masks, range):
        return np.unique(member_sums(own_bits, masks), return_inverse=True)
    places, filled = np.zeros(len(masks), np.uint32), 1
    for bit in own_bits[: len(masks).bit_length() - 1]:
        np.add(places[:filled], int(bit), out=places[filled : 2 * filled])
        filled *= 2
    first = int(member_sums(own_bits, masks[:1])[0])
    return range(first, first + int(places[-1]) + 1), places


@jit
def _add_weighted(sums: np.ndarray, values: np.ndarray, places: np.ndarray | None, weight: float) -> None:
    for at in range(len(sums)):
        sums[at] += weight * (values[at] if places is None else values[places[at]])
