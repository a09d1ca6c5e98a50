"""Verify, then time each family beside its baselines. From the checkout: python -m benchmarks.speed --help"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import TextIO

import click
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import gpuens
from benchmarks import baselines
from benchmarks.against import CLOSED_FORM, FAMILIES
from gpuens import environment
from gpuens.engine.engine import Engine
from gpuens.engine.problem import Problem
from gpuens.procedures.registry import Procedure, resolve
from tests.matrices import make_matrix

SHAPES = {"small": (67, 32), "medium": (176, 296), "large": (1319, 616)}
_SPOTS = 8

Row = dict[str, object]


def timed(work: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return median(times)


def ours(engine: Engine, problem: Problem, procedures: list[Procedure], budget: float) -> float:
    """Seconds per subset, summaries included: on all subsets, or on even spots of them if that would take too long."""
    total = 1 << problem.width
    share = budget / engine.seconds(problem, procedures, total, True)
    if procedures[0].family == "extreme" and problem.width <= 24:
        share = 1  # the CPU's transform costs nearly as much on a spot as on all subsets
    length = max(8, 1 << max(0, int(total * share / _SPOTS).bit_length() - 1))
    spots = np.random.default_rng(0).integers(1, total // length, _SPOTS // 2) * length if share < 0.5 else []
    # Each spot comes with its mirror image, so that the subsets have the average size.
    parts = [range(max(start, 1), start + length) for spot in spots for start in (spot, total - length - spot)]
    parts = parts or [range(1, total)]
    seconds = timed(lambda: [engine.summarise(problem, procedures, part, (5, problem.width)) for part in parts])
    return seconds / sum(map(len, parts))


def rivals(
    backend: str, matrix: gpuens.ScoreMatrix, procedures: list[Procedure]
) -> Iterator[tuple[str, baselines.Baseline]]:
    family = procedures[0].family
    if backend == "cuda":
        if family in ("sum", "median") and find_spec("torch"):
            yield from baselines.batched_torch(matrix, procedures)
        return
    if family in ("sum", "median", "extreme"):
        for scores in (4_000, 16_000, 128_000):
            yield f"NumPy, blocks of {scores:,}", baselines.batched_numpy(matrix, procedures, scores)
    else:
        yield "scikit-learn loop", baselines.scikit_learn_loop(matrix, procedures)
    if find_spec("anoens"):
        yield "paper's code", baselines.paper_code(matrix, procedures)


def verify(name: str, found: np.ndarray, expected: np.ndarray, procedures: list[Procedure]) -> None:
    """Summation order may move a few pairs, and two isolation forests differ."""
    gap, limit = np.abs(found - expected).mean(), 0.03 if procedures[0].name == "iforest" else 1e-4
    if not gap <= limit:
        raise click.ClickException(f"{procedures[0].name}: the mean gap to {name} is {gap:.2g}")


def compare(engine: Engine, matrix: gpuens.ScoreMatrix, budget: float) -> Iterator[Row]:
    problem, totals = Problem(matrix), {"gpuens": 0.0, "paper's code": 0.0}
    masks = np.random.default_rng(1).integers(1, 1 << problem.width, 1 << 19, dtype=np.uint64)

    def row(family: str, seconds: float, baseline: str | None = None, theirs: float = np.nan) -> Row:
        times = {"gpuens_us": seconds * 1e6, "baseline": baseline, "baseline_us": theirs * 1e6}
        return {"matrix": matrix.name, "backend": engine.name, "family": family, **times, "ratio": theirs / seconds}

    for family, patterns in FAMILIES.items():
        procedures, theirs = resolve(patterns), {}
        check = baselines.scikit_learn_loop(matrix, procedures)(masks[:4])
        verify("scikit-learn", engine.values(problem, procedures, masks[:4]), check, procedures)
        for name, baseline in rivals(engine.name, matrix, procedures):
            count = 4
            while count < len(masks) and min(timed(partial(baseline, masks[:count]), 1) for _ in range(2)) < budget / 8:
                count = min(4 * count, len(masks))
            if name != "paper's code":
                verify(name, engine.values(problem, procedures, masks[:count]), baseline(masks[:count]), procedures)
            theirs[name] = timed(partial(baseline, masks[:count])) / count
        seconds = ours(engine, problem, procedures, budget)
        totals["gpuens"] += seconds
        totals["paper's code"] += theirs.get("paper's code", np.nan)
        yield row(family, seconds, *min(theirs.items(), key=lambda item: item[1], default=()))
    yield row("all 50", totals["gpuens"], "paper's code" if engine.name == "cpu" else None, totals["paper's code"])


def whole_sweeps(backend: str, matrices: list[gpuens.ScoreMatrix], corpus: Path | None) -> Iterator[Row]:
    for label, patterns in (("40", CLOSED_FORM), ("50", "*")):
        for matrix in matrices if backend == "cuda" else []:
            seconds = timed(lambda: gpuens.sweep(matrix, procedures=patterns, backend=backend))  # noqa: B023
            yield {"work": f"gpuens.sweep, {matrix.name}, {label} procedures", "seconds": seconds}
        if corpus:
            with tempfile.TemporaryDirectory() as folder:
                command = [sys.executable, "-m", "gpuens", "sweep", str(corpus), "-o", f"{folder}/study.h5", "-q"]
                command += ["--backend", backend, "--procedures", patterns]
                seconds = timed(lambda: subprocess.run(command, check=True), 1)  # noqa: B023
            yield {"work": f"gpuens sweep {corpus.name}, {label} procedures", "seconds": seconds}


def scaling(matrix: gpuens.ScoreMatrix) -> Iterator[Row]:
    """The same work on one core and on two."""
    problem, total = Problem(matrix), 1 << len(matrix.names)
    for label, patterns, count in (("40", CLOSED_FORM, 1 << 16), ("50", "*", 1 << 11)):
        masks = range(max(1, total // 2 - count // 2), min(total, total // 2 + count // 2))
        for jobs in (1, 2):
            run = Engine("cpu", jobs).summarise
            seconds = timed(lambda: run(problem, resolve(patterns), masks, (5, problem.width)))  # noqa: B023
            yield {
                "work": f"{matrix.name}, {len(masks):,} subsets, {label} procedures, {jobs} core(s)",
                "seconds": seconds,
            }


@click.command()
@click.argument("paths", metavar="[SCORES]...", nargs=-1, type=click.Path(exists=True, dir_okay=False))
@click.option("--backend", type=click.Choice(["auto", "cuda", "cpu"]), default="auto")
@click.option("--corpus", type=click.Path(exists=True, path_type=Path), help="Also time the command on this folder.")
@click.option("--budget", default=1.0, help="About how many seconds one timing takes.")
@click.option("--json", "record", type=click.File("x", lazy=True), help="Write the results and the hardware here.")
def main(paths: tuple[str, ...], backend: str, corpus: Path | None, budget: float, record: TextIO | None) -> None:
    """Time gpuens on score matrices; by default on three synthetic ones. CPU times are for one core."""
    matrices = [gpuens.load_scores(path) for path in paths]
    for name, (half, reference) in {} if paths else SHAPES.items():
        matrices.append(make_matrix("smooth", half, half, 21, reference))
        matrices[-1].name = f"synthetic {name}"
    start = time.perf_counter()
    engine = Engine(backend, jobs=1)
    for matrix in matrices:
        engine.summarise(Problem(matrix), resolve(), range(1, min(256, 1 << len(matrix.names))), (1, 64))
    totals: list[Row] = [
        {"work": "start-up: compiling, or loading compiled code", "seconds": time.perf_counter() - start}
    ]
    with threadpool_limits(1):
        families = [row for matrix in matrices for row in compare(engine, matrix, budget)]
        totals += scaling(matrices[len(matrices) // 2]) if engine.name == "cpu" else []
    totals += whole_sweeps(engine.name, matrices, corpus)

    click.echo(
        f"{engine.description}; {environment.summary()}\nMicroseconds per subset, for all of a family's procedures:"
    )
    for rows in (families, totals):
        click.echo(
            pd.DataFrame(rows).fillna(np.nan).to_string(index=False, float_format="{:.4g}".format, na_rep="") + "\n"
        )
    if record:
        results = {"families": json.loads(pd.DataFrame(families).to_json(orient="records")), "totals": totals}
        json.dump(
            {"format_version": 1, "device": engine.description, **environment.describe(), **results}, record, indent=1
        )


if __name__ == "__main__":
    main()
