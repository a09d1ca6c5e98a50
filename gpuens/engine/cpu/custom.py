"""Combiners that users write as NumPy functions: one call per subset."""

from collections.abc import Sequence

import numpy as np

from gpuens.engine.cpu.rows import Rows, Score
from gpuens.errors import InputError
from gpuens.procedures.registry import Procedure
from gpuens.user_code import in_users_code


def scorer(rows: Rows, procedures: Sequence[Procedure]) -> Score:
    (procedure,) = procedures
    statistics, combine = rows.statistics, procedure.combine
    assert combine
    # A combiner may learn from the order of the rows, which must not give the labels away.
    given = np.argsort(rows.row_order)
    values = statistics.normalise(procedure, rows.columns[:, given])
    reference = statistics.normalise(procedure, statistics.reference)

    def score(masks: np.ndarray, out: np.ndarray) -> None:
        for mask, scores in zip(masks.tolist(), out[0], strict=True):
            members = [j for j in range(len(values)) if mask >> j & 1]
            what = f"The combiner {procedure.name!r}, on {', '.join(statistics.names[j] for j in members)},"
            try:
                combined = np.asarray(combine(values[members].T, reference[members].T), dtype=np.float64)
            except Exception as error:
                raise InputError(f"{what} failed: {in_users_code(error)}") from error
            if combined.shape != scores.shape or not np.isfinite(combined).all():
                raise InputError(f"{what} must return {len(scores):,} finite scores, one per row.")
            scores[given] = combined

    return score
