"""The one model of what evaluating subsets costs. It counts steps, and times nothing.

It gives rough running times, for estimates and for cutting work into even pieces, and the work that limits a search.
No subset's value depends on it, but how far a search gets does.
"""

from collections.abc import Sequence
from math import log2
from typing import NamedTuple

from gpuens.data.matrix import ScoreMatrix
from gpuens.engine.backend import grouped, share_work
from gpuens.engine.problem import Problem
from gpuens.procedures.forest import MOST_ROWS, TREES
from gpuens.procedures.registry import Procedure

# Nanoseconds per step (see `_steps`) on one 2021 server core, and on an H100.
_NANOSECONDS = {
    "cpu": {"sum": 0.25, "extreme": 0.3, "median": 0.4, "grouped": 1, "weighted": 0.6, "gaussian": 0.13, "knn": 0.7,
            "iforest": 0.3, "custom": 1},
    "cuda": {"sum": 5e-4, "extreme": 6e-4, "median": 8e-4, "grouped": 2e-3, "weighted": 2e-3, "gaussian": 4e-4,
             "knn": 3e-3, "iforest": 9e-4},
}  # fmt: skip
# Estimates of the share of an H100's time in which its float64 units are busy; for knn, on its float32 routes.
_FLOAT64_SHARES = {"sum": 0.1, "extreme": 0.1, "median": 0.05, "grouped": 0.3, "weighted": 0.4, "gaussian": 0.3,
                   "knn": 0.02, "iforest": 0}  # fmt: skip
_KNN_IN_PACKETS = 0.55  # what remains of the CPU's knn when consecutive masks share their work
_MOST_SORTED_ROWS = 1 << 15  # the CPU's sums of positions must fit 32 bits
_STEPS_PER_NORMAL, _STEPS_PER_ANOMALY = 8, 120  # of counting into gaps
_PRECISION_FACTOR = 1.3
_EXACT_SORT_FACTOR = 5  # on a card, very many rows sort float64 scores
_MOST_CACHED_REFERENCE_ROWS = 1728  # beyond, a card reads every member's column for every subset
_SCANNED_REFERENCE_ROWS = 600  # beyond, the CPU skips most of them
_ZETA_NANOSECONDS_PER_PAIR_STEP = 10
_ZETA_NANOSECONDS_PER_SUBSET = 30
_NANOSECONDS_TO_RANK_A_SUBSET = 60
_SETUP_NANOSECONDS_PER_COLUMN = 60_000
_SETUP_NANOSECONDS_PER_SCORE = 40


class Slowdown(NamedTuple):
    """How many times longer a card's arithmetic takes than an H100's."""

    float32: float = 1
    float64: float = 1

    def of(self, family: str) -> float:
        return max(self.float32, self.float64 * _FLOAT64_SHARES[family])


H100 = Slowdown()


class Shape(NamedTuple):
    """All that a cost depends on. A `Problem` has the same attributes."""

    rows: int
    anomalies: int
    normals: int
    reference_rows: int
    width: int
    metric: str

    @classmethod
    def of(cls, matrix: ScoreMatrix, metric: str) -> "Shape":
        (rows, width), anomalies = matrix.scores.shape, int(matrix.labels.sum())
        return cls(rows, anomalies, rows - anomalies, len(matrix.reference), width, metric)


def work(shape: Shape, procedures: Sequence[Procedure], subsets: int, consecutive: bool) -> float:
    """Count the work of evaluating and ranking subsets. The unit is a nanosecond of the CPU core that is modelled."""
    ranking = subsets * len(procedures) * _NANOSECONDS_TO_RANK_A_SUBSET
    return ranking + 1e9 * seconds("cpu", shape, procedures, subsets, consecutive)


def setting_up(shape: Problem | Shape) -> float:
    """Count the work of making a problem ready, in the unit of `work`."""
    per_column = _SETUP_NANOSECONDS_PER_COLUMN + (shape.rows + shape.reference_rows) * _SETUP_NANOSECONDS_PER_SCORE
    return shape.width * per_column


def seconds(
    backend: str,
    problem: Problem | Shape,
    procedures: Sequence[Procedure],
    subsets: int,
    consecutive: bool,
    card: Slowdown = H100,
) -> float:
    """Estimate the time of some procedures on `subsets` masks, on one CPU core or one card."""
    total = 0.0
    shares = [share[0] for share in share_work(procedures)]
    for alike in grouped(shares, lambda procedure: procedure.name if procedure.is_custom else procedure.family):
        procedure = alike[0]
        direct = (
            subsets * _steps(backend, problem, procedure, consecutive) * _NANOSECONDS[backend][procedure.family] * 1e-9
        )
        direct *= card.of(procedure.family) if backend == "cuda" else 1
        transform = backend == "cpu" and consecutive and _has_transform(problem, procedure)
        total += len(alike) * (min(direct, _transform_seconds(problem, subsets)) if transform else direct)
    return total


def transform_pays(problem: Problem, procedure: Procedure, subsets: int) -> bool:
    """Whether the subset-sum transform beats the direct route for `subsets` consecutive masks."""
    direct = seconds("cpu", problem, [procedure], subsets, consecutive=False)
    return _has_transform(problem, procedure) and _transform_seconds(problem, subsets) < direct


def _has_transform(problem: Problem | Shape, procedure: Procedure) -> bool:
    return procedure.family == "extreme" and problem.metric == "auc"


def _transform_seconds(problem: Problem | Shape, subsets: int) -> float:
    pair_steps = problem.anomalies * problem.normals * problem.width
    return (pair_steps * _ZETA_NANOSECONDS_PER_PAIR_STEP + subsets * _ZETA_NANOSECONDS_PER_SUBSET) * 1e-9


def counts_by_sorting(problem: Problem | Shape) -> bool:
    """Whether the CPU sorts all rows, or only the anomalies and counts the normal rows into their gaps."""
    return problem.rows <= _MOST_SORTED_ROWS and _sorting_steps(problem) < _gap_steps(problem)


def _sorting_steps(problem: Problem | Shape) -> float:
    return (problem.rows + 20) * log2(problem.rows + 20)


def _gap_steps(problem: Problem | Shape) -> float:
    return (problem.normals + 800) * _STEPS_PER_NORMAL + problem.anomalies * _STEPS_PER_ANOMALY


def _steps(backend: str, problem: Problem | Shape, procedure: Procedure, consecutive: bool) -> float:
    rows, members, known = problem.rows, problem.width / 2, problem.reference_rows
    if backend == "cpu":
        counting = _sorting_steps(problem) if counts_by_sorting(problem) else _gap_steps(problem)
        distances = min(known, (known * _SCANNED_REFERENCE_ROWS) ** 0.5) + 100
    else:
        counting = _sorting_steps(problem) * (_EXACT_SORT_FACTOR if rows > _MOST_SORTED_ROWS else 1)
        distances = (known + 100) * (max(1, members / 4) if known > _MOST_CACHED_REFERENCE_ROWS else 1)
    counting *= _PRECISION_FACTOR if problem.metric == "ap" else 1
    match procedure.family:
        case "weighted":
            return counting + 100 * members**2
        case "gaussian":
            return counting + (rows + members) * members**2
        case "knn":
            in_packets = backend == "cpu" and consecutive and known <= _MOST_CACHED_REFERENCE_ROWS
            return counting + rows * distances * (_KNN_IN_PACKETS if in_packets else 1)
        case "iforest":
            sample = min(known, MOST_ROWS)
            return counting + TREES * (rows * log2(sample) + 150 * sample**0.6)
        case "custom":
            return counting + (2e7 if procedure.name == "exemplar" else 2e4 + 10 * rows * members)
    return counting
