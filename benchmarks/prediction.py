"""Measure what an ensemble adds to its members' own scoring time, and `gpuens predict`'s memory on growing files.

The members' own time is that of their decision_function on the same prepared rows. Times are CPU seconds on one
thread, the best of three. DATA is a labelled table, whose rows are resampled with a little noise.

    python benchmarks/prediction.py cardio.npz
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import gpuens
from gpuens.environment import summary
from gpuens.tabulate import render

CASES = [
    ("paper", "mean:zscore"),
    ("quick", "mean:zscore"),
    ("quick", "max:minmax"),
    ("quick", "supervised"),
    ("quick", "knn:5"),
    ("knn,iforest", "mean:zscore"),
    ("knn,iforest", "supervised"),
    ("gmm,pca", "mean:zscore"),
]


def seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def overhead(ensemble: gpuens.Ensemble, rows: pd.DataFrame) -> tuple[float, float]:
    """Return the members' seconds, and what the ensemble adds. That is timed with the members' answers replayed."""
    model = ensemble.model_
    prepared, detectors = model.preparation.transform(rows), model.members.models
    columns = [detector.decision_function(prepared) for detector in detectors]
    expected = model.combiner.combine(np.transpose(columns))
    np.testing.assert_allclose(ensemble.decision_function(rows), expected, rtol=1e-4, atol=1e-4)
    own = seconds(lambda: [detector.decision_function(prepared) for detector in detectors])
    for detector, column in zip(detectors, columns, strict=True):
        detector.decision_function = lambda part, column=column: column[: len(part)]
    added = seconds(lambda: ensemble.decision_function(rows))
    for detector in detectors:
        del detector.decision_function
    return own, added


def stream(model: Path, rows: pd.DataFrame, copies: int) -> dict[str, float]:
    """Run the command on a CSV file of some `copies` of the rows."""
    data, output, text = (
        model.with_name("rows.csv"),
        model.with_name("scores.csv"),
        rows.to_csv(index=False, header=False),
    )
    with data.open("w") as file:
        file.writelines([",".join(rows.columns) + "\n", *[text] * copies])
    # A process started from this large one would inherit its peak memory.
    probe = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); print(*resource.getrusage(-1)[:3])"
    )
    command = [sys.executable, "-c", probe, sys.executable, "-m", "gpuens", "predict", model, data, "-o", output]
    user, system, peak = map(float, subprocess.check_output([*command, "--overwrite"]).split())
    found = pd.read_csv(output)["score"].to_numpy().reshape(copies, -1)
    np.testing.assert_allclose(found[-1], gpuens.predict(model, rows)["score"], atol=1e-9)
    return {
        "rows": found.size,
        "file MB": os.path.getsize(data) / 2**20,
        "CPU s": user + system,
        "peak MB": peak / 1024,
    }


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, dir_okay=False))
@click.option("--rows", "count", default=20_000, help="Rows in the large batch.")
def main(data: str, count: int) -> None:
    click.echo(summary())
    table, random = gpuens.read_table(data), np.random.default_rng(0)
    rows = table.features.sample(count, replace=True, random_state=0)
    rows += 0.01 * rows.std().to_numpy() * random.normal(size=rows.shape)
    results = []
    for detectors, procedure in CASES:
        ensemble = gpuens.Ensemble(detectors, procedure).fit(table.features, table.labels)
        with threadpool_limits(1):
            (own, added), (own_alone, added_alone) = overhead(ensemble, rows), overhead(ensemble, rows[:1])
        results.append(
            {"detectors": detectors, "procedure": procedure}
            | {"members µs/row": 1e6 * own / count, "added µs/row": 1e6 * added / count, "added %": 100 * added / own}
            | {"one row: members ms": 1e3 * own_alone, "added ms": 1e3 * added_alone}
        )
    click.echo(render(pd.DataFrame(results), digits=2))
    with tempfile.TemporaryDirectory() as scratch:
        ensemble.save(model := Path(scratch, "model"))
        click.echo("\n" + render(pd.DataFrame([stream(model, rows, copies) for copies in (1, 10, 100)]), digits=1))


if __name__ == "__main__":
    main()
