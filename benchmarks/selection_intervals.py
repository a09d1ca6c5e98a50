"""Check that the intervals of `gpuens.select` come true, on simulated rows that hang together in four ways.

Each data set has about 900 rows of four features, whose anomalies vary more and are shifted, by amounts drawn anew for
each. The truth is how the saved model does on 20,000 new rows, from new machines or from a later time. With
--shuffled, the labels are dealt out anew among the distinct rows, the machines or the episodes, so the truth is chance.

    python benchmarks/selection_intervals.py [--shuffled]
"""

import logging

import click
import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.signal import lfilter
from sklearn.metrics import average_precision_score, roc_auc_score

import gpuens
from gpuens.cli import options
from gpuens.tabulate import render

KINDS = ("independent", "duplicated", "grouped", "autocorrelated")
ROWS, NEW_ROWS, RATE = 900, 20_000, 0.12


def simulate(kind: str, rows: int, spread: float, shift: float, random: Generator, shuffled: bool) -> pd.DataFrame:
    """Draw one label for each distinct row, machine or stretch of time."""
    each = {"independent": 1, "duplicated": 3, "grouped": 10, "autocorrelated": 10}[kind]
    units = rows // each
    labels = random.permutation(np.arange(units) < max(3, random.binomial(units, RATE)))
    unit = np.arange(units).repeat(each)
    if kind == "autocorrelated":
        noise = lfilter([np.sqrt(1 - 0.95**2)], [1, -0.95], random.normal(size=(len(unit) + 200, 4)), axis=0)[200:]
    else:
        noise = random.normal(size=(units, 4))[unit] + 0.2 * (kind == "grouped") * random.normal(size=(len(unit), 4))
    frame = pd.DataFrame(noise * np.where(labels, spread, 1)[unit, None], columns=list("abcd"))
    frame["a"] += shift * labels[unit]
    frame["label"] = (random.permutation(labels) if shuffled else labels)[unit].astype(int)
    if kind == "autocorrelated":
        return frame.assign(when=pd.date_range("2024", periods=len(frame), freq="min"))
    return (frame.assign(machine_id=unit) if kind == "grouped" else frame).sample(frac=1, random_state=random)


def trial(kind: str, seed: int, shuffled: bool, jobs: int | None) -> dict[str, float]:
    random = np.random.default_rng([KINDS.index(kind), seed])
    signal = random.uniform(1, 2.5), random.uniform(0, 2.5)
    known, new = (simulate(kind, rows, *signal, random, shuffled) for rows in (ROWS, NEW_ROWS))
    selection = gpuens.select(known, detectors="gmm,knn,pca", seed=seed, jobs=jobs, cache=False)
    found, y = gpuens.predict(selection, new), new["label"].to_numpy() == 1
    flagged = found["label"].to_numpy() == 1
    truth = {
        "auc": roc_auc_score(y, found["score"]),
        "ap": average_precision_score(y, found["score"]),
        "precision": y[flagged].mean() if flagged.any() else 0.0,
        "recall": flagged[y].mean(),
        "alerts": flagged.mean(),
    }
    held = {name: selection.figures[name].low <= value <= selection.figures[name].high for name, value in truth.items()}
    auc = selection.figures["auc"]
    return held | {"estimated AUC": auc.value, "true AUC": truth["auc"], "width": auc.high - auc.low}


@click.command(help=__doc__)
@click.option("--sets", default=100, help="Data sets of each kind.")
@click.option("--shuffled", is_flag=True)
@options.seed
@options.jobs
def main(sets: int, shuffled: bool, seed: int, jobs: int | None) -> None:
    logging.getLogger("gpuens").setLevel(logging.ERROR)
    trials = {kind: [trial(kind, seed + number, shuffled, jobs) for number in range(sets)] for kind in KINDS}
    click.echo("The share of 95% intervals that hold the truth; then the means of the AUC and of its interval's width.")
    click.echo(
        render(
            pd.DataFrame({k: pd.DataFrame(rows).mean() for k, rows in trials.items()}).T.rename_axis("rows"), digits=3
        )
    )


if __name__ == "__main__":
    main()
