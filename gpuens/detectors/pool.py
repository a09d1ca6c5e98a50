"""Warm worker processes, each watched by a thread that enforces the time and memory limits.

Workers are new interpreters, not forks: Numba's OpenMP layer and CUDA do not survive a fork, and a caller's
script needs no ``if __name__ == "__main__"`` guard.
"""

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import CancelledError
from typing import Any

import cloudpickle
import psutil

from gpuens.data.split import Split
from gpuens.detectors.column import Column
from gpuens.detectors.specs import Detector
from gpuens.errors import GpuensError

_WATCH_SECONDS = 0.05
_LOADING_SECONDS = 600  # imports can be very slow on a cluster's file system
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
    """Runs each detector in the calling thread's own worker, which is replaced only if it dies or overruns.

    Parameters
    ----------
    timeout : float
        Seconds for a detector to fit and score.
    memory : float
        GB that a detector may add to its worker's resident size.
    """

    def __init__(self, timeout: float, memory: float) -> None:
        self.timeout, self.memory = timeout, memory
        self._stopping = threading.Event()
        self._workers: dict[int, _Worker] = {}

    def run(self, detector: Detector, split: Split, seed: int) -> Column:
        """Fit and score one detector. However it fails, the result is a `Column` that says so."""
        try:
            pickled = cloudpickle.dumps(detector)
        except Exception as error:
            return Column(failure=f"it cannot be sent to a worker process ({error})")
        thread = threading.get_ident()
        if thread not in self._workers or self._workers[thread].process.poll() is not None:
            self._start(thread)
        worker = self._workers[thread]
        try:
            worker.send(pickled, split, seed)
            answer = self._receive(worker, _LOADING_SECONDS)
            if isinstance(answer, Column):
                return answer
            return self._receive(worker, self.timeout, answer + self.memory * _GB)
        except _Lost as lost:
            self._workers.pop(thread).kill()
            return lost.args[0]

    def stop(self) -> None:
        """Make every `run` in progress kill its worker and raise CancelledError."""
        self._stopping.set()

    def close(self) -> None:
        """End the idle workers."""
        while self._workers:
            self._workers.popitem()[1].kill()

    def _start(self, thread: int) -> None:
        if thread in self._workers:
            self._workers.pop(thread).kill()
        worker = self._workers[thread] = _Worker()
        try:
            self._receive(worker, _LOADING_SECONDS)
        except _Lost as lost:
            raise GpuensError(f"A worker process could not start: {lost.args[0].failure}.") from None

    def _receive(self, worker: "_Worker", seconds: float, resident: float = float("inf")) -> Any:
        start, computed = time.monotonic(), worker.usage()[0]
        while not self._stopping.is_set():
            try:
                answer = worker.answers.get(timeout=_WATCH_SECONDS)
            except queue.Empty:
                cpu, size = worker.usage()
                if size > resident:
                    raise _Lost(Column(failure=f"it needed over {self.memory:g} GB (--memory)")) from None
                if time.monotonic() - start > seconds:
                    busy = cpu - computed > 0.8 * seconds  # otherwise a loaded machine may be to blame
                    raise _Lost(Column.timed_out(seconds, too_slow=busy)) from None
                if worker.process.poll() is None or not worker.answers.empty():
                    continue
                answer = EOFError  # its own child still holds the pipe open
            if answer is EOFError:
                raise _Lost(Column(failure=f"its process {worker.fate()}"))
            return answer
        worker.kill()
        raise CancelledError


class _Worker:
    """One process, in a process group of its own, so that Ctrl-C reaches only us and its children die with it."""

    def __init__(self) -> None:
        paths = os.pathsep.join(map(os.path.abspath, sys.path))
        self.process = psutil.Popen(
            [sys.executable, "-P", "-m", "gpuens.detectors.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | _ONE_THREAD | {"PYTHONPATH": paths, "PYTHONHASHSEED": "0", "MPLBACKEND": "Agg"},
            process_group=0 if os.name == "posix" else None,
        )
        self.answers: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._holds = ""
        threading.Thread(target=self._listen, daemon=True).start()

    def send(self, detector: bytes, split: Split, seed: int) -> None:
        rows = None if self._holds == split.digest else [split.train, split.reference, split.test]
        self._holds = split.digest
        with contextlib.suppress(OSError):  # it died, which the listener reports
            pickle.dump((detector, seed, rows), self.process.stdin, pickle.HIGHEST_PROTOCOL)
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

    def _listen(self) -> None:
        with self.process.stdout as pipe, contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                self.answers.put(pickle.load(pipe))
        self.answers.put(EOFError)
