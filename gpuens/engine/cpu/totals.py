"""From counts to `Totals`.

A subset adds its count to a few cells, indexed by groups of its mask's bits. The sums per detector and per pair are
then marginals of those tables.
"""

import numpy as np

from gpuens.engine import summary
from gpuens.engine.problem import Problem
from gpuens.engine.summary import (
    COUNT,
    ERROR_FLOOR,
    HISTOGRAM_BINS,
    LOG_ERROR,
    MEMBERS_COUNT,
    MEMBERS_LOG_ERROR,
    REACHES_MEMBERS,
    REACHES_POOL,
    SUBSETS,
    TOP,
    Totals,
)
from gpuens.jit import ONE, inline, jit, lowest_bit, popcount


class Tally:
    """The totals of some procedures on some masks. What depends only on the masks is done once."""

    def __init__(self, problem: Problem, masks: np.ndarray, sizes: tuple[int, int], procedures: int) -> None:
        width, best = problem.width, (procedures, 1, TOP + problem.width + 1)
        self._problem, self._masks, self._sizes = problem, problem.given_masks(masks), sizes
        self._in_order, self._pool = masks, summary.pool_thresholds(problem)
        by_size = np.zeros((width + 1, summary.FIELDS))
        self._needed = _baselines(self._masks, problem.singles, problem.scale, problem.slack, by_size)
        self.totals = Totals(
            np.repeat(by_size[None], procedures, axis=0),
            np.zeros((procedures, 2, width + 1, width)),
            np.zeros((procedures, 2, width, width)),
            np.zeros((procedures, HISTOGRAM_BINS), np.int64),
            np.full(best, -1, np.int64),
            np.zeros(best, np.uint64),
        )
        detectors, pairs = self.totals.detectors[:, 1], self.totals.pairs[:, 1]
        _marginals(np.ones(len(masks), np.int64), masks, problem.order, *sizes, detectors[0], pairs[0])
        detectors[:], pairs[:] = detectors[0], pairs[0]

    def add(self, first: int, counts: np.ndarray) -> Totals:
        """Take the (procedures, masks) counts of the procedures from `first` on. Threads may add different ones."""
        problem = self._problem
        fixed = self._masks, self._in_order, problem.order, self._needed, self._pool, problem.scale, *self._sizes
        _add(first, counts, *fixed, self.totals)
        return self.totals


@jit
def _add(
    first: int,
    counts: np.ndarray,
    masks: np.ndarray,
    in_order: np.ndarray,
    order: np.ndarray,
    needed: np.ndarray,
    pool: np.ndarray,
    scale: int,
    least: int,
    most: int,
    totals: Totals,
) -> None:
    for at in range(first, first + len(counts)):
        best = totals.best_counts[at, 0], totals.best_masks[at, 0]
        _tally(
            counts[at - first], masks, needed, pool, scale, least, most, totals.by_size[at], totals.histogram[at], *best
        )
        _marginals(counts[at - first], in_order, order, least, most, totals.detectors[at, 0], totals.pairs[at, 0])


@jit
def _marginals(
    counts: np.ndarray,
    masks: np.ndarray,
    order: np.ndarray,
    least: int,
    most: int,
    detectors: np.ndarray,
    pairs: np.ndarray,
) -> None:
    """Sum the counts by detector and by pair. The masks are in the engine's order, in which they come in long runs."""
    width = len(order)
    bits = min(max(int(np.log2(len(counts)) + 1) // 2 - 1, 1), 7, width)
    groups = -(-width // bits)
    by_size = np.zeros((groups * bits + 1, groups, 1 << bits))
    by_pair = np.zeros((groups, groups, 1 << bits, 1 << bits))
    _scatter(counts, masks, bits, least, most, by_size, by_pair)
    by_detector, together = _gather(bits, least, most, by_size, by_pair)
    for a, given in enumerate(order):
        for size in range(width + 1):
            detectors[size, given] = by_detector[size, a]
        for b in range(a, width):
            pairs[min(given, order[b]), max(given, order[b])] = together[a, b]


@jit
def _gather(
    bits: int, least: int, most: int, by_size: np.ndarray, by_pair: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Add each cell to the detectors, and the pairs, that its index holds."""
    groups = len(by_pair)
    detectors, pairs = np.zeros((len(by_size), groups * bits)), np.zeros((groups * bits, groups * bits))
    with_cell = np.empty(groups * bits)
    for g in range(groups):
        for x in range(1, 1 << bits):
            with_cell[:] = 0
            for size in range(len(by_size)):
                if not by_size[size, g, x]:
                    continue
                for a in range(bits):
                    detectors[size, g * bits + a] += by_size[size, g, x] * (x >> a & 1)
                    with_cell[g * bits + a] += by_size[size, g, x] * (x >> a & 1) * (least <= size <= most)
            for h in range(g + 1, groups):
                for b in range(bits):
                    total = 0.0
                    for y in range(1 << (bits - 1)):
                        total += by_pair[g, h, x, (y >> b << 1 | 1) << b | y & ((1 << b) - 1)]
                    with_cell[h * bits + b] = total
            for a in range(bits):
                if x >> a & 1:
                    for b in range(len(with_cell)):
                        pairs[g * bits + a, b] += with_cell[b]
    return detectors, pairs


@jit
def _scatter(
    counts: np.ndarray, masks: np.ndarray, bits: int, least: int, most: int, by_size: np.ndarray, by_pair: np.ndarray
) -> None:
    """Masks in a row often differ only in their lowest group, so the others' cells are updated once per such run."""
    groups, step = len(by_pair), np.uint64(bits)
    one_group = (ONE << step) - ONE
    run_by_size, run_counted = np.zeros(bits + 1), 0.0
    for i, mask in enumerate(masks):
        count, size, lowest = float(counts[i]), popcount(mask), mask & one_group
        by_size[np.uint64(size), 0, lowest] += count
        run_by_size[np.uint64(popcount(lowest))] += count
        if least <= size <= most:
            run_counted += count
            for g in range(1, groups):
                by_pair[0, g, lowest, mask >> np.uint64(g * bits) & one_group] += count
        if i + 1 == len(masks) or masks[i + 1] >> step != mask >> step:
            for g in range(1, groups):
                members = mask >> np.uint64(g * bits) & one_group
                for more in range(bits + 1):
                    by_size[popcount(mask >> step) + more, g, members] += run_by_size[more]
                for h in range(g + 1, groups):
                    by_pair[g, h, members, mask >> np.uint64(h * bits) & one_group] += run_counted
            run_by_size[:], run_counted = 0, 0.0


@inline
def _add_log_error(by_size: np.ndarray, products: np.ndarray, size: int, field: int, value: float) -> None:
    """Logarithms are slow, so factors pile up in `products` until it nears underflow."""
    products[size, field] *= 1 - value + ERROR_FLOOR
    if products[size, field] < 1e-280:
        by_size[size, field] += np.log(products[size, field])
        products[size, field] = 1


@inline
def _flush(by_size: np.ndarray, products: np.ndarray) -> None:
    for size in range(len(by_size)):
        for field in range(by_size.shape[1]):
            if products[size, field] != 1:
                by_size[size, field] += np.log(products[size, field])


@jit
def _baselines(masks: np.ndarray, singles: np.ndarray, scale: int, slack: int, by_size: np.ndarray) -> np.ndarray:
    """Fill the fields that depend only on the masks; return the counts that reach each subset's three baselines."""
    needed, products = np.empty((len(masks), 3), np.int64), np.ones(by_size.shape)
    for i, mask in enumerate(masks):
        members_count = popcount(mask)
        size = np.uint64(members_count)
        worst, total, best = scale, 0, 0
        while mask:
            single = singles[np.uint64(lowest_bit(mask))]
            worst, total, best = min(worst, single), total + single, max(best, single)
            mask &= mask - ONE
        by_size[size, SUBSETS] += 1
        for j, (count, members) in enumerate(((worst, 1), (total, members_count), (best, 1))):
            needed[i, j] = (count + members - 1) // members - slack
            by_size[size, MEMBERS_COUNT + j] += count
            _add_log_error(by_size, products, size, MEMBERS_LOG_ERROR + j, count / (scale * members))
    _flush(by_size, products)
    return needed


@jit
def _tally(
    counts: np.ndarray,
    masks: np.ndarray,
    needed: np.ndarray,
    pool: np.ndarray,
    scale: int,
    least: int,
    most: int,
    by_size: np.ndarray,
    histogram: np.ndarray,
    best_counts: np.ndarray,
    best_masks: np.ndarray,
) -> None:
    """The first TOP places of the best rank the counted subsets; then comes one place per size."""
    products, reached = np.ones(by_size.shape), np.zeros((len(by_size), 4, 4), np.int64)
    for i, mask in enumerate(masks):
        count, size = counts[i], np.uint64(popcount(mask))
        by_size[size, COUNT] += count
        _add_log_error(by_size, products, size, LOG_ERROR, count / scale)
        of_members = np.int64(count >= needed[i, 0]) + (count >= needed[i, 1]) + (count >= needed[i, 2])
        of_pool = np.int64(count >= pool[0]) + (count >= pool[1]) + (count >= pool[2])
        reached[size, np.uint64(of_members), np.uint64(of_pool)] += 1
        place = TOP + popcount(mask)
        if _better(count, mask, best_counts[place], best_masks[place]):
            best_counts[place], best_masks[place] = count, mask
        if least <= np.int64(size) <= most:
            histogram[min(np.uint64(count * HISTOGRAM_BINS) // np.uint64(scale), np.uint64(HISTOGRAM_BINS - 1))] += 1
            place = TOP
            while place and _better(count, mask, best_counts[place - 1], best_masks[place - 1]):
                place -= 1
                if place < TOP - 1:
                    best_counts[place + 1], best_masks[place + 1] = best_counts[place], best_masks[place]
                best_counts[place], best_masks[place] = count, mask
    _flush(by_size, products)
    for s in range(len(by_size)):
        for a in range(4):
            for b in range(4):
                if not reached[s, a, b]:
                    continue
                for j in range(3):
                    by_size[s, REACHES_MEMBERS + j] += reached[s, a, b] * (a > j)
                    by_size[s, REACHES_POOL + j] += reached[s, a, b] * (b > j)


@inline
def _better(count: int, mask: np.uint64, other_count: int, other_mask: np.uint64) -> bool:
    if count != other_count:
        return count > other_count
    return popcount(mask) < popcount(other_mask) or (popcount(mask) == popcount(other_mask) and bool(mask < other_mask))
