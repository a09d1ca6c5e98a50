"""Isolation forests. The score is minus the total path length, in fixed point.

A set of rows is a vector of bits: with n bytes, row n × k + j is bit k of byte j. Growing a tree splits the set of its
sampled rows. The test rows, a tile of 512 at a time, then take each split together, as one AND with the set of the rows
up to the threshold. So a split costs a few instructions, however many rows reach it.

Nodes are numbered as in a heap. A row that reaches a leaf goes left to the bottom, where the leaf's path length lies.
Tables are arrays of records, because the compiler then knows their strides.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuens.engine.cpu.rows import Rows, Score, normalised
from gpuens.jit import ONE, aligned, inline, lean, list_members, lowest_bit, mix, popcount
from gpuens.procedures.forest import MOST_ROWS, PATH_BITS, TREES, Forest, single_precision
from gpuens.procedures.registry import Procedure
from gpuens.vectors import bits, greatest, least, load, maximum, minimum, splat, store, view, where

SUBSETS_TOGETHER = 32

_SAMPLE_BYTES, _SAMPLE_WORDS = MOST_ROWS // 8, MOST_ROWS // 64
_TILE = 512
_TILE_BYTES = _TILE // 8
_LEVELS = 8
_TREES_TOGETHER = 10
_CONSTANT = np.float32(1e-7)

# A detector's ascending values, padded with inf, and pivots for a search in three steps among eight.
_COLUMN = [("top", "f4", 8), ("middle", "f4", _TILE // 8), ("values", "f4", _TILE)]
_SAMPLED_COLUMN = np.dtype([*_COLUMN, ("ranks", "i1", MOST_ROWS)])  # ranks − 128, as comparisons are signed
_SUBSET = np.dtype([("key", "u8"), ("count", "u8"), ("next_split", "u8"), ("start", "u8"), ("members", "u1", 64)])
_NODE = np.dtype(
    [
        ("rows", "u8", _SAMPLE_WORDS),
        ("left", "u8", _SAMPLE_WORDS),
        ("random", "u8"),
        ("cut", "f4"),
        *((name, "u4") for name in ("subset", "number", "size", "left_size", "detector")),
        *((name, "u1") for name in ("lowest", "highest", "below")),
    ],
    align=True,
)
_SPLIT = np.dtype([("cut", "f4"), ("node", "u1"), ("detector", "u1"), ("depth", "u2")])


class _Trees(NamedTuple):
    """The forests of a few subsets, tree after tree. Each tree has `MOST_ROWS` places in `splits` and `paths`."""

    splits: np.ndarray
    ends: np.ndarray  # where each tree's splits end
    paths: np.ndarray  # the path lengths at the bottom


class _Walk(NamedTuple):
    """Working space for a tile."""

    prefixes: np.ndarray  # (detectors, _TILE + 1, bytes): the sets of its lowest rows
    places: np.ndarray  # where in `prefixes` each of a tree's splits finds the rows up to its cut
    reaching: np.ndarray  # (nodes, bytes)
    bottoms: np.ndarray  # where each row ended, in a few trees


def scorer(rows: Rows, procedures: Sequence[Procedure]) -> Score:
    values = single_precision(normalised(rows, procedures[0]))
    width, count = values.shape
    padded = np.pad(values, ((0, 0), (0, -count % _TILE)), constant_values=np.inf)
    tiles = padded.reshape(width, -1, _TILE).swapaxes(0, 1)
    order = tiles.argsort(axis=2).astype(np.uint16, order="C")
    forest, keys = rows.statistics.forest, rows.statistics.keys
    tested = _columns(np.take_along_axis(tiles, order, axis=2), np.dtype(_COLUMN))
    sampled = _columns(forest.ascending, _SAMPLED_COLUMN)
    sampled["ranks"] = (forest.ranks ^ 128).view(np.int8)

    def score(masks: np.ndarray, out: np.ndarray) -> None:
        together = min(len(masks), SUBSETS_TOGETHER)
        trees = _Trees(
            np.empty(together * TREES * MOST_ROWS, _SPLIT),
            np.empty(together * TREES, np.uint64),
            np.empty(together * TREES * MOST_ROWS, np.uint32),
        )
        subsets, nodes = np.empty(together, _SUBSET), aligned((2, together * MOST_ROWS + 2), _NODE)
        walk = _Walk(
            aligned((width, _TILE + 1, _TILE_BYTES), np.uint8),
            np.empty(MOST_ROWS, np.uint32),
            aligned((_TILE, _TILE_BYTES), np.uint8),
            aligned((_TREES_TOGETHER * _TILE,), np.uint8),
        )
        totals = np.zeros((len(masks), count), np.uint32)
        for start in range(0, len(masks), together):
            part = slice(start, start + together)
            _grow_forests(forest, sampled, keys, masks[part], subsets, nodes, trees)
            _walk_forests(tested, order, trees, walk, totals[part])
        np.negative(totals, out=out[0], dtype=np.float64)

    return score


def _columns(ascending: np.ndarray, record: np.dtype) -> np.ndarray:
    """Index (sets, detectors, rows) of sorted values for `_count_up_to`."""
    columns = aligned(ascending.shape[:2], record)
    columns["values"][..., : ascending.shape[2]], columns["values"][..., ascending.shape[2] :] = ascending, np.inf
    columns["middle"], columns["top"] = columns["values"][..., 7::8], columns["values"][..., 63::64]
    columns["middle"][..., 7::8] = columns["top"][..., 7] = np.inf  # a search never steps past the last of eight
    return columns


@inline
def _count_up_to(column: Any, cut: np.float32) -> int:
    count = 8 * popcount(bits(load(column.top, 0, 8) <= cut))
    count = 8 * (count + popcount(bits(load(column.middle, count, 8) <= cut)))
    return count + popcount(bits(load(column.values, count, 8) <= cut))


@lean
def _grow_forests(
    forest: Forest,
    sampled: np.ndarray,
    keys: np.ndarray,
    masks: np.ndarray,
    subsets: np.ndarray,
    nodes: np.ndarray,
    trees: _Trees,
) -> None:
    """Grow one tree of each subset at a time, level by level. `nodes` holds a level's nodes of two rows or more."""
    for at, mask in enumerate(masks):
        subsets[at].count = list_members(mask, subsets[at].members)
    everyone = nodes[1, 0].rows
    everyone[:] = 0
    for row in range(forest.rows):
        everyone[row % _SAMPLE_BYTES // 8] |= ONE << np.uint64(row % 8 * 8 + row // _SAMPLE_BYTES)
    all_rows = load(everyone, 0, _SAMPLE_WORDS)
    for number in range(TREES):
        for at in range(len(masks)):
            subset, root, key = subsets[at], nodes[0, at], np.uint64(number)
            for detector in subset.members[: subset.count]:
                key += keys[detector]
            subset.key = mix(key)
            subset.start = subset.next_split = (at * TREES + number) * MOST_ROWS
            trees.paths[subset.start] = forest.remaining_path[forest.rows]
            root.subset, root.number, root.size = at, 1, forest.rows
            store(root.rows, 0, all_rows)
        columns, count = sampled[number % len(sampled)], len(masks)
        for depth in range(forest.depth):
            level = nodes[depth % 2, :count]
            _draw_cuts(columns, subsets, level)
            count = _split(forest.remaining_path, subsets, level, depth, nodes[1 - depth % 2], trees)
        for at in range(len(masks)):
            trees.ends[at * TREES + number] = subsets[at].next_split


@inline
def _draw_cuts(columns: np.ndarray, subsets: np.ndarray, level: np.ndarray) -> None:
    """Give each node a detector that varies on its rows, a threshold (NaN if there is none) and the rows up to that.

    Each step is a loop of its own. The processor then overlaps many nodes, where one long chain would stall it.
    """
    for node in level:
        subset = subsets[node.subset]
        node.random = mix(subset.key + np.uint64(node.number) * np.uint64(64))
        node.detector = subset.members[_pick(node.random, subset.count)]
    for node in level:
        _find_extremes(columns[node.detector], node)
    for node in level:
        _cut(columns[node.detector], node)
        if np.isnan(node.cut):
            _try_others(columns, subsets[node.subset], node)
    for node in level:
        node.below = _count_up_to(columns[node.detector], node.cut)
    for node in level:
        _find_left(columns[node.detector], node)
    for node in level:
        size = 0
        for word in range(_SAMPLE_WORDS):
            size += popcount(node.left[word])
        node.left_size = size


@inline
def _try_others(columns: np.ndarray, subset: Any, node: Any) -> None:
    untried = np.uint64(0)
    for detector in subset.members[: subset.count]:
        untried |= ONE << np.uint64(detector)
    for attempt in range(1, np.int64(subset.count)):
        untried ^= ONE << np.uint64(node.detector)
        node.random, rest = mix(subset.key + np.uint64(np.int64(node.number) * 64 + attempt)), untried
        for _ in range(_pick(node.random, popcount(untried))):
            rest &= rest - ONE
        node.detector = lowest_bit(rest)
        _find_extremes(columns[node.detector], node)
        _cut(columns[node.detector], node)
        if not np.isnan(node.cut):
            return


@inline
def _pick(random: np.uint64, count: int) -> np.uint64:
    return ((random >> np.uint64(32)) * np.uint64(count)) >> np.uint64(32)


@inline
def _find_extremes(column: Any, node: Any) -> None:
    """Find the lowest and the highest rank of a node's rows."""
    held = view(load(node.rows, 0, _SAMPLE_WORDS), np.int8)
    lowest, highest = splat(np.int8(127), _SAMPLE_BYTES), splat(np.int8(-128), _SAMPLE_BYTES)
    for k in range(7, -1, -1):
        inside, rank = held < 0, load(column.ranks, k * _SAMPLE_BYTES, _SAMPLE_BYTES)
        lowest, highest = minimum(lowest, where(inside, rank, 127)), maximum(highest, where(inside, rank, -128))
        held += held
    node.lowest, node.highest = least(lowest) + 128, greatest(highest) + 128


@inline
def _cut(column: Any, node: Any) -> None:
    low, high = column.values[node.lowest], column.values[node.highest]
    cut = low + np.float32(np.int32(node.random & np.uint64(0xFFFFFF))) * np.float32(2.0**-24) * (high - low)
    node.cut = (cut if cut < high else low) if high > low + _CONSTANT else np.float32(np.nan)


@inline
def _find_left(column: Any, node: Any) -> None:
    below, limit = splat(np.int8(0), _SAMPLE_BYTES), np.int8(node.below - 128)
    for k in range(8):
        is_below = load(column.ranks, k * _SAMPLE_BYTES, _SAMPLE_BYTES) < limit
        below |= where(is_below, splat(np.int8(1 << k), _SAMPLE_BYTES), 0)
    store(node.left, 0, load(node.rows, 0, _SAMPLE_WORDS) & view(below, np.uint64))


@lean
def _split(
    remaining_path: np.ndarray, subsets: np.ndarray, level: np.ndarray, depth: int, following: np.ndarray, trees: _Trees
) -> np.int64:
    """Record a level's splits, and make both children leaves. List and count those that the next level may split."""
    opened = np.uint64(0)
    for node in level:
        if np.isnan(node.cut):
            continue
        # Everything is read before anything is written, so that no load waits for the address of a store.
        owner, cut, number, detector = node.subset, node.cut, np.int64(node.number), node.detector
        rows, left = load(node.rows, 0, _SAMPLE_WORDS), load(node.left, 0, _SAMPLE_WORDS)
        left_size, right_size = np.uint64(node.left_size), np.uint64(node.size - node.left_size)
        start, at = subsets[owner].start, subsets[owner].next_split
        sides = (left, left_size, remaining_path[left_size]), (rows ^ left, right_size, remaining_path[right_size])

        split, subsets[owner].next_split = trees.splits[at], at + ONE
        split.cut, split.node, split.detector, split.depth = cut, number, detector, depth
        for side, (part, size, further) in enumerate(sides):
            bottom = np.uint8(2 * number + side << _LEVELS - 1 - depth)
            trees.paths[start + bottom] = ((depth + 1) << PATH_BITS) + further
            child = following[opened]
            child.subset, child.number, child.size = owner, 2 * number + side, size
            store(child.rows, 0, part)
            opened += np.uint64(size > 1)
    return np.int64(opened)


@lean
def _walk_forests(tested: np.ndarray, order: np.ndarray, trees: _Trees, walk: _Walk, totals: np.ndarray) -> None:
    for tile in range(len(order)):
        _list_prefixes(order[tile], walk)
        for first in range(0, len(totals) * TREES, _TREES_TOGETHER):
            for k in range(_TREES_TOGETHER):
                splits = trees.splits[(first + k) * MOST_ROWS : np.int64(trees.ends[first + k])]
                _walk(tested[tile], splits, walk.prefixes, walk.places, walk.reaching, walk.bottoms[k * _TILE :])
            total = totals[first // TREES, tile * _TILE : (tile + 1) * _TILE]
            _add_paths(trees.paths[first * MOST_ROWS :], walk.bottoms, total)


@inline
def _list_prefixes(order: np.ndarray, walk: _Walk) -> None:
    singles = walk.reaching  # free until the walks start
    singles[:] = 0
    for row in range(_TILE):
        singles[row, row % _TILE_BYTES] = 1 << row // _TILE_BYTES
    for detector in range(len(order)):
        rows = splat(np.uint8(0), _TILE_BYTES)
        store(walk.prefixes[detector, 0], 0, rows)
        for place in range(_TILE):
            rows |= load(singles[order[detector, place]], 0, _TILE_BYTES)
            store(walk.prefixes[detector, place + 1], 0, rows)
    store(walk.reaching[1], 0, splat(np.uint8(255), _TILE_BYTES))


@inline
def _walk(
    columns: np.ndarray,
    splits: np.ndarray,
    prefixes: np.ndarray,
    places: np.ndarray,
    reaching: np.ndarray,
    bottoms: np.ndarray,
) -> None:
    """Send a tile down one tree. `bottoms` first collects who went right at each level, the last level first."""
    for depth in range(_LEVELS):
        store(bottoms, depth * _TILE_BYTES, splat(np.uint8(0), _TILE_BYTES))
    for i in range(len(splits)):
        split = splits[i]
        places[i] = (split.detector * (_TILE + 1) + _count_up_to(columns[split.detector], split.cut)) * _TILE_BYTES
    for i in range(len(splits)):
        node, turns = np.int64(splits[i].node), (_LEVELS - 1 - np.int64(splits[i].depth)) * _TILE_BYTES
        rows = load(reaching, node * _TILE_BYTES, _TILE_BYTES)
        left = rows & load(prefixes, places[i], _TILE_BYTES)
        store(reaching, 2 * node * _TILE_BYTES, left)
        store(reaching, (2 * node + 1) * _TILE_BYTES, rows ^ left)
        store(bottoms, turns, load(bottoms, turns, _TILE_BYTES) | rows ^ left)
    _transpose(bottoms)


@inline
def _transpose(sets: np.ndarray) -> None:
    """Swap bit k of set b with bit b of set k, in every byte. Eight sets of rows become one byte per row."""
    for distance, low_bits in ((4, 0x0F0F0F0F0F0F0F0F), (2, 0x3333333333333333), (1, 0x5555555555555555)):
        for pair in range(4):
            first = (pair // distance * 2 * distance + pair % distance) * _TILE_BYTES
            second = first + distance * _TILE_BYTES
            a, b = view(load(sets, first, _TILE_BYTES), np.uint64), view(load(sets, second, _TILE_BYTES), np.uint64)
            differing = (a >> distance ^ b) & low_bits
            store(sets, first, a ^ differing << distance)
            store(sets, second, b ^ differing)


@inline
def _add_paths(paths: np.ndarray, bottoms: np.ndarray, total: np.ndarray) -> None:
    for row in range(len(total)):
        lengths = total[row]
        for k in range(_TREES_TOGETHER):
            lengths = np.uint32(lengths + paths[k * MOST_ROWS + bottoms[k * _TILE + row]])
        total[row] = lengths
