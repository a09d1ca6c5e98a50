"""Time `recommend` against a sweep, and `detect` against scikit-learn's IsolationForest, with peak memory.

    python benchmarks/without_labels_speed.py SCORES

SCORES is a folder of score matrices, of which every fourth is used. Each figure comes from a new process, after a small
run in another has filled the caches of compiled code. Seconds include the imports that the work needs and the start
of the workers. Memory is the peak resident size of the process and its workers together, the input included.
"""

import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
import psutil

import gpuens
from gpuens.cli import options

PROCEDURES = "mean:zscore,max:zscore,max:minmax"
FEATURES, PLANTED = 20, 10


class Cost(NamedTuple):
    seconds: float
    gigabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.gigabytes:.2f} GB"


def table(rows: int) -> np.ndarray:
    values = np.random.default_rng(0).normal(size=(rows, FEATURES))
    values[:PLANTED] += 10
    return values


def run_detect(rows: int, jobs: int | None) -> float:
    values, start = table(rows), time.perf_counter()
    found = gpuens.detect(values, jobs=jobs)
    assert np.flatnonzero(found["label"]).tolist() == list(range(PLANTED))
    return time.perf_counter() - start


def run_forest(rows: int, jobs: int | None) -> float:
    values, start = table(rows), time.perf_counter()
    from sklearn.ensemble import IsolationForest

    IsolationForest(n_jobs=jobs or -1, random_state=0).fit(values).score_samples(values)
    return time.perf_counter() - start


def run_recommend(paths: list[Path], backend: str, jobs: int | None) -> float:
    start = time.perf_counter()
    assert gpuens.recommend(paths, PROCEDURES, effort=100, backend=backend, jobs=jobs).exhaustive
    return time.perf_counter() - start


def run_sweep(paths: list[Path], backend: str, jobs: int | None) -> float:
    start = time.perf_counter()
    gpuens.sweep(paths, procedures=PROCEDURES, backend=backend, jobs=jobs)
    return time.perf_counter() - start


def cost(work: Callable[..., float], *arguments: Any) -> Cost:
    peak = 0
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        future = process.submit(work, *arguments)
        while not future.done():
            with suppress(psutil.Error):
                peak = max(peak, sum(child.memory_info().rss for child in psutil.Process().children(recursive=True)))
            time.sleep(0.05)
        return Cost(future.result(), peak / 1e9)


@click.command(help=__doc__)
@click.argument("scores", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--rows", default=1_000_000, help="Of the largest table for detect.")
@options.backend
@options.jobs
def main(scores: Path, rows: int, backend: str, jobs: int | None) -> None:
    paths = sorted(scores.glob("*.npz"))[::4]
    for work in (run_recommend, run_sweep):
        cost(work, sorted(paths, key=lambda path: path.stat().st_size)[:2], backend, jobs)
    ours, sweep = cost(run_recommend, paths, backend, jobs), cost(run_sweep, paths, backend, jobs)
    click.echo(f"{len(paths)} matrices: recommend {ours}; sweep {sweep}; ratio {ours.seconds / sweep.seconds:.2f}")

    cost(run_detect, 2000, jobs)
    for count in (rows // 4, rows):
        ours, forest = cost(run_detect, count, jobs), cost(run_forest, count, jobs)
        click.echo(
            f"{count:,} rows: detect {ours}; IsolationForest {forest}; ratio {ours.seconds / forest.seconds:.2f}"
        )


if __name__ == "__main__":
    main()
