"""Counting by sorting: from combined scores to counts (see `Problem`), for `LANES` subsets at a time.

Scores become narrow keys, which a network sorts. One pass then counts as if equal keys were equal scores. Where that
matters, the float64 scores confirm or correct it. If there are many such doubts, wide keys are quicker: they take twice
as long to sort, and leave none. Scores too extreme for those are left to `gaps`, which also takes all problems that
have many rows or few anomalies.
"""

from typing import NamedTuple

import numpy as np

from gpuens.engine.cpu.gaps import count_by_gaps, precision
from gpuens.engine.cpu.keys import (
    count_pairs,
    count_precisions,
    narrow_keys,
    narrow_score,
    precision_factors,
    wide_keys,
)
from gpuens.engine.cpu.network import PADDING, WIDE_PADDING, sort_lanes, transpose
from gpuens.engine.problem import Problem
from gpuens.jit import ONE, aligned, inline, lean, lowest_bit, popcount
from gpuens.vectors import LANES, bits, convert, greatest, least, load, maximum, minimum, splat, store, where

UNSETTLED = -1
WIDE_LANES = LANES // 2

_TOO_MANY = -1
_MOST_DOUBTS = 8 * LANES  # each takes a pass over the rows
_MOST_CLOSE_ROWS = 64
_WIDE_TURNS = 32  # before narrow keys are tried again


class Room(NamedTuple):
    """What `count_by_keys` needs to know, and its working arrays. Each thread needs its own."""

    anomalies: int
    precision_unit: float  # 0 for AUC
    factors: np.ndarray  # see `precision_factors`
    labels: np.ndarray
    scores: np.ndarray  # of one subset
    keys: np.ndarray
    tile: np.ndarray
    wide_keys: np.ndarray
    wide_tile: np.ndarray
    wide_turns: np.ndarray  # how many are left
    counts: np.ndarray
    tied_lanes: np.ndarray
    doubts: np.ndarray  # the positions that have any `tied_lanes`
    close: np.ndarray

    @classmethod
    def of(cls, problem: Problem) -> "Room":
        rows, rounded_up = problem.rows, max(16, 1 << (problem.rows - 1).bit_length())
        narrow, wide = (
            aligned((rounded_up + LANES, LANES), np.int32),
            aligned((rounded_up + LANES, WIDE_LANES), np.int64),
        )
        narrow[rows:], wide[rows:] = PADDING, WIDE_PADDING
        unit = float(problem.precision_unit) if problem.metric == "ap" else 0.0
        return cls(
            problem.anomalies,
            unit,
            precision_factors(rows, unit) if unit else np.empty((0, 2)),
            (np.arange(rows) < problem.anomalies).astype(np.int32),
            aligned((rows,), np.float64),
            narrow[:rounded_up],
            narrow[rounded_up:],
            wide[:rounded_up],
            wide[rounded_up:],
            np.zeros(1, np.int64),
            np.empty(LANES, np.int64),
            np.empty(rows, np.uint32),
            np.empty(rows, np.uint32),
            np.empty(rows + 1),
        )


def count(problem: Problem, scores: np.ndarray, room: Room | None) -> np.ndarray:
    """Count (subsets, rows) of combined scores, anomalies first. Without a `room`, all go to `gaps`."""
    if room is None or len(scores) < LANES:
        return count_by_gaps(problem, scores)
    counts = np.empty(len(scores), np.int64)
    count_by_keys(np.ascontiguousarray(scores), room, counts)
    if len(unsettled := np.flatnonzero(counts == UNSETTLED)):
        counts[unsettled] = count_by_gaps(problem, scores[unsettled])
    return counts


@lean
def count_by_keys(scores: np.ndarray, room: Room, counts: np.ndarray) -> None:
    """Count contiguous scores of at least LANES subsets and rows. Those that no keys suit are left `UNSETTLED`."""
    for start in range(0, len(counts), LANES):
        first = min(start, len(counts) - LANES)
        if takes_wide_turn(room) or not _count_narrow(scores[first:], room, counts[first:]):
            for half in (first, first + WIDE_LANES):
                _count_wide(scores[half:], room, counts[half:])


@inline
def takes_wide_turn(room: Room) -> bool:
    """Say whether narrow keys failed so lately that they are not worth trying."""
    room.wide_turns[0] = max(room.wide_turns[0] - 1, 0)
    return bool(room.wide_turns[0])


@inline
def _count_narrow(scores: np.ndarray, room: Room, counts: np.ndarray) -> bool:
    rows = len(room.labels)
    for row in range(0, rows, LANES):
        row = min(row, rows - LANES)
        labels = load(room.labels, row, LANES)
        for lane in range(LANES):
            store(room.tile[lane], 0, narrow_keys(load(scores[lane], row, LANES)) | labels)
        transpose(room.keys, room.tile, row)
    doubts, doubted_lanes = count_narrow_keys(room)
    for lane in range(LANES):
        if doubted_lanes >> lane & 1 and not settle(scores[lane], room, lane, doubts):
            return False
        counts[lane] = room.counts[lane]
    return True


@inline
def _count_wide(scores: np.ndarray, room: Room, counts: np.ndarray) -> None:
    rows, any_unfit = len(room.labels), splat(0, WIDE_LANES) != 0
    for row in range(0, rows, WIDE_LANES):
        row = min(row, rows - WIDE_LANES)
        labels = convert(load(room.labels, row, WIDE_LANES), np.int64)
        for lane in range(WIDE_LANES):
            keys, unfit = wide_keys(load(scores[lane], row, WIDE_LANES))
            store(room.wide_tile[lane], 0, keys | labels)
            any_unfit |= unfit
        transpose(room.wide_keys, room.wide_tile, row)
    count_wide_keys(room, bits(any_unfit) == 0, counts)


@lean
def count_wide_keys(room: Room, all_fit: bool, counts: np.ndarray) -> None:
    """Sort and count `room.wide_keys`."""
    if all_fit:
        _sort_and_count(room.wide_keys, room, counts)
    else:
        counts[:WIDE_LANES] = UNSETTLED


@lean
def count_narrow_keys(room: Room) -> tuple[int, int]:
    """Sort and count `room.keys` into `room.counts`, and list the doubts.

    Return how many positions have any, or `_TOO_MANY`; and as bits the lanes that have any.
    """
    _sort_and_count(room.keys, room, room.counts)
    rows, positions, lanes, doubts = len(room.labels), 0, 0, 0
    for start in range(0, rows, LANES):
        first = min(start, rows - LANES)
        found = bits(load(room.tied_lanes, first, LANES) != 0) >> np.uint64(start - first)
        while found and doubts <= _MOST_DOUBTS:
            room.doubts[positions] = position = start + lowest_bit(found)
            lanes, doubts = lanes | room.tied_lanes[position], doubts + popcount(room.tied_lanes[position])
            positions, found = positions + 1, found & found - ONE
    return positions if doubts <= _MOST_DOUBTS else _TOO_MANY, lanes


@inline
def _sort_and_count(keys: np.ndarray, room: Room, counts: np.ndarray) -> None:
    sort_lanes(keys, len(room.labels))
    if room.precision_unit:
        count_precisions(keys, room.anomalies, room.factors, room.tied_lanes, counts)
    else:
        count_pairs(keys, room.tied_lanes, counts)


@lean
def settle(scores: np.ndarray, room: Room, lane: int, doubts: int) -> bool:
    """Make one of `room.counts` exact. If that would take too long, say so, and give wide keys their turns."""
    succeeds = doubts != _TOO_MANY
    for position in room.doubts[: max(doubts, 0)]:
        key = room.keys[position, lane] & -2
        if room.tied_lanes[position] >> lane & 1 and not _key_is_exact(scores, key):
            anomalies, close = _gather(scores, room, key)
            if close > _MOST_CLOSE_ROWS:
                succeeds = False
                break
            room.counts[lane] += _correction(room, lane, position, anomalies, close)
    room.wide_turns[0] = 0 if succeeds else _WIDE_TURNS
    return succeeds


@inline
def _key_is_exact(scores: np.ndarray, key: int) -> bool:
    """Say whether all scores between a key's two neighbours are the same."""
    under, over = narrow_score(key - 2), narrow_score(key + 2)
    low, high = splat(np.inf, LANES), splat(-np.inf, LANES)
    for row in range(0, len(scores), LANES):
        values = load(scores, min(row, len(scores) - LANES), LANES)
        is_near = (values > under) & (values < over)
        low, high = where(is_near, minimum(low, values), low), where(is_near, maximum(high, values), high)
    return least(low) == greatest(high)


@inline
def _gather(scores: np.ndarray, room: Room, key: int) -> tuple[int, int]:
    """Put the scores of the rows with a key into `room.close`. Return how many are anomalies', and how many in all."""
    anomalies = close = 0
    for start in range(0, len(scores), LANES):
        row = min(start, len(scores) - LANES)
        lanes = bits(narrow_keys(load(scores, row, LANES)) == key) >> np.uint64(start - row)
        while lanes:
            room.close[close] = scores[start + lowest_bit(lanes)]
            anomalies, close = anomalies + (start + lowest_bit(lanes) < room.anomalies), close + 1
            lanes &= lanes - ONE
    return anomalies, close


@inline
def _correction(room: Room, lane: int, position: int, anomalies: int, close: int) -> int:
    """Return what telling the gathered rows apart adds to a count that took them as tied."""
    rows, key, end = len(room.labels), room.keys[position, lane] | 1, position
    while end < rows and room.keys[end, lane] <= key:
        end += 1
    anomalies_above = 0
    for above in range(end, rows if room.precision_unit else end):
        anomalies_above += room.keys[np.uint64(above), lane] & 1
    change = 0
    for score in room.close[:anomalies]:
        found = flagged = 0
        for i in range(close):
            other = room.close[i]
            found, flagged = found + (i < anomalies and other >= score), flagged + (other >= score)
            if not room.precision_unit and i >= anomalies:
                change += int(score > other) - int(score < other)
        if room.precision_unit:
            change += precision(anomalies_above + found, rows - end + flagged, room.precision_unit)
            change -= precision(anomalies_above + anomalies, rows - end + close, room.precision_unit)
    return change
