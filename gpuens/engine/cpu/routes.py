"""From masks to counts on one thread, by whichever route suits the problem.

With few rows, all of a block of subsets' scores are made and then counted. With many, the closed-form families score
the normal rows a tile at a time, and each tile is counted into the gaps between the anomalies while it is in the cache.
"""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from gpuens.engine import cost
from gpuens.engine.backend import grouped, share_work
from gpuens.engine.cpu import counting, gaps, knn
from gpuens.engine.cpu.iforest_growing import SUBSETS_TOGETHER
from gpuens.engine.cpu.median import Medians
from gpuens.engine.cpu.rows import Score
from gpuens.engine.cpu.scorers import make_scorer
from gpuens.engine.cpu.sums import Sums
from gpuens.engine.problem import Problem, table_rows
from gpuens.jit import aligned
from gpuens.procedures.registry import NEIGHBOURS, Procedure
from gpuens.procedures.statistics import Statistics
from gpuens.vectors import LANES

_CLOSED_FORM = ("sum", "extreme", "median")
_BLOCK_SCORES = 1 << 15  # per core: more cores need longer calls to stay off each other's GIL
_MOST_BLOCK_SCORES = 1 << 21
_KNN_TOGETHER = 256
_TILE_ROWS = 4096
_TILE_ROWS_PER_ANOMALY = 16
_MOST_TILE_ROWS = 1 << 16
_TILED_SCORES = 1 << 17
_FEWEST_TILES = 4
_TILED_TOGETHER = 512
_CACHED_GAP_BYTES = 1 << 20
_MOST_GAP_BYTES = 64 << 20


class _Tile(NamedTuple):
    """Some of a problem's rows, as `Rows`."""

    statistics: Statistics
    columns: np.ndarray
    neighbour_ranks: np.ndarray
    group_bits: int
    row_order: np.ndarray


class Workshop:
    """Makes counting functions for one problem. They share each thread's working arrays."""

    def __init__(self, problem: Problem, jobs: int) -> None:
        self.problem, self._jobs = problem, jobs
        self._by_sorting = cost.counts_by_sorting(problem) and problem.rows >= LANES
        self._rooms: dict[int, counting.Room] = {}

    def together(self, share: Sequence[Procedure]) -> int:
        """Return how many masks are best scored in one call."""
        rows, family = self.problem.rows, share[0].family
        if self._is_tiled(share):
            return max(1, min(_TILED_TOGETHER, _MOST_GAP_BYTES // (gaps.BYTES_PER_ANOMALY * self.problem.anomalies)))
        wanted = {"knn": _KNN_TOGETHER, "iforest": 2 * SUBSETS_TOGETHER}.get(family, 4 * LANES)
        fitting = min(2 * max(wanted, _BLOCK_SCORES * self._jobs // rows) - 1, _MOST_BLOCK_SCORES // rows)
        return max(1 << max(fitting, 1).bit_length() - 1, LANES if family == "knn" else 1)  # whole cubes of masks

    def counter(self, share: Sequence[Procedure]) -> Callable[[np.ndarray, np.ndarray], None]:
        """Return a thread-safe function that takes masks, and fills their (procedures, masks) counts."""
        if len(share) > 1 and share[0].family in _CLOSED_FORM:
            return partial(self._count_side_by_side, share)
        if self._is_tiled(share):
            return partial(self._count_in_tiles, share)
        return partial(self._count_in_blocks, share, counted_scorer(self.problem, share))

    def _is_tiled(self, share: Sequence[Procedure]) -> bool:
        many_rows = not self._by_sorting and self.problem.normals >= _FEWEST_TILES * _TILE_ROWS
        return many_rows and share[0].family in _CLOSED_FORM and not share[0].is_custom

    def _room(self) -> counting.Room | None:
        if not self._by_sorting:
            return None
        if (thread := threading.get_ident()) not in self._rooms:
            self._rooms[thread] = counting.Room.of(self.problem)
        return self._rooms[thread]

    def _count_in_blocks(self, share: Sequence[Procedure], score: Score, masks: np.ndarray, out: np.ndarray) -> None:
        """Score a block of masks at a time, small enough to be counted while still in the cache."""
        problem, room = self.problem, self._room()
        waiting = np.arange(len(masks))
        if isinstance(score, Sums | Medians) and room and len(masks) >= LANES:
            score.count(masks, room, out[0])
            waiting, room = np.flatnonzero(out[0] == counting.UNSETTLED), None
            if not len(waiting):
                return
        block = self.together(share)
        space = np.empty(len(out) * min(block, len(waiting)) * problem.rows)
        lead = int(masks[0]) % block if int(masks[-1]) - int(masks[0]) == len(waiting) - 1 >= block else 0
        for start in range(-lead, len(waiting), block):
            part = waiting[max(start, 0) : start + block]
            scores = space[: len(out) * len(part) * problem.rows].reshape(len(out), len(part), problem.rows)
            score(masks[part], scores)
            for combined, row in zip(scores, out, strict=True):
                row[part] = counting.count(problem, combined, room)

    def _count_side_by_side(self, share: Sequence[Procedure], masks: np.ndarray, out: np.ndarray) -> None:
        problem, scores = self.problem, np.empty((1, len(masks), len(share) * self.problem.rows))
        make_scorer(problem, share)(masks, scores)
        counts = counting.count(problem, scores.reshape(-1, problem.rows), self._room())
        out[:] = counts.reshape(len(masks), -1).T

    def _count_in_tiles(self, share: Sequence[Procedure], masks: np.ndarray, out: np.ndarray) -> None:
        problem, block = self.problem, self.together(share)
        # Tables of gaps that do not all stay in the cache must be worth fetching for a tile.
        fetched = len(masks) * problem.anomalies * gaps.BYTES_PER_ANOMALY > _CACHED_GAP_BYTES
        tile = min(max(_TILE_ROWS, _TILE_ROWS_PER_ANOMALY * problem.anomalies * fetched), _MOST_TILE_ROWS)
        step, space = _TILED_SCORES // tile, aligned((_TILED_SCORES,), np.float64)
        score_anomalies = self._scorer(share, 0, problem.anomalies)
        for first in range(0, len(masks), block):
            some = masks[first : first + block]
            anomalies = np.empty((1, len(some), problem.anomalies))
            score_anomalies(some, anomalies)
            between = gaps.Gaps.between(problem, anomalies[0])
            for start in range(problem.anomalies, problem.rows, tile):
                score, rows = self._scorer(share, start, start + tile), min(tile, problem.rows - start)
                if isinstance(score, Sums):
                    score.add_normals(some, between)
                    continue
                for at in range(0, len(some), step):
                    few = some[at : at + step]
                    scores = space[: len(few) * rows].reshape(1, len(few), rows)
                    score(few, scores)
                    gaps.add_normals(between, at, scores[0], 0)
            out[0, first : first + block] = between.counts(problem)

    def _scorer(self, share: Sequence[Procedure], start: int, stop: int) -> Score:
        problem = self.problem
        columns, order = problem.columns[:, start:stop], problem.row_order[start:stop]
        return make_scorer(
            _Tile(problem.statistics, columns, problem.neighbour_ranks, problem.group_bits, order), share
        )


def side_by_side(procedures: Sequence[Procedure]) -> list[list[Procedure]]:
    """Group the closed-form procedures that differ only in their terms, and the others as `share_work` does."""
    joinable = [p for p in procedures if p.family in _CLOSED_FORM and not p.is_custom]
    alike = grouped(
        joinable, lambda procedure: procedure.combiner if procedure.family == "extreme" else procedure.family
    )
    return alike + share_work([p for p in procedures if p.family not in _CLOSED_FORM or p.is_custom])


def counted_scorer(problem: Problem, share: Sequence[Procedure]) -> Score:
    """Return a scorer whose scores need only give the right counts."""
    return knn.scorer(problem, share, problem) if share[0].family == "knn" else make_scorer(problem, share)


def bytes_per_thread(problem: Problem, procedures: Sequence[Procedure]) -> int:
    """Estimate the most working memory that one thread takes."""
    if any(procedure.family == "knn" for procedure in procedures):
        scores = len(NEIGHBOURS) * max(_MOST_BLOCK_SCORES, LANES * problem.rows)
        return 13 * scores + (4 * problem.width + 8) * problem.reference_rows
    block, tables = max(_MOST_BLOCK_SCORES, problem.rows), table_rows(problem.width, problem.group_bits)
    if cost.counts_by_sorting(problem):
        cubes, keys = 1 << problem.group_bits, 2 * LANES  # in numbers of 8 bytes for each row
        return 8 * (block + (tables + cubes + keys) * problem.rows)
    in_gaps = max(_MOST_GAP_BYTES, gaps.BYTES_PER_ANOMALY * block * problem.anomalies // problem.rows)
    return 8 * (block + tables * problem.rows) + in_gaps
