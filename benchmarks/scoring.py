"""What `gpuens score` adds to the detectors' own time.

    python benchmarks/scoring.py DATA... [--detectors all,-anogan]

First a plain PyOD loop, in one process and on one thread, scores the same splits, and the command's matrices are
checked against it. Then the command's whole time, start-up included, is set against the seconds that the detectors
spent in fit and decision_function. Every timed run starts with an empty column cache.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numba
import numpy as np
from gpuens.detectors.models import build, seed_globals
from threadpoolctl import threadpool_limits

import gpuens
from gpuens import environment
from gpuens.cores import core_count
from gpuens.detectors.specs import resolve_detectors


def command(arguments: argparse.Namespace, scratch: Path, jobs: int) -> tuple[float, float, list[gpuens.ScoreMatrix]]:
    """Run the command; return its wall and CPU seconds, and its matrices."""
    line = [sys.executable, "-m", "gpuens", "score", *arguments.data, "-d", arguments.detectors, "-q", "--timeout=3600"]
    before, start = os.times(), time.perf_counter()
    subprocess.run(
        [*line, f"--output={scratch / 'scores'}", f"--jobs={jobs}"],
        env=os.environ | {"GPUENS_CACHE": str(scratch / "cache")},
        stdout=subprocess.DEVNULL,
        check=True,
    )
    wall, after = time.perf_counter() - start, os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return wall, cpu, [gpuens.load_scores(scratch / "scores" / f"{Path(file).stem}.npz") for file in arguments.data]


def verify(arguments: argparse.Namespace, matrices: list[gpuens.ScoreMatrix]) -> float:
    """Check every column against the plain loop; return the loop's seconds, with its imports and compiling."""
    numba.set_num_threads(1)
    start = time.perf_counter()
    for file, matrix in zip(arguments.data, matrices, strict=True):
        split = gpuens.read_split(file)
        for detector in resolve_detectors(arguments.detectors):
            if detector.name not in matrix.names:
                continue
            model = build(detector, split.train.shape[1], 0)
            seed_globals(0)
            with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
                model.fit(split.train.copy())
                direct = [model.decision_function(rows.copy()) for rows in (split.test, split.reference)]
            ours = np.concatenate([matrix.scores, matrix.reference])[:, matrix.names.index(detector.name)]
            np.testing.assert_array_equal(ours, np.concatenate(direct), f"{matrix.name}, {detector.name}")
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="+", help="labelled files with distinct names")
    parser.add_argument("--detectors", default="all,-anogan")
    arguments = parser.parse_args()
    cores = core_count()
    print(environment.summary())

    with tempfile.TemporaryDirectory() as folder:
        *_, expected = command(arguments, Path(folder, "check"), cores)
        plain = verify(arguments, expected)
        print(f"{sum(len(matrix.names) for matrix in expected)} columns equal a plain PyOD loop ({plain:.1f} s)")
        for jobs in sorted({1, cores}):
            wall, cpu, matrices = command(arguments, Path(folder, str(jobs)), jobs)
            if [matrix.digest() for matrix in matrices] != [matrix.digest() for matrix in expected]:
                sys.exit(f"--jobs {jobs} gave other scores")
            own = sum(matrix.seconds.sum() for matrix in matrices)
            print(
                f"--jobs {jobs}: {wall:.1f} s wall, {cpu:.1f} s CPU, detectors {own:.1f} s; "
                f"overhead {wall * jobs / own - 1:.1%} by wall time × jobs, {cpu / own - 1:.1%} by CPU time"
            )
        print(f"rerun from the cache: {command(arguments, Path(folder, str(cores)), cores)[0]:.1f} s")


if __name__ == "__main__":
    main()
