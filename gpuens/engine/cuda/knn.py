"""Launches kernels/knn.cu."""

import numpy as np

from gpuens.engine.cuda.counting import count_stored
from gpuens.engine.cuda.resident import Job
from gpuens.engine.cuda.source import Kernel
from gpuens.procedures.registry import NEIGHBOURS

_FEW = 100
_SLOTS = (4, 7, 10, 14, 17, 20, 28, 40, 54)  # distances per lane
_STREAMING_SLOTS = 16
_WARPS = 4
_RUN = 32


def run(job: Job) -> None:
    problem, rows, known = job.problem, job.problem.rows, job.problem.reference_rows
    slots = next((slots for slots in _SLOTS if 32 * slots >= known), None)
    # The kernel, the multiple it pads the reference to, its shared doubles per warp, and its threads per row and run.
    if known <= _FEW:
        name, multiple, room, threads, run = "few", 8, 0, 1, 1
    elif slots:
        name, multiple, room, threads, run = "in_registers", 32 * slots, 32, 32, _RUN
    else:
        name, multiple, room, threads, run = "streaming", 128, 32 * (_STREAMING_SLOTS + 1), 32, 1
    kernel = Kernel("knn.cu", f"knn_{name}").given(SLOTS=slots or _STREAMING_SLOTS)
    padding, filler = ((0, 0), (0, -known % multiple)), np.inf if known <= _FEW else np.nan
    reference = job.resident.array(
        "reference", lambda: np.pad(problem.statistics.reference_zscores, padding, constant_values=filler)
    )
    values, skipped = job.resident.normalised(job.procedures[0]), not problem.matrix.has_reference
    for part in job.batches(8 * len(NEIGHBOURS) * rows):
        masks = job.masks[part]
        scores = job.device.empty((len(NEIGHBOURS), len(masks), rows), np.float64)
        job.device.launch(
            kernel,
            -(-rows * -(-len(masks) // run) * threads // (32 * _WARPS)),
            32 * _WARPS,
            8 * room * _WARPS,
            *(values, rows, reference, known, reference.shape[1], skipped, masks, len(masks), run, scores),
        )
        for output, procedure in enumerate(job.procedures):
            count_stored(job, scores[NEIGHBOURS.index(procedure.neighbour)], part, output)
        del scores
