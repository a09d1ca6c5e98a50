"""Counting by sorting: from combined scores to counts (see `Problem`), for `LANES` subsets at a time.

Scores are rounded to float32 keys, with the row's label in the lowest bit, and sorted by a network. One pass then
counts as if equal keys were equal scores. Where that matters, the float64 scores confirm or correct it. The few subsets
for which that would take long are left to `gaps`, which also takes all problems that have many rows or few anomalies.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuens.engine.cpu.gaps import count_by_gaps, precision
from gpuens.engine.cpu.network import PADDING, sort_lanes, transpose
from gpuens.engine.problem import Problem
from gpuens.jit import ONE, aligned, inline, lean, lowest_bit
from gpuens.vectors import LANES, bits, convert, greatest, least, load, maximum, minimum, splat, store, view, where

UNSETTLED = -1

_MOST_CHECKED_KEYS = 5  # each takes a pass over the rows; more are checked all at once
_MOST_CLOSE_ROWS = 64
_MOST_HASHINGS = 6
_WHOLE = 2.0**52  # adding it rounds a float to a whole number, which is then its low bits


class Room(NamedTuple):
    """What `count_by_keys` needs to know, and its working arrays. Each thread needs its own."""

    anomalies: int
    precision_unit: float  # 0 for AUC
    labels: np.ndarray
    scores: np.ndarray  # of one subset
    keys: np.ndarray
    tile: np.ndarray
    counts: np.ndarray
    doubts: np.ndarray  # (rows, 2): a sorted position, and as bits the lanes whose count rests on equal keys there
    own_doubts: np.ndarray
    close: np.ndarray
    slots: np.ndarray  # a number for each row: first its doubts, later its slot in `table`
    table: np.ndarray

    @classmethod
    def of(cls, problem: Problem) -> "Room":
        rows, rounded_up = problem.rows, max(16, 1 << (problem.rows - 1).bit_length())
        keys = aligned((rounded_up + LANES, LANES), np.int32)
        keys[:] = PADDING
        return cls(
            problem.anomalies,
            float(problem.precision_unit) if problem.metric == "ap" else 0.0,
            (np.arange(rows) < problem.anomalies).astype(np.int32),
            aligned((rows,), np.float64),
            keys[:rounded_up],
            keys[rounded_up:],
            np.empty(LANES, np.int64),
            np.empty((rows + 1, 2), np.int32),
            np.empty(rows + 1, np.int64),
            np.empty(rows + 1),
            np.empty(rows, np.uint32),
            np.empty(4 * rounded_up),
        )


def count(problem: Problem, scores: np.ndarray, room: Room | None) -> np.ndarray:
    """Count (subsets, rows) of combined scores, anomalies first. Without a `room`, all go to `gaps`."""
    if room is None or len(scores) < LANES:
        return count_by_gaps(problem, scores)
    counts = np.empty(len(scores), np.int64)
    if count_by_keys(np.ascontiguousarray(scores), room, counts):
        unsettled = np.flatnonzero(counts == UNSETTLED)
        counts[unsettled] = count_by_gaps(problem, scores[unsettled])
    return counts


@lean
def count_by_keys(scores: np.ndarray, room: Room, counts: np.ndarray) -> int:
    """Count contiguous scores of at least LANES subsets and rows, and return how many are left `UNSETTLED`."""
    rows, unsettled = len(room.labels), 0
    for start in range(0, len(counts), LANES):
        first = min(start, len(counts) - LANES)
        for row in range(0, rows, LANES):
            row = min(row, rows - LANES)
            labels = load(room.labels, row, LANES)
            for lane in range(LANES):
                store(room.tile, lane * LANES, keys_of(load(scores, (first + lane) * rows + row, LANES)) | labels)
            transpose(room.keys, room.tile, row)
        doubts, doubted_lanes = count_keys(room)
        for lane in range(start - first, LANES):
            is_doubted = doubted_lanes >> lane & 1
            counts[first + lane] = (
                settled(scores[first + lane], room, lane, doubts) if is_doubted else room.counts[lane]
            )
            unsettled += counts[first + lane] == UNSETTLED
    return unsettled


@inline
def keys_of(scores: Any) -> Any:
    """Even integers that order as the scores do when they are rounded to float32."""
    return _flip_negatives(view(convert(scores, np.float32) + 0, np.int32)) & -2  # −0 + 0 is +0


@inline
def _flip_negatives(patterns: Any) -> Any:
    """Turn the bits of float32 numbers into integers of the same order, or back."""
    return where(patterns < 0, patterns ^ 0x7FFFFFFF, patterns)


@lean
def count_keys(room: Room) -> tuple[int, int]:
    """Sort and count `room.keys` into `room.counts`. Return the number of doubts, and as bits the lanes that have any.

    A level is a run of equal keys, in which the normal rows come first. `room.slots` gets the lanes that are in doubt
    at each position, once for each level.
    """
    sort_lanes(room.keys, len(room.labels))
    if room.precision_unit:
        _scan_precisions(room)
    else:
        _scan_pairs(room)
    return _list_doubts(room)


@inline
def _scan_pairs(room: Room) -> None:
    normals = normals_below = pairs = splat(np.int32(0), LANES)
    previous = view(splat(np.int32(PADDING), LANES), np.uint32)
    for position in range(len(room.labels)):
        key = view(load(room.keys, position * LANES, LANES), np.uint32)
        change, previous, is_normal = key ^ previous, key, key & 1 == 0
        normals_below = where(change > 1, normals, normals_below)
        pairs = where(is_normal, pairs, pairs + (normals + normals_below))
        normals = where(is_normal, normals + 1, normals)
        room.slots[position] = bits(change == 1)
    store(room.tile, 0, pairs)
    for lane in range(LANES):
        room.counts[lane] = room.tile[0, lane]


@inline
def _scan_precisions(room: Room) -> None:
    rows, zero = len(room.labels), splat(np.int32(0), LANES)
    normals = normals_below = below = zero
    previous, summed, doubted = zero + 1, splat(np.int64(0), LANES), zero != 0
    for position in range(rows):
        key = load(room.keys, position * LANES, LANES)
        is_anomaly, same_level = (key & 1) != 0, (key & -2) == previous
        normals_below, below = where(same_level, normals_below, normals), where(same_level, below, position)
        found = convert(normals_below - below + room.anomalies, np.float64)
        term = found * room.precision_unit / convert(zero + rows - below, np.float64) + _WHOLE
        summed += where(is_anomaly, view(term, np.int64) - np.float64(_WHOLE).view(np.int64), 0)
        tied = is_anomaly & same_level
        room.slots[position] = bits(tied ^ tied & doubted)
        previous, doubted, normals = key & -2, tied, normals + 1 - (key & 1)
    store(room.counts, 0, summed)


@inline
def _list_doubts(room: Room) -> tuple[int, int]:
    rows, doubts, lanes = len(room.labels), 0, 0
    for start in range(0, rows, LANES):
        first = min(start, rows - LANES)
        found = bits(load(room.slots, first, LANES) != 0) >> np.uint64(start - first)
        while found:
            position = start + lowest_bit(found)
            room.doubts[doubts, 0], room.doubts[doubts, 1] = position, room.slots[position]
            doubts, lanes, found = doubts + 1, lanes | room.slots[position], found & found - ONE
    return doubts, lanes


@lean
def settled(scores: np.ndarray, room: Room, lane: int, doubts: int) -> int:
    """Return one lane's exact count, or `UNSETTLED`."""
    own, total = 0, room.counts[lane]
    for i in range(doubts):
        room.own_doubts[np.uint64(own)] = room.doubts[i, 0]
        own += room.doubts[i, 1] >> lane & 1
        if own > _MOST_CHECKED_KEYS:
            return total if _keys_are_exact(scores, room) else UNSETTLED
    for position in room.own_doubts[:own]:
        key = room.keys[position, lane] & -2
        if not _key_is_exact(scores, key):
            anomalies, close = _gather(scores, room, key)
            if close > _MOST_CLOSE_ROWS:
                return UNSETTLED
            total += _correction(room, lane, position, anomalies, close)
    return total


@inline
def _key_is_exact(scores: np.ndarray, key: int) -> bool:
    """Say whether all scores between a key's two neighbours are the same."""
    under, over = _score_of(key - 2), _score_of(key + 2)
    low, high = splat(np.inf, LANES), splat(-np.inf, LANES)
    for row in range(0, len(scores), LANES):
        values = load(scores, min(row, len(scores) - LANES), LANES)
        is_near = (values > under) & (values < over)
        low, high = where(is_near, minimum(low, values), low), where(is_near, maximum(high, values), high)
    return least(low) == greatest(high)


@inline
def _score_of(key: int) -> float:
    return np.float64(least(view(_flip_negatives(splat(np.int32(key), 1)), np.float32)))


@inline
def _keys_are_exact(scores: np.ndarray, room: Room) -> bool:
    """Say whether all rows with equal keys have equal scores.

    Every row writes its score to the slot of its key's hash, and then reads the slot back. Those that find another
    score there go again under another hash. Two scores with one key always meet, so they never both get through.
    """
    waiting, count, shift = scores, len(scores), 32 - lowest_bit(np.uint64(len(room.table)))
    for hashing in range(_MOST_HASHINGS):
        for row in range(0, max(count, LANES), LANES):
            row = min(row, len(scores) - LANES)
            hashed = view(keys_of(load(waiting, row, LANES)), np.uint32) * (0x9E3779B1 + 0x632BE5AA * hashing)
            store(room.slots, row, (hashed ^ hashed << 7) >> shift)
        for row in range(count):
            room.table[room.slots[row]] = waiting[row]
        again = np.uint64(0)
        for row in range(count):
            score, there = waiting[row], room.table[room.slots[row]]
            if score != there:
                if _same_key(score, there):
                    return False
                room.close[again] = score
                again += ONE
        if not again:
            return True
        waiting, count = room.close, int(np.int64(again))
    return False


@inline
def _same_key(one: float, other: float) -> bool:
    return bits(keys_of(splat(one, 1)) == keys_of(splat(other, 1))) != 0


@inline
def _gather(scores: np.ndarray, room: Room, key: int) -> tuple[int, int]:
    """Put the scores of the rows with a key into `room.close`. Return how many are anomalies', and how many in all."""
    anomalies = close = 0
    for start in range(0, len(scores), LANES):
        row = min(start, len(scores) - LANES)
        lanes = bits(keys_of(load(scores, row, LANES)) == key) >> np.uint64(start - row)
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
