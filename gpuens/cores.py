"""How many CPU cores a run may use."""

import os

from gpuens.errors import InputError


def core_count(jobs: int | None = None) -> int:
    """Return `jobs`, or by default the number of cores this process is allowed to run on."""
    if jobs is None:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if jobs < 1:
        raise InputError(f"jobs must be at least 1, not {jobs}.")
    return jobs
