"""From a labelled table to a score matrix."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import psutil
from numpy.typing import ArrayLike

from gpuens.cores import core_count
from gpuens.data.cache import cache_folder
from gpuens.data.matrix import ScoreMatrix
from gpuens.data.split import Split, split_table
from gpuens.data.table import read_table
from gpuens.detectors.cache import ColumnCache
from gpuens.detectors.column import Column
from gpuens.detectors.models import lower_is_anomalous
from gpuens.detectors.pool import Pool
from gpuens.detectors.specs import NEEDS_TORCH, Detector, resolve_detectors
from gpuens.errors import InputError
from gpuens.files import PathLike
from gpuens.notices import log, progress

if TYPE_CHECKING:
    from gpuens.detectors.remote import ClusterPool

_SLOWEST_FIRST = ("anogan", "lmdd", "deepsvdd", "vae", "autoencoder", "sod", "cof", "abod", "ocsvm", "kde")
_WORKER_BYTES = 2**30

Started = dict[str, Future[Column]]


def score(
    data: Any,
    y: ArrayLike | None = None,
    *,
    detectors: Any = "all",
    protocol: str = "paper",
    train: Any = None,
    seed: int = 0,
    timeout: float = 60,
    memory: float = 4,
    jobs: int | None = None,
    cache: bool | PathLike = True,
    scheduler: Any = None,
    **reading: Any,
) -> ScoreMatrix:
    """Split a labelled table, run each detector in a worker process, and return their scores.

    A detector that fails costs only its own column; the matrix's `left_out` says why.

    Parameters
    ----------
    data : path, DataFrame or array
    y : array, optional
        The labels, if they are not a column of `data`.
    detectors : str, object, list or dict
        Presets ("all", "paper", "quick"), PyOD detectors such as "knn:n_neighbors=5/10/20", or objects with
        ``fit`` and ``decision_function``. A dict gives the columns its keys as names.
    protocol : {"paper", "natural"}
        A test set with as many normal rows as anomalies, or with the table's own anomaly rate.
    train : path, DataFrame or array, optional
        Training rows. All of `data` is then the test set.
    seed : int
        Decides the split and every detector's randomness.
    timeout, memory : float
        Seconds and GB allowed to each detector.
    jobs : int, optional
        Worker processes; by default one per core.
    cache : bool or path
        Whether, or where, to keep finished columns.
    scheduler : str or distributed.Client, optional
        A Dask cluster to run the detectors on, `jobs` at a time; by default one per worker thread.
    **reading
        Options of `gpuens.read_table`, such as `label`, `anomaly_label` and `name`.
    """
    limits: dict[str, Any] = {"timeout": timeout, "memory": memory, "jobs": jobs}
    with Scorer(detectors, seed=seed, cache=cache, scheduler=scheduler, **limits) as scorer:
        return scorer.score(read_split(data, y, protocol=protocol, train=train, seed=seed, **reading))


def read_split(
    data: Any, y: ArrayLike | None = None, *, protocol: str = "paper", train: Any = None, seed: int = 0, **reading: Any
) -> Split:
    """Read a table and split it exactly as `score` does with the same arguments."""
    table = read_table(data, y, **reading)
    if train is not None:
        shared = {option: reading[option] for option in reading.keys() & {"anomaly_label", "sheet"}}
        train = read_table(train, like=table, **shared)
    return split_table(table, protocol, seed, train=train)


class Scorer:
    """Detectors and their warm workers, for scoring several splits. Use it in a ``with`` block.

    The arguments are those of `score`.
    """

    def __init__(
        self,
        detectors: Any = "all",
        *,
        seed: int = 0,
        timeout: float = 60,
        memory: float = 4,
        jobs: int | None = None,
        cache: bool | PathLike = True,
        scheduler: Any = None,
    ) -> None:
        if not (timeout > 0 and memory > 0):
            raise InputError(f"timeout and memory must be above 0, not {timeout} and {memory}.")
        if not (isinstance(seed, int | np.integer) and 0 <= seed < 2**32):
            raise InputError(f"seed must be a whole number from 0 to 2**32 - 1, not {seed!r}.")
        self.detectors = resolve_detectors(detectors)
        self.seed = int(seed)
        self.jobs = core_count(jobs)
        if jobs is None:
            self.jobs = max(1, min(self.jobs, psutil.virtual_memory().available // _WORKER_BYTES))
        self._cache = ColumnCache(cache_folder() if cache is True else Path(cache) if cache else None)
        self._pool: Pool | ClusterPool = Pool(timeout, memory)
        if scheduler is not None:
            from gpuens.detectors import remote

            self._pool = remote.ClusterPool(scheduler, timeout, memory)
            self.jobs = jobs or self._pool.threads
        self._threads = ThreadPoolExecutor(self.jobs, "gpuens-detector")
        if skipped := [detector.name for detector in self.detectors if detector.unavailable]:
            log.warning(f"Skipping {', '.join(skipped)}. Each is neural, so {NEEDS_TORCH}")
        for detector in self.detectors:
            if detector.model is not None and lower_is_anomalous(detector.model):
                log.warning(f"{detector.name} is negated, since scikit-learn gives anomalies the lower scores.")

    def __enter__(self) -> "Scorer":
        return self

    def __exit__(self, *error: object) -> None:
        self._pool.stop()
        self._threads.shutdown(cancel_futures=True)
        self._pool.close()

    def score(self, split: Split) -> ScoreMatrix:
        """Return the score matrix of one split."""
        with progress(f"Scoring {split.name}", len(self.detectors)) as advance:
            started = self.start(split, advance)
            for future in started.values():
                future.result()
        return self.finish(split, started)

    def start(self, split: Split, advance: Callable[[float], object]) -> Started:
        """Queue every detector, the slow ones first so that the workers finish together."""
        rank = {kind: place for place, kind in enumerate(_SLOWEST_FIRST)}
        queued = sorted(self.detectors, key=lambda detector: rank.get(detector.kind, len(rank)))
        return {detector.name: self._threads.submit(self._column, detector, split, advance) for detector in queued}

    def finish(self, split: Split, started: Started) -> ScoreMatrix:
        """Wait for the columns, say which are missing and why, and return the matrix."""
        columns = {detector.name: started[detector.name].result() for detector in self.detectors}
        failures = {name: column.failure for name, column in columns.items() if column.failure}
        done: dict[str, Any] = {name: column for name, column in columns.items() if not column.failure}
        if not done:
            reasons = "; ".join(f"{name}: {reason}" for name, reason in failures.items())
            raise InputError(f"{split.name}: no usable detector ({reasons}).")
        matrix = ScoreMatrix(
            np.column_stack([column.test for column in done.values()]),
            split.labels,
            np.column_stack([column.reference for column in done.values()]),
            list(done),
            [column.seconds for column in done.values()],
            name=split.name,
            left_out=failures,
        )
        if cached := sum(column.cached for column in columns.values()):
            log.info(f"{split.name}: {cached} of {len(columns)} results came from the cache.")
        for name, reason in matrix.left_out.items():
            if reason != NEEDS_TORCH:
                log.warning(f"{split.name}: left out {name}: {reason.rstrip('.')}.")
        return matrix

    def _column(self, detector: Detector, split: Split, advance: Callable[[float], object]) -> Column:
        if detector.unavailable:
            column: Column | None = Column(failure=detector.unavailable)
        else:
            path = self._cache.path(detector, split, self.seed)
            column = self._cache.load(path, self._pool.timeout) if path else None
        if column is None:
            column = self._pool.run(detector, split, self.seed)
            if path:
                self._cache.store(path, column)
        advance(1)
        return column
