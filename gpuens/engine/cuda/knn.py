"""Launches kernels/knn.cu or, on cards whose float64 is slow, kernels/knn_float.cu."""

from collections.abc import Callable

import numpy as np

from gpuens.engine.cuda.counting import count_stored
from gpuens.engine.cuda.device import Array
from gpuens.engine.cuda.resident import Job
from gpuens.engine.cuda.source import Kernel
from gpuens.procedures.registry import NEIGHBOURS

_FEW = 100
_SLOTS = (4, 7, 10, 14, 17, 20, 28, 40, 54)  # distances per lane
_STREAMING_SLOTS = 16
_STREAMING_ROOM = 32 * (_STREAMING_SLOTS + 1)  # distances of shared memory per warp
_WARPS = 4
_RUN = 32
_LARGEST_FLOAT = 1e18
_REDOING_BLOCKS_PER_PROCESSOR = 8

_Launch = Callable[[Array, Array], None]  # from masks to scores


def run(job: Job) -> None:
    rows, known = job.problem.rows, job.problem.reference_rows
    slots = next((slots for slots in _SLOTS if 32 * slots >= known), None)
    in_float32 = job.device.slow_float64 and known > _FEW
    launch = _float32_first(job, slots) if in_float32 else _in_float64(job, slots)
    for part in job.batches((8 * len(NEIGHBOURS) + 4 * in_float32) * rows):
        masks = job.masks[part]
        scores = job.device.empty((len(NEIGHBOURS), len(masks), rows), np.float64)
        launch(masks, scores)
        for output, procedure in enumerate(job.procedures):
            count_stored(job, scores[NEIGHBOURS.index(procedure.neighbour)], part, output)
        del scores


def _padded(table: np.ndarray, multiple: int, filler: float = np.nan) -> np.ndarray:
    return np.pad(table, ((0, 0), (0, -table.shape[1] % multiple)), constant_values=filler)


def _blocks(rows: int, subsets: int, run: int, threads: int) -> int:
    """Return the blocks that give `threads` to each test row and run of subsets."""
    return -(-rows * -(-subsets // run) * threads // (32 * _WARPS))


def _in_float64(job: Job, slots: int | None) -> _Launch:
    problem, rows, known = job.problem, job.problem.rows, job.problem.reference_rows
    # The kernel, the multiple it pads the reference to, its shared doubles per warp, and its threads per row and run.
    if known <= _FEW:
        name, multiple, room, threads, run = "few", 8, 0, 1, 1
    elif slots:
        name, multiple, room, threads, run = "in_registers", 32 * slots, 32, 32, _RUN
    else:
        name, multiple, room, threads, run = "streaming", 128, _STREAMING_ROOM, 32, 1
    kernel = Kernel("knn.cu", f"knn_{name}").given(SLOTS=slots or _STREAMING_SLOTS)
    filler = np.inf if known <= _FEW else np.nan
    reference = job.resident.array("reference", lambda: _padded(problem.statistics.reference_zscores, multiple, filler))
    values, skipped = job.resident.normalised(job.procedures[0]), not problem.matrix.has_reference

    def launch(masks: Array, scores: Array) -> None:
        arguments = values, rows, reference, known, reference.shape[1], skipped, masks, len(masks), run, scores
        job.device.launch(kernel, _blocks(rows, len(masks), run, threads), 32 * _WARPS, 8 * room * _WARPS, *arguments)

    return launch


def _float32_first(job: Job, slots: int | None) -> _Launch:
    device, problem, rows, known = job.device, job.problem, job.problem.rows, job.problem.reference_rows
    statistics, skipped = problem.statistics, not problem.matrix.has_reference
    name, multiple, room, run = (
        ("in_registers", 32 * slots, 40, _RUN) if slots else ("streaming", 128, _STREAMING_ROOM + 8, 1)
    )

    def rounded(zscores: np.ndarray) -> np.ndarray:
        centred = zscores - np.median(statistics.reference_zscores, axis=1, keepdims=True)
        return centred.clip(-_LARGEST_FLOAT, _LARGEST_FLOAT).astype(np.float32)

    def kernel(name: str) -> Kernel:
        return Kernel("knn_float.cu", name).given(SLOTS=slots or _STREAMING_SLOTS)

    array = job.resident.array
    rough = array("rough scores", lambda: rounded(statistics.normaliser("zscore")(problem.columns)))
    rough_reference = array("rough reference", lambda: _padded(rounded(statistics.reference_zscores), multiple))
    reference = array("reference", lambda: _padded(statistics.reference_zscores, 128))
    exact = job.resident.normalised(job.procedures[0]), rows, reference, reference.shape[1]

    def launch(masks: Array, scores: Array) -> None:
        subsets, queue = (masks, len(masks)), (device.zeros(1, np.int32), device.empty(len(masks) * rows, np.int32))
        tables = rough, rows, rough_reference, known, rough_reference.shape[1], skipped
        shape = _blocks(rows, len(masks), run, 32), 32 * _WARPS, 4 * room * _WARPS
        device.launch(kernel(f"find_{name}"), *shape, *tables, *subsets, run, scores, *queue)
        device.for_each(kernel("knn_measure"), scores.size, *exact, *subsets, scores)
        blocks = min(_blocks(rows, len(masks), 1, 32), _REDOING_BLOCKS_PER_PROCESSOR * device.processors)
        shape = blocks, 32 * _WARPS, 8 * _STREAMING_ROOM * _WARPS
        device.launch(kernel("knn_redo"), *shape, *exact, skipped, *subsets, scores, *queue)

    return launch
