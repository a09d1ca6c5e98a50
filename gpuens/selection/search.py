"""The search among plain subsets: exhaustive where a fixed amount of work allows, a beam search otherwise.

Work is counted, never timed, so a search ends alike on every machine and backend. Its unit is about one row of one
subset under ``mean``.
"""

from collections.abc import Iterator, Sequence
from math import comb
from typing import NamedTuple

import numpy as np

from gpuens.engine.engine import Engine
from gpuens.engine.problem import Problem
from gpuens.engine.subsets import Masks, as_array
from gpuens.procedures.registry import Procedure
from gpuens.selection.limits import Limits

WORK = 1.2e10

_SUBSETS_PER_BLOCK = 1 << 21
_WIDEST_BEAM = 1 << 14
_MOST_LISTED_SUBSETS = 1 << 21
_SHORTEST_SECONDS = 1e-3
_BOOKKEEPING = 60  # the work of ranking a subset, whatever its rows


class Candidate(NamedTuple):
    """An ensemble, with its AUC on the rows that chose it."""

    procedure: str
    members: tuple[str, ...]
    auc: float


class Search:
    """Evaluates the subsets of one problem that the limits allow, and keeps the best.

    Attributes
    ----------
    by_price, by_seconds : dict of int to Candidate
        The best of each price, and of each half-octave of seconds.
    evaluated : int
        How many ensembles were compared.
    exhaustive : bool
        Whether those were all that the limits allow.
    """

    def __init__(
        self, engine: Engine, problem: Problem, procedures: Sequence[Procedure], limits: Limits, work: float
    ) -> None:
        self._engine, self._problem, self._limits = engine, problem, limits
        self._names = names = problem.matrix.names
        self._forced = np.uint64(sum(1 << j for j, name in enumerate(names) if name in limits.include))
        self._prices = _byte_sums([limits.prices[name] for name in names])
        self._seconds = _byte_sums([limits.cost([name]) for name in names])
        self.by_price: dict[int, Candidate] = {}
        self.by_seconds: dict[int, Candidate] = {}
        self.evaluated, self.exhaustive = 0, True
        for done, procedure in enumerate(sorted(procedures, key=self._work_per_subset)):
            work -= self._search(procedure, max(work, 0) / (len(procedures) - done))

    def _search(self, procedure: Procedure, work: float) -> float:
        """Search under one procedure, and return the work that it took."""
        problem, each = self._problem, self._work_per_subset(procedure)
        forced = int(self._forced).bit_count()
        free, levels = problem.width - forced, min(self._limits.max_size, problem.width) - forced
        allowed, everything = sum(comb(free, size) for size in range(levels + 1)), 1 << problem.width
        in_order = everything * (_BOOKKEEPING + each / 4 if procedure.family == "sum" else each)  # they share sums
        if procedure.family == "extreme":  # the engine's transform needs no pass over the rows per subset
            pairs = problem.anomalies * problem.normals * problem.width
            in_order = min(in_order, everything * (_BOOKKEEPING + pairs / min(everything, _SUBSETS_PER_BLOCK)))
        listable = allowed <= _MOST_LISTED_SUBSETS
        if in_order <= (min(work, 2 * allowed * each) if listable else work):
            for start in range(0, everything, _SUBSETS_PER_BLOCK):
                self._evaluate(procedure, range(max(start, 1), min(start + _SUBSETS_PER_BLOCK, everything)))
            return in_order
        if listable and allowed * each <= work:
            return each * sum(self._beam(procedure, allowed))
        self.exhaustive = False
        children = sum(range(free - levels + 1, free + 1))
        spent = 0.0
        for count in self._beam(procedure, int(np.clip(work / (each * max(children, 1)), 1, _WIDEST_BEAM))):
            if (spent := spent + each * count) >= work:
                break
        return spent

    def _beam(self, procedure: Procedure, width: int) -> Iterator[int]:
        """Grow the `width` best subsets of each size by one member; yield how many each size took."""
        bits = np.uint64(1) << np.arange(self._problem.width, dtype=np.uint64)
        masks = np.array([self._forced]) if self._forced else bits
        while len(masks := masks[self._allowed(masks)]):
            parents = masks[np.argsort(-self._evaluate(procedure, masks), kind="stable")[:width], None]
            yield len(masks)
            children = np.sort((parents | bits)[parents & bits == 0])
            masks = children[np.diff(children, prepend=np.uint64(0)) != 0]

    def _allowed(self, masks: np.ndarray) -> np.ndarray:
        allowed = (masks & self._forced == self._forced) & (np.bitwise_count(masks) <= self._limits.max_size)
        if self._limits.max_seconds < np.inf:
            allowed &= _sums(self._seconds, masks) <= self._limits.max_seconds * (1 + 1e-12)
        return allowed

    def _evaluate(self, procedure: Procedure, given: Masks) -> np.ndarray:
        masks, values = as_array(given), self._engine.values(self._problem, [procedure], given)[0]
        if not (allowed := self._allowed(masks)).all():
            masks, values = masks[allowed], values[allowed]
        self.evaluated += len(masks)
        self._keep(self.by_price, _sums(self._prices, masks), procedure, masks, values)
        if self._limits.seconds:
            steps = 2 * np.log2(np.maximum(_sums(self._seconds, masks) / _SHORTEST_SECONDS, 1))
            self._keep(self.by_seconds, steps.astype(np.int64), procedure, masks, values)
        return values

    def _keep(
        self, best: dict[int, Candidate], keys: np.ndarray, procedure: Procedure, masks: np.ndarray, values: np.ndarray
    ) -> None:
        highest = np.zeros(keys.max(initial=0) + 1)
        np.maximum.at(highest, keys, values)
        winners = np.flatnonzero(values == highest[keys])
        winners = winners[np.argsort(np.bitwise_count(masks[winners]), kind="stable")]
        for at in winners[np.unique(keys[winners], return_index=True)[1]]:
            key, mask, auc = int(keys[at]), int(masks[at]), float(values[at])
            members = tuple(name for j, name in enumerate(self._names) if mask >> j & 1)
            if key not in best or (auc, -len(members)) > (best[key].auc, -len(best[key].members)):
                best[key] = Candidate(procedure.name, members, auc)

    def _work_per_subset(self, procedure: Procedure) -> float:
        rows, width = self._problem.rows + 50, self._problem.width
        counting = rows * (1 + rows / 3000) * (1 + width / 64)
        scoring = {
            "grouped": rows * width / 8,
            "weighted": 10 * width**2,
            "gaussian": rows * width**2 / 50,
            "knn": rows * (self._problem.reference_rows + 100) * (1 + width / 16),
            "iforest": 500 * rows + 1e5,
            "custom": 1e7 if procedure.name == "exemplar" else 1e4 + 2 * rows * width,
        }
        return _BOOKKEEPING + counting + scoring.get(procedure.family, 0)


def _byte_sums(values: Sequence[float]) -> np.ndarray:
    """Tabulate, for each byte of a mask, the sum of the `values` that it selects."""
    padded = np.pad(values, (0, -len(values) % 8)).reshape(-1, 8, 1)
    return (padded * (np.arange(256) >> np.arange(8)[:, None] & 1)).sum(axis=1)


def _sums(tables: np.ndarray, masks: np.ndarray) -> np.ndarray:
    parts = masks.astype("<u8", copy=False).view(np.uint8).reshape(-1, 8)
    return np.asarray(sum(table[parts[:, byte]] for byte, table in enumerate(tables)))
