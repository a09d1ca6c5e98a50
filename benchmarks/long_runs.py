"""What checkpoints cost, how a sweep scales from one Dask worker to two, and how a scheduler takes 100,000 units.

python -m benchmarks.long_runs [checkpoints] [workers] [units] [--seconds 60] [--units 100000]
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import click
import psutil

import gpuens
from gpuens import environment
from gpuens.clusters import local_cluster
from gpuens.study import store, units
from gpuens.study.comparing import differences
from tests.matrices import make_matrix

OPTIONS: dict[str, Any] = {"procedures": "mean:*,median:zscore,max:zscore", "backend": "cpu", "jobs": 1}


def workload(seconds: float) -> list[gpuens.ScoreMatrix]:
    """Return matrices of 352 rows and 20 detectors that keep one core busy for about that long."""

    def make(number: int) -> gpuens.ScoreMatrix:
        matrix = make_matrix("smooth", 176, 176, 20, 296, seed=number)
        matrix.name = f"matrix{number}"
        return matrix

    gpuens.sweep(make(0), max_size=5, **OPTIONS)
    _, each = timed(lambda: gpuens.sweep(make(0), **OPTIONS))
    return [make(number) for number in range(max(2, round(seconds / each)))]


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def verify(study: gpuens.Study, expected: gpuens.Study) -> None:
    if found := differences(study, expected):
        raise click.ClickException(f"The results differ: {found[:3]}")


def checkpoints(matrices: list[gpuens.ScoreMatrix], expected: gpuens.Study, plain: float) -> None:
    writes, write = [], store.hdf5.write

    def recorded(*arguments: Any) -> str:
        token, seconds = timed(lambda: write(*arguments))
        writes.append(seconds)
        return token

    with tempfile.TemporaryDirectory(dir=".") as folder, mock.patch.object(store.hdf5, "write", recorded):
        study, saving = timed(lambda: gpuens.sweep(matrices, Path(folder) / "study.h5", **OPTIONS))
    verify(study, expected)
    click.echo(f"checkpoints: {len(writes)} writes took {sum(writes):.3f} s, {sum(writes) / saving:.2%} of the sweep")
    click.echo(f"  {saving:.1f} s, against {plain:.1f} s uncut and in memory: {saving / plain - 1:+.1%}")


def workers(matrices: list[gpuens.ScoreMatrix], expected: gpuens.Study, plain: float) -> None:
    seconds = []
    for count in (1, 2):
        with local_cluster([{}] * count) as client:
            gpuens.sweep(matrices[:2], scheduler=client, **OPTIONS)  # every worker loads all the compiled code
            study, taken = timed(lambda: gpuens.sweep(matrices, scheduler=client, **OPTIONS))
        verify(study, expected)
        seconds.append(taken)
    one, two = seconds
    click.echo(f"workers: one {one:.1f} s, two {two:.1f} s: {one / two:.2f}x (one core without Dask: {plain:.1f} s)")


def many_units(count: int) -> None:
    """Force units of one subset. The scheduler runs in this process, so its memory is counted."""
    matrix, options = make_matrix("smooth", 10, 10, 21, 10), OPTIONS | {"procedures": "mean:zscore", "sample": count}
    expected, tasks, memory = gpuens.sweep(matrix, **options), [], []
    with local_cluster([{}, {}]) as client:

        def one_subset(*arguments: object) -> int:
            tasks.append(len(client.cluster.scheduler.tasks))
            if len(tasks) % max(count // 10, 1) == 0:
                memory.append(round(psutil.Process().memory_info().rss / 1e6))
            return 1

        with mock.patch.object(units.Cutter, "_length", one_subset):
            study, seconds = timed(lambda: gpuens.sweep(matrix, scheduler=client, **options))
    verify(study, expected)
    click.echo(f"units: {len(tasks):,} in {seconds:.0f} s; at most {max(tasks)} tasks on the scheduler at once")
    click.echo(f"  MB used by scheduler and client after each tenth: {memory}")


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(["checkpoints", "workers", "units"]))
@click.option("--seconds", default=60.0, help="About how long a timed sweep takes on one core.")
@click.option("--units", "count", default=100_000, help="How many units go through the scheduler.")
def main(parts: tuple[str, ...], seconds: float, count: int) -> None:
    """Run some parts, by default all. Checkpoints are written to the current folder's disk."""
    click.echo(environment.summary())
    if chosen := [part for part in (checkpoints, workers) if part.__name__ in parts or not parts]:
        matrices = workload(seconds)
        expected, plain = timed(lambda: gpuens.sweep(matrices, checkpoint=1e9, **OPTIONS))
        for part in chosen:
            part(matrices, expected, plain)
    if "units" in parts or not parts:
        many_units(count)


if __name__ == "__main__":
    main()
