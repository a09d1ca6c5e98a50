"""From positions to masks, for size ranges and for samples of them."""

from math import comb

import numpy as np

from gpuens.jit import ONE, jit, mix

_BINOMIALS = np.array([[comb(n, k) for k in range(65)] for n in range(65)], np.uint64)
_ROUNDS = 8
_BLOCK = 512  # each step runs over a block of ranks, so that it need not wait for the one before


def masks_at(start: int, stop: int, width: int, sizes: tuple[int, int], seed: int | None) -> np.ndarray:
    """Return part of the list of all subsets of some sizes: by size and mask, or shuffled by `seed`."""
    ranks = np.arange(start, stop, dtype=np.uint64)
    firsts = [sum(comb(width, size) for size in range(sizes[0], end)) for end in range(sizes[0], sizes[1] + 2)]
    if seed is not None:
        last = firsts[-1] - 1
        keys = np.random.default_rng(seed).integers(2**64, size=_ROUNDS, dtype=np.uint64)
        _shuffle(ranks, max(last.bit_length(), 2), keys)
        outside = np.flatnonzero(ranks > last)
        while len(outside):  # following the permutation until it lands inside again permutes the inside
            moved = ranks[outside]
            _shuffle(moved, max(last.bit_length(), 2), keys)
            ranks[outside] = moved
            outside = outside[moved > last]
    return _unrank(ranks, width, sizes[0], np.array(firsts[:-1], np.uint64), _BINOMIALS)


@jit
def _shuffle(ranks: np.ndarray, bits: int, keys: np.ndarray) -> None:
    """Apply a permutation of the numbers of `bits` bits that needs no memory: a Feistel network."""
    for start in range(0, len(ranks), _BLOCK):
        block, low = ranks[start : start + _BLOCK], np.uint64(bits // 2)
        for key in keys:
            high = np.uint64(bits) - low
            for i in range(len(block)):
                kept = block[i] & ((ONE << low) - ONE)
                block[i] = kept << high | ((block[i] >> low) ^ mix(kept + key)) & ((ONE << high) - ONE)
            low = high


@jit
def _unrank(ranks: np.ndarray, width: int, smallest: int, firsts: np.ndarray, binomials: np.ndarray) -> np.ndarray:
    """`firsts` holds the first rank of each size. The ranks are used up."""
    masks, sizes = np.zeros(len(ranks), np.uint64), np.empty(_BLOCK, np.uint64)
    for start in range(0, len(ranks), _BLOCK):
        block, made = ranks[start : start + _BLOCK], masks[start : start + _BLOCK]
        sizes[:] = 0
        for first in firsts[1:]:
            for i in range(len(block)):
                sizes[i] += np.uint64(block[i] >= first)
        for i in range(len(block)):
            block[i] -= firsts[sizes[i]]
            sizes[i] += np.uint64(smallest)
        for bit in range(width - 1, -1, -1):
            without = binomials[bit]
            for i in range(len(block)):
                rest = block[i] - without[sizes[i]]
                skipped = rest >> np.uint64(63)  # from the sign: a comparison would become an unpredictable branch
                block[i] = rest + (without[sizes[i]] & ~(skipped - ONE))
                made[i] += made[i] + ONE - skipped
                sizes[i] -= ONE - skipped
    return masks
