"""Isolation forests. The score is minus the total path length, in fixed point.

A batch of subsets grows its trees together. A node is grown once for all the subsets that share it, and they part ways
only where some lack the detector that it splits on.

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
from gpuens.jit import ONE, aligned, inline, lean, lowest_bit, popcount
from gpuens.procedures.forest import DETECTOR_AT, FRACTION, MOST_ROWS, TREES, Forest, single_precision
from gpuens.procedures.registry import Procedure
from gpuens.vectors import bits, greatest, least, load, maximum, minimum, splat, store, view, where

SUBSETS_TOGETHER = 256

_SUBSET_WORDS = SUBSETS_TOGETHER // 64
_SAMPLE_BYTES, _SAMPLE_WORDS = MOST_ROWS // 8, MOST_ROWS // 64
_TILE = 512
_TILE_BYTES = _TILE // 8
_LEVELS = 8
_CONSTANT = np.float32(1e-7)

# A detector's ascending values, padded with inf, and pivots for a search in three steps among eight.
_COLUMN = [("top", "f4", 8), ("middle", "f4", _TILE // 8), ("values", "f4", _TILE)]
_SAMPLED_COLUMN = np.dtype([*_COLUMN, ("ranks", "i1", MOST_ROWS)])  # ranks − 128, as comparisons are signed
_NODE = np.dtype(
    [
        ("rows", "u8", _SAMPLE_WORDS),
        ("subsets", "u8", _SUBSET_WORDS),
        ("left", "u8", _SAMPLE_WORDS),
        ("cut", "f4"),
        *((name, "u4") for name in ("source", "draw", "number", "size", "left_size")),
        *((name, "u1") for name in ("depth", "attempt", "detector", "lowest", "highest", "below")),
    ],
    align=True,
)
# A tree's i-th split takes the set of rows `source`, and makes the sets 2i + 2 and 2i + 3. Set 1 holds all rows.
_SPLIT = np.dtype(
    [
        ("cut", "f4"),
        *((name, "u4") for name in ("source", "users_end", "left_path", "right_path")),
        *((name, "u1") for name in ("detector", "depth", "left_bottom", "right_bottom")),
    ]
)


class _Trees(NamedTuple):
    """The forests of a batch of subsets, tree after tree."""

    splits: np.ndarray
    ends: np.ndarray  # where each tree's splits end
    users: np.ndarray  # the subsets that have each split


class _Walk(NamedTuple):
    """Working space for a tile and a tree."""

    prefixes: np.ndarray  # (detectors, _TILE + 1, bytes): the sets of its lowest rows
    places: np.ndarray  # where in `prefixes` each split finds the rows up to its cut
    reaching: np.ndarray  # (sets, bytes)
    bottoms: np.ndarray  # (subsets, _TILE): where each row ended
    paths: np.ndarray  # (subsets, MOST_ROWS): the path lengths at the bottom


def scorer(rows: Rows, procedures: Sequence[Procedure]) -> Score:
    values = single_precision(normalised(rows, procedures[0]))
    width, count = values.shape
    padded = np.pad(values, ((0, 0), (0, -count % _TILE)), constant_values=np.inf)
    tiles = padded.reshape(width, -1, _TILE).swapaxes(0, 1)
    order = tiles.argsort(axis=2).astype(np.uint16, order="C")
    forest = rows.statistics.forest
    tested = _columns(np.take_along_axis(tiles, order, axis=2), np.dtype(_COLUMN))
    sampled = _columns(forest.ascending, _SAMPLED_COLUMN)
    sampled["ranks"] = (forest.ranks ^ 128).view(np.int8)

    def score(masks: np.ndarray, out: np.ndarray) -> None:
        together = min(len(masks), SUBSETS_TOGETHER)
        most = together * forest.rows  # splits of one tree; pages that stay unused cost nothing
        trees = _Trees(np.empty(TREES * most, _SPLIT), np.empty(TREES, np.int64), np.empty(TREES * most, np.uint8))
        nodes = aligned((2, most + 3), _NODE)
        walk = _Walk(
            aligned((width, _TILE + 1, _TILE_BYTES), np.uint8),
            np.empty(most, np.uint32),
            aligned((max(2 * most + 2, _TILE), _TILE_BYTES), np.uint8),
            aligned((together, _TILE), np.uint8),
            np.empty((together, MOST_ROWS), np.uint32),
        )
        for start in range(0, len(masks), together):
            some = masks[start : start + together]
            totals = np.zeros((len(some), count), np.uint32)
            _grow_forests(forest, sampled, _holders(some, width), len(some), nodes, trees)
            _walk_forests(tested, order, trees, forest.paths[0, -1], walk, totals)
            np.negative(totals, out=out[0, start : start + together], dtype=np.float64)

    return score


def _holders(masks: np.ndarray, width: int) -> np.ndarray:
    """Return, for each detector, the set of the subsets that hold it."""
    padded = np.pad(masks, (0, SUBSETS_TOGETHER - len(masks)))
    held = (padded >> np.arange(width, dtype=np.uint64)[:, None] & ONE).astype(bool)
    return np.packbits(held, axis=1, bitorder="little").view("<u8")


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
    forest: Forest, sampled: np.ndarray, holders: np.ndarray, subsets: int, nodes: np.ndarray, trees: _Trees
) -> None:
    """Grow one tree of all the subsets at a time, in rounds. Each round tries one detector at each waiting node."""
    split = user = 0
    for tree in range(TREES):
        root = nodes[0, 0]
        root.rows[:], root.subsets[:] = 0, 0
        for row in range(forest.rows):
            root.rows[row % _SAMPLE_BYTES // 8] |= ONE << np.uint64(row % 8 * 8 + row // _SAMPLE_BYTES)
        for subset in range(subsets):
            root.subsets[subset // 64] |= ONE << np.uint64(subset % 64)
        root.source, root.number, root.depth, root.size, root.attempt = 1, 1, 0, forest.rows, 0
        first, waiting, turn = split, 1, 0
        while waiting:
            present = nodes[turn, :waiting]
            _draw_cuts(sampled[tree % len(sampled)], forest.draws[tree], holders, present)
            waiting, split, user = _split(forest, holders, present, nodes[1 - turn], trees, first, split, user)
            turn = 1 - turn
        trees.ends[tree] = split


@inline
def _is_any(words: Any) -> bool:
    return bits(words != 0) != 0


@inline
def _draw_cuts(columns: np.ndarray, draws: np.ndarray, holders: np.ndarray, nodes: np.ndarray) -> None:
    """Give each node the next detector that one of its subsets holds, a threshold and the rows up to that.

    The threshold is NaN if that detector does not vary on the node's rows. Each step is a loop of its own. The
    processor then overlaps many nodes, where one long chain would stall it.
    """
    for node in nodes:
        subsets, attempt, own = load(node.subsets, 0, _SUBSET_WORDS), node.attempt, draws[node.number]
        while attempt + 1 < len(own) and not _is_any(
            subsets & load(holders[own[attempt] >> DETECTOR_AT], 0, _SUBSET_WORDS)
        ):
            attempt += 1
        node.draw, node.detector, node.attempt = own[attempt], own[attempt] >> DETECTOR_AT, attempt + 1
    for node in nodes:
        _find_extremes(columns[node.detector], node)
    for node in nodes:
        _cut(columns[node.detector], node)
    for node in nodes:
        node.below = _count_up_to(columns[node.detector], node.cut)
    for node in nodes:
        _find_left(columns[node.detector], node)
    for node in nodes:
        size = 0
        for word in range(_SAMPLE_WORDS):
            size += popcount(node.left[word])
        node.left_size = size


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
    cut = low + np.float32(np.int32(node.draw & FRACTION)) * np.float32(2.0**-DETECTOR_AT) * (high - low)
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
    forest: Forest,
    holders: np.ndarray,
    nodes: np.ndarray,
    following: np.ndarray,
    trees: _Trees,
    first: int,
    at: int,
    user: int,
) -> tuple[int, int, int]:
    """Record a round's splits from `at` on, with both children as leaves, and list the nodes for the next round.

    Those are the children of two rows or more, and each node again for its subsets that did not take the split.
    Returns their number, and where the splits and their users now end.
    """
    waiting = 0
    for node in nodes:
        # Everything is read before anything is written, so that no load waits for the address of a store.
        cut, number, depth, detector = node.cut, np.int64(node.number), np.int64(node.depth), node.detector
        rows, left = load(node.rows, 0, _SAMPLE_WORDS), load(node.left, 0, _SAMPLE_WORDS)
        source, attempt, size, left_size = node.source, node.attempt, np.int64(node.size), np.int64(node.left_size)
        subsets = load(node.subsets, 0, _SUBSET_WORDS)
        takers = subsets & load(holders[detector], 0, _SUBSET_WORDS)
        if _is_any(takers) and not np.isnan(cut):
            subsets ^= takers
            split, made, below = trees.splits[at], 2 * (at - first) + 2, _LEVELS - 1 - depth
            split.cut, split.source, split.detector, split.depth = cut, source, detector, depth
            split.left_path, split.left_bottom = forest.paths[depth + 1, left_size], np.uint8(2 * number << below)
            split.right_path = forest.paths[depth + 1, size - left_size]
            split.right_bottom = np.uint8(2 * number + 1 << below)
            for side, (part, part_size) in enumerate(((left, left_size), (rows ^ left, size - left_size))):
                _put(following[waiting], part, takers, made + side, 2 * number + side, depth + 1, part_size, 0)
                waiting += int((part_size > 1) & (depth + 1 < forest.depth))
            store(node.subsets, 0, takers)
            user = _list_users(node.subsets, trees.users, user)
            split.users_end, at = user, at + 1
        _put(following[waiting], rows, subsets, source, number, depth, size, attempt)
        waiting += _is_any(subsets) & (attempt < len(holders))
    return waiting, at, user


@inline
def _put(node: Any, rows: Any, subsets: Any, source: int, number: int, depth: int, size: int, attempt: int) -> None:
    store(node.rows, 0, rows)
    store(node.subsets, 0, subsets)
    node.source, node.number, node.depth, node.size, node.attempt = source, number, depth, size, attempt


@inline
def _list_users(words: np.ndarray, users: np.ndarray, end: int) -> int:
    occupied = bits(load(words, 0, _SUBSET_WORDS) != 0)
    while occupied:
        word = lowest_bit(occupied)
        rest, occupied = words[word], occupied & occupied - ONE
        while rest:
            users[np.uint64(end)], end, rest = 64 * word + lowest_bit(rest), end + 1, rest & rest - ONE
    return end


@lean
def _walk_forests(
    tested: np.ndarray, order: np.ndarray, trees: _Trees, unsplit_path: int, walk: _Walk, totals: np.ndarray
) -> None:
    for tile in range(len(order)):
        _list_prefixes(order[tile], walk)
        walk.bottoms[:], start, user = 0, 0, np.uint64(0)
        for end in trees.ends:
            walk.paths[:, 0] = unsplit_path
            user = _walk(tested[tile], trees.splits[start:end], trees.users, user, walk)
            for subset in range(len(totals)):
                _add_paths(walk.paths[subset], walk.bottoms[subset], totals[subset, tile * _TILE : (tile + 1) * _TILE])
            start = end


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
def _walk(columns: np.ndarray, splits: np.ndarray, users: np.ndarray, user: np.uint64, walk: _Walk) -> np.uint64:
    """Send a tile down one tree. A subset's `bottoms` collects who went right at each level, the last first."""
    prefixes, places, reaching, bottoms, paths = walk
    for i in range(len(splits)):
        split = splits[i]
        places[i] = (split.detector * (_TILE + 1) + _count_up_to(columns[split.detector], split.cut)) * _TILE_BYTES
    for i in range(len(splits)):
        rows = load(reaching, np.int64(splits[i].source) * _TILE_BYTES, _TILE_BYTES)
        left = rows & load(prefixes, places[i], _TILE_BYTES)
        store(reaching, (2 * i + 2) * _TILE_BYTES, left)
        store(reaching, (2 * i + 3) * _TILE_BYTES, rows ^ left)
    for i in range(len(splits)):
        split, right = splits[i], load(reaching, (2 * i + 3) * _TILE_BYTES, _TILE_BYTES)
        level, end = (_LEVELS - 1 - np.int64(split.depth)) * _TILE_BYTES, np.uint64(split.users_end)
        left_bottom, right_bottom, left_path, right_path = (
            split.left_bottom,
            split.right_bottom,
            split.left_path,
            split.right_path,
        )
        while user < end:
            subset, user = users[user], user + ONE
            turns = subset * _TILE + level
            store(bottoms, turns, load(bottoms, turns, _TILE_BYTES) | right)
            paths[subset, left_bottom], paths[subset, right_bottom] = left_path, right_path
    return user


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
    """Add one subset's path lengths in a tree to its rows' totals, and clear `bottoms` for the next."""
    _transpose(bottoms)
    for row in range(len(total)):
        total[row] += paths[bottoms[row]]
    for level in range(_LEVELS):
        store(bottoms, level * _TILE_BYTES, splat(np.uint8(0), _TILE_BYTES))
