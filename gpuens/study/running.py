"""Carrying out a plan: units go to a runner and results into a collector, whatever ends the run."""

import platform
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from gpuens.errors import InputError
from gpuens.notices import log, progress
from gpuens.study.planning import Plan
from gpuens.study.runners import Runner
from gpuens.study.store import Collector
from gpuens.study.units import Cutter, Task, Unit

_UNITS_PER_CHECKPOINT = 4
_LIBRARIES = ("gpuens", "numpy", "numba", "cupy", "h5py", "distributed")


def carry_out(plan: Plan, tasks: Sequence[Task], runner: Runner, collector: Collector, checkpoint: float) -> None:
    """Evaluate the tasks. A data set that fails is recorded and dropped; any other error ends the run, saved."""
    settings, failed, total = plan.study.settings, plan.study.failed, sum(task.seconds for task in tasks)
    target = checkpoint / _UNITS_PER_CHECKPOINT
    cutter = Cutter(runner.seconds, target, settings.keep_auc, runner.cores, runner.slots, total)
    errors: dict[str, InputError] = {}

    def units() -> Iterator[Unit]:
        for task in tasks:
            for unit in cutter.units(task):
                if task.dataset in errors:
                    break
                yield unit

    record, began = _provenance(), time.monotonic()
    if tasks:
        collector.header = replace(collector.header, runs=(*collector.header.runs, record))
    events = runner.run(units(), lambda name: plan.inputs[name].matrix(), settings)
    with _stoppable() as check:
        try:
            with progress("Sweeping", total) as advance, closing(events):
                for event in events:
                    if event:
                        unit, outcome = event
                        if isinstance(outcome, InputError):
                            errors[unit.task.dataset] = outcome
                            failed[plan.inputs[unit.task.dataset].label] = str(outcome)
                            if len(errors) == len(plan.inputs):
                                raise outcome
                            log.error(f"Skipped the rest of {unit.task.dataset}: {outcome}")
                            continue
                        collector.add(unit.task.dataset, unit.start, unit.stop, *outcome.results)
                        cutter.observe(unit, outcome.seconds)
                        record["seconds"] = round(time.monotonic() - began, 3)
                        record["devices"] = sorted({*record["devices"], outcome.device})
                        advance(unit.work)
                    collector.tick()
                    check()
        except BaseException:
            collector.close(orderly=False)
            raise
        collector.close(orderly=True)


def _provenance() -> dict[str, Any]:
    versions = {name: sys.modules[name].__version__ for name in _LIBRARIES if name in sys.modules}
    return {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "seconds": 0.0,
        "devices": [],
        "versions": versions | {"python": platform.python_version()},
        "platform": f"{platform.system()} {platform.machine()}",
    }


@contextmanager
def _stoppable() -> Iterator[Callable[[], None]]:
    """Make SIGTERM unwind the stack, as Ctrl-C does, unless the program handles it.

    Python drops an exception raised in a finaliser or a C callback, so the yielded function raises it again.
    """
    received: list[BaseException] = []

    def check() -> None:
        if received:
            raise received[0]

    def stop(number: int, frame: object) -> None:
        received.append(KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number))
        check()

    defaults: dict[signal.Signals, Any] = {signal.SIGTERM: signal.SIG_DFL, signal.SIGINT: signal.default_int_handler}
    in_main = threading.current_thread() is threading.main_thread()
    taken = [number for number, default in defaults.items() if in_main and signal.getsignal(number) == default]
    for number in taken:
        signal.signal(number, stop)
    try:
        yield check
    finally:
        for number in taken:
            signal.signal(number, defaults[number])
