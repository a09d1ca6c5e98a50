"""What the closed-form families combine: normalised scores, floored or raised to a power. Made in one pass."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuens.engine.cpu.rows import Rows, normalised
from gpuens.jit import inline, lean
from gpuens.procedures.normalisers import Affine
from gpuens.procedures.registry import Procedure
from gpuens.vectors import LANES, load, maximum, minimum, store


class Terms:
    """The terms of some procedures side by side, as (detectors, procedures × rows), ready to be written anywhere."""

    def __init__(self, rows: Rows, procedures: Sequence[Procedure], sign: float = 1.0) -> None:
        width, self._rows = rows.columns.shape
        self.shape, self._parts = (width, len(procedures) * self._rows), []
        for procedure in procedures:
            columns, affine = rows.columns, rows.statistics.affine(procedure)
            if affine is None:
                columns, affine = normalised(rows, procedure), Affine(np.zeros(width), np.ones(width))
            columns = columns if columns.strides[1] == columns.itemsize else columns.copy()
            constants = float(affine.limit), max(-float(affine.limit), procedure.floor), procedure.power, sign
            self._parts.append((columns, affine.shift, affine.scale, constants))

    def write(self, table: np.ndarray) -> np.ndarray:
        """Fill the first columns of a contiguous table, and return it."""
        for at, part in enumerate(self._parts):
            _write(*part, table, at * self._rows)
        return table

    def array(self) -> np.ndarray:
        return self.write(np.empty(self.shape))


@lean
def _write(
    columns: np.ndarray, shift: np.ndarray, scale: np.ndarray, constants: tuple, table: np.ndarray, start: int
) -> None:
    rows = columns.shape[1]
    whole = rows - rows % LANES
    for j in range(len(columns)):
        for row in range(0, whole, LANES):
            store(table[j], start + row, _terms((load(columns[j], row, LANES) - shift[j]) / scale[j], *constants))
        for row in range(whole, rows):
            store(table[j], start + row, _terms((load(columns[j], row, 1) - shift[j]) / scale[j], *constants))


@inline
def _terms(values: Any, ceiling: float, floor: float, power: int, sign: float) -> Any:
    x = maximum(minimum(values, ceiling), floor)
    if power == 1:
        return x * sign
    if power == 2:
        return x * x
    return x * x * (maximum(x, x * -1.0) if power == 3 else x * x)
