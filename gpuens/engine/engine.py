"""The engine: chooses a backend and evaluates or summarises subsets on it."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gpuens.data.matrix import ScoreMatrix
from gpuens.engine import cost
from gpuens.engine.backend import Backend, by_family
from gpuens.engine.cpu.backend import CpuBackend
from gpuens.engine.problem import Problem
from gpuens.engine.subsets import Masks, as_array, check_masks
from gpuens.engine.summary import Summary, finish
from gpuens.errors import BackendError, InputError
from gpuens.notices import log
from gpuens.procedures.registry import Procedure, resolve

BACKENDS = ("auto", "cuda", "cpu")
_MASKS_PER_CALL = {"cpu": 1 << 21, "cuda": 1 << 24}
_COUNTS_PER_CALL = 1 << 25
_FEW_MASKS = 1024
_SECONDS_PER_PROCEDURE = 1e-4  # of Python, in every call
_MOST_RETURNED_VALUES = 1 << 30

_announced: set[str] = set()


class Results(NamedTuple):
    """What `Engine.summarise` returns, by procedure name."""

    summaries: dict[str, Summary]
    auc: dict[str, np.ndarray]  # every subset's value; empty unless asked for


class Engine:
    """Evaluates subsets on one card or on this machine's cores. Use an engine from one thread at a time.

    Parameters
    ----------
    backend : {"auto", "cuda", "cpu"}
        ``auto`` takes CUDA if it works, and leaves users' Python procedures to the CPU. ``cuda`` never falls back.
    jobs : int, optional
        CPU cores to use; by default all.
    memory : float, optional
        The most device memory to use, in GB; by default 4, or less if the card has less free.

    Attributes
    ----------
    name : str
        ``cuda`` or ``cpu``.
    description : str
        The hardware.
    announcement : str
        Which backend was taken, and why.
    slowdown : Slowdown
        Of the card, as measured.
    """

    def __init__(self, backend: str = "auto", jobs: int | None = None, memory: float | None = None) -> None:
        if backend not in BACKENDS:
            raise InputError(f"Unknown backend {backend!r}. Choose from {', '.join(BACKENDS)}.")
        if memory is not None and not memory > 0:
            raise InputError(f"The device memory must be over 0 GB, not {memory}.")
        self._cpu = CpuBackend(jobs)
        self._main: Backend = self._cpu
        self._strict = backend == "cuda"
        self.slowdown, why = cost.H100, ""
        if backend != "cpu":
            from gpuens.engine.cuda.backend import CudaBackend

            try:
                self._main = card = CudaBackend(self._cpu, memory)
                self.slowdown = card.device.slowdown
            except BackendError as error:
                if self._strict:
                    raise BackendError(f"The cuda backend is unavailable. {error}") from error
                why = f" {error}"
        self.name, self.description = self._main.name, self._main.description
        self.announcement = f"Backend: {self.name} ({self.description}).{why}"

    def check(self, procedures: Sequence[Procedure]) -> None:
        """Refuse procedures that this engine may not run."""
        if self._strict and (custom := [procedure.name for procedure in procedures if procedure.is_custom]):
            raise InputError(f"{custom[0]} is a Python function and runs only on the CPU. Use --backend auto or cpu.")

    def seconds(
        self, problem: Problem | cost.Shape, procedures: Sequence[Procedure], subsets: int, consecutive: bool
    ) -> float:
        """Estimate the time that `subsets` masks take here; `consecutive` if they come as a range."""
        total = 0.0
        for backend, share in self._route(procedures, subsets):
            alone = cost.seconds(backend.name, problem, share, subsets, consecutive, self.slowdown)
            total += alone / (self._cpu.jobs if backend is self._cpu else 1) + len(share) * _SECONDS_PER_PROCEDURE
        return total

    def values(
        self, problem: Problem, procedures: Sequence[Procedure], masks: Masks, out: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the metric of each procedure and mask, as float64 (procedures, masks)."""
        values = np.empty((len(procedures), len(masks))) if out is None else out
        own, places = _arranged(problem, masks)
        for backend, share, part in self._calls(procedures, len(masks), keep=True):
            counts = backend.run(problem, share, own[part], None, True).counts
            assert counts is not None
            for row, procedure in enumerate(procedures):
                if procedure in share:
                    values[row, places(part)] = counts[share.index(procedure)] / problem.scale
        return values

    def summarise(
        self,
        problem: Problem,
        procedures: Sequence[Procedure],
        masks: Masks,
        sizes: tuple[int, int],
        keep: bool = False,
    ) -> Results:
        """Summarise distinct masks. `sizes` are the least and greatest size that count; `keep` returns all values.

        Without `keep`, a range is a stretch of the enumeration of all subsets in the backends' own order, in which
        neighbours share their work. Ranges that tile the whole enumeration still cover each subset once.
        """
        results = Results({}, {procedure.name: np.empty(len(masks)) for procedure in procedures if keep})
        own, places = (masks, _same) if isinstance(masks, range) and not keep else _arranged(problem, masks)
        for backend, share, part in self._calls(procedures, len(masks), keep):
            counts, totals = backend.run(problem, share, own[part], sizes, keep)
            assert totals is not None
            for row, (procedure, summary) in enumerate(zip(share, finish(totals, problem), strict=True)):
                earlier = results.summaries.get(procedure.name)
                results.summaries[procedure.name] = earlier + summary if earlier else summary
                if counts is not None:
                    results.auc[procedure.name][places(part)] = counts[row] / problem.scale
        return results

    def _route(self, procedures: Sequence[Procedure], masks: int) -> list[tuple[Backend, list[Procedure]]]:
        """A card takes all built-in procedures in one call. The CPU takes a family, unless the masks are few."""
        self.check(procedures)
        distinct = list({procedure.name: procedure for procedure in procedures}.values())
        merges = self.name == "cuda" or masks <= _FEW_MASKS
        together = [procedure for procedure in distinct if merges and not procedure.is_custom]
        apart = by_family([procedure for procedure in distinct if not merges or procedure.is_custom])
        routes: list[tuple[Backend, list[Procedure]]] = [(self._cpu, family) for family in apart]
        return [(self._main, together), *routes] if together else routes

    def _calls(
        self, procedures: Sequence[Procedure], masks: int, keep: bool
    ) -> Iterator[tuple[Backend, list[Procedure], slice]]:
        """Cut the work into calls whose results take bounded host memory."""
        for backend, share in self._route(procedures, masks):
            step = min(_MASKS_PER_CALL[backend.name], _COUNTS_PER_CALL // len(share) if keep else masks)
            for start in range(0, masks, max(step, 1)):
                yield backend, share, slice(start, start + step)


def _arranged(problem: Problem, masks: Masks) -> tuple[Masks, Callable[[slice], slice | np.ndarray]]:
    """Return the masks as backends take them, and a function that says where a part of those stands among `masks`."""
    if problem.in_order:
        return masks, _same
    if isinstance(masks, range) and len(masks) + masks.start == 1 << problem.width and masks.start <= 1:
        return masks, lambda part: problem.given_masks(as_array(masks[part])) - np.uint64(masks.start)
    own = problem.own_masks(as_array(masks))
    rising = np.argsort(own)
    return own[rising], rising.__getitem__


def _same(part: slice) -> slice:
    return part


def evaluate(
    matrix: ScoreMatrix,
    procedures: str | Sequence[str] | None = None,
    masks: ArrayLike | None = None,
    backend: str = "auto",
    *,
    metric: str = "auc",
    seed: int = 0,
    jobs: int | None = None,
) -> np.ndarray:
    """Return the ROC-AUC of subsets of a matrix's detectors under some procedures; ties count half.

    Parameters
    ----------
    matrix : ScoreMatrix
    procedures : str or sequence of str, optional
        Names or globs, such as ``"mean:*,irt"``; by default the paper's 50.
    masks : sequence of int, optional
        Nonzero; bit j selects ``matrix.names[j]``. By default all ``2**M`` subsets, indexed by mask, NaN at 0.
    backend : {"auto", "cuda", "cpu"}
    metric : {"auc", "ap"}
        ROC-AUC or average precision.
    seed : int
        For ``iforest``, ``aom`` and ``moa``.
    jobs : int, optional
        CPU cores to use; by default all.

    Returns
    -------
    float64 ndarray of shape (n_procedures, n_masks)
    """
    if not isinstance(matrix, ScoreMatrix):
        raise InputError(f"matrix must be a ScoreMatrix, not {type(matrix).__name__}. See gpuens.load_scores.")
    problem, chosen = Problem(matrix, metric, seed), resolve(procedures)
    if masks is None and len(chosen) << problem.width > _MOST_RETURNED_VALUES:
        raise InputError(
            f"{len(chosen)} procedures on all subsets of {problem.width} detectors are over 2^30 values (8 GB). "
            "Give masks, or use gpuens.sweep, which keeps only summaries."
        )
    checked = None if masks is None else check_masks(masks, problem.width)
    engine = Engine(backend, jobs)
    if backend == "auto" and engine.announcement not in _announced:
        _announced.add(engine.announcement)
        log.warning(engine.announcement)
    if checked is not None:
        return engine.values(problem, chosen, checked)
    values = np.full((len(chosen), 1 << problem.width), np.nan)
    engine.values(problem, chosen, range(1, 1 << problem.width), out=values[:, 1:])
    return values
