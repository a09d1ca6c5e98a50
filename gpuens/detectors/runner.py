"""Running a list of detectors on samples: in parallel, within limits, and through the cache."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import psutil

from gpuens.cores import core_count
from gpuens.data.cache import cache_folder
from gpuens.data.split import Sample, checked_seed
from gpuens.detectors.cache import ColumnCache
from gpuens.detectors.column import BATCH_DEPENDENT, OVER_BUDGET, Column, Job, seconds_allowed
from gpuens.detectors.pool import Pool
from gpuens.detectors.specs import NEEDS_TORCH, Detector, resolve_detectors
from gpuens.detectors.unfrozen import lower_is_anomalous
from gpuens.errors import InputError
from gpuens.files import PathLike
from gpuens.notices import log

if TYPE_CHECKING:
    from gpuens.detectors.remote import ClusterPool

_WORKER_BYTES = 2**30

#: For each detector's name, the future of the columns of the chain of jobs that it is part of.
Started = dict[str, Future[dict[str, Column]]]


class Runner:
    """Detectors and their warm workers. Use it in a ``with`` block. The arguments are those of `gpuens.score`."""

    def __init__(
        self,
        detectors: Any = "default",
        *,
        as_published: bool = False,
        seed: int = 0,
        timeout: float = 60,
        memory: float = 4,
        jobs: int | None = None,
        cache: bool | PathLike = True,
        scheduler: Any = None,
    ) -> None:
        if not (timeout > 0 and memory > 0):
            raise InputError(f"timeout and memory must be above 0, not {timeout} and {memory}.")
        self.detectors = [replace(d, as_published=True) if as_published else d for d in resolve_detectors(detectors)]
        self.seed, self.timeout, self.jobs = checked_seed(seed), timeout, core_count(jobs)
        if jobs is None:
            self.jobs = max(1, min(self.jobs, psutil.virtual_memory().available // _WORKER_BYTES))
        self._cache = ColumnCache(cache_folder() if cache is True else Path(cache) if cache else None)
        self._pool: Pool | ClusterPool = Pool(memory, linger=all(detector.kind for detector in self.detectors))
        if scheduler is not None:
            from gpuens.detectors import remote

            self._pool = remote.ClusterPool(scheduler, memory)
            self.jobs = jobs or self._pool.threads
        self._threads = ThreadPoolExecutor(self.jobs, "gpuens-detector")
        if skipped := [detector.name for detector in self.detectors if detector.unavailable]:
            log.warning(f"Skipping {', '.join(skipped)}. Each is neural, so {NEEDS_TORCH}")
        for detector in self.detectors:
            if lower_is_anomalous(detector.model):
                log.warning(f"{detector.name} is negated, since scikit-learn gives anomalies the lower scores.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._pool.stop()
        self._threads.shutdown(cancel_futures=True)
        self._pool.close()
        self._cache.trim()

    def start(
        self,
        sample: Sample,
        advance: Callable[[float], object] = lambda done: None,
        *,
        seed: int | None = None,
        only: Sequence[str] | None = None,
        as_members: bool = False,
        budget: float = math.inf,
    ) -> Started:
        """Queue every detector, or `only` some.

        Parameters
        ----------
        advance : callable
            Told 1 for each finished detector.
        seed : int, optional
            In place of the runner's.
        as_members : bool
            See `Job.as_member`.
        budget : float
            Seconds for all of them. They are then taken in order, and otherwise so that the workers finish together.
        """
        detectors = [detector for detector in self.detectors if only is None or detector.name in only]
        deadline, seed = time.monotonic() + budget, self.seed if seed is None else seed

        def run(chain: list[Detector]) -> dict[str, Column]:
            columns = {}
            for detector in chain:
                columns[detector.name] = self._column(Job(detector, seed, as_members), sample, deadline)
                advance(1)
            return columns

        futures: Started = {}
        for chain in _chains(detectors) if budget == math.inf else [[detector] for detector in detectors]:
            futures |= dict.fromkeys((detector.name for detector in chain), self._threads.submit(run, chain))
        return {detector.name: futures[detector.name] for detector in detectors}

    def _column(self, job: Job, sample: Sample, deadline: float) -> Column:
        if job.detector.unavailable:
            return Column(failure=job.detector.unavailable)
        if job.as_member and job.detector.entry.set_based:
            return Column(failure=BATCH_DEPENDENT)
        if time.monotonic() > deadline:
            return Column(failure=OVER_BUDGET)
        path, timeout = self._cache.path(job, sample), seconds_allowed(self.timeout, sample)
        if path and (column := self._cache.load(path, sample, timeout)):
            return column
        column = self._pool.run(job, sample, timeout, deadline - time.monotonic())
        if path:
            self._cache.store(path, column)
        return column


def _chains(detectors: Sequence[Detector]) -> list[list[Detector]]:
    """Group the detectors into chains that each stay on one worker, the dearest first.

    Those that search the same rows for neighbours form one chain. It starts with the longest search,
    which serves the others.
    """
    searching = [d for d in detectors if d.entry.neighbours and d.freezes and not (d.view or d.trim)]
    names = {detector.name for detector in searching}
    chains = [[detector] for detector in detectors if detector.name not in names]
    if searching:
        chains.append(sorted(searching, key=lambda detector: -_neighbours(detector)))
    return sorted(chains, key=lambda chain: -sum(detector.entry.price for detector in chain))


def _neighbours(detector: Detector) -> float:
    given = detector.params.get("n_neighbors", getattr(detector.model, "n_neighbors", None))
    return given if isinstance(given, int) else detector.entry.neighbours


def finished(started: Started) -> dict[str, Column]:
    """Wait for the columns."""
    return {name: future.result()[name] for name, future in started.items()}


class Columns(NamedTuple):
    """The detectors that worked, with a (rows, detectors) array for each part of the sample; and why others did not."""

    names: list[str]
    scores: list[np.ndarray]
    seconds: list[float]
    left_out: dict[str, str]


def side_by_side(source: str, columns: Mapping[str, Column]) -> Columns:
    """Join the columns of one sample, of which at least one must have worked."""
    failures = {name: column.failure for name, column in columns.items() if column.failure}
    done = [column for column in columns.values() if not column.failure]
    if not done:
        raise InputError(f"{source}: no usable detector ({'; '.join(f'{n}: {why}' for n, why in failures.items())}).")
    parts = [np.column_stack(part) for part in zip(*(column.scores for column in done), strict=True)]
    return Columns([name for name in columns if name not in failures], parts, [c.seconds for c in done], failures)
