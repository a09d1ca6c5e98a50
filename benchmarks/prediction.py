"""Time predictions beside an earlier version's, each with the model file that it saves for the same ensemble.

    git worktree add ../earlier 0d8ed72
    python benchmarks/prediction.py cardio.npz ../earlier

DATA is a labelled table, whose rows are resampled with a little noise. A time is the least of three runs.
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import click
import numpy as np
import pandas as pd

import gpuens
from gpuens.environment import summary
from gpuens.tabulate import render

SAVE = "import gpuens, pandas; gpuens.Ensemble({!r}, 'mean:zscore').fit(pandas.read_csv('train.csv')).save({!r})"
ONE_ROW = """
import gpuens, pandas, timeit
ensemble, row = gpuens.Ensemble.load({!r}), pandas.read_csv('new.csv').to_numpy()[:1]
print(min(timeit.repeat(lambda: ensemble.decision_function(row), number=5, repeat=4)) / 5)
"""


def python(checkout: Path, folder: str, *arguments: str) -> tuple[float, str]:
    """Run Python on a version of gpuens; return the seconds and what it printed."""
    start, environment = time.perf_counter(), os.environ | {"PYTHONPATH": str(checkout.resolve())}
    printed = subprocess.check_output([sys.executable, *arguments], cwd=folder, env=environment, text=True)
    return time.perf_counter() - start, printed


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, dir_okay=False))
@click.argument("earlier", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--detectors", "pools", multiple=True, default=["paper", "quick"])
def main(data: str, earlier: Path, pools: list[str]) -> None:
    table, results = gpuens.read_table(data), []
    rows = table.features.sample(1000, replace=True, random_state=0)
    rows += 0.01 * rows.std().to_numpy() * np.random.default_rng(0).normal(size=rows.shape)
    with tempfile.TemporaryDirectory() as folder:
        table.features[table.labels == 0].add_prefix("f").to_csv(Path(folder, "train.csv"), index=False)
        rows.add_prefix("f").to_csv(Path(folder, "new.csv"), index=False)
        for pool in pools:
            for version, checkout in {"earlier": earlier, "now": Path(__file__).parents[1]}.items():
                run, model = partial(python, checkout, folder), f"{pool}-{version}.model"
                run("-c", SAVE.format(pool, model))
                command = min(run("-m", "gpuens", "predict", model, "new.csv")[0] for _ in range(3))
                one_row = 1e3 * float(run("-c", ONE_ROW.format(model))[1])
                results.append({"pool": pool, "version": version, "1,000 rows, s": command, "one row, ms": one_row})
    click.echo(f"{summary()}\n{render(pd.DataFrame(results), digits=2)}")


if __name__ == "__main__":
    main()
