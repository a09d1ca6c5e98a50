"""The distances of some ranks from a test row to the reference rows, in float32, for `LANES` subsets at once.

Each subset has a vector lane. A row's squared differences are computed in float64, rounded, and kept for all the
subsets. The 128 least distances so far are a sorted list per lane, and a sorting network merges others into it.

The reference rows are in the order of a k-d tree, so that a block of 16, and a group of 64 blocks, fills a small box.
Boxes are visited from the nearest on, and skipped when no lane can gain from them.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuens.engine.cpu.network import PADDING, keep_least_128, sort_lanes
from gpuens.jit import ONE, aligned, inline, jit, lean, list_members
from gpuens.procedures.kd_order import kd_order
from gpuens.vectors import LANES, bits, convert, fused, load, maximum, minimum, splat, store, view

BLOCK = 16
BLOCKS_PER_GROUP = 64
SATURATED = 2.0**120  # no term is larger, so that no sum overflows

_KEPT = 128


class Reference(NamedTuple):
    """Reference z-scores in blocks, padded with infinity. A box is its (lowest, highest) corner."""

    blocks: np.ndarray  # (blocks, detectors, BLOCK)
    boxes: np.ndarray  # (2, blocks / BLOCK, detectors, BLOCK): the blocks' boxes, laid out as rows are
    centres: np.ndarray  # (blocks, detectors)
    group_boxes: np.ndarray  # (groups, 2, detectors)
    group_centres: np.ndarray

    @classmethod
    def of(cls, zscores: np.ndarray) -> "Reference":
        """Arrange (detectors, rows)."""
        rows = zscores.T[kd_order(np.ascontiguousarray(zscores.T), BLOCK)]

        def boxes(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            starts = np.arange(0, len(rows), size)
            centres = np.add.reduceat(rows, starts) / np.diff(starts, append=len(rows))[:, None]
            return np.minimum.reduceat(rows, starts), np.maximum.reduceat(rows, starts), centres

        (*corners, centres), (*group_corners, group_centres) = boxes(BLOCK), boxes(BLOCK * BLOCKS_PER_GROUP)
        block_boxes = np.array([_in_blocks(corner) for corner in corners])
        return cls(_in_blocks(rows), block_boxes, centres, np.stack(group_corners, axis=1), group_centres)


def _in_blocks(rows: np.ndarray) -> np.ndarray:
    padded = np.full((len(rows) + -len(rows) % BLOCK, rows.shape[1]), np.inf)
    padded[: len(rows)] = rows
    return padded.reshape(-1, BLOCK, rows.shape[1]).transpose(0, 2, 1).copy()


class _Packets(NamedTuple):
    """Masks, `LANES` to a packet. Detectors that all of a packet's masks hold are summed once for it."""

    counts: np.ndarray  # (packets, 2): of the shared detectors, and of the others
    detectors: np.ndarray  # (packets, 2, detectors)
    weights: np.ndarray  # (packets, detectors, LANES): for each of the others in turn, 1 in the lanes that hold it
    use: np.ndarray  # how many masks hold each detector


class _Row(NamedTuple):
    """What is known about the present test row. A group's and a block's parts are made when they are first needed."""

    terms: np.ndarray  # squared differences, laid out as `Reference.blocks`
    box_terms: np.ndarray  # the least that a row in each block's box can have
    group_terms: np.ndarray  # the same for the groups
    group_order: np.ndarray
    block_order: np.ndarray  # within each group
    made_for: np.ndarray  # for each block, and then each group, the row that its parts belong to


class _Lists(NamedTuple):
    """Distances' bits, (places, LANES)."""

    kept: np.ndarray
    waiting: np.ndarray
    to_groups: np.ndarray
    to_blocks: np.ndarray
    shared: np.ndarray  # working space


def approximate(values: np.ndarray, reference: Reference, ranks: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """Return float32 (ranks, masks, rows) for test rows given as (rows, detectors). No rank is over 128."""
    # Consecutive masks have most in common when a packet starts at a multiple of LANES.
    lead = int(masks[0]) % LANES if int(masks[-1]) - int(masks[0]) == len(masks) - 1 > LANES else 0
    padded = np.pad(masks, (lead, -(lead + len(masks)) % LANES), "edge")
    blocks, groups = len(reference.blocks), len(reference.group_boxes)
    group_corners = np.array([_in_blocks(corner) for corner in reference.group_boxes.swapaxes(0, 1)])
    row = _Row(
        np.empty_like(reference.blocks, np.float32),
        np.empty_like(reference.boxes[0], np.float32),
        np.empty_like(group_corners[0], np.float32),
        np.empty(groups, np.int64),
        np.arange(blocks) % BLOCKS_PER_GROUP,
        np.full(blocks + groups, -1),
    )
    places = (_KEPT, _KEPT + BLOCK, groups + BLOCK, BLOCKS_PER_GROUP, BLOCK)
    lists = _Lists(*(aligned((count, LANES), np.int32) for count in places))
    out = np.empty((len(ranks), len(padded), len(values)), np.float32)
    _score(values, reference, group_corners, ranks, _Packets(*_packets(padded, values.shape[1])), row, lists, out)
    return np.ascontiguousarray(out[:, lead : lead + len(masks)])


@jit
def _packets(masks: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    count = len(masks) // LANES
    counts, detectors = np.empty((count, 2), np.int64), np.empty((count, 2, width), np.int64)
    weights, use = np.zeros((count, width, LANES), np.float32), np.zeros(width)
    for packet in range(count):
        own = masks[packet * LANES : (packet + 1) * LANES]
        in_all = in_any = own[0]
        for mask in own:
            in_all, in_any = in_all & mask, in_any | mask
            for detector in range(width):
                use[detector] += mask >> np.uint64(detector) & ONE
        counts[packet, 0] = list_members(in_all, detectors[packet, 0])
        counts[packet, 1] = list_members(in_any ^ in_all, detectors[packet, 1])
        for i in range(counts[packet, 1]):
            for lane, mask in enumerate(own):
                weights[packet, i, lane] = mask >> np.uint64(detectors[packet, 1, i]) & ONE
    return counts, detectors, weights, use


@jit
def _score(
    values: np.ndarray,
    reference: Reference,
    group_corners: np.ndarray,
    ranks: np.ndarray,
    packets: _Packets,
    row: _Row,
    lists: _Lists,
    out: np.ndarray,
) -> None:
    nearness, last_rank = np.empty(max(len(row.group_order), BLOCKS_PER_GROUP)), ranks.max()
    for number in kd_order(values, BLOCK):  # rows that follow each other then read the same blocks
        x = values[number]
        for part in range(len(row.group_terms)):
            _box_terms(x, group_corners[0, part], group_corners[1, part], row.group_terms[part])
        _nearest_first(x, reference.group_centres, packets.use, nearness, row.group_order)
        for packet in range(len(packets.counts)):
            _select(x, number, reference, last_rank, packets, packet, row, lists, nearness)
            for at, rank in enumerate(ranks):
                for lane in range(LANES):
                    out[at, packet * LANES + lane, number] = np.int32(lists.kept[rank - 1, lane]).view(np.float32)


@inline
def _select(
    x: np.ndarray,
    number: int,
    reference: Reference,
    last_rank: int,
    packets: _Packets,
    packet: int,
    row: _Row,
    lists: _Lists,
    nearness: np.ndarray,
) -> None:
    """Leave a packet's least distances in `lists.kept`, sorted, and right up to `last_rank`."""
    blocks, waiting, has_kept = len(reference.blocks), 0, False
    bound = splat(np.int32(PADDING), LANES)
    if len(row.group_order) > 1:
        for part in range(len(row.group_terms)):
            _distances(row.group_terms[part], packets, packet, lists, lists.to_groups[part * BLOCK :])
    for group in row.group_order:
        if has_kept and not bits(load(lists.to_groups[group], 0, LANES) < bound):
            continue
        first, stop = group * BLOCKS_PER_GROUP, min((group + 1) * BLOCKS_PER_GROUP, blocks)
        is_new, row.made_for[blocks + group] = row.made_for[blocks + group] != number, number
        if is_new and not has_kept:  # once there is a bound, the order of a group's blocks hardly matters
            _nearest_first(x, reference.centres[first:stop], packets.use, nearness, row.block_order[first:stop])
        for start in range(first, stop if blocks > _KEPT // BLOCK else first, BLOCK):
            terms = row.box_terms[start // BLOCK]
            if is_new:
                _box_terms(x, reference.boxes[0, start // BLOCK], reference.boxes[1, start // BLOCK], terms)
            _distances(terms, packets, packet, lists, lists.to_blocks[start - first :])
        for inside in row.block_order[first:stop]:
            if has_kept and not bits(load(lists.to_blocks[inside], 0, LANES) < bound):
                continue
            block = first + inside
            if row.made_for[block] != number:
                row.made_for[block] = number
                _box_terms(x, reference.blocks[block], reference.blocks[block], row.terms[block])
            fresh = lists.waiting if has_kept else lists.kept
            waiting = _append_nearer(row.terms[block], packets, packet, lists, bound, fresh, waiting)
            if waiting > _KEPT - BLOCK:
                _merge(lists, waiting, has_kept)
                bound, waiting, has_kept = load(lists.kept[last_rank - 1], 0, LANES), 0, True
    if waiting:
        _merge(lists, waiting, has_kept)


@inline
def _merge(lists: _Lists, waiting: int, has_kept: bool) -> None:
    fresh = lists.waiting if has_kept else lists.kept
    for place in range(waiting, _KEPT):
        store(fresh[place], 0, splat(np.int32(PADDING), LANES))
    sort_lanes(fresh, waiting)
    if has_kept:
        keep_least_128(lists.kept, fresh)


@lean
def _box_terms(x: np.ndarray, low: np.ndarray, high: np.ndarray, out: np.ndarray) -> None:
    """Fill (detectors, BLOCK) with the squared distances from `x` to some intervals. A row is its own interval."""
    for detector in range(len(x)):
        value = splat(x[detector], BLOCK)
        gap = maximum(maximum(load(low[detector], 0, BLOCK) - value, value - load(high[detector], 0, BLOCK)), 0)
        store(out[detector], 0, convert(minimum(gap * gap, SATURATED), np.float32))


@lean
def _nearest_first(
    x: np.ndarray, centres: np.ndarray, use: np.ndarray, nearness: np.ndarray, order: np.ndarray
) -> None:
    for i, centre in enumerate(centres):
        distance = 0.0
        for detector in range(len(x)):
            distance += use[detector] * (x[detector] - centre[detector]) ** 2
        at = i
        while at and nearness[at - 1] > distance:
            nearness[at], order[at], at = nearness[at - 1], order[at - 1], at - 1
        nearness[at], order[at] = distance, i


@inline
def _distances(terms: np.ndarray, packets: _Packets, packet: int, lists: _Lists, out: np.ndarray) -> None:
    """Sum (detectors, BLOCK) terms for each of a packet's masks, into the first BLOCK places of `out`."""
    _sum_shared(terms, packets, packet, lists)
    for j in range(0, BLOCK, 8):
        for i, sums in enumerate(_eight_sums(terms, packets, packet, lists, j)):
            store(out, (j + i) * LANES, sums)


@inline
def _append_nearer(
    terms: np.ndarray, packets: _Packets, packet: int, lists: _Lists, bound: Any, out: np.ndarray, count: int
) -> int:
    """As `_distances`, but append to the `count` places of `out` only the rows that are under some lane's bound."""
    _sum_shared(terms, packets, packet, lists)
    for j in range(0, BLOCK, 8):
        for sums in _eight_sums(terms, packets, packet, lists, j):
            store(out, count * LANES, sums)
            count += bits(view(sums, np.int32) < bound) != 0
    return count


@inline
def _sum_shared(terms: np.ndarray, packets: _Packets, packet: int, lists: _Lists) -> None:
    detectors, shared = packets.detectors[packet, 0], splat(np.float32(0), BLOCK)
    for i in range(packets.counts[packet, 0]):
        shared += load(terms, detectors[i] * BLOCK, BLOCK)
    store(lists.shared, 0, shared)


@inline
def _eight_sums(terms: np.ndarray, packets: _Packets, packet: int, lists: _Lists, j: int) -> tuple:
    """Return the sums of eight of a block's rows, from the j-th on."""
    detectors, weights = packets.detectors[packet, 1], packets.weights[packet]
    a, b, c, d = _start(lists, j), _start(lists, j + 1), _start(lists, j + 2), _start(lists, j + 3)
    e, f, g, h = _start(lists, j + 4), _start(lists, j + 5), _start(lists, j + 6), _start(lists, j + 7)
    for i in range(packets.counts[packet, 1]):
        held, term = load(weights, i * LANES, LANES), terms[np.uint64(detectors[i])]
        a, b = fused(held, term[j], a), fused(held, term[j + 1], b)
        c, d = fused(held, term[j + 2], c), fused(held, term[j + 3], d)
        e, f = fused(held, term[j + 4], e), fused(held, term[j + 5], f)
        g, h = fused(held, term[j + 6], g), fused(held, term[j + 7], h)
    return a, b, c, d, e, f, g, h


@inline
def _start(lists: _Lists, j: int) -> Any:
    return view(splat(lists.shared[j // LANES, j % LANES], LANES), np.float32)
