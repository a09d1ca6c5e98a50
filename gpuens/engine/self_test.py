"""A short check that this installation computes correctly."""

import numpy as np

from gpuens.data.matrix import ScoreMatrix
from gpuens.engine.engine import Engine
from gpuens.engine.problem import Problem
from gpuens.engine.subsets import as_array
from gpuens.errors import BackendError
from gpuens.procedures.registry import resolve

_WIDTH = 6
_MASKS = range(1, 1 << _WIDTH)


def _problem() -> Problem:
    random = np.random.default_rng(0)
    labels = np.arange(90) % 3 == 0
    scores = random.normal(size=(len(labels), _WIDTH)) + labels[:, None] * random.random(_WIDTH)
    return Problem(ScoreMatrix(scores, labels, random.normal(size=(120, _WIDTH)), name="self-test"))


def check_cpu() -> str:
    """Compare the CPU backend with a count of all pairs in plain NumPy, and say what was compared."""
    problem = _problem()
    matrix, found = problem.matrix, Engine("cpu").values(problem, resolve("mean:zscore,max:zscore"), _MASKS)
    z = (matrix.scores - matrix.reference.mean(axis=0)) / matrix.reference.std(axis=0)
    for column, mask in enumerate(_MASKS):
        members = z[:, [j for j in range(_WIDTH) if mask >> j & 1]]
        for row, scores in enumerate((members.mean(axis=1), members.max(axis=1))):
            expected = (1 + np.sign(scores[matrix.labels == 1, None] - scores[matrix.labels == 0]).mean()) / 2
            if abs(found[row, column] - expected) > 1e-12:
                raise BackendError(
                    f"Self-test failed: the CPU gave {found[row, column]}, not {expected}, for mask {mask}."
                )
    return f"{found.size} ensembles equal plain NumPy"


def check_cuda(engine: Engine) -> str:
    """Compare a CUDA engine with the CPU on every procedure, and say what was compared."""
    problem, procedures = _problem(), resolve()
    found, expected = (each.values(problem, procedures, as_array(_MASKS)) for each in (engine, Engine("cpu")))
    if wrong := [procedure.name for procedure, a, b in zip(procedures, found, expected, strict=True) if (a != b).any()]:
        raise BackendError(f"Self-test failed: the card and the CPU disagree on {', '.join(wrong)}.")
    return f"{found.size:,} ensembles equal the CPU's"
