"""Sorting several subsets' keys at once, one subset per vector lane.

A sorting network does the same steps whatever the data, so it vectorises across subsets. The steps are generated
as LLVM code, so that a group of rows stays in registers.

A row of ``keys`` fills one register, with LANES int32 or half as many int64. The rows are rounded up to a power of two
of at least 16, and hold `PADDING` or `WIDE_PADDING` past the last one. Keys of 64 bits must be positive and, read as
float64, normal numbers: processors of 8 lanes have a minimum only for those.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from gpuens.jit import inline, intrinsic, lean
from gpuens.vectors import LANES, address, load, minimum, store

PADDING = np.iinfo(np.int32).max
WIDE_PADDING = int(np.finfo(np.float64).max.view(np.int64))

_CACHED_ROWS = 512  # are sorted as far as they can be before the next are touched


def _register(keys: Any) -> ir.VectorType:
    bits = keys.dtype.bitwidth
    return ir.VectorType(ir.DoubleType() if (bits, LANES) == (64, 8) else ir.IntType(bits), LANES * 32 // bits)


def _odd_even_sort(size: int) -> Iterator[tuple[int, int]]:
    """Batcher's network."""
    for run in (1 << bit for bit in range(size.bit_length() - 1)):
        for step in (run >> bit for bit in range(run.bit_length())):
            for i in range(step % run, size - step):
                if (i - step % run) // step % 2 == 0 and i // (2 * run) == (i + step) // (2 * run):
                    yield i, i + step


def _halving(size: int, *steps: int) -> list[tuple[int, int]]:
    return [(i, i + step) for step in steps for i in range(size) if not i & step]


@intrinsic
def transpose(typing: Any, keys: Any, tile: Any, row: Any) -> Any:
    """Write a square tile of keys, one subset's in each row, to the rows of `keys` from `row` on."""
    register = _register(keys)
    lanes = register.count

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def at(argument: int, row: Any) -> Any:
            offset = builder.mul(row, row.type(lanes))
            return address(context, builder, signature.args[argument], values[argument], offset, register)

        first, choice = values[2], ir.VectorType(ir.IntType(32), lanes)
        held = [builder.load(at(1, first.type(lane)), align=4) for lane in range(lanes)]
        for step in (lanes >> halvings for halvings in range(1, lanes.bit_length())):
            low = ir.Constant(choice, [lanes + i - step if i & step else i for i in range(lanes)])
            high = ir.Constant(choice, [lanes + i if i & step else i + step for i in range(lanes)])
            for i in (i for i in range(lanes) if not i & step):
                a, b = held[i], held[i + step]
                held[i], held[i + step] = builder.shuffle_vector(a, b, low), builder.shuffle_vector(a, b, high)
        for i, vector in enumerate(held):
            builder.store(vector, at(0, builder.add(first, first.type(i))), align=4)

    return types.void(keys, tile, types.int64), generate


def _network(size: int, exchanges: Sequence[tuple[int, int]]) -> Any:
    """Make step(keys, low, high, stride), which works on `size` rows, half from `low` and half from `high`."""

    def step(typing: Any, keys: Any, low: Any, high: Any, stride: Any) -> Any:
        register = _register(keys)

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
            array, low, high, stride = values
            rows = [
                builder.add(start, builder.mul(stride, low.type(i))) for start in (low, high) for i in range(size // 2)
            ]
            at = [
                address(context, builder, signature.args[0], array, builder.mul(r, low.type(register.count)), register)
                for r in rows
            ]
            held = [builder.load(place, align=4) for place in at]
            compare = builder.icmp_signed if isinstance(register.element, ir.IntType) else builder.fcmp_ordered
            for i, j in exchanges:
                a, b = held[i], held[j]
                less = compare("<", a, b)
                held[i], held[j] = builder.select(less, a, b), builder.select(less, b, a)
            for vector, place in zip(held, at, strict=True):
                builder.store(vector, place, align=4)

        return types.void(keys, types.int64, types.int64, types.int64), generate

    return intrinsic(step)


_sort_16 = _network(16, list(_odd_even_sort(16)))
_merge_8 = _network(8, [*((i, 7 - i) for i in range(4)), *_halving(8, 2, 1)])
_clean_4, _clean_8, _clean_16 = (
    _network(size, _halving(size, *(s for s in (8, 4, 2, 1) if s < size))) for size in (4, 8, 16)
)


@lean
def sort_lanes(keys: np.ndarray, rows: int) -> None:
    """Sort each lane of the first `rows`: a bitonic sort."""
    for first in range(0, rows, _CACHED_ROWS):
        stop, size = min(first + _CACHED_ROWS, rows), 32
        for row in range(first, stop, 16):
            _sort_16(keys, row, row + 8, 1)
        # Runs longer than a block are merged once their last block has come this far.
        while size < 2 * rows and (size <= _CACHED_ROWS or stop == rows or not stop & size - 1):
            for start in range(first & -size, stop - size // 2, size):
                _merge(keys, start, size, min(start + size, stop))
            size *= 2


@inline
def _merge(keys: np.ndarray, start: int, size: int, stop: int) -> None:
    """Merge the sorted halves of `size` rows, which are padding from `stop` on."""
    eighth = size // 8
    for i in range(eighth):
        _merge_8(keys, start + i, start + size // 2 + eighth - 1 - i, eighth)
    first, step = start, max(eighth, _CACHED_ROWS)
    while first < stop:
        _clean(keys, first, eighth, min(first + step, stop))
        first += step


@inline
def _clean(keys: np.ndarray, start: int, part: int, stop: int) -> None:
    """Sort each part, given that it rises and falls only once."""
    while part > 16:
        stride, first = part // 8, start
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


@inline
def keep_least_128(kept: np.ndarray, more: np.ndarray) -> None:
    """Given two sorted lists of 128 keys per lane, leave the least 128 of both in the first, sorted."""
    for row in range(128):
        store(kept[row], 0, minimum(load(kept[row], 0, LANES), load(more[127 - row], 0, LANES)))
    for row in range(16):
        _clean_8(kept, row, row + 64, 16)
    for row in range(0, 128, 16):
        _clean_16(kept, row, row + 8, 1)
