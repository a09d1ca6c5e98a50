"""aom and moa. The k members, in their seeded order, are cut into groups of ⌈√k⌉; the last may be smaller."""

from collections.abc import Sequence

import numpy as np

from gpuens.engine.cpu.rows import Rows, Score, normalised
from gpuens.jit import ONE, jit, popcount
from gpuens.procedures.registry import Procedure


def scorer(rows: Rows, procedures: Sequence[Procedure]) -> Score:
    (procedure,) = procedures
    values, order = normalised(rows, procedure), rows.statistics.group_order
    return lambda masks, out: _score(values, order, procedure.combiner == "aom", masks, out[0])


@jit
def _score(values: np.ndarray, order: np.ndarray, of_maxima: bool, masks: np.ndarray, out: np.ndarray) -> None:
    group = np.empty(values.shape[1])
    for subset, mask in enumerate(masks):
        scores, left = out[subset], popcount(mask)
        size = int(np.ceil(np.sqrt(left)))
        scores[:] = 0.0 if of_maxima else -np.inf
        held = groups = 0
        for detector in order:
            if not mask >> np.uint64(detector) & ONE:
                continue
            x = values[detector]
            for row in range(len(x)):
                group[row] = x[row] if not held else max(group[row], x[row]) if of_maxima else group[row] + x[row]
            held, left = held + 1, left - 1
            if held == size or not left:
                for row in range(len(x)):
                    scores[row] = scores[row] + group[row] if of_maxima else max(scores[row], group[row] / held)
                held, groups = 0, groups + 1
        if of_maxima:
            for row in range(len(scores)):
                scores[row] /= groups
