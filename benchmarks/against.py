"""Time the CPU engine beside an earlier commit's, in one run. From the checkout:

    python -m benchmarks.against 0d8ed72 medium.npz large.npz

Each version has a process of its own, and they take turns on the same masks. A time is the least of three runs on one
core, or of fewer if they are long. `exhaustive` is evenly spread runs of consecutive masks, and `sampled` is
random masks.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd

CLOSED_FORM = "max:*,min:*,mean:*,median:*,pow*,threshold:*"
FAMILIES = {"sum": "mean:*,pow*,threshold:*", "median": "median:*", "extreme": "max:*,min:*", "knn": "knn:*"}
FAMILIES |= {name: name for name in ("iforest", "gaussian", "affinity", "greedy", "irt")}
# Whole sweeps that are nearly all fixed cost: the arguments of make_matrix, the number of matrices, and of subsets.
FIXED_COSTS = {
    "the 40 on 200,000 rows": (("smooth", 2000, 198_000, 21, 300), 1, 8),
    "the 40 on 500 tiny matrices": (("smooth", 10, 10, 8, 10), 500, 255),
}
_SPOTS = 4
_LONG_SECONDS = 20
_SHORTEST_SECONDS = 0.3


def use_version(folder: str) -> None:
    """Run in each process before it imports gpuens, which is why the imports below are inside the functions."""
    sys.path.insert(0, folder)


@cache
def _problem(path: str) -> Any:
    from gpuens import load_scores
    from gpuens.engine.problem import Problem

    return Problem(load_scores(path))


def time_masks(path: str, patterns: str, way: str, count: int) -> float:
    """Return the seconds per subset of about `count` subsets. Each comes with its mirror image, for an average size."""
    from gpuens.engine.engine import Engine
    from gpuens.procedures.registry import resolve

    problem, random = _problem(path), np.random.default_rng(0)
    total, length = 1 << problem.width, count // _SPOTS
    if way == "sampled":
        drawn = random.integers(1, total - 1, min(count, total) // 2, dtype=np.uint64)
        parts: list = [np.unique([drawn, total - 1 - drawn])]
    elif count >= total // 2:
        parts = [range(1, total)]
    else:
        spots = random.integers(1, total // length - 1, _SPOTS // 2) * length
        parts = [range(start, start + length) for spot in spots for start in (spot, total - length - spot)]
    engine, start = Engine("cpu", jobs=1), time.perf_counter()
    for part in parts:
        engine.summarise(problem, resolve(patterns), part, (5, problem.width))
    return (time.perf_counter() - start) / sum(map(len, parts))


def time_sweep(shape: tuple, copies: int, sample: int) -> float:
    import gpuens
    from tests.matrices import make_matrix

    matrices = [make_matrix(*shape, seed=seed) for seed in range(copies)]
    for number, matrix in enumerate(matrices):
        matrix.name = f"m{number}"
    start = time.perf_counter()
    gpuens.sweep(matrices, procedures=CLOSED_FORM, sample=sample, backend="cpu")
    return time.perf_counter() - start


def least_in_turns(timings: list[Callable[[], float]], budget: float = np.inf) -> np.ndarray:
    """Take each timing three times, or until `budget` seconds are spent. A busy spell then falls on all alike."""
    times, start = [], time.perf_counter()
    while len(times) < 3 and time.perf_counter() - start < budget:
        times.append([timing() for timing in timings])
    return np.min(times, axis=0)


def in_turns(versions: list[ProcessPoolExecutor], work: Callable[..., float], *arguments: object) -> np.ndarray:
    def timing(version: ProcessPoolExecutor) -> float:
        return version.submit(work, *arguments).result()

    return least_in_turns([partial(timing, version) for version in versions], _LONG_SECONDS)


def families(versions: list[ProcessPoolExecutor], path: str, way: str, names: list[str], fewest: int) -> Iterator:
    total = np.zeros(2)
    for family in names:
        arguments, count = (path, FAMILIES[family], way), fewest
        for version in versions:
            version.submit(time_masks, path, FAMILIES[family], "sampled", 2).result()  # compiles
        versions[1].submit(time_masks, *arguments, count).result()  # and the rest, or that would pass for a long run
        while (
            count < 1 << 21 and versions[1].submit(time_masks, *arguments, count).result() * count < _SHORTEST_SECONDS
        ):
            count *= 2
        # The transform for maxima costs nearly as much on a spot as on all subsets.
        count = 1 << 21 if (family, way) == ("extreme", "exhaustive") else count
        seconds = in_turns(versions, time_masks, *arguments, count)
        total += seconds
        yield f"{Path(path).stem}, {way}, {family}", "µs per subset", *1e6 * seconds
    if len(names) == len(FAMILIES):
        yield f"{Path(path).stem}, {way}, all 50", "µs per subset", *1e6 * total


@click.command(help=__doc__)
@click.argument("earlier", metavar="COMMIT_OR_FOLDER")
@click.argument("paths", metavar="[SCORES]...", nargs=-1, type=click.Path(exists=True, dir_okay=False))
@click.option("--family", "names", multiple=True, type=click.Choice(list(FAMILIES)), default=list(FAMILIES))
@click.option("--way", "ways", multiple=True, type=click.Choice(["exhaustive", "sampled"]), default=["exhaustive"])
@click.option("--fixed-costs", is_flag=True, help="Also time two whole sweeps, on all cores.")
@click.option("--fewest", default=1024, help="The fewest subsets in one timing. Short runs share less work.")
def main(earlier: str, paths: list[str], names: list[str], ways: list[str], fixed_costs: bool, fewest: int) -> None:
    with ExitStack() as stack:
        if not Path(earlier).is_dir():
            archive = Path(stack.enter_context(tempfile.TemporaryDirectory()), "earlier.zip")
            subprocess.run(["git", "archive", "-o", archive, earlier, "gpuens", "kernels"], check=True)
            shutil.unpack_archive(archive, earlier := str(archive.parent))
        versions = [
            stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"), use_version, (folder,)))
            for folder in (earlier, str(Path(__file__).parents[1]))
        ]
        rows = [row for path in paths for way in ways for row in families(versions, path, way, names, fewest)]
        if fixed_costs:
            rows += [(name, "s", *in_turns(versions, time_sweep, *case)) for name, case in FIXED_COSTS.items()]
    table = pd.DataFrame(rows, columns=["work", "unit", "earlier", "now"])
    click.echo(table.assign(ratio=table.earlier / table.now).to_string(index=False, float_format="{:.4g}".format))


if __name__ == "__main__":
    main()
