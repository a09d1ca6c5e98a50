"""The Numba settings of all compiled loops, and the machine instructions that Numba does not expose.

There is no fast-math: every operation rounds as written, which is what makes the backends agree to the last bit.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numpy.typing import DTypeLike

from gpuens.jit_cache import keep_on_disk

ONE = np.uint64(1)
intrinsic: Any = extending.intrinsic  # its own annotation counts the typing context as an argument

_njit: Any = partial(numba.njit, error_model="numpy")


def jit(function: Callable[..., Any], **options: bool) -> Any:
    """Compile without the GIL, and keep the machine code on disk."""
    return keep_on_disk(_njit(function, nogil=True, **options))


def lean(function: Callable[..., Any]) -> Any:
    """`jit` for a function that allocates nothing: its views of arrays cost no reference counting."""
    return jit(function, _nrt=False)


def inline(function: Callable[..., Any]) -> Any:
    """Compile a helper that allocates nothing into its callers."""
    return _njit(function, forceinline=True, no_cpython_wrapper=True, _nrt=False)


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An empty array that starts on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.empty(size + 64, np.uint8)
    return room[-room.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a × b + c, rounded once."""
    signature = types.float64(types.float64, types.float64, types.float64)
    return signature, lambda context, builder, _, values: builder.fma(*values)


@intrinsic
def popcount(typing: Any, bits: Any) -> Any:
    return types.int64(types.uint64), lambda context, builder, _, values: builder.ctpop(values[0])


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    """The position of the lowest set bit; 64 if there is none."""
    return types.int64(types.uint64), lambda context, builder, _, values: builder.cttz(values[0], ir.IntType(1)(0))


@inline
def list_members(mask: np.uint64, members: np.ndarray) -> int:
    """Write the positions of the set bits, rising, and return their number."""
    size = popcount(mask)
    for i in range(size):
        members[i] = lowest_bit(mask)
        mask &= mask - ONE
    return size


@inline
def mix(state: np.uint64) -> np.uint64:
    """A 64-bit hash: the SplitMix64 finaliser."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))
