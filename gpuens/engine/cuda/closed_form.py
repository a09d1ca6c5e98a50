"""The families that need no fitting. Their scores are made inside the counting kernel."""

from typing import Any

import numpy as np

from gpuens.engine.cuda.counting import count
from gpuens.engine.cuda.device import Array
from gpuens.engine.cuda.resident import Job
from gpuens.engine.cuda.source import Kernel


def run_sum(job: Job) -> None:
    table = _tabulate(job, "sums", job.resident.normalised(job.procedures[0]))
    _count_by_table(job, Kernel("sum.cu", "count_sum"), table)


def run_extreme(job: Job) -> None:
    sign = 1 if job.procedures[0].combiner == "max" else -1
    table = _tabulate(job, "maxima", job.resident.normalised(job.procedures[0], sign))
    _count_by_table(job, Kernel("extreme.cu", "count_extreme"), table, sign)


def run_median(job: Job) -> None:
    device, shape = job.device, (job.problem.width, job.problem.rows)
    kind, bits = ("narrow", 32) if job.problem.width <= 32 else ("wide", 64)
    values = job.resident.normalised(job.procedures[0])
    ordered, places = device.empty(shape, np.float64), device.empty(shape, f"uint{bits}")
    device.for_each(Kernel("prepare.cu", f"order_{kind}"), values.size, values, *shape, ordered, places)
    del values
    table = _tabulate(job, kind, places)
    del places
    _count_by_table(job, Kernel("median.cu", "count_median").given(PLACES=f"u{bits}"), table, ordered)


def run_grouped(job: Job) -> None:
    (procedure,) = job.procedures
    order = job.resident.array("group order", lambda: job.problem.statistics.group_order)
    family = (job.resident.normalised(procedure), order, job.problem.width, procedure.combiner == "aom")
    for part in job.batches():
        count(job, Kernel("grouped.cu", "count_grouped"), family, part)


def _tabulate(job: Job, kind: str, terms: Array) -> Array:
    width, rows, bits = job.problem.width, job.problem.rows, job.problem.group_bits
    entries = 1 + -(-width // bits) * ((1 << bits) - 1)
    table = job.device.empty((entries, rows), terms.dtype)
    job.device.for_each(Kernel("prepare.cu", f"tabulate_{kind}"), table.size, terms, width, rows, bits, entries, table)
    return table


def _count_by_table(job: Job, kernel: Kernel, table: Array, *more: Any) -> None:
    bits = job.problem.group_bits
    for part in job.batches():
        count(job, kernel.given(MANY_GROUPS=job.problem.width > 3 * bits), (table, bits, *more), part)
