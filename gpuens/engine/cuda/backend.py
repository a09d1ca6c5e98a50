"""The CUDA backend: batches the masks, calls each family's launcher, and checks sweeps against the CPU."""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from gpuens.engine.backend import Outcome, share_work
from gpuens.engine.cpu import warming
from gpuens.engine.cpu.backend import CpuBackend
from gpuens.engine.cuda import card, closed_form, gaussian, iforest, knn, weighted
from gpuens.engine.cuda.device import Array, DeviceMemoryError
from gpuens.engine.cuda.rehearsal import Rehearsal
from gpuens.engine.cuda.resident import Job, Resident
from gpuens.engine.cuda.source import Kernel
from gpuens.engine.cuda.totals import Tally
from gpuens.engine.problem import Problem
from gpuens.engine.subsets import Masks
from gpuens.errors import BackendError
from gpuens.procedures.registry import Procedure

_LAUNCHERS = {
    "sum": closed_form.run_sum,
    "extreme": closed_form.run_extreme,
    "median": closed_form.run_median,
    "grouped": closed_form.run_grouped,
    "weighted": weighted.run,
    "gaussian": gaussian.run,
    "knn": knn.run,
    "iforest": iforest.run,
}
_SPOT_CHECKS = 3
_SHARE_OF_TIME_CHECKING = 0.05
_LEAST_WORKING_BYTES = 1 << 16
_REHEARSED_MASKS = 128

_warming_up, _warm = threading.Lock(), threading.Event()


class CudaBackend:
    name = "cuda"

    def __init__(self, cpu: CpuBackend, gigabytes: float | None = None) -> None:
        self._cpu, self.device = cpu, card.open_card(gigabytes)
        self.description = self.device.description
        self._resident: Resident | None = None
        self._memory = 0
        self._next_checks: dict[Procedure, float] = {}

    def run(
        self, problem: Problem, procedures: Sequence[Procedure], masks: Masks, sizes: tuple[int, int] | None, keep: bool
    ) -> Outcome:
        with _warming_up:
            if not _warm.is_set():
                self._warm_up(problem, procedures, masks[:_REHEARSED_MASKS], sizes)
                _warm.set()
        if not self._resident or self._resident.problem is not problem:
            self._resident, self._memory = Resident(self.device, problem), self.device.memory
            self._next_checks.clear()
        while self._memory >= _LEAST_WORKING_BYTES:
            try:
                return self._run(self._resident, procedures, masks, sizes, keep)
            except DeviceMemoryError:
                self._resident, self._memory = Resident(self.device, problem), self._memory // 2
        self._resident = None
        raise BackendError(
            f"{problem.matrix.name} does not fit in {self.device.memory / 1e9:.3g} GB of device memory, even one "
            "subset at a time. Free the card, raise --device-memory, or use --backend cpu."
        )

    def _warm_up(
        self, problem: Problem, procedures: Sequence[Procedure], masks: Masks, sizes: tuple[int, int] | None
    ) -> None:
        """Compile a process's first work on all cores: its kernels, and the loops of a sweep's spot check."""
        with (
            warming.compiling(procedures if sizes else (), self._cpu.jobs),
            ThreadPoolExecutor(self._cpu.jobs) as threads,
        ):
            resident = Resident(rehearsal := Rehearsal(self.device), problem)
            on_card, counts = _counted(resident, procedures, masks, self.device.memory)
            if sizes:
                Tally(resident, len(procedures), sizes).add(counts, on_card)
            list(threads.map(self.device.compile, rehearsal.kernels.values()))

    def _run(
        self,
        resident: Resident,
        procedures: Sequence[Procedure],
        masks: Masks,
        sizes: tuple[int, int] | None,
        keep: bool,
    ) -> Outcome:
        device = self.device
        kept = np.empty((len(procedures), len(masks)), np.int64) if keep else None
        tally = sizes and Tally(resident, len(procedures), sizes)
        step = max(1, self._memory // 4 // (8 * (len(procedures) + 1)))
        for start in range(0, len(masks), step):
            batch = masks[start : start + step]
            on_card, counts = _counted(resident, procedures, batch, self._memory)
            if tally:
                tally.add(counts, self._as_given(resident, on_card))
                self._spot_check(resident.problem, procedures, batch, counts)
            if kept is not None:
                kept[:, start : start + step] = device.download(counts)
            del on_card, counts
        return Outcome(kept, tally.download() if tally else None)

    def _as_given(self, resident: Resident, masks: Array) -> Array:
        """Return the masks with the matrix's order of columns, in which totals are kept."""
        problem = resident.problem
        if problem.in_order:
            return masks
        order, given = resident.array("order", lambda: problem.order), self.device.empty(len(masks), np.uint64)
        self.device.for_each(Kernel("prepare.cu", "move_bits"), len(masks), masks, len(masks), order, given)
        return given

    def _spot_check(self, problem: Problem, procedures: Sequence[Procedure], masks: Masks, counts: Array) -> None:
        """Recompute a few subsets on the CPU while the card works. The backends round alike, so any gap is a fault.

        Every procedure is checked on its first batch of a matrix, and again as often as costs little time.
        """
        device, start = self.device, time.monotonic()
        if all(self._next_checks.get(procedure, start) > start for procedure in procedures):
            return
        random = np.random.default_rng([problem.seed, int(masks[0]), problem.rows])
        positions = np.unique(random.integers(len(masks), size=_SPOT_CHECKS))
        picked = device.empty((len(procedures), len(positions)), np.int64)
        arguments = (counts, len(procedures), len(masks), device.upload(positions), len(positions), picked)
        device.for_each(Kernel("prepare.cu", "pick"), picked.size, *arguments)
        chosen = np.array([masks[position] for position in positions.tolist()], np.uint64)
        expected = self._cpu.run(problem, procedures, chosen, None, True).counts
        self._next_checks |= dict.fromkeys(procedures, start + (time.monotonic() - start) / _SHARE_OF_TIME_CHECKING)
        found = device.download(picked)
        assert expected is not None
        for row, column in np.argwhere(found != expected):
            self._next_checks.clear()
            raise BackendError(
                f"{problem.matrix.name}, {procedures[row].name}, mask {problem.given_masks(chosen)[column]:#x}: the "
                f"card ({self.description}) gave {found[row, column] / problem.scale:.17g} and the CPU "
                f"{expected[row, column] / problem.scale:.17g}. This result was not stored. Run `gpuens info` to "
                "test the card, or use --backend cpu."
            )


def _counted(resident: Resident, procedures: Sequence[Procedure], masks: Masks, memory: int) -> tuple[Array, Array]:
    """Queue the work on some masks. Return them and their (procedures, masks) counts, both on the card."""
    device, first = resident.device, masks.start if isinstance(masks, range) else None
    if isinstance(masks, range):
        on_card = device.empty(len(masks), np.uint64)
        device.for_each(Kernel("prepare.cu", "count_up"), len(masks), first, len(masks), on_card)
    else:
        on_card = device.upload(masks)
    counts = device.empty((len(procedures), len(masks)), np.int64)
    row_of = {procedure.name: row for row, procedure in enumerate(procedures)}
    for share in share_work(procedures):
        rows = [counts[row_of[procedure.name]] for procedure in share]
        _LAUNCHERS[share[0].family](Job(resident, share, on_card, first, rows, memory * 2 // 5))
    return on_card, counts
