"""What every family's `scorer` function takes and returns."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from gpuens.procedures.forest import Forest
from gpuens.procedures.normalisers import Affine
from gpuens.procedures.registry import Procedure

# score(masks, out) fills out[procedure, mask, row] with scores that rank as the procedure's do. It is thread-safe.
# Several sums, medians, maxima or minima stand side by side instead: out[0, mask, procedure × rows + row].
Score = Callable[[np.ndarray, np.ndarray], object]


class Learned(Protocol):
    """What scorers ask of `Statistics`. A frozen combiner offers the same from its stored arrays."""

    def normalise(self, procedure: Procedure, columns: np.ndarray) -> np.ndarray: ...

    def affine(self, procedure: Procedure) -> Affine | None: ...

    @property
    def names(self) -> Sequence[str]: ...

    @property
    def reference(self) -> np.ndarray: ...

    @property
    def reference_zscores(self) -> np.ndarray: ...

    @property
    def covariance(self) -> np.ndarray: ...

    @property
    def forest(self) -> Forest: ...

    @property
    def keys(self) -> np.ndarray: ...

    @property
    def group_order(self) -> np.ndarray: ...


class Rows(Protocol):
    """Rows to score, and the statistics to score them with; see `Problem`, which is one."""

    @property
    def statistics(self) -> Learned: ...

    @property
    def columns(self) -> np.ndarray: ...

    @property
    def neighbour_ranks(self) -> np.ndarray: ...

    @property
    def group_bits(self) -> int: ...

    @property
    def row_order(self) -> np.ndarray: ...


def normalised(rows: Rows, procedure: Procedure) -> np.ndarray:
    """Return the normalised columns. A user's function gets the rows as they were given: our order shows the labels."""
    if not procedure.normalise:
        return rows.statistics.normalise(procedure, rows.columns)
    given = rows.columns.take(np.argsort(rows.row_order), axis=1)
    return rows.statistics.normalise(procedure, given).take(rows.row_order, axis=1)
