"""Isolation forests. The score is minus the total path length, in fixed point.

Trees are grown in `iforest_growing`, a few at a time so that they stay in the cache, and then walked here.

A set of rows is a vector of bits: with n bytes, row n × k + j is bit k of byte j. The test rows, a tile of 512 at a
time, take each split together, as one AND with the set of the rows up to the threshold. So a split costs a few
instructions, however many rows reach it.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuens.engine.cpu.iforest_growing import LEVELS, PIVOTS, SUBSETS_TOGETHER, TREE, Nursery, grow, searchable, stretch
from gpuens.engine.cpu.rows import Rows, Score, normalised
from gpuens.jit import aligned, inline, lean, popcount
from gpuens.procedures.forest import MOST_ROWS, TREES, single_precision
from gpuens.procedures.registry import Procedure
from gpuens.vectors import bits, load, splat, store, view

_TILE = 512
_TILE_BYTES, _STRETCH = _TILE // 8, _TILE // PIVOTS
_TREES_TOGETHER = 10


class _Walk(NamedTuple):
    """Working space for a tile."""

    tile: np.ndarray  # the number of the one that `prefixes` describes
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
    tested, forest = searchable(np.take_along_axis(tiles, order, axis=2)), rows.statistics.forest
    sampled = searchable(forest.ascending, ranks=forest.ranks)

    def score(masks: np.ndarray, out: np.ndarray) -> None:
        walk = _Walk(
            np.full(1, -1),
            aligned((width, _TILE + 1, _TILE_BYTES), np.uint8),
            np.empty(MOST_ROWS, np.uint32),
            aligned((_TILE, _TILE_BYTES), np.uint8),
            aligned((_TREES_TOGETHER * _TILE,), np.uint8),
        )
        nursery = Nursery.of(forest, sampled, rows.statistics.keys)
        room = aligned((SUBSETS_TOGETHER * _TREES_TOGETHER,), TREE)
        totals = np.zeros((len(masks), count), np.uint32)
        for start in range(0, len(masks), SUBSETS_TOGETHER):
            some = masks[start : start + SUBSETS_TOGETHER]
            at_once = SUBSETS_TOGETHER // len(some) * _TREES_TOGETHER
            for first in range(0, TREES, at_once):
                trees = room[: len(some) * min(at_once, TREES - first)].reshape(len(some), -1)
                grow(nursery, some, first, trees)
                _walk_forests(tested, order, trees, walk, totals[start:])
        np.negative(totals, out=out[0], dtype=np.float64)

    return score


@lean
def _walk_forests(tested: np.ndarray, order: np.ndarray, trees: np.ndarray, walk: _Walk, totals: np.ndarray) -> None:
    """Add the path lengths in (subsets, trees) to the subsets' totals."""
    for tile in range(len(order)):
        if walk.tile[0] != tile:
            walk.tile[0] = tile
            _list_prefixes(order[tile], walk)
        for subset in range(len(trees)):
            for first in range(0, trees.shape[1], _TREES_TOGETHER):
                for k in range(_TREES_TOGETHER):
                    tree = trees[subset, first + k]
                    _find_places(tested[tile], tree, walk.places)
                    _walk(tree, walk.prefixes, walk.places, walk.reaching, walk.bottoms[k * _TILE :])
                _add_paths(trees[subset, first:], walk.bottoms, totals[subset, tile * _TILE : (tile + 1) * _TILE])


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
def _find_places(columns: np.ndarray, tree: Any, places: np.ndarray) -> None:
    splits = np.int64(tree.splits)
    for i in range(splits):
        places[i] = stretch(columns[tree.detectors[i]], tree.cuts[i]) * _STRETCH
    for i in range(splits):
        detector = tree.detectors[i]
        below = places[i] + popcount(bits(load(columns[detector].values, places[i], _STRETCH) <= tree.cuts[i]))
        places[i] = (detector * (_TILE + 1) + below) * _TILE_BYTES


@inline
def _walk(tree: Any, prefixes: np.ndarray, places: np.ndarray, reaching: np.ndarray, bottoms: np.ndarray) -> None:
    """Send a tile down one tree. `bottoms` first collects who went right at each level, the last level first."""
    odd_turns, splits = splat(np.uint8(0), _TILE_BYTES), np.int64(tree.splits)
    for level in range(LEVELS):
        store(bottoms, level * _TILE_BYTES, odd_turns)
    # Who has gone right an odd number of times stays in a register. It changes for those who go right at a level.
    for i in range(splits):
        node = np.int64(tree.nodes[i])
        rows = load(reaching, node * _TILE_BYTES, _TILE_BYTES)
        left = rows & load(prefixes, places[i], _TILE_BYTES)
        store(reaching, 2 * node * _TILE_BYTES, left)
        store(reaching, (2 * node + 1) * _TILE_BYTES, rows ^ left)
        odd_turns ^= rows ^ left
        store(bottoms, np.int64(tree.heights[i]) * _TILE_BYTES, odd_turns)
    for height in range(tree.heights[splits - 1] if splits else LEVELS, LEVELS - 1):
        at = height * _TILE_BYTES
        store(bottoms, at, load(bottoms, at, _TILE_BYTES) ^ load(bottoms, at + _TILE_BYTES, _TILE_BYTES))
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
def _add_paths(trees: np.ndarray, bottoms: np.ndarray, total: np.ndarray) -> None:
    for row in range(len(total)):
        lengths = total[row]
        for k in range(_TREES_TOGETHER):
            lengths = np.uint32(lengths + trees[k].paths[bottoms[k * _TILE + row]])
        total[row] = lengths
