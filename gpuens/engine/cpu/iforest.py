"""Isolation forests. The score is minus the total path length, in fixed point.

A set of 256 rows is one vector register: row 32 × k + j is bit k of byte j. Growing a tree splits the set of its
sampled rows. The test rows, a tile of 256 at a time, then take each split together, as one AND with the set of the rows
up to the threshold. So a split costs a few instructions, however many rows reach it.

Nodes are numbered as in a heap. A row that reaches a leaf goes left to the bottom, where the leaf's path length lies.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuens.engine.cpu.rows import Rows, Score, normalised
from gpuens.jit import aligned, inline, lean, list_members, mix, popcount
from gpuens.procedures.forest import MOST_ROWS, PATH_BITS, TREES, Forest, single_precision
from gpuens.procedures.registry import Procedure
from gpuens.vectors import bits, greatest, least, load, maximum, minimum, splat, store, view, where

SUBSETS_TOGETHER = 16

_SET = MOST_ROWS // 8  # bytes
_WORDS = MOST_ROWS // 64
_LEVELS = 8
_ALL_WORDS = _LEVELS * _WORDS
_STEP = 16  # a search among 256 values is two steps among 16
_TREES_TOGETHER = 4
_CONSTANT = np.float32(1e-7)


class _Sorted(NamedTuple):
    """Sets of up to 256 rows, by (set, detector): their ascending values, padded with inf, and every 16th of those."""

    values: np.ndarray
    pivots: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "_Sorted":
        return cls(np.ascontiguousarray(values), values[..., _STEP - 1 :: _STEP].copy())


class _Trees(NamedTuple):
    """The forests of a few subsets, by (subset, tree). A tree's splits are listed level by level."""

    sizes: np.ndarray
    cuts: np.ndarray
    places: np.ndarray  # each split's node, detector and level
    paths: np.ndarray  # at the bottom of the tree


class _Level(NamedTuple):
    """The nodes of one level that hold two rows or more, for one tree of each subset; by (level % 2, node)."""

    subset: np.ndarray
    node: np.ndarray
    size: np.ndarray
    rows: np.ndarray


class _Room(NamedTuple):
    """Working space."""

    members: np.ndarray
    counts: np.ndarray  # of each subset's members
    keys: np.ndarray  # of each subset's present tree
    untried: np.ndarray
    detector: np.ndarray  # this and the next three are by open node
    random: np.ndarray
    extremes: np.ndarray
    cut: np.ndarray
    prefixes: np.ndarray  # (detectors, 257, _SET): the sets of a tile's lowest rows
    reaching: np.ndarray  # (nodes, _SET)
    turns: np.ndarray  # (_LEVELS, _SET): the rows that went right at each level
    bottoms: np.ndarray  # (_TREES_TOGETHER, 256): where each row ended


def scorer(rows: Rows, procedures: Sequence[Procedure]) -> Score:
    values = single_precision(normalised(rows, procedures[0]))
    width, count = values.shape
    padded = np.pad(values, ((0, 0), (0, -count % MOST_ROWS)), constant_values=np.inf)
    tiles = padded.reshape(width, -1, MOST_ROWS).swapaxes(0, 1)
    order = tiles.argsort(axis=2).astype(np.uint8, order="C")
    forest, keys = rows.statistics.forest, rows.statistics.keys
    tested, sampled = _Sorted.of(np.take_along_axis(tiles, order, axis=2)), _Sorted.of(forest.ascending)

    def score(masks: np.ndarray, out: np.ndarray) -> None:
        trees, level, room = _allocate(width, min(len(masks), SUBSETS_TOGETHER))
        totals = np.zeros((len(masks), count), np.uint32)
        for start in range(0, len(masks), SUBSETS_TOGETHER):
            part = slice(start, start + SUBSETS_TOGETHER)
            _grow_forests(forest, sampled, keys, masks[part], trees, level, room)
            _walk_forests(tested, order, trees, room, totals[part])
        np.negative(totals, out=out[0], dtype=np.float64)

    return score


def _allocate(width: int, subsets: int) -> tuple[_Trees, _Level, _Room]:
    by_tree, nodes = (subsets, TREES, MOST_ROWS), subsets * MOST_ROWS + 2
    trees = _Trees(
        np.empty(by_tree[:2], np.uint32),
        np.empty(by_tree, np.float32),
        np.empty((*by_tree, 4), np.uint8),
        np.empty(by_tree, np.uint32),
    )
    subset, node, size = np.empty((3, 2, nodes), np.uint32)
    room = _Room(
        np.empty((subsets, width), np.int64),
        np.empty(subsets, np.uint64),
        np.empty(subsets, np.uint64),
        np.empty(width, np.int64),
        np.empty(nodes, np.uint32),
        np.empty(nodes, np.uint64),
        np.empty((nodes, 2), np.uint8),
        np.empty(nodes, np.float32),
        aligned((width, MOST_ROWS + 1, _SET), np.uint8),
        aligned((2 * MOST_ROWS, _SET), np.uint8),
        aligned((_LEVELS, _WORDS), np.uint64),
        aligned((_TREES_TOGETHER, MOST_ROWS), np.uint8),
    )
    return trees, _Level(subset, node, size, aligned((2, nodes, _WORDS), np.uint64)), room


@lean
def _grow_forests(
    forest: Forest, sampled: _Sorted, keys: np.ndarray, masks: np.ndarray, trees: _Trees, level: _Level, room: _Room
) -> None:
    for subset, mask in enumerate(masks):
        room.counts[subset] = list_members(mask, room.members[subset])
    everyone = room.reaching[0]
    everyone[:] = 0
    for row in range(forest.rows):
        everyone[row % _SET] |= 1 << row // _SET
    for number in range(TREES):
        for subset in range(len(masks)):
            key = np.uint64(number)
            for detector in room.members[subset, : room.counts[subset]]:
                key += keys[detector]
            room.keys[subset], trees.sizes[subset, number] = mix(key), 0
            trees.paths[subset, number, 0] = forest.remaining_path[forest.rows]
            level.subset[0, subset], level.node[0, subset], level.size[0, subset] = subset, 1, forest.rows
            store(level.rows[0, subset], 0, load(everyone, 0, _SET))
        sample, nodes = number % len(forest.ascending), len(masks)
        for depth in range(forest.depth):
            _draw_cuts(forest.ascending[sample], forest.ranks[sample], level, depth % 2, nodes, room)
            nodes = _split(forest, sampled, sample, number, depth, nodes, trees, level, room)


@inline
def _draw_cuts(ascending: np.ndarray, ranks: np.ndarray, level: _Level, now: int, nodes: int, room: _Room) -> None:
    """Give each open node a detector that varies on its rows and a threshold, or NaN if there is none.

    Each step is a loop of its own. The processor then overlaps many nodes, where one long chain would stall it.
    """
    for i in range(nodes):
        subset = level.subset[now, i]
        room.random[i] = random = mix(room.keys[subset] + np.uint64(level.node[now, i]) * np.uint64(64))
        room.detector[i] = room.members[subset, _pick(random, room.counts[subset])]
    for i in range(nodes):
        room.extremes[i, 0], room.extremes[i, 1] = _extreme_ranks(ranks[room.detector[i]], level.rows[now, i])
    for i in range(nodes):
        values = ascending[room.detector[i]]
        room.cut[i] = _cut(values[room.extremes[i, 0]], values[room.extremes[i, 1]], room.random[i])
        if np.isnan(room.cut[i]):
            _try_others(ascending, ranks, level, now, i, room)


@inline
def _try_others(ascending: np.ndarray, ranks: np.ndarray, level: _Level, now: int, i: int, room: _Room) -> None:
    subset, random = level.subset[now, i], room.random[i]
    choices, count = room.members[subset], np.int64(room.counts[subset])
    for attempt in range(1, count):
        picked = np.int64(_pick(random, count - attempt + 1))
        for j in range(count - attempt):
            room.untried[j] = choices[j + (j >= picked)]
        choices = room.untried
        random = mix(room.keys[subset] + np.uint64(np.int64(level.node[now, i]) * 64 + attempt))
        room.detector[i] = detector = choices[_pick(random, count - attempt)]
        lowest, highest = _extreme_ranks(ranks[detector], level.rows[now, i])
        room.cut[i] = _cut(ascending[detector, lowest], ascending[detector, highest], random)
        if not np.isnan(room.cut[i]):
            return


@inline
def _pick(random: np.uint64, count: int) -> np.uint64:
    return ((random >> np.uint64(32)) * np.uint64(count)) >> np.uint64(32)


@inline
def _cut(low: np.float32, high: np.float32, random: np.uint64) -> np.float32:
    cut = low + np.float32(np.int32(random & np.uint64(0xFFFFFF))) * np.float32(2.0**-24) * (high - low)
    return (cut if cut < high else low) if high > low + _CONSTANT else np.float32(np.nan)


@inline
def _extreme_ranks(ranks: np.ndarray, rows: np.ndarray) -> tuple[np.uint8, np.uint8]:
    """Return the lowest and the highest of the `ranks` of a set of `rows`."""
    held = view(load(rows, 0, _WORDS), np.uint8)
    lowest, highest = splat(np.uint8(255), _SET), splat(np.uint8(0), _SET)
    for k in range(8):
        inside, rank = (held & (1 << k)) != 0, load(ranks, k * _SET, _SET)
        lowest, highest = minimum(lowest, where(inside, rank, 255)), maximum(highest, where(inside, rank, 0))
    return least(lowest), greatest(highest)


@inline
def _count_up_to(ordered: _Sorted, which: int, detector: np.uint32, cut: np.float32) -> int:
    step = popcount(bits(load(ordered.pivots[which, detector], 0, _STEP) <= cut) & np.uint64(0x7FFF))
    return _STEP * step + popcount(bits(load(ordered.values[which, detector], _STEP * step, _STEP) <= cut))


@inline
def _split(
    forest: Forest,
    sampled: _Sorted,
    sample: int,
    number: int,
    depth: int,
    nodes: int,
    trees: _Trees,
    level: _Level,
    room: _Room,
) -> int:
    """Record a level's splits, and make both children leaves. Return how many of them the next level may split."""
    now, then, opened = depth % 2, 1 - depth % 2, np.uint64(0)
    for i in range(nodes):
        room.extremes[i, 0] = _count_up_to(sampled, sample, room.detector[i], room.cut[i])
    for i in range(nodes):
        if np.isnan(room.cut[i]):
            continue
        subset, node, detector = level.subset[now, i], level.node[now, i], room.detector[i]
        at = trees.sizes[subset, number]
        trees.sizes[subset, number], trees.cuts[subset, number, at] = at + 1, room.cut[i]
        place = trees.places[subset, number, at]
        place[0], place[1], place[2] = node, detector, depth

        below = splat(np.uint8(0), _SET)
        for k in range(8):
            is_below = load(forest.ranks[sample, detector], k * _SET, _SET) < room.extremes[i, 0]
            below |= where(is_below, splat(np.uint8(1 << k), _SET), 0)
        rows = load(level.rows[now, i], 0, _WORDS)
        left = rows & view(below, np.uint64)
        store(level.rows[then, opened], 0, left)
        size = 0
        for word in level.rows[then, opened]:
            size += popcount(word)
        for child in (2 * node, 2 * node + 1):
            bottom = np.uint8(child << (_LEVELS - 1 - depth))
            trees.paths[subset, number, bottom] = ((depth + 1) << PATH_BITS) + forest.remaining_path[np.uint64(size)]
            level.subset[then, opened], level.node[then, opened], level.size[then, opened] = subset, child, size
            opened += np.uint64(size > 1)
            store(level.rows[then, opened], 0, rows ^ left)
            size = np.int64(level.size[now, i]) - size
    return np.int64(opened)


@lean
def _walk_forests(tested: _Sorted, order: np.ndarray, trees: _Trees, room: _Room, totals: np.ndarray) -> None:
    for tile in range(len(order)):
        _list_prefixes(order[tile], room)
        for subset in range(len(totals)):
            total = totals[subset, tile * MOST_ROWS : (tile + 1) * MOST_ROWS]
            for first in range(0, TREES, _TREES_TOGETHER):
                for k in range(_TREES_TOGETHER):
                    _walk(tested, tile, trees, subset, first + k, room)
                    _transpose(room.turns)
                    store(room.bottoms[k], 0, load(room.turns, 0, _ALL_WORDS))
                paths = trees.paths[subset, first : first + _TREES_TOGETHER]
                for row in range(len(total)):
                    lengths = total[row]
                    for k in range(_TREES_TOGETHER):
                        lengths = np.uint32(lengths + paths[k, room.bottoms[k, row]])
                    total[row] = lengths


@inline
def _list_prefixes(order: np.ndarray, room: _Room) -> None:
    singles = room.reaching  # free until the walks start
    singles[:MOST_ROWS] = 0
    for row in range(MOST_ROWS):
        singles[row, row % _SET] = 1 << row // _SET
    for detector in range(len(order)):
        rows = splat(np.uint8(0), _SET)
        store(room.prefixes[detector, 0], 0, rows)
        for place in range(MOST_ROWS):
            rows |= load(singles[order[detector, place]], 0, _SET)
            store(room.prefixes[detector, place + 1], 0, rows)


@inline
def _walk(tested: _Sorted, tile: int, trees: _Trees, subset: int, number: int, room: _Room) -> None:
    """Send a tile down one tree, and leave in `room.turns` who went right, the last level first."""
    turned, last_depth = splat(np.uint8(0), _SET), np.uint8(0)
    for depth in range(_LEVELS):
        store(room.turns[depth], 0, turned)
    store(room.reaching[1], 0, splat(np.uint8(255), _SET))
    cuts, places = trees.cuts[subset, number], trees.places[subset, number]
    for i in range(np.int64(trees.sizes[subset, number])):
        node, detector, depth = np.int64(places[i, 0]), places[i, 1], places[i, 2]
        rows = load(room.reaching, node * _SET, _SET)
        left = rows & load(room.prefixes[detector], _SET * _count_up_to(tested, tile, detector, cuts[i]), _SET)
        store(room.reaching, 2 * node * _SET, left)
        store(room.reaching, (2 * node + 1) * _SET, rows ^ left)
        turned = turned & -np.int64(depth == last_depth) | rows ^ left
        store(room.turns, (_LEVELS - 1 - np.int64(depth)) * (_WORDS), turned)
        last_depth = depth


@inline
def _transpose(sets: np.ndarray) -> None:
    """Swap bit k of set b with bit b of set k, in every byte. Eight sets of rows become one byte per row."""
    for distance, low_bits in ((4, 0x0F0F0F0F0F0F0F0F), (2, 0x3333333333333333), (1, 0x5555555555555555)):
        for pair in range(4):
            first = pair // distance * 2 * distance + pair % distance
            a, b = load(sets[first], 0, _WORDS), load(sets[first + distance], 0, _WORDS)
            differing = (a >> distance ^ b) & low_bits
            store(sets[first], 0, a ^ differing << distance)
            store(sets[first + distance], 0, b ^ differing)
