"""The sum family: mean, pow and threshold."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuens.engine.cpu import gaps
from gpuens.engine.cpu.counting import Room, count_by_keys
from gpuens.engine.cpu.rows import Rows, normalised
from gpuens.engine.problem import table_rows
from gpuens.jit import ONE, aligned, inline, lean, lowest_bit
from gpuens.procedures.registry import Procedure
from gpuens.vectors import LANES, load, store

_STRIDE = 4 * LANES  # rows whose sums stay in registers
_LOWER_DETECTORS = 4  # at least: the sum over the others is kept from one mask to the next
_ZEROS, _UPPER, _TERMS = range(3)  # the first rows of a table


class _Tables(NamedTuple):
    """`table` holds zeros, the sum that masks share, each detector's terms, and a sum for each subset of each group."""

    table: np.ndarray
    width: int
    rows: int
    bits: int
    filled: np.ndarray
    upper_mask: np.ndarray
    parts: np.ndarray  # working space: the rows of the table to add up


class SubsetSums:
    """Adds up the rows of `terms` that masks select, from tables of partial sums that each thread fills on demand."""

    def __init__(self, terms: np.ndarray, group_bits: int) -> None:
        self._terms, self._bits, self._by_thread = terms, group_bits, dict[int, _Tables]()

    def __call__(self, masks: np.ndarray, out: np.ndarray) -> None:
        _subset_sums(self._tables(), masks, out[0])

    def count(self, masks: np.ndarray, room: Room, sums: np.ndarray, counts: np.ndarray) -> int:
        """Sum into `sums` and `count_by_keys`, LANES subsets at a time, so that they never leave the nearest cache."""
        return _count(self._tables(), masks, room, sums, counts)

    def add_normals(self, masks: np.ndarray, between: gaps.Gaps) -> None:
        """Sum and count into `between` a chunk of rows at a time, for the same reason."""
        _add_normals(self._tables(), masks, between, aligned((gaps.CHUNK,), np.float64))

    def _tables(self) -> _Tables:
        if (thread := threading.get_ident()) not in self._by_thread:
            width, rows = self._terms.shape
            entries = _TERMS + width + table_rows(width, self._bits)
            table = aligned((entries, rows + -rows % LANES), self._terms.dtype)
            table[:_TERMS], table[_TERMS : _TERMS + width, :rows] = 0, self._terms
            small = np.zeros(entries, np.bool_), np.zeros(1, np.uint64), np.empty(width + 1, np.uint64)
            self._by_thread[thread] = _Tables(table, width, rows, self._bits, *small)
        return self._by_thread[thread]


def scorer(rows: Rows, procedures: Sequence[Procedure]) -> SubsetSums:
    (procedure,) = procedures
    terms = np.ascontiguousarray(normalised(rows, procedure))
    if procedure.floor > -np.inf or procedure.power > 1:
        _make_terms(terms.reshape(-1), procedure.floor, procedure.power)
    return SubsetSums(terms, rows.group_bits)


@lean
def _make_terms(values: np.ndarray, floor: float, power: int) -> None:
    for i in range(len(values)):
        x = values[i]
        if power == 1:
            values[i] = max(x, floor)
        elif power == 2:
            values[i] = x * x
        else:
            values[i] = x * x * (abs(x) if power == 3 else x * x)


@lean
def _count(tables: _Tables, masks: np.ndarray, room: Room, sums: np.ndarray, counts: np.ndarray) -> int:
    unsettled = 0
    for start in range(0, len(masks), LANES):
        first = min(start, len(masks) - LANES)
        _subset_sums(tables, masks[first : first + LANES], sums)
        unsettled += count_by_keys(sums, room, counts[first : first + LANES])
    return unsettled


@lean
def _add_normals(tables: _Tables, masks: np.ndarray, between: gaps.Gaps, sums: np.ndarray) -> None:
    for subset in range(len(masks)):
        count = _list_parts(tables, masks, subset)
        gaps.fetch(between, subset)
        for start in range(0, tables.rows, gaps.CHUNK):
            chunk = sums[: tables.rows - start]
            _add_up(tables, count, start, chunk)
            gaps.add_chunk(between, subset, chunk)


@lean
def _subset_sums(tables: _Tables, masks: np.ndarray, out: np.ndarray) -> None:
    for subset in range(len(masks)):
        _add_up(tables, _list_parts(tables, masks, subset), 0, out[subset])


@inline
def _list_parts(tables: _Tables, masks: np.ndarray, subset: int) -> int:
    """List in `parts` the rows of the table that add up to one of the masks' sums, and return their number."""
    mask, bits = masks[subset], tables.bits
    groups, lower_groups = (tables.width - 1) // bits + 1, (_LOWER_DETECTORS - 1) // bits + 1
    upper_mask = mask >> np.uint64(lower_groups * bits)
    if upper_mask != tables.upper_mask[0]:
        if subset + 1 == len(masks) or masks[subset + 1] >> np.uint64(lower_groups * bits) != upper_mask:
            return _list_groups(tables, _ZEROS, mask, groups, 0)  # no other mask would use the upper sum
        tables.upper_mask[0], count = upper_mask, _list_groups(tables, _ZEROS, mask, groups, lower_groups)
        _add_up(tables, count, 0, tables.table[_UPPER, : tables.rows])
    return _list_groups(tables, _UPPER, mask, lower_groups, 0)


@inline
def _list_groups(tables: _Tables, first: int, mask: np.uint64, stop: int, lowest: int) -> int:
    """List a first row of the table, and then those of the mask's groups from below `stop` down to `lowest`."""
    parts, count, bits = tables.parts, 1, tables.bits
    parts[0] = first
    for group in range(stop - 1, lowest - 1, -1):
        members = mask >> np.uint64(group * bits) & (ONE << np.uint64(bits)) - ONE
        parts[count] = _TERMS + group * bits + lowest_bit(members)
        if members & (members - ONE):
            parts[count] = _partial_sum(tables, group, members)
        count += members != 0
    return count


@inline
def _add_up(tables: _Tables, count: int, start: int, total: np.ndarray) -> None:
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
def _partial_sum(tables: _Tables, group: int, members: np.uint64) -> np.int64:
    """Return the row of the table that holds the sum of some of a group's members."""
    entry = _TERMS + tables.width + (group << tables.bits) + np.int64(members)
    if not tables.filled[entry]:
        tables.filled[entry], part = True, tables.table[entry]
        part[:] = 0
        while members:
            term = tables.table[_TERMS + group * tables.bits + lowest_bit(members)]
            for row in range(tables.rows):
                part[row] += term[row]
            members &= members - ONE
    return entry
