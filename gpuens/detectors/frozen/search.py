"""Finding a row's nearest training rows.

The Euclidean search is a k-d tree whose leaves are blocks of consecutive rows. A leaf's distances are computed in
vector lanes, and a packet of nearby rows walks the tree together, so that with many features, where nothing can be
pruned, it is as quick as a plain scan. Of equally near rows the earlier counts as nearer, whatever the batch.
"""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpuens.detectors.frozen.arithmetic import BLOCK, in_blocks, plain, squared_distances
from gpuens.jit import fma, inline, jit
from gpuens.storable import digest, require, storable

_PACKET = 32


class Neighbours(NamedTuple):
    """For each row, the distances and the positions of its nearest training rows, the nearest first."""

    distances: np.ndarray
    positions: np.ndarray

    @property
    def k(self) -> int:
        return self.distances.shape[1]

    def take(self, places: np.ndarray) -> "Neighbours":
        """Keep the (rows, k) `places` of each row's list."""
        return Neighbours(*(np.take_along_axis(part, places, axis=1) for part in self))


class Search(ABC):
    """Training rows that can be searched."""

    rows: np.ndarray

    @property
    @abstractmethod
    def key(self) -> str:
        """Equal for searches whose answers can stand in for each other."""

    @abstractmethod
    def nearest(self, rows: np.ndarray, k: int) -> Neighbours:
        """Return each row's `k` nearest."""

    def among_themselves(self, k: int) -> Neighbours:
        """Return each training row's `k` nearest other rows."""
        found = self.nearest(self.rows, k + 1)
        own = found.positions == np.arange(len(self.rows))[:, None]
        skipped = own.argmax(axis=1)[:, None]  # the first, where over k copies of a row crowd it out
        return found.take(np.arange(k) + (np.arange(k) >= skipped))


@storable
class LibrarySearch(Search):
    """scikit-learn's search, for those who ask for another metric or a particular algorithm."""

    rows: np.ndarray
    settings: dict[str, Any]

    @cached_property
    def key(self) -> str:
        return f"{id(self)}"  # its pick among equally near rows depends on how many are asked for

    @cached_property
    def _index(self) -> Any:
        from sklearn.neighbors import NearestNeighbors

        return NearestNeighbors(**self.settings).fit(self.rows)

    def nearest(self, rows: np.ndarray, k: int) -> Neighbours:
        distances, positions = self._index.kneighbors(rows, k)
        return Neighbours(distances, positions.astype(np.int32))


class _Tree(NamedTuple):
    """Nodes are numbered as in a heap, from 1. A node's box is the smallest that holds its rows."""

    blocks: np.ndarray
    low: np.ndarray  # (nodes, features)
    high: np.ndarray


@storable
class EuclideanSearch(Search):
    """Training rows in the order of a k-d tree. The order is all that needs storing."""

    rows: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray) -> "EuclideanSearch":
        """Order the rows: each node's are halved along their widest feature."""
        rows, span = rows.copy(), _leaf_count(len(rows)) * BLOCK
        while span > BLOCK:
            for start in range(0, len(rows) - span // 2, span):
                node = rows[start : start + span]
                node[:] = node[np.argsort(node[:, node.var(axis=0).argmax()], kind="stable")]
            span //= 2
        return cls(rows)

    @cached_property
    def key(self) -> str:
        return digest(self.rows)

    @cached_property
    def _tree(self) -> _Tree:
        leaves, starts = _leaf_count(len(self.rows)), np.arange(0, len(self.rows), BLOCK)
        low, high = (np.full((2 * leaves, self.rows.shape[1]), empty) for empty in (np.inf, -np.inf))
        for corner, extreme in ((low, np.minimum), (high, np.maximum)):
            corner[leaves : leaves + len(starts)] = extreme.reduceat(self.rows, starts)
            level = leaves
            while level := level // 2:
                children = corner[2 * level : 4 * level]
                corner[level : 2 * level] = extreme(children[::2], children[1::2])
        return _Tree(in_blocks(self.rows), low, high)

    def nearest(self, rows: np.ndarray, k: int) -> Neighbours:
        require(rows.shape[1:] == self.rows.shape[1:] and 0 < k <= len(self.rows), "the search does not fit the rows")
        rows = plain(rows)
        squares, positions = np.full((len(rows), k), np.inf), np.zeros((len(rows), k), np.int32)
        order = np.argsort(_home_leaves(self._tree, rows), kind="stable")
        _search(self._tree, rows, order, squares, positions)
        return Neighbours(np.sqrt(squares, out=squares), positions)


def _leaf_count(rows: int) -> int:
    """Return the power of two that is enough leaves. The last may be empty."""
    return 1 << ((rows - 1) // BLOCK).bit_length()


@inline
def _outside(value: float, low: float, high: float) -> float:
    return max(max(low - value, value - high), 0.0)


@inline
def _nearer_child(tree: _Tree, node: int, row: np.ndarray) -> int:
    left = right = 0.0
    for f in range(len(row)):
        left += _outside(row[f], tree.low[2 * node, f], tree.high[2 * node, f]) ** 2
        right += _outside(row[f], tree.low[2 * node + 1, f], tree.high[2 * node + 1, f]) ** 2
    return 2 * node + (right < left)


@jit
def _home_leaves(tree: _Tree, rows: np.ndarray) -> np.ndarray:
    homes = np.ones(len(rows), np.int64)
    for i in range(len(rows)):
        while homes[i] < len(tree.low) // 2:
            homes[i] = _nearer_child(tree, homes[i], rows[i])
    return homes


@jit
def _search(tree: _Tree, rows: np.ndarray, order: np.ndarray, squares: np.ndarray, positions: np.ndarray) -> None:
    leaves, last = len(tree.low) // 2, squares.shape[1] - 1
    columns, gaps, distances = np.empty((rows.shape[1], _PACKET)), np.empty(_PACKET), np.empty(BLOCK)
    waiting, wanted = np.empty(64, np.int64), np.empty(_PACKET, np.int64)
    for start in range(0, len(rows), _PACKET):
        packet = order[start : start + _PACKET]
        for place, i in enumerate(packet):
            for f in range(rows.shape[1]):
                columns[f, place] = rows[i, f]
        waiting[0], depth = 1, 1
        while depth:
            depth -= 1
            node = first_leaf = waiting[depth]
            while first_leaf < leaves:
                first_leaf *= 2
            block = first_leaf - leaves
            if block >= len(tree.blocks):
                continue
            _box_distances(tree.low[node], tree.high[node], columns, gaps[: len(packet)])
            count = 0
            for place, i in enumerate(packet):
                wanted[count] = i
                count += _nearer(gaps[place], block * BLOCK, squares[i, last], positions[i, last])
            if node >= leaves:
                for i in wanted[:count]:
                    squared_distances(tree.blocks[block], rows[i], distances)
                    _keep_nearest(distances, block * BLOCK, squares[i], positions[i])
            elif count:
                near = _nearer_child(tree, node, rows[wanted[count // 2]])
                waiting[depth], waiting[depth + 1] = near ^ 1, near
                depth += 2


@inline
def _box_distances(low: np.ndarray, high: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    """Summed as `squared_distances` sums, so that rounding cannot put a row of the box nearer than the box."""
    out[:] = 0.0
    for f in range(len(low)):
        values, bottom, top = columns[f], low[f], high[f]
        for place in range(len(out)):
            gap = _outside(values[place], bottom, top)
            out[place] = fma(gap, gap, out[place])


@inline
def _nearer(square: float, position: int, other_square: float, other_position: int) -> bool:
    return (square < other_square) | ((square == other_square) & (position < other_position))


@inline
def _keep_nearest(distances: np.ndarray, first: int, squares: np.ndarray, positions: np.ndarray) -> None:
    """Insert a block's rows, the first of which has the position `first`, into one row's sorted list."""
    last = len(squares) - 1
    limit, within = squares[last], 0
    for j in range(len(distances)):
        within += distances[j] <= limit
    if not within:
        return
    for j in range(len(distances)):
        if distances[j] <= limit and _nearer(distances[j], first + j, limit, positions[last]):
            at = last
            while at and _nearer(distances[j], first + j, squares[at - 1], positions[at - 1]):
                squares[at], positions[at] = squares[at - 1], positions[at - 1]
                at -= 1
            squares[at], positions[at] = distances[j], first + j
            limit = squares[last]
