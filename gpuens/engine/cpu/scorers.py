"""Which module scores which family."""

from collections.abc import Callable, Sequence

from gpuens.engine.cpu import custom, extreme, gaussian, grouped, iforest, knn, median, sums, weighted
from gpuens.engine.cpu.rows import Rows, Score
from gpuens.procedures.registry import Procedure

_SCORERS: dict[str, Callable[[Rows, Sequence[Procedure]], Score]] = {
    "sum": sums.scorer,
    "extreme": extreme.scorer,
    "median": median.scorer,
    "grouped": grouped.scorer,
    "weighted": weighted.scorer,
    "gaussian": gaussian.scorer,
    "knn": knn.scorer,
    "iforest": iforest.scorer,
    "custom": custom.scorer,
}


def make_scorer(rows: Rows, procedures: Sequence[Procedure]) -> Score:
    """Prepare to score procedures that share their work."""
    return _SCORERS[procedures[0].family](rows, procedures)
