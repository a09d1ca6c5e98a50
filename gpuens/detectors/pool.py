"""Warm worker processes, each watched by a thread that enforces the time and memory limits.

Workers are new interpreters, not forks: Numba's OpenMP layer and CUDA do not survive a fork, and a caller's
script needs no ``if __name__ == "__main__"`` guard.
"""

import atexit
import contextlib
import math
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import CancelledError, Future
from typing import Any

import cloudpickle
import psutil

from gpuens.data.split import Sample
from gpuens.detectors.column import OVER_BUDGET, Column, Job
from gpuens.errors import GpuensError

_WATCH_SECONDS = 0.05
_LOADING_SECONDS = 600  # imports can be very slow on a cluster's file system
_LINGERING_SECONDS = 30
_GB = 2**30
# One thread each: the workers fill the cores, and sums come out the same however many there are.
_ONE_THREAD = {
    **{f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMBA")},
    "VECLIB_MAXIMUM_THREADS": "1",
    "LOKY_MAX_CPU_COUNT": "1",
}


class _Lost(Exception):
    """The worker died or must be killed. The argument is the failed `Column`."""


class Pool:
    """Runs each job in the calling thread's own worker, which is replaced only if it dies or overruns.

    Parameters
    ----------
    memory : float
        GB that a detector may add to its worker's resident size.
    linger : bool
        Take over the idle workers of an earlier pool, and leave ours for a later one. That is for PyOD's detectors
        only: a worker would keep a user's module as it first imported it.
    """

    def __init__(self, memory: float, linger: bool = False) -> None:
        self._memory, self._linger = memory, linger
        self._stopping = threading.Event()
        self._workers: dict[int, _Worker] = {}

    def run(self, job: Job, sample: Sample, timeout: float, budget: float = math.inf) -> Column:
        """Fit and score one detector. However it fails, the result is a `Column` that says so.

        The detector may compute for `timeout` seconds. The `budget` of seconds also counts starting and importing.
        """
        try:
            pickled = cloudpickle.dumps(job)
        except Exception as error:
            return Column(failure=f"it cannot be sent to a worker process ({error})")
        deadline = time.monotonic() + budget
        thread = threading.get_ident()
        if thread not in self._workers or self._workers[thread].process.poll() is not None:
            self._start(thread)
        worker = self._workers[thread]
        try:
            worker.send(pickled, sample)
            answer = self._receive(worker, _LOADING_SECONDS)
            if isinstance(answer, Column):
                return answer
            return self._receive(worker, timeout, answer + self._memory * _GB, deadline)
        except _Lost as lost:
            self._workers.pop(thread).kill()
            return lost.args[0]

    def stop(self) -> None:
        """Make every `run` in progress kill its worker and raise CancelledError."""
        self._stopping.set()

    def close(self) -> None:
        """End the idle workers, or let them linger."""
        while self._workers:
            worker = self._workers.popitem()[1]
            if self._linger and worker.process.poll() is None:
                _lingering.leave(worker)
            else:
                worker.kill()

    def _start(self, thread: int) -> None:
        if thread in self._workers:
            self._workers.pop(thread).kill()
        if self._linger and (worker := _lingering.take()):
            self._workers[thread] = worker
            return
        worker = self._workers[thread] = _Worker()
        try:
            self._receive(worker, _LOADING_SECONDS)
        except _Lost as lost:
            raise GpuensError(f"A worker process could not start: {lost.args[0].failure}.") from None

    def _receive(
        self, worker: "_Worker", seconds: float, resident: float = math.inf, deadline: float = math.inf
    ) -> Any:
        start, computed = time.monotonic(), worker.usage()[0]
        while not self._stopping.is_set():
            try:
                answer = worker.answers.get(timeout=_WATCH_SECONDS)
            except queue.Empty:
                cpu, size = worker.usage()
                if size > resident:
                    raise _Lost(Column(failure=f"it needed over {self._memory:g} GB, its memory limit")) from None
                if time.monotonic() - start > seconds:
                    busy = cpu - computed > 0.8 * seconds  # otherwise a loaded machine may be to blame
                    raise _Lost(Column.timed_out(seconds, too_slow=busy)) from None
                if time.monotonic() > deadline:
                    raise _Lost(Column(failure=OVER_BUDGET)) from None
                if worker.process.poll() is None or not worker.answers.empty():
                    continue
                answer = EOFError  # its own child still holds the pipe open
            if answer is EOFError:
                raise _Lost(Column(failure=f"its process {worker.fate()}"))
            try:
                return pickle.loads(answer)
            except Exception as error:
                return Column(failure=f"it cannot be sent back from its worker process ({error})")
        worker.kill()
        raise CancelledError


class _Lingering:
    """Idle workers, each kept for a short while. Starting one takes longer than most fits."""

    def __init__(self) -> None:
        self._lock, self._timers = threading.Lock(), dict[_Worker, threading.Timer]()

    def leave(self, worker: "_Worker") -> None:
        worker.forget()
        timer = threading.Timer(_LINGERING_SECONDS, self._end, [worker])
        timer.daemon = True
        with self._lock:
            self._timers[worker] = timer
        timer.start()

    def take(self) -> "_Worker | None":
        with self._lock:
            while self._timers:
                worker, timer = self._timers.popitem()
                timer.cancel()
                if worker.process.poll() is None:
                    return worker
                worker.kill()
        return None

    def end_all(self) -> None:
        while worker := self.take():
            worker.kill()

    def _end(self, worker: "_Worker") -> None:
        with self._lock:
            if self._timers.pop(worker, None):
                worker.kill()


class _Worker:
    """One process, in a process group of its own, so that Ctrl-C reaches only us and its children die with it."""

    def __init__(self) -> None:
        self.answers: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._holds = ""
        # Linux kills the worker when the thread that started it ends, so that must be the thread that listens to it.
        started: Future[psutil.Popen] = Future()
        threading.Thread(target=self._start_and_listen, args=[started], daemon=True).start()
        self.process = started.result()

    def send(self, job: bytes, sample: Sample) -> None:
        self._write(job, None if self._holds == sample.digest else sample)
        self._holds = sample.digest

    def forget(self) -> None:
        """Make it drop the user's rows."""
        self._write(None, None)
        self._holds = ""

    def _write(self, job: bytes | None, sample: Sample | None) -> None:
        with contextlib.suppress(OSError):  # it died, which the listener reports
            pickle.dump((job, sample), self.process.stdin, pickle.HIGHEST_PROTOCOL)
            self.process.stdin.flush()

    def usage(self) -> tuple[float, int]:
        """Return its CPU seconds and resident bytes."""
        try:
            return sum(self.process.cpu_times()[:2]), self.process.memory_info().rss
        except psutil.Error:
            return 0.0, 0

    def fate(self) -> str:
        with contextlib.suppress(psutil.TimeoutExpired):
            self.process.wait(1)
        code = int(self.process.returncode or 0)
        if code >= 0:
            return f"exited with status {code}"
        return "was killed, perhaps for lack of memory" if code == -9 else f"crashed: {signal.strsignal(-code)}"

    def kill(self) -> None:
        if self.process.stdin.closed:
            return
        with contextlib.suppress(OSError, psutil.Error):
            if os.name == "posix":
                os.killpg(self.process.pid, signal.SIGKILL)
            else:
                for process in [*self.process.children(recursive=True), self.process]:
                    process.kill()
        self.process.wait()
        with contextlib.suppress(OSError):
            self.process.stdin.close()

    def _start_and_listen(self, started: Future[psutil.Popen]) -> None:
        paths = os.pathsep.join(map(os.path.abspath, sys.path))
        try:
            process = psutil.Popen(
                [sys.executable, "-P", "-m", "gpuens.detectors.worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | _ONE_THREAD | {"PYTHONPATH": paths, "PYTHONHASHSEED": "0", "MPLBACKEND": "Agg"},
                process_group=0 if os.name == "posix" else None,
            )
        except OSError as error:
            started.set_exception(error)
            return
        started.set_result(process)
        with process.stdout as pipe, contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                self.answers.put(pickle.load(pipe))
        self.answers.put(EOFError)


def _start_afresh() -> None:
    global _lingering
    _lingering = _Lingering()


_lingering = _Lingering()
atexit.register(lambda: _lingering.end_all())
if hasattr(os, "register_at_fork"):  # a forked child must leave its parent's workers alone
    os.register_at_fork(after_in_child=_start_afresh)
