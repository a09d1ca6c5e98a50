"""From positions to masks, for size ranges and for samples of them."""

from math import comb

import numpy as np

from gpuens.engine.jit import ONE, jit, mix

_BINOMIALS = np.array([[comb(n, k) for k in range(65)] for n in range(65)], np.uint64)
_ROUNDS = 8


def masks_at(start: int, stop: int, width: int, sizes: tuple[int, int], seed: int | None) -> np.ndarray:
    """Return part of the list of all subsets of some sizes: by size and mask, or shuffled by `seed`."""
    ranks = np.arange(start, stop, dtype=np.uint64)
    if seed is not None:
        last = sum(comb(width, size) for size in range(sizes[0], sizes[1] + 1)) - 1
        keys = np.random.default_rng(seed).integers(2**64, size=_ROUNDS, dtype=np.uint64)
        _shuffle(ranks, np.uint64(last), np.uint64(max(1, (last.bit_length() + 1) // 2)), keys)
    _unrank(ranks, width, sizes[0], _BINOMIALS)
    return ranks


@jit
def _shuffle(ranks: np.ndarray, last: np.uint64, half: np.uint64, keys: np.ndarray) -> None:
    """Apply a permutation of 0 to `last` that needs no memory: a Feistel network, repeated until it lands inside."""
    lower = (ONE << half) - ONE
    for i, rank in enumerate(ranks):
        while True:
            left, right = rank >> half, rank & lower
            for key in keys:
                left, right = right, left ^ (mix(right + key) & lower)
            rank = (left << half) | right
            if rank <= last:
                break
        ranks[i] = rank


@jit
def _unrank(ranks: np.ndarray, width: int, smallest: int, binomials: np.ndarray) -> None:
    for i, rank in enumerate(ranks):
        size = smallest
        while rank >= binomials[width, size]:
            rank -= binomials[width, size]
            size += 1
        mask = np.uint64(0)
        for bit in range(width - 1, -1, -1):
            without = binomials[bit, size]
            taken = np.uint64(rank >= without)
            mask |= taken << np.uint64(bit)
            rank -= taken * without
            size -= int(taken > 0)
        ranks[i] = mask
