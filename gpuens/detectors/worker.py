"""A worker process: fits one detector after another, and keeps its imports and compiled code between them.

It reads pickled jobs from standard input. For each it writes its resident size, once the detector is about to
start, and then a `Column`.
"""

import contextlib
import ctypes
import gc
import os
import pickle
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil
from numba.core.event import install_timer

from gpuens.detectors.column import Column
from gpuens.detectors.models import anomaly_scores, build, cache_compiled_code, seed_globals

_PR_SET_PDEATHSIG = 1
_LONGEST_REASON = 200


def main() -> None:
    """Serve jobs until standard input ends."""
    _end_with_parent()
    jobs, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    for stream in range(3):  # detectors print progress, and must not touch the pipes
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    warnings.simplefilter("ignore")

    def answer(message: object) -> None:
        pickle.dump(message, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()

    answer(None)
    rows: list[np.ndarray] = []
    while jobs.peek(1):
        detector, seed, new_rows = pickle.load(jobs)
        rows = new_rows or rows
        try:
            answer(_fit(detector, seed, rows, answer))
        except BaseException as error:  # even SystemExit costs only this column
            text = " ".join(str(error).split())
            kind = "ran out of memory" if isinstance(error, MemoryError) else type(error).__name__
            answer(Column(failure=f"{kind}: {text}".removesuffix(": ")[:_LONGEST_REASON]))


def _fit(pickled: bytes, seed: int, rows: list[np.ndarray], answer: Callable[[object], None]) -> Column:
    train, reference, test = (part.copy() for part in rows)  # a detector may write to its input
    modules = len(sys.modules)
    gc.disable()  # imports make many objects and no garbage
    try:
        seed_globals(seed)
        model = build(pickle.loads(pickled), train.shape[1], seed)
        if len(sys.modules) > modules:
            _finish_loading()
    finally:
        gc.enable()
    seed_globals(seed)
    answer(psutil.Process().memory_info().rss)
    compiling: list[float] = []
    start = time.perf_counter()
    with install_timer("numba:compiler_lock", compiling.append):
        model.fit(train)
        # Apart, since several detectors let the rows of a batch influence each other.
        scores = anomaly_scores(model, test), anomaly_scores(model, reference)
    return Column(*scores, seconds=time.perf_counter() - start - sum(compiling))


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
