"""Launches kernels/knn.cu."""

import numpy as np

from gpuens.engine.cuda.counting import count_stored
from gpuens.engine.cuda.resident import Job
from gpuens.engine.cuda.source import Kernel
from gpuens.procedures.registry import NEIGHBOURS

_SLOTS = (1, 2, 3, 7, 10, 14, 20, 28, 40)  # distances per lane
_STREAMING_SLOTS = 16
_WARPS = 4
_RUN = 32


def run(job: Job) -> None:
    problem, rows, known = job.problem, job.problem.rows, job.problem.reference_rows
    if slots := next((slots for slots in _SLOTS if 32 * slots >= known), None):
        kernel, padded, room, run = Kernel("knn.cu", "knn_in_registers"), 32 * slots, 32, _RUN
    else:
        slots = _STREAMING_SLOTS
        kernel, padded, room, run = Kernel("knn.cu", "knn_streaming"), known + -known % 128, 32 * (slots + 1), 1
    values = job.resident.normalised(job.procedures[0])
    padding = ((0, 0), (0, padded - known))
    reference = job.resident.array(
        "reference", lambda: np.pad(problem.statistics.reference_zscores, padding, constant_values=np.nan)
    )
    ranks = job.resident.array("ranks", lambda: problem.neighbour_ranks)
    for part in job.batches(8 * len(NEIGHBOURS) * rows):
        masks = job.masks[part]
        scores = job.device.empty((len(NEIGHBOURS), len(masks), rows), np.float64)
        job.device.launch(
            kernel.given(SLOTS=slots),
            -(-rows * -(-len(masks) // run) // _WARPS),
            32 * _WARPS,
            8 * room * _WARPS,
            *(values, rows, reference, known, padded, ranks, masks, len(masks), run, scores),
        )
        for output, procedure in enumerate(job.procedures):
            count_stored(job, scores[NEIGHBOURS.index(procedure.neighbour)], part, output)
        del scores
