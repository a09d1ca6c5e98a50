"""Growing one decision tree by information gain, or by C4.5's gain ratio.

A cross-validated stack grows 14,300 trees, so nothing is sorted inside a tree. Each feature is replaced once by the
ranks of its distinct values. A node adds its rows' weights into one bin per rank and marks the occupied bins in a
two-level bitset, which yields them in ascending order. Every threshold is considered: nothing is approximated.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe import numbers

from gpuens.jit import inline, jit

LEAF = -1

_trailing_zeros: Any = numbers.trailing_zeros
_ONE = np.uint64(1)
_XLOGX = np.arange(2048) * np.log(np.arange(2048).clip(1))
_LEAST_GAIN = 1e-10  # nats per unit of weight; anything less is rounding
_C45_LARGEST_MIN_LEAF = 25.0
_C45_GAIN_SLACK = 1e-3 * np.log(2)


class Ranked(NamedTuple):
    """Feature j of row i is ``values[j, ranks[j, i]]``, and ``values[j, :sizes[j]]`` ascends strictly."""

    ranks: np.ndarray
    values: np.ndarray
    sizes: np.ndarray


class Tree(NamedTuple):
    """One entry per node; node 0 is the root, and children come after their parent.

    A row goes to node ``child`` if its ``feature`` is at most ``threshold``, else to ``child + 1``. A leaf's
    ``feature`` is `LEAF`. ``counts`` holds the training weight of each class.
    """

    feature: np.ndarray
    threshold: np.ndarray
    child: np.ndarray
    counts: np.ndarray


def rank(columns: np.ndarray) -> Ranked:
    """Rank a finite float64 array of shape (n_features, n_rows)."""
    columns = np.ascontiguousarray(columns)
    ranked = Ranked(np.empty(columns.shape, np.uint32), np.empty(columns.shape), np.empty(len(columns), np.int64))
    _number_values(columns, np.argsort(columns), *ranked)
    return ranked


def grow(
    ranked: Ranked,
    y: np.ndarray,
    weights: np.ndarray,
    n_classes: int,
    *,
    min_leaf: float = 0,
    max_depth: int = 2**31,
    n_tried: int | None = None,
    seed: int = 0,
    gain_ratio: bool = False,
) -> Tree:
    """Grow an unpruned tree. Thresholds lie midway between neighbouring values of a node's rows.

    Parameters
    ----------
    y : uint32 ndarray of shape (n_rows,)
        Classes, below `n_classes`.
    weights : ndarray of shape (n_rows,)
        Rows of weight 0 have no influence at all.
    min_leaf : float
        Least weight on either side of a split.
    n_tried : int, optional
        Try this many random features per node, and more only until one has a gain. By default all, in order.
    gain_ratio : bool
        Choose splits as C4.5 release 8 does: a feature's gain is charged for its number of thresholds, and among
        the features of at least average gain the highest gain ratio wins.
    """
    weights = np.asarray(weights, np.float64)
    rows = np.flatnonzero(weights > 0).astype(np.uint32)
    size, bins = 2 * len(rows), int(ranked.sizes.max())
    tree = Tree(np.empty(size, np.int32), np.empty(size), np.empty(size, np.int32), np.empty((size, n_classes)))
    scratch = (
        np.zeros((bins, n_classes)),
        np.zeros(bins // 64 + 1, np.uint64),
        np.zeros(bins // 64**2 + 1, np.uint64),
        np.empty(bins, np.uint32),
    )
    n_tried = n_tried or len(ranked.sizes)
    used = _grow(*ranked, y, weights, rows, float(min_leaf), max_depth, n_tried, seed, gain_ratio, *tree, *scratch)
    return Tree(*(part[:used].copy() for part in tree))


@jit
def _number_values(
    columns: np.ndarray, order: np.ndarray, ranks: np.ndarray, values: np.ndarray, sizes: np.ndarray
) -> None:
    for j in range(len(columns)):
        size, last = 0, np.nan
        for row in order[j]:
            size += columns[j, row] != last
            values[j, size - 1] = last = columns[j, row]
            ranks[j, row] = size - 1
        sizes[j] = size


@jit
def _grow(
    ranks: np.ndarray,
    values: np.ndarray,
    sizes: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    rows: np.ndarray,
    min_leaf: float,
    max_depth: int,
    n_tried: int,
    seed: int,
    gain_ratio: bool,
    feature: np.ndarray,
    threshold: np.ndarray,
    child: np.ndarray,
    counts: np.ndarray,
    bins: np.ndarray,
    marks: np.ndarray,
    marked_words: np.ndarray,
    occupied: np.ndarray,
) -> int:
    """Fill the tree's arrays breadth first and return the number of nodes. Reorders `rows`."""
    n_features, n_classes = len(ranks), counts.shape[1]
    spans = np.empty((len(feature), 3), np.int64)  # a node's first and last position in rows, and its depth
    node_y, node_weights = np.empty(len(rows), np.uint32), np.empty(len(rows))
    gains, merits = np.empty(n_features), np.empty(n_features)
    cuts = np.empty((n_features, 2), np.int64)
    order, left = np.arange(n_features), np.empty(n_classes)
    state = np.uint64(seed)

    spans[0, 0], spans[0, 1], spans[0, 2] = 0, len(rows), 0
    node, used = -1, 1
    while (node := node + 1) < used:
        start, stop, depth = spans[node, 0], spans[node, 1], spans[node, 2]
        members, totals = rows[start:stop], counts[node]
        feature[node], threshold[node], child[node] = LEAF, 0.0, 0
        for k in range(n_classes):
            totals[k] = 0.0
        for i, row in enumerate(members):
            node_y[i], node_weights[i] = y[row], weights[row]
            totals[y[row]] += weights[row]
        total, present = 0.0, 0
        for count in totals:
            total += count
            present += count > 0
        least = max(min_leaf, min(0.1 * total / n_classes, _C45_LARGEST_MIN_LEAF)) if gain_ratio else min_leaf
        if present < 2 or depth == max_depth or total < 2 * least:
            continue

        tried, useful, gain_sum = 0, 0, 0.0
        while tried < n_features and (tried < n_tried or not useful):
            if n_tried < n_features:  # one step of a Fisher-Yates shuffle, on Knuth's 64-bit congruential generator
                state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
                other = tried + np.int64(state >> np.uint64(33)) % (n_features - tried)
                order[tried], order[other] = order[other], order[tried]
            j = order[tried]
            filled = _fill_bins(ranks[j], sizes[j], members, node_y, node_weights, bins, marks, marked_words, occupied)
            gain, at, weight_left, n_cuts = _best_cut(bins, occupied, filled, totals, total, least, left)
            if gain_ratio and n_cuts:
                gain -= np.log(n_cuts)
            gains[tried] = merits[tried] = -np.inf
            if gain > _LEAST_GAIN * total:
                split_entropy = _xlogx(total) - _xlogx(weight_left) - _xlogx(total - weight_left) if gain_ratio else 1
                gains[tried], merits[tried] = gain, gain / split_entropy
                cuts[tried, 0], cuts[tried, 1] = occupied[at], occupied[at + 1]
                useful += 1
                gain_sum += gain
            tried += 1
        if not useful:
            continue
        best, merit = 0, -np.inf
        for t in range(tried):
            if merits[t] > merit and gains[t] >= gain_sum / useful - _C45_GAIN_SLACK * total:
                best, merit = t, merits[t]

        j = order[best]
        below, above = values[j, cuts[best, 0]], values[j, cuts[best, 1]]
        midway = below / 2 + above / 2
        feature[node], threshold[node], child[node] = j, midway if midway < above else below, used
        middle = start + _partition(members, ranks[j], cuts[best, 0], node_y)
        spans[used, 0], spans[used, 1], spans[used, 2] = start, middle, depth + 1
        spans[used + 1, 0], spans[used + 1, 1], spans[used + 1, 2] = middle, stop, depth + 1
        used += 2
    return used


@inline
def _fill_bins(
    ranks: np.ndarray,
    size: int,
    rows: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    bins: np.ndarray,
    marks: np.ndarray,
    marked_words: np.ndarray,
    occupied: np.ndarray,
) -> int:
    """Add the rows to the empty `bins`, list the occupied ones in ascending order, and return how many they are."""
    for i, row in enumerate(rows):
        at = np.uint64(ranks[row])
        word = at >> np.uint64(6)
        bins[at, y[i]] += weights[i]
        marks[word] |= _ONE << (at & np.uint64(63))
        marked_words[word >> np.uint64(6)] |= _ONE << (word & np.uint64(63))
    filled = 0
    for top in range(size // 64**2 + 1):
        words, marked_words[top] = marked_words[top], 0
        while words:
            index = 64 * top + np.int64(_trailing_zeros(words))
            bits, marks[index] = marks[index], 0
            while bits:
                occupied[filled] = 64 * index + np.int64(_trailing_zeros(bits))
                filled += 1
                bits &= bits - _ONE
            words &= words - _ONE
    return filled


@inline
def _best_cut(
    bins: np.ndarray,
    occupied: np.ndarray,
    filled: int,
    totals: np.ndarray,
    total: float,
    least: float,
    left: np.ndarray,
) -> tuple[float, int, float, int]:
    """Empty the bins. Return the best cut's gain × weight, its last bin, its left weight, and the number of cuts.

    Entropy is concave along a run of one class, so only the ends of such runs need logarithms (Fayyad and Irani).
    """
    n_classes = len(totals)
    whole = _xlogx(total)
    for k in range(n_classes):
        left[k] = 0.0
        whole -= _xlogx(totals[k])
    best, best_at, best_weight, n_cuts, weight = 0.0, 0, 0.0, 0, 0.0
    for at in range(filled - 1):
        here, after = occupied[at], occupied[at + 1]
        present, next_weight = 0, 0.0
        for k in range(n_classes):
            present += bins[here, k] + bins[after, k] > 0
            next_weight += bins[after, k]
            left[k] += bins[here, k]
            weight += bins[here, k]
            bins[here, k] = 0.0
        if weight < least or total - weight < least:
            continue
        n_cuts += 1
        if present > 1 or (least > 0 and (n_cuts == 1 or total - weight - next_weight < least)):
            gain = whole - _xlogx(weight) - _xlogx(total - weight)
            for k in range(n_classes):
                gain += _xlogx(left[k]) + _xlogx(totals[k] - left[k])
            if gain > best:
                best, best_at, best_weight = gain, at, weight
    for k in range(n_classes):
        bins[occupied[filled - 1], k] = 0.0
    return best, best_at, best_weight, n_cuts


@inline
def _partition(rows: np.ndarray, ranks: np.ndarray, cut: int, spare: np.ndarray) -> int:
    """Move the rows of rank at most `cut` to the front, keeping their order, and return how many they are."""
    front = back = 0
    for row in rows:
        rows[front] = spare[back] = row
        front += ranks[row] <= cut
        back += ranks[row] > cut
    for i in range(back):
        rows[front + i] = spare[i]
    return front


@inline
def _xlogx(x: float) -> float:
    if x < len(_XLOGX) and int(x) == x:
        return _XLOGX[int(x)]
    return x * np.log(x) if x > 0 else 0.0
