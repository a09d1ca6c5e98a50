"""The CPU backend: cuts each procedure's masks into tasks for a pool of threads."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import numpy as np

from gpuens.cores import core_count
from gpuens.engine import cost
from gpuens.engine.backend import Outcome, share_work
from gpuens.engine.cpu.counting import UNSETTLED, Counter
from gpuens.engine.cpu.extreme import transform_counts
from gpuens.engine.cpu.network import LANES
from gpuens.engine.cpu.rows import Score
from gpuens.engine.cpu.scorers import make_scorer
from gpuens.engine.cpu.sums import SubsetSums
from gpuens.engine.cpu.totals import Tally
from gpuens.engine.problem import Problem, table_rows
from gpuens.engine.subsets import Masks, as_array
from gpuens.engine.summary import Totals
from gpuens.jit import aligned
from gpuens.procedures.registry import NEIGHBOURS, Procedure

_TASK_SECONDS = 0.1
_INLINE_SECONDS = 1e-3  # shorter tasks are not worth a thread
_BLOCK_SCORES = 1 << 15  # per core: more cores need longer calls to stay off each other's GIL
_MOST_BLOCK_SCORES = 1 << 19
_WORKING_BYTES = 1 << 30


class CpuBackend:
    name = "cpu"

    def __init__(self, jobs: int | None = None) -> None:
        self.jobs = core_count(jobs)
        self.description = f"{self.jobs} core{'s' * (self.jobs > 1)}"

    def run(
        self, problem: Problem, procedures: Sequence[Procedure], masks: Masks, sizes: tuple[int, int] | None, keep: bool
    ) -> Outcome:
        kept = np.empty((len(procedures), len(masks)), np.int64) if keep else None
        totals: dict[Procedure, Totals] = {}
        threads = max(1, min(self.jobs, _WORKING_BYTES // _bytes_per_thread(problem, procedures)))
        pool = _Pool(threads, 3 * min(threads, len(masks)))
        array = as_array(masks)

        def conclude(tasks: list[Future], procedure: Procedure, counts: np.ndarray) -> None:
            for task in tasks:
                task.result()
            if kept is not None:
                kept[procedures.index(procedure)] = counts
            if tally:
                totals[procedure] = tally.result()(counts)

        with pool.threads:
            tally = sizes and pool.start(partial(Tally, problem, array, sizes), True)
            for share in share_work(procedures):
                counts = np.empty((len(share), len(masks)), np.int64)
                seconds = cost.seconds("cpu", problem, share, len(masks), isinstance(masks, range))
                long = seconds > _INLINE_SECONDS
                tasks = [pool.start(task, long) for task in self._tasks(problem, share, masks, array, seconds, counts)]
                for procedure, row in zip(share, counts, strict=True):
                    pool.start(partial(conclude, tasks, procedure, row), long)
            pool.wait(0)
        if not sizes:
            return Outcome(kept, None)
        return Outcome(kept, Totals(*map(np.array, zip(*(totals[p] for p in procedures), strict=True))))

    def _tasks(
        self, problem: Problem, share: list[Procedure], masks: Masks, array: np.ndarray, seconds: float, out: np.ndarray
    ) -> Iterator[Callable[[], None]]:
        if isinstance(masks, range) and cost.transform_pays(problem, share[0], len(masks)):
            yield partial(transform_counts, problem, share[0], masks, out[0])
            return
        score = make_scorer(problem, share)
        pieces = max(seconds / _TASK_SECONDS, min(4 * self.jobs, seconds / _INLINE_SECONDS), 1)
        step = int(np.ceil(len(masks) / pieces))
        if seconds / len(masks) * LANES < _TASK_SECONDS:
            step += -step % LANES
        scores = min(_BLOCK_SCORES * self.jobs, _MOST_BLOCK_SCORES)
        block = max(scores // problem.rows // LANES * LANES, min(4 * LANES, 4 * _MOST_BLOCK_SCORES // problem.rows))
        for start in range(0, len(masks), step):
            yield partial(_count, problem, score, block, array[start : start + step], out[:, start : start + step])


def _bytes_per_thread(problem: Problem, procedures: Sequence[Procedure]) -> int:
    block = max(_MOST_BLOCK_SCORES, 2 * problem.rows)
    if any(procedure.family == "knn" for procedure in procedures):
        return 8 * (len(NEIGHBOURS) * block + (problem.width + 3) * problem.reference_rows)
    return 8 * (block + table_rows(problem.width, problem.group_bits) * problem.rows)


def _count(problem: Problem, score: Score, block: int, masks: np.ndarray, out: np.ndarray) -> None:
    """Score a block of masks at a time, small enough to be counted while still in the cache."""
    counter, waiting = Counter(problem), np.arange(len(masks))
    if isinstance(score, SubsetSums) and counter.room and len(masks) >= LANES:
        score.count(masks, problem.anomalies, counter.room, out[0])
        waiting = np.flatnonzero(out[0] == UNSETTLED)
    room = aligned((len(out) * min(block, len(waiting)) * problem.rows,), np.float64)
    counts = np.empty(block, np.int64)
    for start in range(0, len(waiting), block):
        part = waiting[start : start + block]
        scores = room[: len(out) * len(part) * problem.rows].reshape(len(out), len(part), problem.rows)
        score(masks[part], scores)
        for combined, row in zip(scores, out, strict=True):
            counter(combined, counts[: len(part)])
            row[part] = counts[: len(part)]


class _Pool:
    """Threads with a short queue, which bounds memory and lets an error or Ctrl-C stop the run soon."""

    def __init__(self, jobs: int, queue: int) -> None:
        self.threads, self._jobs, self._queue = ThreadPoolExecutor(jobs), jobs, queue
        self._running: deque[Future] = deque()

    def start(self, task: Callable[[], object], in_thread: bool) -> Future:
        if in_thread and self._jobs > 1:
            self.wait(self._queue)
            self._running.append(self.threads.submit(task))
            return self._running[-1]
        done: Future = Future()
        done.set_result(task())
        return done

    def wait(self, at_most: int) -> None:
        while len(self._running) > at_most:
            self._running.popleft().result()
