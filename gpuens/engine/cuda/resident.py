"""A problem on the card: its arrays are uploaded once, and normalised there."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gpuens.engine import cost
from gpuens.engine.cuda.device import Array, Device
from gpuens.engine.cuda.source import Kernel
from gpuens.engine.problem import Problem
from gpuens.procedures.normalisers import Rank
from gpuens.procedures.registry import Procedure

_LAUNCH_SECONDS = 0.1  # a display's watchdog ends launches after 2 s
_MOST_BATCH_BYTES = 1 << 32  # so that kernels can index scores with 32 bits


class Resident:
    def __init__(self, device: Device, problem: Problem) -> None:
        self.device, self.problem = device, problem
        self._arrays: dict[str, Array] = {}

    def array(self, name: str, make: Callable[[], np.ndarray]) -> Array:
        """Return the device's copy of a host array, making and uploading it the first time."""
        if name not in self._arrays:
            self._arrays[name] = self.device.upload(make())
        return self._arrays[name]

    def normalised(self, procedure: Procedure, sign: int = 1) -> Array:
        """Return a procedure's terms, (detectors, rows), times `sign`."""
        problem, name = self.problem, procedure.normaliser
        if name == "logit":  # logarithms round differently on a card
            return self.device.upload(problem.statistics.logit(problem.columns))
        fitted = problem.statistics.normaliser(name)
        how: tuple[object, ...]
        if isinstance(fitted, Rank):
            how = (None, None, 0, self.array(name, lambda: fitted.ascending), problem.reference_rows)
        else:
            constants = self.array(name, lambda: np.stack([fitted.shift, fitted.scale]))
            how = (constants[0], constants[1], fitted.limit, None, 0)
        raw = self.array("scores", lambda: problem.columns)
        terms = self.device.empty(raw.shape, np.float64)
        self.device.for_each(
            Kernel("prepare.cu", "normalise"),
            raw.size,
            *(raw, problem.width, problem.rows, *how, procedure.floor, procedure.power, sign, terms),
        )
        return terms


@dataclass(frozen=True)
class Job:
    """Procedures that share their work, on some masks. Every family's `run` takes one and fills `counts`."""

    resident: Resident
    procedures: Sequence[Procedure]
    masks: Array
    first_mask: int | None  # if the masks are consecutive
    counts: Sequence[Array]  # one int64 array per procedure
    memory: int  # bytes for working arrays

    @property
    def device(self) -> Device:
        return self.resident.device

    @property
    def problem(self) -> Problem:
        return self.resident.problem

    def batches(self, bytes_per_subset: int = 0, multiple: int = 1) -> Iterator[slice]:
        """Cut the masks into even launches that fit the memory and end soon; at a `multiple`, if one fits."""
        total = len(self.masks)
        seconds = cost.seconds(
            "cuda", self.problem, self.procedures, total, self.first_mask is not None, self.device.slowdown
        )
        fitting = min(self.memory, _MOST_BATCH_BYTES) // (bytes_per_subset + 4)
        in_time = int(total * _LAUNCH_SECONDS / seconds)
        busy = 1 if self.procedures[0].family in ("knn", "iforest") else self.device.processors  # these spread rows
        most = max(1, min(fitting, max(in_time, busy)))
        unit = multiple if multiple <= fitting else 1
        lead = (self.first_mask or 0) % unit
        units = -(-(lead + total) // unit)
        step = unit * -(-units // -(-units // max(1, most // unit)))
        for start in range(-lead, total, step):
            yield slice(max(start, 0), min(start + step, total))
