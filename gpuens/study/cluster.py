"""Evaluating units on Dask workers. Only a few units per worker are submitted at a time, however many there are."""

import copy
import queue
import threading
import time
import warnings
from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from gpuens.clusters import cards, cluster_errors, connected, local_cluster, wait_for_worker
from gpuens.cores import core_count
from gpuens.data.matrix import ScoreMatrix
from gpuens.engine import cost
from gpuens.engine.cost import Shape
from gpuens.engine.engine import Engine
from gpuens.engine.problem import Problem
from gpuens.engine.subsets import Subsets
from gpuens.errors import BackendError, GpuensError, InputError
from gpuens.procedures.registry import Procedure
from gpuens.study.inputs import Input
from gpuens.study.runners import Event, Outcome, evaluate_unit
from gpuens.study.settings import Settings
from gpuens.study.units import Unit
from gpuens.version import __version__

_UNITS_PER_THREAD = 2  # one runs while the next waits
_POLL_SECONDS = 1


class _Choice(NamedTuple):
    """The arguments of `Engine`."""

    backend: str
    jobs: int
    memory: float | None


@contextmanager
def cluster_runner(
    procedures: Sequence[Procedure], backend: str, jobs: int | None, memory: float | None, devices: Any, scheduler: Any
) -> Iterator["ClusterRunner"]:
    """Yield a runner on the cluster of `scheduler`, or on a new one with a worker for each of `devices`."""
    if devices is None:
        cluster, cores = connected(scheduler), core_count(1 if jobs is None else jobs)
    elif scheduler is not None or backend == "cpu":
        raise InputError(
            "--devices starts its own workers on cards. It goes with neither --scheduler nor --backend cpu."
        )
    else:
        environments = [{"CUDA_VISIBLE_DEVICES": card} for card in cards(devices)]
        cluster, cores = local_cluster(environments), max(1, core_count(jobs) // len(environments))
    with cluster as client, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")  # the scheduler keeps a matrix to replace a lost copy
        yield ClusterRunner(client, _Choice(backend, cores, memory), procedures, need_cards=devices is not None)


class ClusterRunner:
    def __init__(self, client: Any, choice: _Choice, procedures: Sequence[Procedure], need_cards: bool) -> None:
        self._client, self._choice, self.cores = client, choice, choice.jobs
        with cluster_errors():
            wait_for_worker(client)
            workers = client.run(partial(_introduce, choice, procedures))
            threads = client.nthreads()
        for worker in workers.values():
            if isinstance(worker, GpuensError):
                raise worker
            if worker.version != __version__:
                raise GpuensError(f"A Dask worker has gpuens {worker.version}, but this is {__version__}.")
            if need_cards and worker.backend != "cuda":
                raise BackendError(f"--devices: a worker has no usable card. {worker.announcement}")
        self.on_card = any(worker.backend == "cuda" for worker in workers.values())
        self._slowdown = max(worker.slowdown for worker in workers.values())
        self.slots = max(1, len(threads) if self.on_card else sum(threads.values()))
        kinds = Counter(worker.announcement for worker in workers.values())
        self.announcement = "\n".join(f"{n} Dask worker{'s' * (n > 1)}. {kind}" for kind, n in kinds.items())

    def seconds(self, problem: Shape, procedures: Sequence[Procedure], subsets: int, consecutive: bool) -> float:
        if self.on_card and not procedures[0].is_custom:
            return cost.seconds("cuda", problem, procedures, subsets, consecutive, self._slowdown)
        return cost.seconds("cpu", problem, procedures, subsets, consecutive) / self.cores

    def run(
        self, units: Iterator[Unit], inputs: Mapping[str, Input], settings: Settings
    ) -> Generator[Event, None, None]:
        with cluster_errors(), closing(_Flight(self._client, self._choice, settings)) as flight:
            for unit in units:
                while flight.is_full():
                    yield flight.next_event()
                try:
                    flight.submit(unit, inputs[unit.task.dataset])
                except InputError as error:
                    yield unit, error
            while flight.running:
                yield flight.next_event()


class _Flight:
    """The units that are on the cluster, and the matrix that the next ones need."""

    def __init__(self, client: Any, choice: _Choice, settings: Settings) -> None:
        self._client, self._work = client, partial(_work, choice, replace(settings, masks=None))
        self.running: dict[Any, tuple[Unit, str | None]] = {}
        self._finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._threads, self._counted = client.nthreads(), time.monotonic()
        self._dataset: str | None = None
        self._copies: dict[str | None, Any] = {}  # by worker; Dask frees each after its last unit

    def is_full(self) -> bool:
        if time.monotonic() - self._counted > _POLL_SECONDS:
            self._threads, self._counted = self._client.nthreads(), time.monotonic()
        return len(self.running) >= _UNITS_PER_THREAD * max(sum(self._threads.values()), 1)

    def submit(self, unit: Unit, source: Input) -> None:
        """Send a unit to the least busy worker. Left alone, Dask would queue all units where the matrix is."""
        if unit.task.dataset != self._dataset:
            self._copies = {None: self._start(None, partial(copy.copy, source.matrix()))}
            self._dataset = unit.task.dataset
        busy = Counter(worker for _, worker in self.running.values())
        worker = min(self._threads, key=lambda address: busy[address] / self._threads[address], default=None)
        if worker not in self._copies:  # under a key of its own, or Dask would drop it as a replica between two units
            self._copies[worker] = self._start(worker, copy.copy, self._copies[None])
        subsets, part = unit.task.subsets, slice(unit.start, unit.stop)
        if subsets.masks is not None:  # send only this unit's
            subsets, part = replace(subsets, masks=subsets.masks[part]), slice(0, unit.stop - unit.start)
        future = self._start(worker, partial(self._work, unit.task.procedures, subsets, part), self._copies[worker])
        self.running[future] = unit, worker
        future.add_done_callback(self._finished.put)

    def _start(self, worker: str | None, *call: Any) -> Any:
        placement = {"workers": [worker], "allow_other_workers": True} if worker else {}
        return self._client.submit(*call, pure=False, **placement)

    def next_event(self) -> Event:
        try:
            future = self._finished.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            return None
        (unit, _), outcome = self.running.pop(future), future.result()
        future.release()
        if isinstance(outcome, GpuensError) and not isinstance(outcome, InputError):
            raise outcome
        return unit, outcome

    def close(self) -> None:
        for future in [*self.running, *self._copies.values()]:
            future.release()


# What follows runs on the workers.

_engine = cache(Engine)
_card = threading.Lock()
_problems: WeakKeyDictionary[ScoreMatrix, Problem] = WeakKeyDictionary()


class _Worker(NamedTuple):
    backend: str
    announcement: str
    version: str
    slowdown: cost.Slowdown


def _introduce(choice: _Choice, procedures: Sequence[Procedure]) -> _Worker | GpuensError:
    try:
        engine = _engine(*choice)
        engine.check(procedures)
    except GpuensError as error:
        return error
    return _Worker(engine.name, engine.announcement, __version__, engine.slowdown)


def _work(
    choice: _Choice,
    settings: Settings,
    procedures: Sequence[Procedure],
    subsets: Subsets,
    part: slice,
    matrix: ScoreMatrix,
) -> Outcome | GpuensError:
    """Evaluate a unit. Our own errors are returned, which keeps tracebacks out of the worker's log."""
    try:
        engine = _engine(*choice)
        # The problem holds a copy, so that it goes, with its statistics and uploads, when Dask drops the matrix.
        problem = _problems.setdefault(matrix, Problem(copy.copy(matrix), settings.metric, settings.seed))
        with _card if engine.name == "cuda" else nullcontext():
            return evaluate_unit(engine, problem, procedures, subsets, part, settings.keep_auc)
    except GpuensError as error:
        return error
