"""Launches kernels/totals.cu, and unpacks what it adds up."""

from math import prod

import numpy as np

from gpuens.engine import summary
from gpuens.engine.cuda.device import Array
from gpuens.engine.cuda.resident import Resident
from gpuens.engine.cuda.source import Kernel
from gpuens.engine.summary import FIELDS, HISTOGRAM_BINS, TOP, Totals

_CONSTANTS = (
    *("COUNT", "LOG_ERROR", "REACHES_MEMBERS", "REACHES_POOL", "SUBSETS", "MEMBERS_COUNT", "MEMBERS_LOG_ERROR"),
    *("FIELDS", "ERROR_FLOOR", "HISTOGRAM_BINS", "TOP"),
)
KERNEL = Kernel("totals.cu", "add_totals", tuple((name, getattr(summary, name)) for name in _CONSTANTS))
_THREADS = 320
STATIC_SHARED_BYTES = 22 << 10
_SUBSETS_PER_BLOCK = 1024
_BLOCKS_PER_PROCESSOR = 5


class Tally:
    """The totals of some procedures, added up on the card batch by batch."""

    def __init__(self, resident: Resident, procedures: int, sizes: tuple[int, int]) -> None:
        width = resident.problem.width
        self._resident, self._sizes = resident, sizes
        self._shapes = ((width + 1, FIELDS), (2, width + 1, width), (2, width, width), (HISTOGRAM_BINS,))
        self._sums = resident.device.zeros((procedures, sum(map(prod, self._shapes))), np.float64)
        self._best: list[tuple[Array, Array]] = []

    def add(self, counts: Array, masks: Array) -> None:
        resident, (procedures, cells) = self._resident, self._sums.shape
        device, problem = resident.device, resident.problem
        blocks = max(1, min(len(masks) // _SUBSETS_PER_BLOCK, _BLOCKS_PER_PROCESSOR * device.processors // procedures))
        shared, scratch = device.workspace(cells - HISTOGRAM_BINS, blocks * procedures, STATIC_SHARED_BYTES)
        shape = (procedures, blocks, TOP + problem.width + 1)
        self._best.append((device.empty(shape, np.int64), device.empty(shape, np.uint64)))
        singles = resident.array("singles", lambda: problem.singles)
        pool = resident.array("pool", lambda: summary.pool_thresholds(problem))
        device.launch(
            KERNEL.given(SPILLS=scratch is not None),
            (blocks, procedures),
            _THREADS,
            shared,
            *(counts, masks, len(masks), singles, pool, problem.width, problem.scale, problem.slack, *self._sizes),
            *(scratch, self._sums, *self._best[-1]),
        )

    def download(self) -> Totals:
        download = self._resident.device.download
        flat = np.split(download(self._sums), np.cumsum([prod(shape) for shape in self._shapes[:-1]]), axis=1)
        sums = [part.reshape(-1, *shape) for part, shape in zip(flat, self._shapes, strict=True)]
        best = [np.hstack([download(batch[i]) for batch in self._best]) for i in range(2)]
        return Totals(*sums, *best)
