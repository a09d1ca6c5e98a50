"""Adding up the detectors' terms that masks select, from tables of partial sums that are filled on demand.

The order of the additions is the one that `Problem.group_bits` describes.
"""

import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gpuens.engine.problem import table_rows
from gpuens.jit import ONE, aligned, inline, lean, lowest_bit
from gpuens.vectors import LANES, load, store

ZEROS, UPPER, TERMS = range(3)  # the first rows of a table

_STRIDE = 4 * LANES  # rows whose sums stay in registers
_LOWER_DETECTORS = 4  # at least: the sum over the others is kept from one mask to the next


class Tables(NamedTuple):
    """`table` holds zeros, the sum that masks share, each detector's terms, and a sum for each subset of each group."""

    table: np.ndarray
    width: int
    rows: int
    bits: int
    filled: np.ndarray
    upper_mask: np.ndarray  # whose sum the masks share
    parts: np.ndarray  # working space: the rows of the table to add up


class PartialSums:
    """Keeps `Tables` for each thread that asks. `write` puts the terms into the first columns of an array."""

    def __init__(
        self, shape: tuple[int, ...], dtype: DTypeLike, group_bits: int, write: Callable[[np.ndarray], object]
    ) -> None:
        self._shape, self._dtype, self._bits, self._write = shape, dtype, group_bits, write
        self._of_thread = threading.local()

    def tables(self) -> Tables:
        if not hasattr(self._of_thread, "tables"):
            width, rows = self._shape
            entries = TERMS + width + table_rows(width, self._bits)
            table = aligned((entries, rows + -rows % LANES), self._dtype)
            table[:TERMS] = 0
            self._write(table[TERMS : TERMS + width])
            small = np.zeros(entries, np.bool_), np.zeros(1, np.uint64), np.empty(width + 1, np.uint64)
            self._of_thread.tables = Tables(table, width, rows, self._bits, *small)
        return self._of_thread.tables


@inline
def share_upper(tables: Tables, mask: np.uint64, lower_groups: int) -> None:
    """Make the shared sum that of a mask's members above some groups."""
    lower_bits = np.uint64(lower_groups * tables.bits)
    tables.upper_mask[0] = mask >> lower_bits << lower_bits
    count = list_groups(tables, ZEROS, mask, _groups(tables), lower_groups)
    add_up(tables, count, 0, tables.table[UPPER, : tables.rows])


@inline
def list_parts(tables: Tables, masks: np.ndarray, subset: int) -> int:
    """List in `parts` the rows of the table that add up to one of the masks' sums, and return their number."""
    mask, lower_groups = masks[subset], (_LOWER_DETECTORS - 1) // tables.bits + 1
    upper_bits = ~np.uint64(0) << np.uint64(lower_groups * tables.bits)
    if mask & upper_bits != tables.upper_mask[0]:
        if subset + 1 == len(masks) or (masks[subset + 1] ^ mask) & upper_bits:
            return list_groups(tables, ZEROS, mask, _groups(tables), 0)  # no other mask would use the shared sum
        share_upper(tables, mask, lower_groups)
    return list_groups(tables, UPPER, mask, lower_groups, 0)


@inline
def _groups(tables: Tables) -> int:
    return (tables.width - 1) // tables.bits + 1


@inline
def list_groups(tables: Tables, first: int, mask: np.uint64, stop: int, lowest: int) -> int:
    """List a first row of the table, and then those of the mask's groups from below `stop` down to `lowest`."""
    parts, count, bits = tables.parts, 1, tables.bits
    parts[0] = first
    for group in range(stop - 1, lowest - 1, -1):
        members = mask >> np.uint64(group * bits) & (ONE << np.uint64(bits)) - ONE
        parts[count] = TERMS + group * bits + lowest_bit(members)
        if members & (members - ONE):
            parts[count] = _partial_sum(tables, group, members)
        count += members != 0
    return count


@inline
def add_up(tables: Tables, count: int, start: int, total: np.ndarray) -> None:
    """Fill `total` with the sum of the first `count` parts, from their element `start` on."""
    table, parts = tables.table, tables.parts[:count]
    if len(total) < _STRIDE:
        total[:] = 0
        for part in parts:
            terms = table[part, start:]
            for at in range(len(total)):
                total[at] += terms[at]
        return
    for at in range(0, len(total), _STRIDE):
        at = min(at, len(total) - _STRIDE)
        sums = load(table[parts[0]], start + at, _STRIDE)
        for i in range(1, len(parts)):
            sums += load(table[parts[i]], start + at, _STRIDE)
        store(total, at, sums)


@lean
def _partial_sum(tables: Tables, group: int, members: np.uint64) -> np.int64:
    """Return the row of the table that holds the sum of some of a group's members."""
    entry = TERMS + tables.width + (group << tables.bits) + np.int64(members)
    if not tables.filled[entry]:
        tables.filled[entry], part = True, tables.table[entry]
        part[:] = 0
        while members:
            term = tables.table[TERMS + group * tables.bits + lowest_bit(members)]
            for row in range(tables.rows):
                part[row] += term[row]
            members &= members - ONE
    return entry
