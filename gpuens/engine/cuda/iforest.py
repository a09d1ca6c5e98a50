"""Launches kernels/iforest.cu."""

import numpy as np

from gpuens.engine.cuda.counting import count_stored
from gpuens.engine.cuda.device import SHARED_BYTES
from gpuens.engine.cuda.resident import Job
from gpuens.engine.cuda.source import Kernel
from gpuens.procedures.forest import TREES, Forest, single_precision

_TOGETHER = _INTERLEAVED = 4  # as in the kernel
_TILE_BYTES = 32 << 10
_STAGED_RECORDS = 1024
_THREADS = 128


def run(job: Job) -> None:
    device, resident, problem = job.device, job.resident, job.problem
    width, rows, statistics = problem.width, problem.rows, problem.statistics
    forest = statistics.forest
    columns = resident.array("forest", lambda: _columns(forest))
    remaining_path = resident.array("paths", lambda: forest.remaining_path)
    keys = resident.array("keys", lambda: statistics.keys)
    values = resident.array("float32", lambda: single_precision(statistics.normaliser("zscore")(problem.columns)))

    column_bytes = columns[0].nbytes
    spills = column_bytes > SHARED_BYTES
    macros = {"DEPTH": forest.depth, "SPILLS": spills}
    tiles = -(-rows // min(512, _TILE_BYTES // (4 * width) // 32 * 32))
    tile = -(-rows // (32 * tiles)) * 32
    tree_bytes = 16 * forest.rows
    # Room for a few records per thread; more trees at a time would only cost shared memory.
    staged = _TOGETHER * min(
        max(1, min(3 * tile, _STAGED_RECORDS) // (_TOGETHER * forest.rows)), min(tile, TREES) // _TOGETHER
    )

    for part in job.batches(TREES * (tree_bytes + 4) + 8 * rows):
        masks = job.masks[part]
        subsets = len(masks)
        trees = device.empty((subsets + -subsets % _INTERLEAVED, TREES, forest.rows, 4), np.uint32)
        sizes, scores = device.empty((subsets, TREES), np.int32), device.empty((subsets, rows), np.float64)
        device.launch(
            Kernel("iforest.cu", "grow_trees").given(**macros),
            (-(-subsets // _THREADS), TREES),
            _THREADS,
            0 if spills else column_bytes,
            *(columns, len(columns), width, forest.rows, remaining_path, keys, tile, masks, subsets, trees, sizes),
        )
        device.launch(
            Kernel("iforest.cu", "walk_trees").given(**macros),
            (-(-rows // tile), min(subsets, 65535)),
            tile,
            4 * width * tile + staged * tree_bytes,
            *(values, width, rows, forest.rows, staged, trees, sizes, subsets, scores),
        )
        count_stored(job, scores, part)
        del trees, sizes, scores


def _columns(forest: Forest) -> np.ndarray:
    """Lay out each sample's detectors as the kernel's `Column`."""
    leading = forest.ascending.shape[:2]
    bits = (
        forest.ranks[:, :, None, : max(32, 1 << forest.depth)] & (1 << np.arange(forest.depth, dtype=np.uint8))[:, None]
    )
    planes = np.packbits(bits, axis=3, bitorder="little").view(np.uint32)
    cells = np.dstack([planes.reshape(*leading, -1), forest.ascending.view(np.uint32)[:, :, : 1 << forest.depth]])
    return np.pad(cells, ((0, 0), (0, 0), (0, 1 - cells.shape[2] % 2)))
