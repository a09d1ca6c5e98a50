"""affinity, greedy and irt: each learns one weight per member, and the score is the weighted sum."""

from collections.abc import Callable, Sequence

import numpy as np

from gpuens.engine.cpu.affinity import affinity_weights
from gpuens.engine.cpu.greedy import greedy_weights
from gpuens.engine.cpu.irt import irt_weights
from gpuens.engine.cpu.rows import Rows, Score, normalised
from gpuens.jit import fma, lean
from gpuens.procedures.registry import Procedure
from gpuens.procedures.statistics import Statistics


def learner(statistics: Statistics, procedure: Procedure) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function from masks to weights (masks, detectors), which are 0 for non-members."""
    learn = {"affinity": affinity_weights, "greedy": greedy_weights, "irt": irt_weights}[procedure.combiner]
    inputs = statistics.weight_inputs(procedure)
    return lambda masks: learn(*inputs, masks)


def scorer(rows: Rows, procedures: Sequence[Procedure]) -> Score:
    (procedure,) = procedures
    assert isinstance(rows.statistics, Statistics)  # a frozen combiner has its weights already
    values, learn = normalised(rows, procedure), learner(rows.statistics, procedure)
    return lambda masks, out: weighted_sums(values, learn(masks), out[0])


@lean
def weighted_sums(values: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    for subset, scores in enumerate(out):
        scores[:] = 0
        for detector, weight in enumerate(weights[subset]):
            if weight:
                x = values[detector]
                for row in range(len(x)):
                    scores[row] = fma(weight, x[row], scores[row])
