"""The CPU backend: cuts each procedure's masks into tasks for a pool of threads."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import numpy as np

from gpuens.cores import core_count
from gpuens.engine import cost
from gpuens.engine.backend import Outcome, share_work
from gpuens.engine.cpu import routes
from gpuens.engine.cpu.extreme import transform_counts
from gpuens.engine.cpu.totals import Tally
from gpuens.engine.problem import Problem, table_rows
from gpuens.engine.subsets import Masks, as_array
from gpuens.procedures.registry import Procedure

_TASK_SECONDS = 0.1
_LONGEST_TASK_SECONDS = 4
_INLINE_SECONDS = 1e-3  # shorter work is not worth a thread
_INLINE_ROWS = 4096  # with more, even preparing a procedure is worth one
_JOINED_SCORES = 1 << 15  # with no more to make, a procedure spends longer calling its loops than running them
_WORKING_BYTES = 1 << 30

_Counter = Callable[[slice, np.ndarray], None]


class CpuBackend:
    name = "cpu"

    def __init__(self, jobs: int | None = None) -> None:
        self.jobs = core_count(jobs)
        self.description = f"{self.jobs} core{'s' * (self.jobs > 1)}"

    def run(
        self, problem: Problem, procedures: Sequence[Procedure], masks: Masks, sizes: tuple[int, int] | None, keep: bool
    ) -> Outcome:
        array, shares = as_array(masks), share_work(procedures)
        tally = sizes and Tally(problem, array, sizes, len(procedures))
        row_of = {procedure.name: row for row, procedure in enumerate(procedures)}
        workshop = routes.Workshop(problem, self.jobs)
        dearest = max(shares, key=lambda share: share[0].family in ("knn", "iforest"))
        seconds = cost.seconds("cpu", problem, dearest, len(masks), isinstance(masks, range))
        if seconds < _INLINE_SECONDS and problem.rows < _INLINE_ROWS:
            counts = np.empty((len(procedures), len(masks)), np.int64)
            # Fewer masks than lanes are never sorted, which spares a spot check the compiling of that code.
            scores = (len(masks) + table_rows(problem.width, problem.group_bits)) * problem.rows
            is_joined = len(masks) >= routes.LANES and scores <= _JOINED_SCORES
            for share in routes.side_by_side(procedures) if is_joined else shares:
                workshop.counter(share)(array, own := np.empty((len(share), len(masks)), np.int64))
                for procedure, row in zip(share, own, strict=True):
                    counts[row_of[procedure.name]] = row
            return Outcome(counts if keep else None, tally.add(0, counts) if tally else None)

        kept = np.empty((len(procedures), len(masks)), np.int64) if keep else None

        def work(count: _Counter, part: slice, counts: np.ndarray, rows: list[int], is_last: Iterator[bool]) -> None:
            count(part, counts[:, part])
            if not next(is_last):  # one step, which no other thread can interrupt
                return
            for row, own in zip(rows, counts, strict=True):
                if kept is not None:
                    kept[row] = own
                if tally:
                    tally.add(row, own[None])

        threads = max(1, min(self.jobs, _WORKING_BYTES // routes.bytes_per_thread(problem, procedures)))
        pool = _Pool(threads, 3 * min(threads, len(masks)))
        with pool.threads:
            for share in shares:
                count, counts = _counter(workshop, share, masks), np.empty((len(share), len(masks)), np.int64)
                parts = list(self._parts(workshop, share, masks, -(-self.jobs // len(shares))))
                rows = [row_of[procedure.name] for procedure in share]
                is_last = iter([False] * (len(parts) - 1) + [True])  # whichever task ends last has all the counts
                for part in parts:
                    pool.start(partial(work, count, part, counts, rows, is_last))
            pool.wait(0)
        return Outcome(kept, tally.totals if tally else None)

    def _parts(self, workshop: routes.Workshop, share: list[Procedure], masks: Masks, fewest: int) -> Iterator[slice]:
        """Cut the masks into short tasks that can still share their work, but into `fewest` even if they cannot."""
        problem, total = workshop.problem, len(masks)
        if _by_transform(problem, share, masks):
            yield slice(None)
            return
        seconds = cost.seconds("cpu", problem, share, total, isinstance(masks, range))
        pieces = max(seconds / _TASK_SECONDS, min(4 * self.jobs, seconds / _INLINE_SECONDS), 1)
        together = min(workshop.together(share), -(-total // fewest), total * _LONGEST_TASK_SECONDS / seconds)
        step = int(max(np.ceil(total / pieces), together))
        step = max(step, routes.LANES) if share[0].family == "knn" else step
        step = 1 << (step - 1).bit_length()  # so that neighbouring masks fill whole cubes
        for start in range(-(masks.start % step) if isinstance(masks, range) else 0, total, step):
            yield slice(max(start, 0), start + step)


def _by_transform(problem: Problem, share: list[Procedure], masks: Masks) -> bool:
    return (
        share[0].family == "extreme" and isinstance(masks, range) and cost.transform_pays(problem, share[0], len(masks))
    )


def _counter(workshop: routes.Workshop, share: list[Procedure], masks: Masks) -> _Counter:
    """Return a function that fills the (procedures, masks) counts of a part of the masks."""
    if _by_transform(workshop.problem, share, masks):
        return lambda part, out: transform_counts(workshop.problem, share[0], masks, out[0])  # type: ignore[arg-type]
    count = workshop.counter(share)
    return lambda part, out: count(as_array(masks[part]), out)


class _Pool:
    """Threads with a short queue, which bounds memory and lets an error or Ctrl-C stop the run soon."""

    def __init__(self, jobs: int, queue: int) -> None:
        self.threads, self._jobs, self._queue = ThreadPoolExecutor(jobs), jobs, queue
        self._running: deque[Future] = deque()

    def start(self, task: Callable[[], object]) -> None:
        if self._jobs == 1:
            task()
            return
        self.wait(self._queue)
        self._running.append(self.threads.submit(task))

    def wait(self, at_most: int) -> None:
        while len(self._running) > at_most:
            self._running.popleft().result()
