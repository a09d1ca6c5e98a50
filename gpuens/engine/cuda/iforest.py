"""Launches kernels/iforest.cu."""

from itertools import compress
from typing import NamedTuple

import numpy as np

from gpuens.engine.cuda.counting import count_stored
from gpuens.engine.cuda.device import SHARED_BYTES, Array
from gpuens.engine.cuda.resident import Job
from gpuens.engine.cuda.source import Kernel
from gpuens.procedures.forest import TREES, Forest, single_precision

_TOGETHER = 4  # as in the kernel
_MOST_RANKS = 65_535
_MOST_FREE_BITS = 10
_ROOMY_MASKS = 64  # a group has room for this many trees that share nothing
_GROWING_THREADS, _PICKING_THREADS = 256, 128
_TILE_BYTES = 31 << 10


class _Tested(NamedTuple):
    """Up to `_MOST_RANKS` of the test rows, on the card."""

    first_row: int
    ascending: Array
    ranks: Array


class _Groups(NamedTuple):
    """How masks share their trees: in cubes of 2**free, of which `cubes` have room for `capacity` nodes per tree."""

    free: int
    cubes: int
    capacity: int


def run(job: Job, free: int = _MOST_FREE_BITS) -> None:
    """Where cubes share too little to fit their room, that part is done again in smaller cubes, which always fit."""
    device, rows, forest = job.device, job.problem.rows, job.problem.statistics.forest
    own_bytes, node_bytes = TREES * (8 * forest.rows + 4) + 8 * rows, 4 * (_open_words(forest) + 4)
    roomy_bytes = TREES * forest.rows * node_bytes
    fitting = min(max(1, job.memory // (own_bytes + roomy_bytes)), len(job.masks))
    free = 0 if job.first_mask is None else min(free, fitting.bit_length() - 1)
    together = max(1 << free, min(_ROOMY_MASKS, fitting))
    roomy = min(_ROOMY_MASKS, together)
    groups = _Groups(free, together >> free, roomy * forest.rows)

    parts = list(job.batches(own_bytes + roomy_bytes * roomy // together, 1 << free))
    overflowed, tested = device.zeros(len(parts), np.int32), _tested(job)
    for number, part in enumerate(parts):
        masks = job.masks[part]
        lead = ((job.first_mask or 0) + part.start) % (1 << free)
        scores = device.empty((len(masks), rows), np.float64)
        for some in tested:
            grown = _grow(job, some, masks, lead, groups, overflowed[number : number + 1])
            _walk(job, some, *_pick(job, grown, masks, lead, groups), scores)
            del grown
        count_stored(job, scores, part)
        del scores
    if together > roomy:
        for part in compress(parts, device.download(overflowed)):
            run(job.only(part), max(free - 2, 0))


def _open_words(forest: Forest) -> int:
    """Return the size of the kernel's `Open`."""
    return max(2, (1 << forest.depth) // 32) + 2


def _tested(job: Job) -> list[_Tested]:
    problem, array = job.problem, job.resident.array

    def some(first: int) -> _Tested:
        def values() -> np.ndarray:
            return single_precision(
                problem.statistics.normaliser("zscore")(problem.columns[:, first:][:, :_MOST_RANKS])
            )

        def ranks() -> np.ndarray:
            return np.array([np.sort(column).searchsorted(column) + 1 for column in values()], np.uint32)

        return _Tested(first, array(f"ascending {first}", lambda: np.sort(values())), array(f"ranks {first}", ranks))

    return [some(first) for first in range(0, problem.rows, _MOST_RANKS)]


def _kernel(job: Job, name: str) -> Kernel:
    forest = job.problem.statistics.forest
    return Kernel("iforest.cu", name).given(DEPTH=forest.depth, SPILLS=_column_bytes(job) >= SHARED_BYTES)


def _column_bytes(job: Job) -> int:
    columns = job.resident.array("forest", lambda: _columns(job.problem.statistics.forest))
    return columns.nbytes // len(columns)


def _grow(job: Job, tested: _Tested, masks: Array, lead: int, groups: _Groups, overflowed: Array) -> Array:
    device, array, forest = job.device, job.resident.array, job.problem.statistics.forest
    columns, count = array("forest", lambda: _columns(forest)), -(-(lead + len(masks)) // (groups.cubes << groups.free))
    opened = device.empty((count, TREES, groups.capacity, _open_words(forest)), np.uint32)
    grown = device.empty((count, TREES, groups.capacity, 4), np.uint32)
    device.launch(
        _kernel(job, "grow_trees"),
        (count, TREES),
        _GROWING_THREADS if forest.depth > 6 else _GROWING_THREADS // 4,
        _column_bytes(job) if _column_bytes(job) < SHARED_BYTES else 0,
        *(columns, len(columns), job.problem.width, forest.rows),
        *(array("draws", lambda: forest.draws), array("paths", lambda: forest.paths)),
        *(tested.ascending, tested.ascending.shape[1], masks, len(masks), lead, *groups, opened, grown, overflowed),
    )
    return grown


def _pick(job: Job, grown: Array, masks: Array, lead: int, groups: _Groups) -> tuple[Array, Array]:
    subsets, sampled = len(masks), job.problem.statistics.forest.rows
    pairs = job.device.empty((subsets + -subsets % _TOGETHER, TREES, sampled, 2), np.uint32)
    sizes = job.device.empty((subsets, TREES), np.int32)
    shape = (-(-subsets // _PICKING_THREADS), TREES), _PICKING_THREADS, 0
    job.device.launch(_kernel(job, "pick_trees"), *shape, grown, sampled, masks, subsets, lead, *groups, pairs, sizes)
    return pairs, sizes


def _walk(job: Job, tested: _Tested, pairs: Array, sizes: Array, scores: Array) -> None:
    (width, rows), forest = tested.ranks.shape, job.problem.statistics.forest
    tiles = -(-rows // min(512, _TILE_BYTES // (4 * width) // 32 * 32))
    tile = -(-rows // (32 * tiles)) * 32
    rank_bytes, tree_bytes = 4 * width * tile, 4 * _TOGETHER * ((2 << forest.depth) + 8)
    # Stage as many trees as give each thread about two pairs to copy; more would only cost shared memory.
    usual_pairs = forest.rows // 4 + 6
    staged = min(max(1, 2 * tile // (_TOGETHER * usual_pairs)), (SHARED_BYTES - rank_bytes) // tree_bytes)
    job.device.launch(
        _kernel(job, "walk_trees"),
        (tiles, min(len(pairs) // _TOGETHER, 65535)),
        tile,
        rank_bytes + staged * tree_bytes,
        *(tested.ranks, width, rows, forest.rows, staged, pairs, sizes, len(sizes)),
        *(tested.first_row, job.problem.rows, scores),
    )


def _columns(forest: Forest) -> np.ndarray:
    """Lay out each sample's detectors as the kernel's `Column`."""
    leading = forest.ascending.shape[:2]
    bits = (
        forest.ranks[:, :, None, : max(32, 1 << forest.depth)] & (1 << np.arange(forest.depth, dtype=np.uint8))[:, None]
    )
    planes = np.packbits(bits, axis=3, bitorder="little").view(np.uint32)
    cells = np.dstack([planes.reshape(*leading, -1), forest.ascending.view(np.uint32)[:, :, : 1 << forest.depth]])
    return np.pad(cells, ((0, 0), (0, 0), (0, 1 - cells.shape[2] % 2)))
