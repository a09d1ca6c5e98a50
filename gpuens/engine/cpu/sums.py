"""The sum family: mean, pow and threshold."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuens.engine.cpu import gaps
from gpuens.engine.cpu.counting import (
    WIDE_LANES,
    Room,
    count_by_keys,
    count_narrow_keys,
    count_wide_keys,
    settle,
    takes_wide_turn,
)
from gpuens.engine.cpu.keys import narrow_keys, wide_keys
from gpuens.engine.cpu.partial_sums import (
    TERMS,
    UPPER,
    PartialSums,
    Tables,
    add_up,
    list_groups,
    list_parts,
    share_upper,
)
from gpuens.engine.cpu.rows import Rows
from gpuens.engine.cpu.terms import Terms
from gpuens.jit import aligned, inline, lean
from gpuens.procedures.registry import Procedure
from gpuens.vectors import LANES, bits, load, splat, store, where

_LANE_NUMBERS = np.arange(LANES)


class _Cubes(NamedTuple):
    """The sums over the lowest group again, as (cubes, rows, LANES)."""

    sums: np.ndarray
    filled: np.ndarray


class Sums:
    """A `Score` that can also count."""

    def __init__(self, terms: Terms, group_bits: int) -> None:
        self._sums, self._of_thread = PartialSums(terms.shape, np.float64, group_bits, terms.write), threading.local()

    def __call__(self, masks: np.ndarray, out: np.ndarray) -> None:
        _subset_sums(self._sums.tables(), masks, out[0])

    def count(self, masks: np.ndarray, room: Room, counts: np.ndarray) -> None:
        """Sum and `count_by_keys`, LANES subsets at a time, so that the sums never leave the nearest cache."""
        tables = self._sums.tables()
        cubes, changes_of_cube = (
            (1 << min(tables.bits, tables.width)) // LANES,
            np.count_nonzero(np.diff(masks // LANES)),
        )
        if not cubes or len(masks) < LANES * changes_of_cube:
            _count(tables, masks, room, aligned((LANES, tables.rows), np.float64), counts)
            return
        if not hasattr(self._of_thread, "cubes"):
            self._of_thread.cubes = _Cubes(aligned((cubes, tables.rows, LANES), np.float64), np.zeros(cubes, np.bool_))
        _count_cubes(tables, self._of_thread.cubes, masks, room, counts)

    def add_normals(self, masks: np.ndarray, between: gaps.Gaps) -> None:
        """Sum and count into `between` a chunk of rows at a time, for the same reason."""
        _add_normals(self._sums.tables(), masks, between, aligned((gaps.CHUNK,), np.float64))


def scorer(rows: Rows, procedures: Sequence[Procedure]) -> Sums:
    return Sums(Terms(rows, procedures), rows.group_bits)


@lean
def _count_cubes(tables: Tables, cubes: _Cubes, masks: np.ndarray, room: Room, counts: np.ndarray) -> None:
    """Count the masks a cube at a time: the LANES masks that differ only in their lowest bits.

    A row's sums for a cube are one tabulated vector plus one number. So they go from the registers straight into the
    sorting network, which wants the subsets side by side.
    """
    lanes, group_bits = np.uint64(LANES), np.uint64(tables.bits)
    for at, mask in enumerate(masks):
        if at == 0 or mask >> group_bits != masks[at - 1] >> group_bits:
            share_upper(tables, mask, 1)
        if at == 0 or mask // lanes != masks[at - 1] // lanes:
            cube = np.int64(mask // lanes & np.uint64(len(cubes.sums) - 1))
            if not cubes.filled[cube]:
                _fill_cube(tables, cubes, cube)
            if takes_wide_turn(room) or not _count_narrow(tables, cubes.sums[cube], mask // lanes * lanes, room):
                _count_wide(tables, cubes.sums[cube], room)
        counts[at] = room.counts[mask % lanes]


@inline
def _count_narrow(tables: Tables, lower: np.ndarray, first_mask: np.uint64, room: Room) -> bool:
    for row, upper in enumerate(tables.table[UPPER, : tables.rows]):
        store(room.keys[row], 0, narrow_keys(load(lower[row], 0, LANES) + upper) | room.labels[row])
    doubts, doubted_lanes = count_narrow_keys(room)
    for lane in range(LANES):
        if doubted_lanes >> lane & 1:
            add_up(tables, list_groups(tables, UPPER, first_mask + np.uint64(lane), 1, 0), 0, room.scores)
            if not settle(room.scores, room, lane, doubts):
                return False
    return True


@inline
def _count_wide(tables: Tables, lower: np.ndarray, room: Room) -> None:
    for half in (0, WIDE_LANES):
        any_unfit = splat(0, WIDE_LANES) != 0
        for row, upper in enumerate(tables.table[UPPER, : tables.rows]):
            keys, unfit = wide_keys(load(lower[row], half, WIDE_LANES) + upper)
            store(room.wide_keys[row], 0, keys | room.labels[row])
            any_unfit |= unfit
        count_wide_keys(room, bits(any_unfit) == 0, room.counts[half:])


@inline
def _fill_cube(tables: Tables, cubes: _Cubes, cube: int) -> None:
    cubes.filled[cube], members = True, load(_LANE_NUMBERS, 0, LANES) + cube * LANES
    for row in range(tables.rows):
        sums = splat(0.0, LANES)
        for detector in range(min(tables.bits, tables.width)):
            sums = where(members & 1 << detector != 0, sums + tables.table[TERMS + detector, row], sums)
        store(cubes.sums[cube, row], 0, sums)


@lean
def _count(tables: Tables, masks: np.ndarray, room: Room, sums: np.ndarray, counts: np.ndarray) -> None:
    for start in range(0, len(masks), LANES):
        first = min(start, len(masks) - LANES)
        _subset_sums(tables, masks[first : first + LANES], sums)
        count_by_keys(sums, room, counts[first : first + LANES])


@lean
def _add_normals(tables: Tables, masks: np.ndarray, between: gaps.Gaps, sums: np.ndarray) -> None:
    for subset in range(len(masks)):
        count = list_parts(tables, masks, subset)
        gaps.fetch(between, subset)
        for start in range(0, tables.rows, gaps.CHUNK):
            chunk = sums[: tables.rows - start]
            add_up(tables, count, start, chunk)
            gaps.add_chunk(between, subset, chunk)


@lean
def _subset_sums(tables: Tables, masks: np.ndarray, out: np.ndarray) -> None:
    for subset in range(len(masks)):
        add_up(tables, list_parts(tables, masks, subset), 0, out[subset])
