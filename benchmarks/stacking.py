"""Time the whole table of `gpuens stack` beside Weka's, on the same cores.

Needs Debian's packages weka, default-jdk-headless and time. Each side runs as a new process, so start-up counts. On
over 10,000 rows Weka runs only one outer fold per core, and its time is scaled to all ten, unless --full is given.

    python benchmarks/stacking.py odds/letter.mat odds/shuttle.mat
"""

import io
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import click
import numpy as np
import pandas as pd

import gpuens
from gpuens import environment
from gpuens.cli import options
from gpuens.cores import core_count
from gpuens.data.preparation import Preparation
from gpuens.supervised.evaluation import LEARNERS, measure
from gpuens.tabulate import render

FOLDS = 10
MOST_ROWS_IN_FULL = 10_000
STANDARD_ERRORS = 3  # by which accuracies may differ, since the two sides draw different folds


def run(*command: object) -> tuple[io.BytesIO, pd.Series]:
    """Return a command's output, and its wall seconds, CPU seconds and peak memory."""
    done = subprocess.run(["/usr/bin/time", "--format", "%e %U %S %M", *map(str, command)], capture_output=True)
    if done.returncode:
        raise click.ClickException(f"{command[0]} failed:\n{done.stderr.decode()}")
    wall, user, system, kilobytes = map(float, done.stderr.splitlines()[-1].split())
    return io.BytesIO(done.stdout), pd.Series({"wall s": wall, "CPU s": user + system, "peak MB": kilobytes / 1024})


def compare(path: Path, jar: Path, scratch: Path, jobs: int, full: bool) -> pd.DataFrame:
    """Run both sides on one file, check that they agree, and return their costs."""
    table = gpuens.read_table(path)
    X = Preparation.fit(table.features, scale=False).transform(table.features)
    attributes = "".join(f"@attribute x{j} numeric\n" for j in range(X.shape[1]))
    header = f"@relation data\n{attributes}@attribute y {{0,1}}\n@data"
    np.savetxt(scratch / "data.arff", np.column_stack([X, table.labels]), "%.17g", ",", header=header, comments="")
    folds = FOLDS if full or len(X) <= MOST_ROWS_IN_FULL else min(jobs, FOLDS)

    output, ours = run(sys.executable, "-m", "gpuens", "stack", path, "--format", "csv", "--jobs", jobs, "--quiet")
    our_accuracy = pd.read_csv(output, index_col="learner")["accuracy"][list(LEARNERS)]
    output, weka = run("java", "-cp", f"{jar}{os.pathsep}{scratch}", "WekaStack", scratch / "data.arff", jobs, folds)
    labels, *columns = np.loadtxt(output, delimiter=",").T
    weka_accuracy = pd.Series([measure(labels, column)["accuracy"] for column in columns], LEARNERS)
    lower = np.minimum(our_accuracy, weka_accuracy)
    apart = (our_accuracy - weka_accuracy).abs() > STANDARD_ERRORS * np.sqrt(lower * (100 - lower) / len(labels))
    if apart.any():
        raise click.ClickException(f"{path}: the accuracy of {apart.idxmax()} differs from Weka's.")

    weka[["wall s", "CPU s"]] *= FOLDS / folds
    ours["stack's accuracy"], weka["stack's accuracy"] = our_accuracy["stack"], weka_accuracy["stack"]
    name = "Weka" if folds == FOLDS else f"Weka, scaled from {folds} of {FOLDS} folds"
    return pd.DataFrame({"gpuens": ours, name: weka, "Weka / gpuens": (weka / ours)[:-1]}, ours.index).T


@click.command(help=__doc__)
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--jar", type=click.Path(exists=True, path_type=Path), default="/usr/share/java/weka.jar")
@click.option("--full", is_flag=True, help="Run all of Weka's folds on large data too.")
@options.jobs
def main(paths: tuple[Path, ...], jar: Path, full: bool, jobs: int | None) -> None:
    jobs = core_count(jobs)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:jobs])
    click.echo(f"{environment.summary()}, {jar.resolve().name}")
    gpuens.StackClassifier().fit(np.eye(20), np.arange(20) % 2)  # fills Numba's disk cache, as any first run does
    with tempfile.TemporaryDirectory() as scratch:
        run("javac", "-cp", jar, "-d", scratch, Path(__file__).with_name("WekaStack.java"))
        for path in paths:
            click.echo("\n" + render(compare(path, jar, Path(scratch), jobs, full).rename_axis(path.stem), digits=2))


if __name__ == "__main__":
    main()
