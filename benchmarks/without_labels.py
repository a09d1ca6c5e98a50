"""Measure the presets on ADBench's tables, against plain rivals, PyOD's ADEngine and the paper's recipe.

    python benchmarks/without_labels.py ADBENCH PRESET_SCORES -o results.csv [--published FILE.csv]

PRESET_SCORES is the folder that scripts/make_presets.py filled. Each table is cut to about 3,000 rows at its own
anomaly rate, keeping at least 20 anomalies, with five seeds. Under "clean" the methods learn from half of the normal
rows and score the other rows; under "contaminated" they learn from all rows and score them. The rivals get
standardised features. Results are appended to the CSV file, and a rerun computes only those that are missing.
"""

import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import pandas as pd
import psutil
from pyod.utils.ad_engine import ADEngine
from scipy.stats import bootstrap
from sklearn.ensemble import IsolationForest
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import gpuens
from gpuens.tabulate import render

sys.path.append(str(Path(__file__).parents[1] / "scripts"))
from make_presets import choose, source_of

ROWS, FEWEST_ANOMALIES, SEEDS = 3000, 20, 5
GROUPS = 4  # of sources, each left out of the choice together
PAPER = "paper,-deepsvdd,-autoencoder"  # the two neural detectors would take ten times as long as all the rest
RIVALS = {"clean": "5 neighbours", "contaminated": "Isolation Forest"}
BEST_SINGLES = {"clean": "gp", "contaminated": "anne:p=1:view=minmax:trim=0.1"}  # as scripts/make_presets.py reports
KEY = ["training", "method", "dataset", "seed"]


class Case(NamedTuple):
    """`test` is the very array `train` if that is contaminated."""

    training: str
    dataset: str
    seed: int
    train: np.ndarray
    test: np.ndarray
    labels: np.ndarray


def cases(path: Path) -> Iterator[Case]:
    with np.load(path) as file:
        X, y = file["X"], file["y"]
    share = min(1, ROWS / len(y))
    for seed in range(SEEDS):
        random = np.random.default_rng(seed)
        normal, anomalies = (random.permutation(np.flatnonzero(y == label)) for label in (0, 1))
        normal = normal[: int(share * len(normal))]
        anomalies = anomalies[: max(FEWEST_ANOMALIES, int(share * len(anomalies)))]
        train, others = np.array_split(normal, 2)
        test, everything = (random.permutation(np.r_[part, anomalies]) for part in (others, normal))
        scaler = StandardScaler().fit(X[train])
        yield Case("clean", path.stem, seed, scaler.transform(X[train]), scaler.transform(X[test]), y[test])
        rows = StandardScaler().fit_transform(X[everything])
        yield Case("contaminated", path.stem, seed, rows, rows, y[everything])


def ensemble(case: Case, detectors: str, procedure: str | None = None) -> np.ndarray:
    fitted = gpuens.Ensemble(detectors, procedure, random_state=case.seed, n_jobs=1).fit(case.train)
    return fitted.decision_scores_ if case.test is case.train else fitted.decision_function(case.test)


def neighbours(case: Case) -> np.ndarray:
    search = NearestNeighbors(n_neighbors=5).fit(case.train)
    return search.kneighbors(None if case.test is case.train else case.test)[0].mean(axis=1)


def forest(case: Case) -> np.ndarray:
    return -IsolationForest(random_state=case.seed).fit(case.train).score_samples(case.test)


def ad_engine(case: Case) -> np.ndarray:
    """Its consensus of several detectors cannot score new rows, so on clean rows its first choice stands alone."""
    engine = ADEngine(random_state=case.seed)
    if case.test is case.train:
        return engine.investigate(case.train, "tabular").consensus["scores"]
    return engine.detect(case.train, case.test, "tabular")["scores_test"]


def detect(case: Case) -> pd.DataFrame:
    return gpuens.detect(case.test, None if case.test is case.train else case.train, seed=case.seed, jobs=1)


def cpu_seconds() -> float:
    own = psutil.Process()
    return sum(sum(process.cpu_times()[:4]) for process in [own, *own.children()])


def measured(case: Case, method: Callable[[Case], np.ndarray | pd.DataFrame]) -> dict[str, float]:
    start = cpu_seconds()
    found = method(case)
    figures = {"cpu_seconds": cpu_seconds() - start} | dict.fromkeys(["false_share", "recall", "alarms"], np.nan)
    if isinstance(found, pd.DataFrame):
        flagged, is_normal = found["label"].to_numpy() == 1, case.labels == 0
        figures["false_share"] = (flagged & is_normal).sum() / max(1, flagged.sum())
        figures["recall"] = flagged[~is_normal].mean()
        normal = case.test[is_normal]
        without = case._replace(train=normal if case.test is case.train else case.train, test=normal)
        figures["alarms"], found = detect(without)["label"].mean(), found["score"].to_numpy()
    return {"auc": roc_auc_score(case.labels, found), "ap": average_precision_score(case.labels, found)} | figures


def summary(results: pd.DataFrame, training: str, published: Path | None) -> str:
    """Seeds are averaged first, then tables. The interval resamples the tables."""
    by_table = results[results["training"] == training].groupby(["method", "dataset"], sort=False).mean(True)
    table, aucs = by_table.groupby("method", sort=False).mean(), by_table["auc"].unstack("method")
    gains = aucs.sub(aucs[RIVALS[training]], axis=0)[table.index]
    interval = bootstrap((gains.to_numpy(),), np.mean, method="percentile", random_state=0).confidence_interval
    table = table.assign(gain=gains.mean(), low=interval.low, high=interval.high)
    text = render(table[["auc", "gain", "low", "high", "ap", "cpu_seconds", "false_share", "recall", "alarms"]])
    if published:
        theirs = pd.read_csv(published, index_col="dataset").filter(like="clean" if training == "clean" else "dirty")
        means = theirs.reindex(aucs.index).mean().items()
        text += "\nPublished AUCs on the whole tables: " + ", ".join(f"{name} {auc:.4f}" for name, auc in means)
    return f"{training} training rows, {len(aucs)} tables; gains are over {RIVALS[training]}\n{text}\n"


@click.command(help=__doc__)
@click.argument("adbench", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("preset_scores", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("-o", "--output", required=True, type=click.Path(path_type=Path))
@click.option("--published", type=click.Path(exists=True, path_type=Path), help="Others' AUCs, by dataset.")
def main(adbench: Path, preset_scores: Path, output: Path, published: Path | None) -> None:
    paths = sorted(adbench.glob("*.npz"))
    sources = sorted({source_of(path.stem) for path in paths})

    @cache
    def recipe(training: str, group: int) -> str:
        found = choose(training, preset_scores, 1, without=sources[group::GROUPS]).recipe
        click.echo(f"{training}, without {', '.join(sources[group::GROUPS])}: {found}", err=True)
        return found

    def source_left_out(case: Case) -> np.ndarray:
        return ensemble(case, recipe(case.training, sources.index(source_of(case.dataset)) % GROUPS))

    methods = {
        "preset": lambda case: ensemble(case, case.training),
        "preset, source left out": source_left_out,
        "detect": detect,
        "yano's best single": lambda case: ensemble(case, BEST_SINGLES[case.training]),
        "5 neighbours": neighbours,
        "Isolation Forest": forest,
        "ADEngine": ad_engine,
        "paper's recipe": partial(ensemble, detectors=PAPER, procedure="max:minmax"),
    }
    done = set(pd.read_csv(output, index_col=KEY).index) if output.exists() else set()
    for name, method in methods.items():
        for case in (case for path in paths for case in cases(path)):
            if (key := (case.training, name, case.dataset, case.seed)) not in done:
                if method is source_left_out:  # the choice is no part of its time
                    recipe(case.training, sources.index(source_of(case.dataset)) % GROUPS)
                row = pd.DataFrame([dict(zip(KEY, key, strict=True)) | measured(case, method)])
                row.to_csv(output, mode="a", header=not output.exists(), index=False)
    for training in RIVALS:
        click.echo(summary(pd.read_csv(output), training, published))


if __name__ == "__main__":
    logging.getLogger("gpuens").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        main()
