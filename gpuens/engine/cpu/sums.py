"""The sum family: mean, pow and threshold."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuens.engine.cpu.counting import Room, count_by_keys
from gpuens.engine.cpu.network import LANES
from gpuens.engine.cpu.rows import Rows, normalised
from gpuens.engine.problem import table_rows
from gpuens.jit import ONE, aligned, inline, lean, lowest_bit
from gpuens.procedures.registry import Procedure


class _Tables(NamedTuple):
    terms: np.ndarray
    bits: int
    partial: np.ndarray  # a row per subset of each group of `bits` detectors
    filled: np.ndarray
    upper: np.ndarray  # the sum over all groups but the lowest, which consecutive masks share
    upper_mask: np.ndarray


class SubsetSums(threading.local):
    """Adds up the rows of `terms` that masks select, from tables of partial sums that each thread fills on demand."""

    def __init__(self, terms: np.ndarray, group_bits: int) -> None:
        width, rows = terms.shape
        entries = table_rows(width, group_bits)
        partial, filled = aligned((entries, rows), terms.dtype), np.zeros(entries, np.bool_)
        self._tables = _Tables(terms, group_bits, partial, filled, np.zeros(rows, terms.dtype), np.zeros(1, np.uint64))

    def __call__(self, masks: np.ndarray, out: np.ndarray) -> None:
        _subset_sums(self._tables, masks, out[0])

    def count(self, masks: np.ndarray, anomalies: int, room: Room, counts: np.ndarray) -> None:
        """Sum and `count_by_keys` in one, a few subsets at a time, so that the sums never leave the nearest cache."""
        _count(self._tables, masks, anomalies, room, aligned((LANES, len(room.labels)), np.float64), counts)


def scorer(rows: Rows, procedures: Sequence[Procedure]) -> SubsetSums:
    (procedure,) = procedures
    terms = np.maximum(normalised(rows, procedure), procedure.floor)
    if procedure.power > 1:
        square = terms * terms
        terms = square if procedure.power == 2 else square * (np.abs(terms) if procedure.power == 3 else square)
    return SubsetSums(terms, rows.group_bits)


@lean
def _count(
    tables: _Tables, masks: np.ndarray, anomalies: int, room: Room, sums: np.ndarray, counts: np.ndarray
) -> None:
    for start in range(0, len(masks), LANES):
        first = min(start, len(masks) - LANES)
        _subset_sums(tables, masks[first : first + LANES], sums)
        count_by_keys(sums, anomalies, room, counts[first : first + LANES])


@lean
def _subset_sums(tables: _Tables, masks: np.ndarray, out: np.ndarray) -> None:
    """Sum within each group, rising, then across the groups, falling."""
    bits, upper = tables.bits, tables.upper
    lowest_group = (ONE << np.uint64(bits)) - ONE
    for subset, mask in enumerate(masks):
        total = out[subset]
        if mask & ~lowest_group != tables.upper_mask[0]:
            tables.upper_mask[0] = mask & ~lowest_group
            upper[:] = 0
            for group in range((len(tables.terms) - 1) // bits, 0, -1):
                _add_to_upper(tables, group, (mask >> np.uint64(group * bits)) & lowest_group, total)
                for row in range(len(upper)):
                    upper[row] = total[row]
        _add_to_upper(tables, 0, mask & lowest_group, total)


@inline
def _add_to_upper(tables: _Tables, group: int, members: np.uint64, total: np.ndarray) -> None:
    first, upper = group * tables.bits, tables.upper
    if not members:
        for row in range(len(upper)):
            total[row] = upper[row]
        return
    if members & (members - ONE):
        entry = (group << tables.bits) + np.int64(members)
        part = tables.partial[entry]
        if not tables.filled[entry]:
            tables.filled[entry] = True
            part[:] = 0
            while members:
                term = tables.terms[first + lowest_bit(members)]
                for row in range(len(part)):
                    part[row] += term[row]
                members &= members - ONE
    else:
        part = tables.terms[first + lowest_bit(members)]
    for row in range(len(upper)):
        total[row] = upper[row] + part[row]
