"""A worker process: fits one detector after another, and keeps its imports and compiled code between them.

It reads pickled jobs from standard input, each with a new sample or None for the last one. For each it writes its
resident size, once the detector is about to start, and then a `Column`. A job of None makes it forget the sample.
"""

import contextlib
import ctypes
import gc
import os
import pickle
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from pathlib import Path

import cloudpickle
import numpy as np
import psutil

from gpuens.detectors.building import build, cache_compiled_code, seed_globals
from gpuens.detectors.catalogue import ADDED
from gpuens.detectors.column import BATCH_DEPENDENT, Column, Job
from gpuens.detectors.fitting import fit
from gpuens.detectors.frozen.batch import Batch, Fitted
from gpuens.detectors.workbench import Workbench, stopwatch
from gpuens.errors import GpuensError
from gpuens.user_code import in_users_code

_PR_SET_PDEATHSIG = 1
_LONGEST_REASON = 300
_PROBED_ROWS = 32
_PROBED_ALONE = 3


def main() -> None:
    """Serve jobs until standard input ends."""
    _end_with_parent()
    jobs, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    for stream in range(3):  # detectors print progress, and must not touch the pipes
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    warnings.simplefilter("ignore")

    def answer(message: object) -> None:
        pickle.dump(cloudpickle.dumps(message), answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()

    answer(None)
    bench = None
    while jobs.peek(1):
        pickled, sample = pickle.load(jobs)
        if pickled is None:
            bench = None
            continue
        bench = bench if sample is None else Workbench(sample)
        assert bench
        job = None
        try:
            job = pickle.loads(pickled)
            answer(_run(job, bench, answer))
        except BaseException as error:  # even SystemExit costs only this column
            answer(Column(failure=" ".join(_reason(error, job, bench).split())[:_LONGEST_REASON]))


def _run(job: Job, bench: Workbench, answer: Callable[[object], None]) -> Column:
    detector, train = job.detector, bench.sample.train
    train = train[: detector.training_rows(*train.shape)]
    modules = len(sys.modules)
    gc.disable()  # imports make many objects and no garbage
    try:
        seed_globals(job.seed)
        model = build(detector, train.shape[1], job.seed)
        if detector.freezes and detector.kind not in ADDED:
            import gpuens.detectors.freezing  # noqa: F401  (before the clock starts)
        if len(sys.modules) > modules:
            _finish_loading()
    finally:
        gc.enable()
    seed_globals(job.seed)
    answer(psutil.Process().memory_info().rss)
    bench.saved_seconds = 0
    with stopwatch() as seconds:
        fitted = fit(detector, model, train, bench, job.seed)
        scores = bench.scores(fitted)
    cost = seconds() + bench.saved_seconds
    if job.as_member and not detector.freezes and not _is_steady(fitted, bench.sample.train[-_PROBED_ROWS:]):
        return Column(failure=BATCH_DEPENDENT)
    return Column(scores, cost, fitted if job.as_member else None)


def _is_steady(fitted: Fitted, rows: np.ndarray) -> bool:
    """Say whether rows score alike together, in a smaller batch and alone, allowing for float32 rounding."""
    known = fitted.scores(Batch(rows))
    spread = np.nan_to_num(np.subtract(*np.nanpercentile(known, [90, 10])))
    probes = [slice(len(rows) // 2), *(slice(row, row + 1) for row in known.argsort()[-_PROBED_ALONE:])]
    try:
        found = [fitted.scores(Batch(rows[probe])) for probe in probes]
    except Exception:  # some cannot score one row at all
        return False
    expected = [known[probe] for probe in probes]
    return np.allclose(np.concatenate(found), np.concatenate(expected), 1e-5, 1e-4 * spread, equal_nan=True)


def _reason(error: BaseException, job: Job | None, bench: Workbench) -> str:
    """Say why a detector failed, in terms of the user's data or the user's code."""
    if isinstance(error, MemoryError):
        return "it ran out of memory"
    if isinstance(error, GpuensError):
        return str(error)
    if job is None or not job.detector.kind:
        return in_users_code(error)
    rows, features = bench.sample.train.shape
    fewest = min(map(len, bench.sample.scored), default=rows)
    sizes = f"{rows:,} training rows of {features:,} features" + (
        f", and {fewest:,} rows to score" if fewest < 50 else ""
    )
    # PyOD and scikit-learn raise ValueError and TypeError on purpose. Any other message speaks of their insides.
    explains = isinstance(error, ValueError | TypeError | ImportError) and "broadcast" not in str(error)
    return f"it cannot work with its parameters and {sizes}" + (f": {error}" if explains else "")


def _finish_loading() -> None:
    """Pay one-off costs before the clock starts."""
    if "torch" in sys.modules:
        import torch._dynamo  # noqa: F401  (the first optimiser imports it, which takes seconds)
    cache_compiled_code()
    gc.freeze()


def _end_with_parent() -> None:
    """Do not outlive a parent that is killed, and be the kernel's first choice when memory runs out."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        with contextlib.suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")
    else:
        parent = psutil.Process(os.getppid())
        threading.Thread(target=lambda: (parent.wait(), os._exit(1)), daemon=True).start()


if __name__ == "__main__":
    main()
