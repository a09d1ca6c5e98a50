"""Cutting work into shards and units. Where the cuts fall changes no subset's value, and sums only by rounding."""

import heapq
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gpuens.engine.backend import by_family
from gpuens.engine.cost import Shape
from gpuens.engine.subsets import Subsets
from gpuens.procedures.registry import Procedure
from gpuens.study import spans
from gpuens.study.dataset import Dataset
from gpuens.study.spans import Spans

Estimate = Callable[[Shape, Sequence[Procedure], int, bool], float]

MOST_VALUES = 1 << 23  # masks, or kept AUCs, that a unit holds in memory
_PIECES_PER_SHARD = 16
_CUSTOM_PACE = 1000  # nothing is known about a user's function, so its first units are short
_TELLING_SECONDS = 0.5  # in a shorter unit, fixed costs hide the pace
_QUICK_SECONDS = 0.03
_GROWTH = 8
_UNITS_LEFT_PER_SLOT = 4
_SHORTEST_SHARED_UNIT = 0.3


class Task(NamedTuple):
    """What is left to do for some procedures, which are best evaluated together, on one data set."""

    dataset: str
    shape: Shape
    subsets: Subsets
    procedures: tuple[Procedure, ...]
    spans: Spans
    seconds: float

    @property
    def ensembles(self) -> int:
        return spans.size(self.spans) * len(self.procedures)


class Unit(NamedTuple):
    """A task's procedures on the subsets at the positions `start` to `stop`."""

    task: Task
    start: int
    stop: int

    @property
    def work(self) -> float:
        """Its share of the task's estimated time."""
        return self.task.seconds * (self.stop - self.start) / spans.size(self.task.spans)


def shard_spans(datasets: Sequence[Dataset], costs: Mapping[str, float], shard: int, shards: int) -> dict[str, Spans]:
    """Return the positions that shard `shard` of `shards` (from 1) evaluates in each data set.

    Data sets are cut into pieces, which go, dearest first, to the shard with the least so far. Each shard gets many,
    from all over, which evens out the errors of `costs`. The order of `datasets` does not matter.
    """
    limit = sum(sorted(costs.values())) / (shards * _PIECES_PER_SHARD)
    pieces = []
    for dataset in datasets:
        count, each = len(dataset.subsets), costs[dataset.name] / len(dataset.subsets)
        length, start = _power_of_two(limit / each), 0
        while start < count:
            stop = min(_aligned_stop(dataset.subsets, start, length), count)
            shuffled = zlib.crc32(f"{start} {dataset.digest}".encode())
            pieces.append((-each * (stop - start), shuffled, dataset.stem, start, stop, dataset.name))
            start = stop
    loads = [(0.0, number) for number in range(1, shards + 1)]
    ours: dict[str, list[tuple[int, int]]] = {dataset.name: [] for dataset in datasets}
    for saving, _, _, start, stop, name in sorted(pieces):
        load, number = loads[0]
        heapq.heapreplace(loads, (load - saving, number))
        if number == shard:
            ours[name].append((start, stop))
    return {name: spans.union(found) for name, found in ours.items()}


def make_tasks(
    dataset: Dataset, shape: Shape, procedures: Sequence[Procedure], on_card: bool, estimate: Estimate
) -> Iterator[Task]:
    """Group what is left to do. The built-in procedures stay together on a card, or if they are quick."""
    alike: dict[Spans, list[Procedure]] = {}  # by what is done
    for procedure in procedures:
        alike.setdefault(dataset.done.get(procedure.name, ()), []).append(procedure)

    def task(group: list[Procedure], left: Spans) -> Task:
        seconds = sum(estimate(shape, group, stop - start, dataset.subsets.kind == "all") for start, stop in left)
        return Task(dataset.name, shape, dataset.subsets, tuple(group), left, seconds)

    for done, waiting in alike.items():
        if not (left := spans.without(dataset.assigned, done)):
            continue
        built_in = [procedure for procedure in waiting if not procedure.is_custom]
        if built_in and ((whole := task(built_in, left)).seconds < _QUICK_SECONDS or on_card):
            yield whole
            waiting = [procedure for procedure in waiting if procedure.is_custom]
        yield from (task(family, left) for family in by_family(waiting))


class Cutter:
    """Cuts tasks into units of about `target` seconds, correcting its estimates by how long units really took.

    When several `slots` share the work, estimated as `total`, units shrink towards its end, so all finish together.
    """

    def __init__(
        self, estimate: Estimate, target: float, keep: bool, cores: int, slots: int = 1, total: float = 0
    ) -> None:
        self._estimate, self._target, self._keep, self._cores = estimate, target, keep, cores
        self._slots, self._uncut = slots, total
        self._paces: dict[str, float] = {}

    def units(self, task: Task) -> Iterator[Unit]:
        if (half := len(task.procedures) // 2) >= self._cores and self._stays_long(task):
            for group in (task.procedures[:half], task.procedures[half:]):
                seconds = task.seconds * len(group) / len(task.procedures)
                yield from self.units(task._replace(procedures=group, seconds=seconds))
            return
        for start, stop in task.spans:
            while start < stop:
                length = self._length(task, stop - start)
                end = stop if length >= stop - start else _aligned_stop(task.subsets, start, length)
                unit, start = Unit(task, start, end), end
                self._uncut -= unit.work
                yield unit

    def observe(self, unit: Unit, seconds: float) -> None:
        pace, seen = self._pace(unit.task), seconds / self._estimated(unit.task, unit.stop - unit.start)
        slowest = seen if seconds > min(_TELLING_SECONDS, self._target) else min(seen, pace)
        self._paces[unit.task.procedures[0].name] = max(slowest, pace / _GROWTH)

    def _pace(self, task: Task) -> float:
        return self._paces.get(task.procedures[0].name, _CUSTOM_PACE if task.procedures[0].is_custom else 1)

    def _estimated(self, task: Task, length: int) -> float:
        if len(task.spans) == 1 and length >= spans.size(task.spans):
            return task.seconds
        return self._estimate(task.shape, task.procedures, length, task.subsets.kind == "all")

    def _length(self, task: Task, left: int) -> int:
        """Halve a unit until it is short enough, unless it is mostly a fixed cost, which each half would pay again."""
        length = _power_of_two(2 * left - 1)
        if self._keep or task.subsets.kind != "all":
            length = min(length, _power_of_two(MOST_VALUES / (len(task.procedures) if self._keep else 1)))
        pace, target = self._pace(task), self._target
        if self._slots > 1:
            target = min(target, max(self._uncut * pace / (_UNITS_LEFT_PER_SLOT * self._slots), _SHORTEST_SHARED_UNIT))
        while length > 1 and (seconds := self._estimated(task, length)) * pace > target:
            if self._estimated(task, length // 2) > 0.8 * seconds:
                break
            length //= 2
        return length

    def _stays_long(self, task: Task) -> bool:
        """Whether fewer subsets cannot make a short unit, but fewer procedures can: max and min on many rows."""
        if any(procedure.family != "extreme" for procedure in task.procedures):
            return False
        return self._estimated(task, self._length(task, spans.size(task.spans))) * self._pace(task) > self._target


def _power_of_two(at_most: float) -> int:
    return 1 << max(int(at_most).bit_length() - 1, 0)


def _aligned_stop(subsets: Subsets, start: int, length: int) -> int:
    """Return the next position after `start` where a block of `length` masks begins. Enumerations begin at mask 1."""
    return start + length - (start + (subsets.kind == "all")) % length
