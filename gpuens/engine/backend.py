"""What the engine asks of a backend."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from gpuens.engine.problem import Problem
from gpuens.engine.subsets import Masks
from gpuens.engine.summary import Totals
from gpuens.procedures.registry import Procedure


class Outcome(NamedTuple):
    """The results of some procedures on some masks; each part is there only if it was asked for."""

    counts: np.ndarray | None  # int64 (procedures, masks)
    totals: Totals | None


class Backend(Protocol):
    """Computes counts and totals. Both backends give identical counts."""

    name: str
    description: str

    def run(
        self, problem: Problem, procedures: Sequence[Procedure], masks: Masks, sizes: tuple[int, int] | None, keep: bool
    ) -> Outcome:
        """Evaluate distinct procedures. Totals are made if `sizes` says which sizes count; counts if `keep`."""


def share_work(procedures: Sequence[Procedure]) -> list[list[Procedure]]:
    """Group the procedures that one computation serves: the k of `knn`. Every other stands alone."""
    return grouped(procedures, lambda procedure: "knn" if procedure.family == "knn" else procedure.name)


def by_family(procedures: Sequence[Procedure]) -> list[list[Procedure]]:
    """Group procedures of one family, which are best evaluated in one call."""
    return grouped(procedures, lambda procedure: (procedure.family, procedure.is_custom))


def grouped(procedures: Sequence[Procedure], key: Callable[[Procedure], object]) -> list[list[Procedure]]:
    groups: dict[object, list[Procedure]] = {}
    for procedure in procedures:
        groups.setdefault(key(procedure), []).append(procedure)
    return list(groups.values())
