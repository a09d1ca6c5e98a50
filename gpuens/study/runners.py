"""Where units are evaluated. Here: on this machine's engine. `cluster` has the other runner."""

import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from gpuens.cores import core_count
from gpuens.engine.cost import Shape
from gpuens.engine.engine import Engine, Results
from gpuens.engine.problem import Problem
from gpuens.engine.subsets import Subsets
from gpuens.errors import InputError
from gpuens.procedures.registry import Procedure
from gpuens.study.inputs import Input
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
        self, units: Iterator[Unit], inputs: Mapping[str, Input], settings: Settings
    ) -> Generator[Event, None, None]:
        """Yield an event for each unit, in any order. The units of a data set come one after another."""


def evaluate_unit(
    engine: Engine, problem: Problem, procedures: Sequence[Procedure], subsets: Subsets, part: slice, keep: bool
) -> Outcome:
    began = time.perf_counter()
    results = engine.summarise(problem, procedures, subsets.take(part.start, part.stop), subsets.sizes, keep)
    return Outcome(results, time.perf_counter() - began, f"{engine.name}: {engine.description}")


class LocalRunner:
    slots = 1

    def __init__(self, procedures: Sequence[Procedure], backend: str, jobs: int | None, memory: float | None) -> None:
        self._engine = Engine(backend, jobs, memory)
        self._engine.check(procedures)
        self.announcement, self.on_card = self._engine.announcement, self._engine.name == "cuda"
        self.cores = core_count(jobs)

    def seconds(self, problem: Shape, procedures: Sequence[Procedure], subsets: int, consecutive: bool) -> float:
        return self._engine.seconds(problem, procedures, subsets, consecutive)

    def run(
        self, units: Iterator[Unit], inputs: Mapping[str, Input], settings: Settings
    ) -> Generator[Event, None, None]:
        problems: dict[str, Problem] = {}  # the current one, with its statistics and its copy on the card
        for unit in units:
            task, part = unit.task, slice(unit.start, unit.stop)
            outcome: Outcome | InputError
            try:
                if task.dataset not in problems:
                    problems.clear()
                    problems[task.dataset] = inputs[task.dataset].problem(settings.seed)
                outcome = evaluate_unit(
                    self._engine, problems[task.dataset], task.procedures, task.subsets, part, settings.keep_auc
                )
            except InputError as error:
                outcome = error
            yield unit, outcome
