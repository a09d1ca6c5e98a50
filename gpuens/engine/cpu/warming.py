"""Compiling the families' loops side by side. Numba compiles one function at a time, so each gets a process.

The processes leave their machine code on disk. If one fails, its family is merely compiled when it is first used.
"""

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np

from gpuens.data.matrix import ScoreMatrix
from gpuens.engine.cpu import gaps, routes
from gpuens.engine.problem import Problem
from gpuens.jit_cache import is_missing_on_disk
from gpuens.procedures.registry import Procedure, resolve

_COUNTING = "counting"
_DEAREST_FIRST = ("iforest", "median", "sum", "weighted", "knn", "gaussian", "grouped", "extreme")


@contextmanager
def compiling(procedures: Sequence[Procedure], cores: int) -> Iterator[None]:
    """If nothing has been compiled yet, compile what scoring a few subsets needs while the block runs."""
    if cores < 2 or not procedures or not is_missing_on_disk(gaps.add_normals):
        yield
        return
    examples = {p.name if p.family == "weighted" else p.family: p for p in procedures}.values()
    with ThreadPoolExecutor(cores) as threads:
        threads.submit(_in_a_process, _COUNTING)
        for procedure in sorted(examples, key=lambda procedure: _DEAREST_FIRST.index(procedure.family)):
            threads.submit(_in_a_process, procedure.name)
        try:
            yield
        except BaseException:
            threads.shutdown(cancel_futures=True)
            raise


def _in_a_process(name: str) -> None:
    settings = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-P", "-m", __name__, name], env=settings, capture_output=True, check=False)


def _compile(name: str) -> None:
    problem = Problem(ScoreMatrix(np.eye(4, 3), [0, 0, 1, 1], np.eye(4, 3)))
    scores = np.zeros((1, 2, problem.rows))
    if name == _COUNTING:
        gaps.count_by_gaps(problem, scores[0])
    else:
        routes.counted_scorer(problem, resolve(name))(np.array([1, 7], np.uint64), scores)


if __name__ == "__main__":
    _compile(sys.argv[1])
