"""Set the model that `gpuens.select` makes beside scikit-learn's random forest and gradient boosting, as they come.

Each table is cut to at most --rows rows at its natural anomaly rate, and a stratified half is held out. The other half
is given with all its anomalies, and with only ten of them. The figure is average precision on the held-out half.

    python benchmarks/selection_on_tables.py adbench/*.npz
"""

import logging
from pathlib import Path

import click
import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.metrics import average_precision_score
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

import gpuens
from gpuens.cli import options
from gpuens.tabulate import render

FEWEST_ANOMALIES = 20  # a cut keeps this many, and the table grows to match


def halves(path: Path, most_rows: int, seed: int) -> list[np.ndarray]:
    table = gpuens.read_table(path)
    x, y = table.features.to_numpy(), table.labels
    if (rows := max(most_rows, int(FEWEST_ANOMALIES / y.mean()))) < len(y) - 1:
        x, _, y, _ = train_test_split(x, y, train_size=rows, stratify=y, random_state=seed)
    return train_test_split(x, y, test_size=0.5, stratify=y, random_state=seed)


def measure(x: np.ndarray, y: np.ndarray, new: np.ndarray, truth: np.ndarray, seed: int, **how: object) -> dict:
    selection = gpuens.select(x, y, seed=seed, **how)
    scores = {"gpuens select": gpuens.predict(selection, new)["score"]}
    rivals = {"random forest": RandomForestClassifier, "gradient boosting": HistGradientBoostingClassifier}
    with threadpool_limits(1):
        scores |= {name: rival(random_state=seed).fit(x, y).predict_proba(new)[:, 1] for name, rival in rivals.items()}
    found = {name: average_precision_score(truth, values) for name, values in scores.items()}
    return found | {"its own estimate": selection.figures["ap"].value, "members": "+".join(selection.members)}


@click.command(help=__doc__)
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--rows", default=6000, help="The most rows of a table, both halves together.")
@click.option("--effort", default=1.0, help="As for `gpuens select`.")
@options.seed
@options.jobs
def main(paths: tuple[Path, ...], rows: int, seed: int, **how: object) -> None:
    logging.getLogger("gpuens").setLevel(logging.ERROR)
    results = {}
    for path in paths:
        x, new, y, truth = halves(path, rows, seed)
        ten = (y == 0) | (y.cumsum() <= 10)
        results["all labels", path.stem] = every = measure(x, y, new, truth, seed, **how)
        results["ten anomalies", path.stem] = every if ten.all() else measure(x[ten], y[ten], new, truth, seed, **how)
        click.echo(f"{path.stem}: {every} {results['ten anomalies', path.stem]}", err=True)
    frame = pd.DataFrame.from_dict(results, orient="index").rename_axis(["given", "table"])
    click.echo(render(frame.sort_index(), digits=3))
    click.echo(f"\n{render(frame.iloc[:, :3].groupby('given').mean())}")


if __name__ == "__main__":
    main()
