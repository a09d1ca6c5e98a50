"""Sorting eight subsets' keys at once, one subset per vector lane.

A sorting network does the same steps whatever the data, so it vectorises across subsets. Numba cannot express vector
registers, so the steps are generated as LLVM vector code, which LLVM lowers for any processor.

A key is a score rounded to float32, as an order-preserving int32, with the row's label in its lowest bit.
``keys`` is (rows rounded up to a power of two of at least 16, LANES), and holds `PADDING` past the last row.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from gpuens.jit import inline, intrinsic, vector_at

LANES = 8
PADDING = np.iinfo(np.int32).max

_INTS = ir.VectorType(ir.IntType(32), LANES)


def _odd_even_sort(size: int) -> Iterator[tuple[int, int]]:
    """Batcher's network."""
    for run in (1 << bit for bit in range(size.bit_length() - 1)):
        for step in (run >> bit for bit in range(run.bit_length())):
            for i in range(step % run, size - step):
                if (i - step % run) // step % 2 == 0 and i // (2 * run) == (i + step) // (2 * run):
                    yield i, i + step


def _halving(size: int, *steps: int) -> list[tuple[int, int]]:
    return [(i, i + step) for step in steps for i in range(size) if not i & step]


def _all(value: int) -> ir.Constant:
    return ir.Constant(_INTS, [value] * LANES)


def _key(builder: Any, scores: Any, floats: ir.Type, constant: Any) -> Any:
    rounded = builder.fadd(builder.fptrunc(scores, floats), ir.Constant(floats, None))  # −0 + 0 is +0
    bits = builder.bitcast(rounded, constant(0).type)
    ordered = builder.xor(bits, builder.lshr(builder.ashr(bits, constant(31)), constant(1)))
    return builder.and_(ordered, constant(-2))


@intrinsic
def key_of(typing: Any, score: Any) -> Any:
    """The key of one score, with label 0."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _key(builder, values[0], ir.FloatType(), ir.IntType(32))

    return types.int32(types.float64), generate


@intrinsic
def _load_tile(typing: Any, keys: Any, scores: Any, labels: Any, stride: Any, row: Any) -> Any:
    """Turn eight rows of eight subsets' scores into keys, transposed."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def at(argument: int, offset: Any, vector: ir.Type = _INTS) -> Any:
            return vector_at(context, builder, signature.args[argument], values[argument], offset, vector)

        stride, row = values[3:]
        label, tile = builder.load(at(2, row), align=4), []
        for lane in range(LANES):
            start = builder.add(builder.mul(stride, row.type(lane)), row)
            doubles = builder.load(at(1, start, ir.VectorType(ir.DoubleType(), LANES)), align=8)
            tile.append(builder.or_(_key(builder, doubles, ir.VectorType(ir.FloatType(), LANES), _all), label))
        for step in (4, 2, 1):
            low = ir.Constant(_INTS, [LANES + i - step if i & step else i for i in range(LANES)])
            high = ir.Constant(_INTS, [LANES + i if i & step else i + step for i in range(LANES)])
            for i in (i for i in range(LANES) if not i & step):
                a, b = tile[i], tile[i + step]
                tile[i], tile[i + step] = builder.shuffle_vector(a, b, low), builder.shuffle_vector(a, b, high)
        for i, vector in enumerate(tile):
            builder.store(vector, at(0, builder.mul(builder.add(row, row.type(i)), row.type(LANES))), align=4)

    return types.void(keys, scores, labels, types.int64, types.int64), generate


def _network(size: int, exchanges: Sequence[tuple[int, int]]) -> Any:
    """Make step(keys, low, high, stride), which works on `size` rows, half from `low` and half from `high`."""

    def step(typing: Any, keys: Any, low: Any, high: Any, stride: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
            array, low, high, stride = values
            rows = [
                builder.add(start, builder.mul(stride, low.type(i))) for start in (low, high) for i in range(size // 2)
            ]
            at = [
                vector_at(context, builder, signature.args[0], array, builder.mul(r, low.type(LANES)), _INTS)
                for r in rows
            ]
            held = [builder.load(address, align=4) for address in at]
            for i, j in exchanges:
                a, b = held[i], held[j]
                less = builder.icmp_signed("<", a, b)
                held[i], held[j] = builder.select(less, a, b), builder.select(less, b, a)
            for vector, address in zip(held, at, strict=True):
                builder.store(vector, address, align=4)

        return types.void(keys, types.int64, types.int64, types.int64), generate

    return intrinsic(step)


_sort_16 = _network(16, list(_odd_even_sort(16)))
_merge_8 = _network(8, [*((i, 7 - i) for i in range(4)), *_halving(8, 2, 1)])
_clean_4, _clean_8, _clean_16 = (
    _network(size, _halving(size, *(s for s in (8, 4, 2, 1) if s < size))) for size in (4, 8, 16)
)


@inline
def sort_lanes(keys: np.ndarray, scores: np.ndarray, labels: np.ndarray) -> None:
    """Fill `keys` from `scores` (LANES, rows), with at least eight rows, and sort each lane: a bitonic sort."""
    rows = len(labels)
    for row in range(0, rows, 8):
        _load_tile(keys, scores, labels, rows, min(row, rows - 8))
    for row in range(0, rows, 16):
        _sort_16(keys, row, row + 8, 1)
    size = 32
    while size < 2 * rows:
        for start in range(0, rows - size // 2, size):
            part, stop = size // 8, min(start + size, rows)
            for i in range(part):
                _merge_8(keys, start + i, start + size // 2 + part - 1 - i, part)
            while part > 16:
                stride = part // 8
                first = start
                while first + stride < stop:
                    for row in range(first, first + stride):
                        _clean_8(keys, row, row + 4 * stride, stride)
                    first += part
                part = stride
            row = start
            while row < stop:
                if part == 16:
                    _clean_16(keys, row, row + 8, 1)
                elif part == 8:
                    _clean_8(keys, row, row + 4, 1)
                else:
                    _clean_4(keys, row, row + 2, 1)
                row += part
        size *= 2


@intrinsic
def scan_lanes(typing: Any, keys: Any, rows: Any, found: Any) -> Any:
    """Write per lane, into `found` (3, LANES): the sum of the anomalies' sorted positions, and the first and last
    position where an anomaly follows a normal of the same key (`PADDING` and 0 if there is none)."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def at(argument: int, row: Any) -> Any:
            offset = builder.mul(row, row.type(LANES))
            return vector_at(context, builder, signature.args[argument], values[argument], offset, _INTS)

        rows = values[1]
        start = (_all(0), _all(PADDING), _all(0), _all(0), builder.load(at(0, rows.type(0)), align=4))
        state = [cgutils.alloca_once_value(builder, value) for value in start]
        with cgutils.for_range(builder, rows) as loop:
            total, first, last, position, previous = (builder.load(slot) for slot in state)
            key = builder.load(at(0, loop.index), align=4)
            shared = builder.icmp_signed("==", builder.xor(key, previous), _all(1))
            candidate = builder.select(shared, position, _all(PADDING))
            updated = (
                builder.add(total, builder.and_(position, builder.neg(builder.and_(key, _all(1))))),
                builder.select(builder.icmp_signed("<", candidate, first), candidate, first),
                builder.select(shared, position, last),
                builder.add(position, _all(1)),
                key,
            )
            for value, slot in zip(updated, state, strict=True):
                builder.store(value, slot)
        for i in range(3):
            builder.store(builder.load(state[i]), at(2, rows.type(i)), align=4)

    return types.void(keys, types.int64, found), generate
