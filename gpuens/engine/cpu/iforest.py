"""Isolation forests. The score is minus the total path length, in fixed point.

A node's rows are a bit set. The smallest and largest value in it are read off the bit planes of the ranks, so a split
costs the same however many rows the node holds.
"""

from collections.abc import Sequence

import numpy as np

from gpuens.engine.cpu.rows import Rows, Score
from gpuens.engine.jit import ONE, inline, jit, list_members, mix, popcount
from gpuens.procedures.forest import MOST_ROWS, PATH_BITS, TREES, single_precision
from gpuens.procedures.registry import Procedure

_WORDS = MOST_ROWS // 64
_CONSTANT = np.float32(1e-7)
_TILE = 256


def scorer(rows: Rows, procedures: Sequence[Procedure]) -> Score:
    values = single_precision(rows.statistics.normalise(procedures[0], rows.columns).T).copy(order="C")
    forest, keys = rows.statistics.forest, rows.statistics.keys
    return lambda masks, out: _score(values, *forest, keys, masks, out[0])


@jit
def _score(
    values: np.ndarray,
    ascending: np.ndarray,
    planes: np.ndarray,
    remaining_path: np.ndarray,
    sampled: int,
    depth: int,
    keys: np.ndarray,
    masks: np.ndarray,
    out: np.ndarray,
) -> None:
    # Nodes are numbered as in a heap. A row at node i moves on to child[i], or the next one if it is over threshold[i].
    nodes = 2 * MOST_ROWS
    threshold, feature, child = np.empty(nodes, np.float32), np.zeros(nodes, np.uint32), np.empty(nodes, np.uint32)
    path, held, queue = np.empty(nodes), np.zeros((nodes, _WORDS), np.uint64), np.empty(nodes, np.uint32)
    for row in range(sampled):
        held[1, row // 64] |= ONE << np.uint64(row % 64)
    members, untried = np.empty(len(keys), np.int64), np.empty(len(keys), np.int64)
    at = np.empty(_TILE, np.uint32)
    out[:] = 0
    for tree in range(TREES):
        sample = tree % len(ascending)
        for subset, mask in enumerate(masks):
            k = list_members(mask, members)
            key = np.uint64(tree)
            for detector in members[:k]:
                key += keys[detector]
            key = mix(key)

            queue[0], done, queued = 1, 0, 1
            for level in range(depth + 1):
                splitting = done
                for node in queue[done:queued]:
                    size = 0
                    for word in range(_WORDS):
                        size += popcount(held[node, word])
                    threshold[node], child[node] = np.inf, node
                    path[node] = (level << PATH_BITS) + remaining_path[size]
                    queue[splitting] = node
                    splitting += size > 1
                if level == depth:
                    break
                parents, done = queue[done:splitting], queued
                for node in parents:
                    choices = members
                    for attempt in range(k):
                        random = mix(key + np.uint64(node * 64 + attempt))
                        pick = np.int64(((random >> np.uint64(32)) * np.uint64(k - attempt)) >> np.uint64(32))
                        detector = np.uint64(choices[pick])
                        order, bits = ascending[sample, detector], planes[sample, detector]
                        lowest, highest = _extreme_ranks(held[node], bits, depth)
                        low, high = order[lowest], order[highest]
                        if high > low + _CONSTANT:
                            share = np.float32(random & np.uint64(0xFFFFFF)) * np.float32(2.0**-24)
                            cut = low + share * (high - low)
                            cut = cut if cut < high else low
                            _split(held, node, order, bits, depth, cut)
                            threshold[node], feature[node], child[node] = cut, detector, 2 * node
                            queue[queued], queue[queued + 1] = 2 * node, 2 * node + 1
                            queued += 2
                            break
                        for i in range(k - attempt - 1):
                            untried[i] = choices[i + (i >= pick)]
                        choices = untried

            for start in range(0, len(values), _TILE):
                tile, scores = values[start : start + _TILE], out[subset, start : start + _TILE]
                at[:] = 1
                for _ in range(depth):
                    for row in range(len(tile)):
                        node = at[row]
                        at[row] = child[node] + (tile[row, feature[node]] > threshold[node])
                for row in range(len(tile)):
                    scores[row] -= path[at[row]]


@inline
def _extreme_ranks(rows: np.ndarray, planes: np.ndarray, depth: int) -> tuple[np.uint64, np.uint64]:
    a0, a1, a2, a3 = b0, b1, b2, b3 = rows[0], rows[1], rows[2], rows[3]
    lowest = highest = np.uint64(0)
    for bit in range(depth - 1, -1, -1):
        p0, p1, p2, p3 = planes[bit, 0], planes[bit, 1], planes[bit, 2], planes[bit, 3]
        all_set = np.uint64(not (a0 & ~p0) | (a1 & ~p1) | (a2 & ~p2) | (a3 & ~p3))
        any_set = np.uint64(((b0 & p0) | (b1 & p1) | (b2 & p2) | (b3 & p3)) != 0)
        flip = all_set - ONE
        a0, a1, a2, a3 = a0 & (p0 ^ flip), a1 & (p1 ^ flip), a2 & (p2 ^ flip), a3 & (p3 ^ flip)
        flip = any_set - ONE
        b0, b1, b2, b3 = b0 & (p0 ^ flip), b1 & (p1 ^ flip), b2 & (p2 ^ flip), b3 & (p3 ^ flip)
        lowest, highest = lowest + lowest + all_set, highest + highest + any_set
    return lowest, highest


@inline
def _split(held: np.ndarray, node: int, ascending: np.ndarray, planes: np.ndarray, depth: int, cut: float) -> None:
    """Search for the rank of `cut` bit by bit, comparing all the node's ranks with it on the way."""
    e0, e1, e2, e3 = held[node, 0], held[node, 1], held[node, 2], held[node, 3]  # equal to the rank so far
    l0 = l1 = l2 = l3 = rank = np.uint64(0)
    for bit in range(depth - 1, -1, -1):
        p0, p1, p2, p3 = planes[bit, 0], planes[bit, 1], planes[bit, 2], planes[bit, 3]
        step = ONE << np.uint64(bit)
        flip = np.uint64(ascending[rank + step - ONE] <= cut) - ONE
        rank += step & ~flip
        l0, l1, l2, l3 = l0 | e0 & ~(p0 | flip), l1 | e1 & ~(p1 | flip), l2 | e2 & ~(p2 | flip), l3 | e3 & ~(p3 | flip)
        e0, e1, e2, e3 = e0 & (p0 ^ flip), e1 & (p1 ^ flip), e2 & (p2 ^ flip), e3 & (p3 ^ flip)
    for word, left in enumerate((l0, l1, l2, l3)):
        held[2 * node, word], held[2 * node + 1, word] = left, held[node, word] & ~left
