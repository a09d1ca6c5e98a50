"""Launches kernels/gaussian.cu."""

import numpy as np

from gpuens.engine.cuda.counting import count_stored
from gpuens.engine.cuda.resident import Job
from gpuens.engine.cuda.source import Kernel

_TILE = 2048


def run(job: Job) -> None:
    width, rows = job.problem.width, job.problem.rows
    values = job.resident.normalised(job.procedures[0])
    covariance = job.resident.array("covariance", lambda: job.problem.statistics.covariance)
    for part in job.batches(8 * rows):
        masks = job.masks[part]
        scores = job.device.empty((len(masks), rows), np.float64)
        job.device.launch(
            Kernel("gaussian.cu", "gaussian_scores"),
            (len(masks), -(-rows // _TILE)),
            32,
            8 * width * ((width | 1) + 1),
            *(values, covariance, width, rows, _TILE, masks, scores),
        )
        count_stored(job, scores, part)
        del scores
