"""Growing isolation trees: one tree of each of a few subsets at a time, level by level.

A node's sampled rows are a set of 256 bits, and a detector's values on them are known by their ranks, a byte each.
Each step is a loop of its own over a level's nodes. The processor then overlaps many nodes, where one long chain of
steps would stall it. Tables are records, because the compiler then knows their strides.

Nodes are numbered as in a heap. A row that reaches a leaf goes left to the bottom, where the leaf's path length lies.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuens.jit import ONE, aligned, inline, lean, list_members, lowest_bit, mix, popcount
from gpuens.procedures.forest import MOST_ROWS, PATH_BITS, Forest
from gpuens.vectors import bits, greatest, halves, least, load, maximum, minimum, splat, store, twice, where

SUBSETS_TOGETHER = 32
LEVELS = 8
PIVOTS = 16

TREE = np.dtype(
    [
        ("paths", "u4", MOST_ROWS),  # the path lengths at the bottom
        ("cuts", "f4", MOST_ROWS),  # from here on by split, from the root down
        *((name, "u1", MOST_ROWS) for name in ("nodes", "detectors", "heights")),  # the root's height is LEVELS − 1
        ("splits", "u8"),
        ("rest_of_cache_line", "u1", 56),
    ]
)

_CONSTANT = np.float32(1e-7)
_SET_BYTES, _SET_WORDS, _STRETCH = MOST_ROWS // 8, MOST_ROWS // 64, MOST_ROWS // PIVOTS
_BIT_OF_ROW = np.repeat(1 << np.arange(8), _SET_BYTES).astype(np.uint8)  # in byte `row % _SET_BYTES` of a set
_STEP = 2 * _SET_BYTES  # rows at a time

_SUBSET = np.dtype([("key", "u8"), ("count", "u8"), ("splits", "u8"), ("members", "u1", 64)])
_NODES = SUBSETS_TOGETHER * MOST_ROWS // 2 + 48  # the excess keeps a level's fields in different sets of the cache
_LEVEL = np.dtype(
    [
        *((name, "u1", (_NODES, _SET_BYTES)) for name in ("rows", "left")),
        *((name, "u4", _NODES) for name in ("subset", "number", "size", "left_size", "random", "detector", "below")),
        *((name, "f4", _NODES) for name in ("low", "high", "cut")),
        *((name, "u1", _NODES) for name in ("lowest", "highest")),
        ("rest_of_cache_line", "u1", 32),
    ]
)


class Nursery(NamedTuple):
    """What trees are grown from, and working space. Each thread needs its own."""

    forest: Forest
    sampled: np.ndarray  # the forest's columns, made `searchable` with their ranks
    keys: np.ndarray
    everyone: np.ndarray  # the set of a root's rows
    subsets: np.ndarray
    levels: np.ndarray  # the nodes of two rows or more, at this depth and the next

    @classmethod
    def of(cls, forest: Forest, sampled: np.ndarray, keys: np.ndarray) -> "Nursery":
        everyone = np.bitwise_or.reduce((_BIT_OF_ROW * (np.arange(MOST_ROWS) < forest.rows)).reshape(-1, _SET_BYTES))
        return cls(forest, sampled, keys, everyone, np.empty(SUBSETS_TOGETHER, _SUBSET), aligned((2,), _LEVEL))


def searchable(ascending: np.ndarray, **others: np.ndarray) -> np.ndarray:
    """Turn (sets, detectors, rows) of sorted values into records, with pivots that cut them into equal stretches."""
    step = ascending.shape[2] // PIVOTS
    fields = {"pivots": ascending[..., step - 1 :: step], "values": ascending} | others
    columns = aligned(ascending.shape[:2], [(name, array.dtype, array.shape[2]) for name, array in fields.items()])
    for name, array in fields.items():
        columns[name] = array
    columns["pivots"][..., -1] = np.inf  # a search never steps past the last stretch
    return columns


@inline
def stretch(column: Any, cut: np.float32) -> int:
    """Return in which of a `searchable` column's stretches a cut falls."""
    return popcount(bits(load(column.pivots, 0, PIVOTS) <= cut))


@lean
def grow(nursery: Nursery, masks: np.ndarray, first: int, trees: np.ndarray) -> None:
    """Fill (masks, trees) with the subsets' trees from number `first` on."""
    forest, subsets, levels = nursery.forest, nursery.subsets, nursery.levels
    for at, mask in enumerate(masks):
        subsets[at].count = list_members(mask, subsets[at].members)
    for slot in range(trees.shape[1]):
        roots, number = levels[0], first + slot
        for at in range(len(masks)):
            subset, key = subsets[at], np.uint64(number)
            for detector in subset.members[: subset.count]:
                key += nursery.keys[detector]
            subset.key, subset.splits = mix(key), 0
            trees[at, slot].paths[0] = forest.remaining_path[forest.rows]
            roots.subset[at], roots.number[at], roots.size[at] = at, 1, forest.rows
            store(roots.rows[at], 0, load(nursery.everyone, 0, _SET_BYTES))
        columns, count = nursery.sampled[number % len(nursery.sampled)], len(masks)
        for depth in range(forest.depth):
            level = levels[depth % 2]
            _draw_cuts(columns, subsets, level, count)
            _divide(columns, level, count)
            _record(forest.remaining_path, subsets, level, count, depth, trees[:, slot])
            if depth + 1 < forest.depth:
                count = _open_children(level, count, levels[1 - depth % 2])
        for at in range(len(masks)):
            trees[at, slot].splits = subsets[at].splits


@lean
def _draw_cuts(columns: np.ndarray, subsets: np.ndarray, level: Any, count: int) -> None:
    """Give each node a detector that varies on its rows, and a threshold (NaN if there is none)."""
    for i in range(count):
        subset = subsets[level.subset[i]]
        random = mix(subset.key + np.uint64(level.number[i]) * np.uint64(64))
        level.random[i], level.detector[i] = random, subset.members[_pick(random, subset.count)]
    for i in range(count):
        level.lowest[i], level.highest[i] = _extremes(columns[level.detector[i]], level, i)
    for i in range(count):
        values = columns[level.detector[i]].values
        level.low[i], level.high[i] = values[level.lowest[i]], values[level.highest[i]]
    failures = 0
    for i in range(count):
        level.cut[i] = _cut(level.low[i], level.high[i], level.random[i])
        failures += np.isnan(level.cut[i])
    for i in range(count if failures else 0):
        if np.isnan(level.cut[i]):
            _try_others(columns, subsets[level.subset[i]], level, i)


@inline
def _try_others(columns: np.ndarray, subset: Any, level: Any, i: int) -> None:
    untried = np.uint64(0)
    for detector in subset.members[: subset.count]:
        untried |= ONE << np.uint64(detector)
    for attempt in range(1, np.int64(subset.count)):
        untried ^= ONE << np.uint64(level.detector[i])
        random, rest = mix(subset.key + np.uint64(np.int64(level.number[i]) * 64 + attempt)), untried
        for _ in range(_pick(random, popcount(untried))):
            rest &= rest - ONE
        level.detector[i] = lowest_bit(rest)
        column = columns[level.detector[i]]
        lowest, highest = _extremes(column, level, i)
        level.cut[i] = _cut(column.values[lowest], column.values[highest], np.uint32(random))
        if not np.isnan(level.cut[i]):
            return


@inline
def _pick(random: np.uint64, count: int) -> np.uint64:
    return ((random >> np.uint64(32)) * np.uint64(count)) >> np.uint64(32)


@inline
def _extremes(column: Any, level: Any, i: int) -> tuple[np.uint8, np.uint8]:
    """Return the lowest and the highest rank of a node's rows."""
    rows = twice(load(level.rows, i * _SET_BYTES, _SET_BYTES))
    lowest, highest = splat(np.uint8(255), _STEP), splat(np.uint8(0), _STEP)
    for row in range(0, MOST_ROWS, _STEP):
        inside, ranks = rows & load(_BIT_OF_ROW, row, _STEP) != 0, load(column.ranks, row, _STEP)
        lowest, highest = minimum(lowest, where(inside, ranks, 255)), maximum(highest, where(inside, ranks, 0))
    return least(lowest), greatest(highest)


@inline
def _cut(low: np.float32, high: np.float32, random: np.uint32) -> np.float32:
    cut = low + np.float32(np.int32(random & 0xFFFFFF)) * np.float32(2.0**-24) * (high - low)
    return (cut if cut < high else low) if high > low + _CONSTANT else np.float32(np.nan)


@lean
def _divide(columns: np.ndarray, level: Any, count: int) -> None:
    """Find and count each node's rows up to its cut."""
    for i in range(count):
        level.below[i] = stretch(columns[level.detector[i]], level.cut[i]) * _STRETCH
    for i in range(count):
        values = load(columns[level.detector[i]].values, level.below[i], _STRETCH)
        level.below[i] += popcount(bits(values <= level.cut[i]))
    for i in range(count):
        column, limit, below = columns[level.detector[i]], np.uint8(level.below[i]), splat(np.uint8(0), _STEP)
        for row in range(0, MOST_ROWS, _STEP):
            below |= where(load(column.ranks, row, _STEP) < limit, load(_BIT_OF_ROW, row, _STEP), 0)
        lower, upper = halves(below)
        store(level.left, i * _SET_BYTES, load(level.rows, i * _SET_BYTES, _SET_BYTES) & (lower | upper))
    words = level.left.reshape(-1).view(np.uint64)
    for i in range(count):
        size = 0
        for word in range(_SET_WORDS):
            size += popcount(words[np.uint64(i * _SET_WORDS + word)])
        level.left_size[i] = size


@lean
def _record(
    remaining_path: np.ndarray, subsets: np.ndarray, level: Any, count: int, depth: int, trees: np.ndarray
) -> None:
    """Add a level's splits to their trees, and make both children leaves."""
    height, reached = LEVELS - 1 - depth, (depth + 1) << PATH_BITS
    for i in range(count):
        owner, cut, number, left_size = level.subset[i], level.cut[i], level.number[i], level.left_size[i]
        if np.isnan(cut):
            level.size[i] = 0  # it stays a leaf, without children
            continue
        tree, at, detector = trees[owner], subsets[owner].splits, level.detector[i]
        left, right = remaining_path[left_size], remaining_path[np.uint32(level.size[i] - left_size)]
        subsets[owner].splits = at + ONE
        tree.cuts[at], tree.nodes[at], tree.detectors[at], tree.heights[at] = cut, number, detector, height
        tree.paths[np.uint8(2 * number << height)] = reached + left
        tree.paths[np.uint8(2 * number + 1 << height)] = reached + right


@lean
def _open_children(level: Any, count: int, following: Any) -> np.int64:
    """List and count the children that the next level may split."""
    opened = np.uint64(0)
    for i in range(count):
        owner, number, left_size = level.subset[i], 2 * level.number[i], np.int32(level.left_size[i])
        rows, left = load(level.rows, i * _SET_BYTES, _SET_BYTES), load(level.left, i * _SET_BYTES, _SET_BYTES)
        for side, (part, size) in enumerate(((left, left_size), (rows ^ left, np.int32(level.size[i] - left_size)))):
            following.subset[opened], following.number[opened], following.size[opened] = owner, number + side, size
            store(following.rows, opened * np.uint64(_SET_BYTES), part)
            opened += np.uint64(size > 1)
    return np.int64(opened)
