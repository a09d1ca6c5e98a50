"""Where units are evaluated. Here: on this machine's engine. `cluster` has the other runner."""

import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from functools import lru_cache
from typing import NamedTuple, Protocol

from gpuens.cores import core_count
from gpuens.data.matrix import ScoreMatrix
from gpuens.engine.cost import Shape
from gpuens.engine.cuda.device import LEAST_DEFAULT_GB
from gpuens.engine.engine import Engine, Results
from gpuens.engine.problem import Problem
from gpuens.engine.subsets import Subsets
from gpuens.errors import InputError
from gpuens.procedures.registry import Procedure
from gpuens.study.settings import Settings
from gpuens.study.units import Unit


class Outcome(NamedTuple):
    """A unit's results, how long they took, and on what."""

    results: Results
    seconds: float
    device: str


#: A unit and its outcome, or why its data set cannot be swept. None says only that time has passed.
Event = tuple[Unit, Outcome | InputError] | None


class Runner(Protocol):
    """Evaluates units, `slots` at a time, each with `cores` CPU cores."""

    announcement: str
    on_card: bool
    slots: int
    cores: int

    def seconds(self, problem: Shape, procedures: Sequence[Procedure], subsets: int, consecutive: bool) -> float:
        """Estimate the time of one unit."""

    def run(
        self, units: Iterator[Unit], load: Callable[[str], ScoreMatrix], settings: Settings
    ) -> Generator[Event, None, None]:
        """Yield an event for each unit, in any order. The units of a data set come one after another."""


def evaluate_unit(
    engine: Engine, problem: Problem, procedures: Sequence[Procedure], subsets: Subsets, part: slice, keep: bool
) -> Outcome:
    began = time.perf_counter()
    results = engine.summarise(problem, procedures, subsets.take(part.start, part.stop), subsets.sizes, keep)
    return Outcome(results, time.perf_counter() - began, f"{engine.name}: {engine.description}")


class LocalRunner:
    """A card with memory to spare takes two units at a time, so that it works on one while the other is prepared."""

    slots = 1

    def __init__(self, procedures: Sequence[Procedure], backend: str, jobs: int | None, memory: float | None) -> None:
        self._engine = Engine(backend, jobs, memory)
        self._engine.check(procedures)
        self.announcement, self.on_card = self._engine.announcement, self._engine.name == "cuda"
        self.cores = core_count(jobs)
        self._halves = backend, jobs, self._engine.gigabytes / 2
        self._overlaps = self._engine.gigabytes >= 2 * LEAST_DEFAULT_GB and not any(p.is_custom for p in procedures)

    def seconds(self, problem: Shape, procedures: Sequence[Procedure], subsets: int, consecutive: bool) -> float:
        return self._engine.seconds(problem, procedures, subsets, consecutive)

    def run(
        self, units: Iterator[Unit], load: Callable[[str], ScoreMatrix], settings: Settings
    ) -> Generator[Event, None, None]:
        loading = threading.Lock()

        @lru_cache(1)  # the current one, with its statistics
        def problem_of(dataset: str) -> Problem:
            return Problem(load(dataset), settings.metric, settings.seed)

        def evaluate(engine: Engine, unit: Unit) -> Event:
            task, part = unit.task, slice(unit.start, unit.stop)
            try:
                with loading:
                    problem = problem_of(task.dataset)
                return unit, evaluate_unit(engine, problem, task.procedures, task.subsets, part, settings.keep_auc)
            except InputError as error:
                return unit, error

        if self._overlaps:
            yield from _in_threads(evaluate, [Engine(*self._halves), Engine(*self._halves)], units)
        else:
            yield from (evaluate(self._engine, unit) for unit in units)


def _in_threads(
    evaluate: Callable[[Engine, Unit], Event], idle: list[Engine], units: Iterator[Unit]
) -> Iterator[Event]:
    """Keep each engine busy on a thread of its own."""
    running: dict[Future[Event], Engine] = {}
    with ThreadPoolExecutor(len(idle)) as threads:
        while True:
            while idle and (unit := next(units, None)):
                engine = idle.pop()
                running[threads.submit(evaluate, engine, unit)] = engine
            if not running:
                return
            finished = next(as_completed(running))
            idle.append(running.pop(finished))
            yield finished.result()
