"""Running detectors on a Dask cluster. Each worker thread watches a process of its own, as on one machine."""

import copy
import math
import secrets
import threading
from collections import Counter
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from gpuens.clusters import cluster_errors, connected, wait_for_worker
from gpuens.data.split import Sample
from gpuens.detectors.column import Column, Job
from gpuens.detectors.pool import Pool
from gpuens.errors import GpuensError

_POLL_SECONDS = 0.2

_pools: dict[str, Pool] = {}  # on the workers, one for each ClusterPool


class ClusterPool:
    """A `Pool` whose processes are on the workers of `scheduler`. `threads` is how many the cluster can run."""

    def __init__(self, scheduler: Any, memory: float) -> None:
        self._memory, self._key = memory, secrets.token_hex(8)
        self._stopping, self._lock = threading.Event(), threading.Lock()
        self._samples: WeakKeyDictionary[Sample, Any] = WeakKeyDictionary()
        self._busy: Counter[str | None] = Counter()
        with ExitStack() as stack, cluster_errors():
            self._client = stack.enter_context(connected(scheduler))
            wait_for_worker(self._client)
            self.threads = sum(self._client.nthreads().values())
            self._connection = stack.pop_all()

    def run(self, job: Job, sample: Sample, timeout: float, budget: float = math.inf) -> Column:
        with cluster_errors():
            threads = self._client.nthreads()
            with self._lock:
                if sample not in self._samples:
                    self._samples[sample] = self._client.submit(partial(copy.copy, sample), pure=False)
                worker = min(threads, key=lambda address: self._busy[address] / threads[address], default=None)
                self._busy[worker] += 1
            placement = {"workers": [worker], "allow_other_workers": True} if worker else {}
            try:
                work = partial(_run, self._key, self._memory, job, timeout, budget)
                try:
                    future = self._client.submit(work, self._samples[sample], pure=False, **placement)
                except TypeError as error:
                    return Column(failure=f"it cannot be sent to a worker process ({error.__cause__})")
                while not self._stopping.is_set():
                    with suppress(TimeoutError):
                        return future.result(_POLL_SECONDS)
            finally:
                with self._lock:
                    self._busy[worker] -= 1
        raise CancelledError

    def stop(self) -> None:
        self._stopping.set()

    def close(self) -> None:
        with self._connection, suppress(GpuensError), cluster_errors():
            self._client.run(partial(_close, self._key), on_error="ignore")


def _run(key: str, memory: float, job: Job, timeout: float, budget: float, sample: Sample) -> Column:
    return _pools.setdefault(key, Pool(memory)).run(job, sample, timeout, budget)


def _close(key: str) -> None:
    if pool := _pools.pop(key, None):
        pool.stop()
        pool.close()
