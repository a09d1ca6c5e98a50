"""Launches a family's counting kernel (kernels/count.cuh) in the shape that suits the problem."""

from functools import cache
from math import log2
from typing import Any

import numpy as np

from gpuens.engine.cuda.device import SHARED_BYTES, Array
from gpuens.engine.cuda.resident import Job
from gpuens.engine.cuda.source import Kernel

_SHAPES = (*((keys, 1 << bits) for bits in range(6) for keys in (20, 24, 32)), (48, 32), (64, 32))
_MOST_CHUNKS = 8  # every chunk scores and probes the other class anew; beyond this one merge sort is quicker
_WARPS = 4
_MERGE_PIECE = 7
_MANY_TIES = 4  # settling this many costs about as much as preparing for any number


@cache
def key_shape(sorted_rows: int, most_chunks: int = _MOST_CHUNKS) -> tuple[int, int] | None:
    """Return the keys per lane and the lanes per subset that hold a class of this size, in even chunks if need be."""
    most = _SHAPES[-1][0] * _SHAPES[-1][1]
    chunks = -(-sorted_rows // most)
    return None if chunks > most_chunks else next(s for s in _SHAPES if s[0] * s[1] * chunks >= sorted_rows)


def count(job: Job, kernel: Kernel, family: tuple[Any, ...], part: slice, output: int = 0) -> None:
    """Fill a slice of one procedure's counts. `family` holds the kernel's leading arguments."""
    device, problem = job.device, job.problem
    masks, counts = job.masks[part], job.counts[output][part]
    subsets, smaller = len(masks), min(problem.anomalies, problem.normals)
    unit = problem.precision_unit if problem.metric == "ap" else 0
    common = (*family, masks, subsets, problem.rows, problem.anomalies)

    queued = queue = None
    if shape := key_shape(problem.anomalies, 1) if unit else key_shape(smaller):
        keys, team = shape
        queued, queue = device.zeros(1, np.int32), device.empty(subsets, np.int32)
        many_ties = _has_many_ties(job)
        tails, counters = keys * team if many_ties else 0, keys * team + 1 if unit else 0
        per_warp = 4 * (32 * (keys + 1) + tails + counters)
        warps = min(_WARPS, SHARED_BYTES // per_warp)
        quick = kernel.given(KEYS=keys, TEAM=team, PRECISIONS=bool(unit), MANY_TIES=many_ties)
        blocks = -(-subsets * team // (32 * warps))
        device.launch(quick, blocks, 32 * warps, warps * per_warp, *common, unit, queued, queue, None, counts)

    doubles = 2 * (problem.rows if unit else smaller)
    threads = 1 << min(max(round(log2(problem.rows / 2 / _MERGE_PIECE)), 5), 9)
    blocks = max(1, min(subsets, device.processors * 1024 // threads, job.memory // (16 * doubles)))
    shared, scratch = device.workspace(doubles, blocks)
    device.launch(kernel.given(KEYS=0), blocks, threads, shared, *common, unit, queued, queue, scratch, counts)


def _has_many_ties(job: Job) -> bool:
    """Whether a usual subset's scores tie at many values. Only speed depends on this guess."""
    procedure, ties = job.procedures[0], job.problem.ties
    picks_a_member = procedure.family in ("extreme", "median") or procedure.combiner == "greedy"
    return max(ties.rows, ties.detector * picks_a_member) > _MANY_TIES


def count_stored(job: Job, scores: Array, part: slice, output: int = 0) -> None:
    """Count scores (subsets, rows) that a kernel has written."""
    count(job, Kernel("stored.cu", "count_stored"), (scores,), part, output)
