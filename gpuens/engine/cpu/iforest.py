"""Isolation forests. The score is minus the total path length, in fixed point.

A node's rows are a bit set, and their ranks are bytes, so a split takes a few vector instructions however many rows
the node holds. Test rows and thresholds are compared as integers, which is quicker than as floats.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from gpuens.engine.cpu.rows import Rows, Score, normalised
from gpuens.jit import ONE, aligned, broadcast, inline, intrinsic, lean, list_members, mix, popcount, vector_at
from gpuens.procedures.forest import MOST_ROWS, PATH_BITS, TREES, Forest, single_precision
from gpuens.procedures.registry import Procedure

_WORDS = MOST_ROWS // 64
_CONSTANT = np.float32(1e-7)
_TOGETHER = 8  # rows that walk down a tree at once, to hide the latency of each step
_HIGHEST = np.iinfo(np.int32).max
_RANKS = ir.VectorType(ir.IntType(8), 64)
_WORD = ir.VectorType(ir.IntType(64), 1)


class _Tree(NamedTuple):
    """Nodes are numbered as in a heap. A row that reaches a leaf goes left to the bottom, where its path lies."""

    threshold: np.ndarray
    offset: np.ndarray  # of the node's feature in a block of rows
    path: np.ndarray
    held: np.ndarray  # the node's share of the sampled rows
    queue: np.ndarray
    members: np.ndarray
    untried: np.ndarray


def scorer(rows: Rows, procedures: Sequence[Procedure]) -> Score:
    values = single_precision(normalised(rows, procedures[0]))
    width, count = values.shape
    padded = np.pad(_ordered.py_func(values.view(np.int32)), ((0, 0), (0, -count % _TOGETHER)))
    blocks = padded.reshape(width, -1, _TOGETHER).swapaxes(0, 1).copy().reshape(-1, width * _TOGETHER)
    forest, keys = rows.statistics.forest, rows.statistics.keys

    def score(masks: np.ndarray, out: np.ndarray) -> None:
        nodes = 2 * MOST_ROWS
        numbers = (np.zeros(nodes, dtype) for dtype in (np.int32, np.uint32, np.uint32))
        lists = (np.empty(size, np.int64) for size in (nodes, width, width))
        tree = _Tree(*numbers, aligned((nodes, _WORDS), np.uint64), *lists)  # type: ignore[call-arg]
        tree.held[:] = 0
        tree.held[1] = np.packbits(np.arange(MOST_ROWS) < forest.rows, bitorder="little").view(np.uint64)
        paths = np.zeros((len(masks), len(blocks) * _TOGETHER), np.uint32)
        _add_paths(blocks, forest, keys, tree, masks, paths)
        np.negative(paths[:, :count], out=out[0], dtype=np.float64)

    return score


@lean
def _add_paths(
    blocks: np.ndarray, forest: Forest, keys: np.ndarray, tree: _Tree, masks: np.ndarray, paths: np.ndarray
) -> None:
    for number in range(TREES):
        sample = number % len(forest.ascending)
        for subset, mask in enumerate(masks):
            k, key = list_members(mask, tree.members), np.uint64(number)
            for detector in tree.members[:k]:
                key += keys[detector]
            _grow(tree, forest, forest.ascending[sample], forest.ranks[sample], k, mix(key))
            for block in range(len(blocks)):
                _walk(tree, forest.depth, blocks[block], paths[subset, _TOGETHER * block :])


@inline
def _grow(tree: _Tree, forest: Forest, ascending: np.ndarray, ranks: np.ndarray, k: int, key: np.uint64) -> None:
    """Grow level by level. Every node first becomes a leaf, which a split then undoes."""
    queue, held, words = tree.queue, tree.held, (forest.rows + 63) // 64
    tree.threshold[: 1 << forest.depth] = _HIGHEST
    queue[0], done, queued = 1, 0, 1
    for level in range(forest.depth + 1):
        splitting = done
        for i in range(done, queued):
            node, size = np.uint64(queue[i]), np.uint64(0)
            for word in range(_WORDS):
                size += np.uint64(popcount(held[node, word]))
            tree.path[node << np.uint64(forest.depth - level)] = (level << PATH_BITS) + forest.remaining_path[size]
            queue[np.uint64(splitting)] = node
            splitting += int(size > ONE)
        if level == forest.depth:
            break
        parents, done = queue[done:splitting], queued
        for parent in parents:
            choices, node = tree.members, np.uint64(parent)
            for attempt in range(k):
                random = mix(key + np.uint64(parent * 64 + attempt))
                pick = ((random >> np.uint64(32)) * np.uint64(k - attempt)) >> np.uint64(32)
                detector = np.uint64(choices[pick])
                values = ascending[detector]
                lowest, highest = _extreme_ranks(ranks[detector], held[node], words)
                low, high = values[lowest], values[highest]
                if high > low + _CONSTANT:
                    cut = low + np.float32(random & np.uint64(0xFFFFFF)) * np.float32(2.0**-24) * (high - low)
                    cut = cut if cut < high else low
                    limit = np.uint8(0)
                    for j in range(64 * words):
                        limit = np.uint8(limit + np.uint8(values[j] <= cut))
                    for word in range(words):
                        left = held[node, word] & _below(ranks[detector], word, limit)
                        held[node + node, word], held[node + node + ONE, word] = left, held[node, word] ^ left
                    tree.threshold[node] = _ordered(np.float32(cut + np.float32(0)).view(np.int32))
                    tree.offset[node] = detector * np.uint64(_TOGETHER)
                    queue[np.uint64(queued)], queue[np.uint64(queued + 1)] = 2 * parent, 2 * parent + 1
                    queued += 2
                    break
                for i in range(k - attempt - 1):
                    tree.untried[i] = choices[i + (i >= np.int64(pick))]
                choices = tree.untried


@inline
def _ordered(bits: Any) -> Any:
    """Integers that order as the float32 values with these bits do; a threshold of −0 must have become +0."""
    return bits ^ (bits >> 31) & _HIGHEST


@inline
def _walk(tree: _Tree, depth: int, block: np.ndarray, paths: np.ndarray) -> None:
    a = b = c = d = e = f = g = h = ONE
    for _ in range(depth):
        a, b, c, d = (
            _step(tree, block, 0, a),
            _step(tree, block, 1, b),
            _step(tree, block, 2, c),
            _step(tree, block, 3, d),
        )
        e, f, g, h = (
            _step(tree, block, 4, e),
            _step(tree, block, 5, f),
            _step(tree, block, 6, g),
            _step(tree, block, 7, h),
        )
    for row, node in enumerate((a, b, c, d, e, f, g, h)):
        paths[row] += tree.path[node]


@inline
def _step(tree: _Tree, block: np.ndarray, row: int, node: np.uint64) -> np.uint64:
    return node + node + np.uint64(block[tree.offset[node] + np.uint64(row)] > tree.threshold[node])


def _ranks_at(context: Any, builder: Any, signature: Any, values: Any, word: Any) -> Any:
    offset = builder.mul(word, word.type(64))
    return builder.load(vector_at(context, builder, signature.args[0], values[0], offset, _RANKS), align=1)


@intrinsic
def _extreme_ranks(typing: Any, ranks: Any, rows: Any, words: Any) -> Any:
    """The lowest and the highest of the `ranks` of a set of `rows`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lowest, highest = (cgutils.alloca_once_value(builder, _RANKS([start] * 64)) for start in (255, 0))
        with cgutils.for_range(builder, values[2]) as loop:
            bits = builder.load(vector_at(context, builder, signature.args[1], values[1], loop.index, _WORD), align=8)
            held = builder.sext(builder.bitcast(bits, ir.VectorType(ir.IntType(1), 64)), _RANKS)
            ranks = _ranks_at(context, builder, signature, values, loop.index)
            for slot, order, new in (
                (lowest, "<", builder.or_(ranks, builder.not_(held))),
                (highest, ">", builder.and_(ranks, held)),
            ):
                old = builder.load(slot)
                builder.store(builder.select(builder.icmp_unsigned(order, new, old), new, old), slot)
        results = []
        for slot, name in ((lowest, "umin"), (highest, "umax")):
            kind = ir.FunctionType(ir.IntType(8), [_RANKS])
            reduce = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.{name}.v64i8")
            results.append(builder.call(reduce, [builder.load(slot)]))
        return context.make_tuple(builder, signature.return_type, results)

    return types.UniTuple(types.uint8, 2)(ranks, rows, types.int64), generate


@intrinsic
def _below(typing: Any, ranks: Any, word: Any, limit: Any) -> Any:
    """One bit for each of a word's 64 rows whose rank is under `limit`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        ranks = _ranks_at(context, builder, signature, values, values[1])
        return builder.bitcast(builder.icmp_unsigned("<", ranks, broadcast(builder, values[2], 64)), ir.IntType(64))

    return types.uint64(ranks, types.int64, types.uint8), generate
