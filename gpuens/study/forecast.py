"""How much work, time, memory and disk space a sweep will take."""

from collections.abc import Sequence
from typing import NamedTuple

from gpuens.study.hdf5 import summary_bytes
from gpuens.study.runners import Runner
from gpuens.study.store import SUMMARY_BUDGET
from gpuens.study.study import Study
from gpuens.study.units import MOST_VALUES, Task

_PROGRAM_BYTES = 250 << 20
_COPIES_OF_A_MATRIX = 6
_BYTES_PER_MASK = 100
_MASKS_AT_ONCE = 1 << 21
_STORED_SHARE = 0.6  # counts are compressed


class Forecast(NamedTuple):
    """Estimates for what is left of a sweep. Sizes are in bytes."""

    datasets: int
    procedures: int
    ensembles: int
    earlier: int
    seconds: float
    host_memory: int
    disk: int
    kept: int
    on_card: bool

    @property
    def work(self) -> str:
        done = f" {self.earlier:,} are already done." * bool(self.earlier)
        scope = f"{_many(self.procedures, 'procedure')} on {_many(self.datasets, 'data set')}"
        return f"{self.ensembles:,} ensembles: {scope}.{done}"

    def __str__(self) -> str:
        return (
            f"Work: {self.work}\nTime: about {duration(self.seconds)}\n"
            f"Host memory: about {size(self.host_memory)}\nStudy file: about {size(self.disk)}"
        ) + "\nDevice memory: at most --device-memory on each card, 4 GB by default" * self.on_card


def forecast(study: Study, tasks: Sequence[Task], runner: Runner) -> Forecast:
    busy = {task.dataset for task in tasks}
    ensembles, earlier = sum(task.ensembles for task in tasks), sum(d.evaluated for d in study.datasets)
    summaries = sum(summary_bytes(d) for d in study.datasets if d.done or d.name in busy)
    kept = 8 * (ensembles + earlier) * study.settings.keep_auc
    working = [
        8 * _COPIES_OF_A_MATRIX * (d.rows + d.reference_rows) * len(d.names)
        + _BYTES_PER_MASK * min(len(d.subsets), _MASKS_AT_ONCE)
        for d in study.datasets
        if d.name in busy
    ]
    memory = _PROGRAM_BYTES + max(working, default=0) + min(summaries, SUMMARY_BUDGET) + min(kept, 16 * MOST_VALUES)
    seconds, disk = sum(task.seconds for task in tasks) / runner.slots, int(summaries * _STORED_SHARE) + kept
    return Forecast(len(busy), len(study.procedures), ensembles, earlier, seconds, memory, disk, kept, runner.on_card)


def duration(seconds: float) -> str:
    for unit, length in (("years", 31_557_600), ("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{max(seconds, 1):.0f} s"


def size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{max(count / 1e6, 1):.0f} MB"


def _many(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
