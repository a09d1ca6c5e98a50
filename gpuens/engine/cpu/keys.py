"""Integer keys that sort as scores do, with the lowest bit left free for the row's label, and counts from sorted keys.

Narrow keys have 32 bits, so a few scores may share one. Wide keys have 64, and tell all scores of ordinary size apart.
A level is a run of keys that are equal but for the label. Its normal rows come first.
"""

from typing import Any

import numpy as np

from gpuens.jit import inline
from gpuens.vectors import bits, convert, least, load_register, splat, store, view, where

# Wide keys are for sizes from 2^−250 to 2^250: nine bits of exponent leave room for the label and a clear sign bit.
_SMALLEST = 2 * np.float64(2.0**-250).view(np.uint64)
_MOST_STEPS = 2 * np.float64(2.0**250).view(np.uint64) - _SMALLEST
_WIDE_ZERO = 1 << 62
_ROW_BITS = 16  # enough for a number of rows that are sorted
_WHOLE = 2.0**52  # adding it rounds a float to a whole number, which is then its low bits


@inline
def narrow_keys(scores: Any) -> Any:
    """Order as the scores do when they are rounded to float32."""
    return _flip_negatives(view(convert(scores, np.float32) + 0, np.int32)) & -2  # −0 + 0 is +0


@inline
def narrow_score(key: int) -> float:
    """Undo `narrow_keys`."""
    return np.float64(least(view(_flip_negatives(splat(np.int32(key), 1)), np.float32)))


@inline
def _flip_negatives(patterns: Any) -> Any:
    """Turn the bits of float32 numbers into integers of the same order, or back."""
    return where(patterns < 0, patterns ^ 0x7FFFFFFF, patterns)


@inline
def wide_keys(scores: Any) -> tuple[Any, Any]:
    """Return the keys, and which of the scores are too small or too large for one."""
    patterns = view(scores, np.uint64)
    sizes = patterns + patterns  # doubling drops the sign, and frees the lowest bit
    steps = where(sizes != 0, sizes - _SMALLEST, 0)
    zero = steps - steps + _WIDE_ZERO
    keys = where(scores < 0, zero - steps, zero + steps)
    return view(keys, np.int64), (steps - 1 >= _MOST_STEPS) & (sizes != 0)


@inline
def count_pairs(keys: np.ndarray, tied_lanes: np.ndarray, counts: np.ndarray) -> None:
    """Count each lane's sorted keys for AUC.

    `tied_lanes` gets, for each position and as bits, the lanes in which the count takes equal keys there for a tie;
    once for each level.
    """
    previous = load_register(keys, 0)
    normals = normals_below = pairs = previous - previous
    for position in range(len(tied_lanes)):
        key = load_register(keys, position)
        change, previous, is_normal = key ^ previous, key, key & 1 == 0
        normals_below = where(change & -2 == 0, normals_below, normals)
        pairs = where(is_normal, pairs, pairs + (normals + normals_below))
        normals = where(is_normal, normals + 1, normals)
        tied_lanes[position] = bits(change == 1)
    store(counts, 0, convert(pairs, np.int64))


def precision_factors(rows: int, unit: float) -> np.ndarray:
    """Return `unit` over the number of rows from each position on, as (rows, 2): a leading part, and the rest.

    Multiplying by both gives the very quotient that dividing would. The leading part has few enough bits for an exact
    product, and the other's error is far less than a quotient of such small numbers can be from a rounding boundary.
    """
    flagged = np.arange(rows, 0, -1)
    leading = ((unit / flagged).view(np.int64) & -1 << _ROW_BITS).view(np.float64)
    return np.column_stack([leading, (unit - leading * flagged) / flagged])


@inline
def count_precisions(
    keys: np.ndarray, anomalies: int, factors: np.ndarray, tied_lanes: np.ndarray, counts: np.ndarray
) -> None:
    """Do as `count_pairs` does, for average precision."""
    previous = load_register(keys, 0) ^ 2
    summed = convert(previous - previous, np.int64)
    found = precision = convert(summed + anomalies, np.float64)
    was_tied = summed != 0
    for position in range(len(tied_lanes)):
        key = load_register(keys, position)
        is_anomaly, same_level = key & 1 != 0, (key ^ previous) & -2 == 0
        from_here = found * factors[position, 0] + found * factors[position, 1]
        precision = where(same_level, precision, from_here + _WHOLE)
        summed = where(is_anomaly, summed + view(precision, np.int64), summed)
        tied = is_anomaly & same_level
        tied_lanes[position] = bits(tied ^ (tied & was_tied))
        previous, was_tied, found = key, tied, where(is_anomaly, found - 1, found)
    # Each term carried the bits of _WHOLE along. Their sum has wrapped around, and so does taking it away.
    store(counts, 0, summed - anomalies * np.float64(_WHOLE).view(np.int64))
