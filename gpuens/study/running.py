"""Carrying out a plan: units go to a runner and results into a collector, whatever ends the run."""

import platform
import sys
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from itertools import takewhile
from typing import Any

from gpuens.errors import InputError
from gpuens.notices import log, progress
from gpuens.study.planning import Plan
from gpuens.study.runners import Outcome, Runner
from gpuens.study.stopping import stoppable
from gpuens.study.store import Collector
from gpuens.study.units import Cutter, Task, Unit

_UNITS_PER_CHECKPOINT = 4
_LIBRARIES = ("gpuens", "numpy", "numba", "cupy", "h5py", "distributed")


def carry_out(plan: Plan, tasks: Sequence[Task], runner: Runner, collector: Collector, checkpoint: float) -> None:
    """Evaluate the tasks. A data set that fails is recorded and dropped; any other error ends the run, saved."""
    settings, total = plan.study.settings, sum(task.seconds for task in tasks)
    target = checkpoint / _UNITS_PER_CHECKPOINT
    cutter = Cutter(runner.seconds, target, settings.keep_auc, runner.cores, runner.slots, total)
    record, began, dropped = _provenance(), time.monotonic(), set[str]()
    if tasks:
        collector.header = replace(collector.header, runs=(*collector.header.runs, record))

    def accept(unit: Unit, outcome: Outcome | InputError) -> None:
        name = unit.task.dataset
        if isinstance(outcome, Outcome):
            record["seconds"] = round(time.monotonic() - began, 3)
            record["devices"] = sorted({*record["devices"], outcome.device})
            collector.add(name, unit.start, unit.stop, *outcome.results)
            cutter.observe(unit, outcome.seconds)
        elif name not in dropped:
            dropped.add(name)
            collector.header.failed[plan.inputs[name].label] = str(outcome)
            if len(dropped) == len(plan.inputs):
                raise outcome
            log.error(f"Skipped the rest of {name}: {outcome}")

    units = (unit for task in tasks for unit in takewhile(lambda u: u.task.dataset not in dropped, cutter.units(task)))
    events = runner.run(units, plan.inputs, settings)
    with stoppable() as check:
        try:
            with progress("Sweeping", total) as advance, closing(events):
                for event in events:
                    if event:
                        accept(*event)
                        advance(event[0].work)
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
