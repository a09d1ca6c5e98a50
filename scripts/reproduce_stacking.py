"""Reproduce Tables II to VII of Abro et al. (2020), doi 10.17694/bajece.679662.

Give any of the ODDS files glass, letter, shuttle, cover and vertebral, or folders that hold them:

    python scripts/reproduce_stacking.py odds/ yano/cover.npz
"""

import logging
from pathlib import Path

import click
import pandas as pd

import gpuens
from gpuens.cli import options
from gpuens.notices import log
from gpuens.supervised.report import TITLES
from gpuens.tabulate import FORMATS, render

LEARNERS = ["bagging", "adaboost", "random_forest", "rotation_forest", "logistic", "stack"]
MEASURES = ["accuracy", "auc", "precision", "recall", "f"]
SEEDS = {"glass": 5, "letter": 5, "shuttle": 1, "cover": 1, "vertebral": 5}
TABLES = {"glass": "II", "letter": "III", "shuttle": "IV", "cover": "V", "vertebral": "VI"}

# The paper's MEASURES for the LEARNERS; the last line of each is from Table VII.
PAPER = {
    "glass": [
        (96.2617, 0.988, 0.954, 0.963, 0.954),
        (99.0654, 0.996, 0.991, 0.991, 0.990),
        (97.6636, 0.997, 0.975, 0.977, 0.974),
        (97.1963, 0.993, 0.969, 0.972, 0.968),
        (99.5327, 0.999, 0.996, 0.995, 0.995),
        (99.5327, 0.997, 0.996, 0.995, 0.995),
    ],
    "letter": [
        (94.8750, 0.944, 0.949, 0.949, 0.932),
        (93.7500, 0.744, 0.938, 0.938, 0.968),
        (95.0000, 0.987, 0.953, 0.950, 0.934),
        (95.1875, 0.930, 0.952, 0.952, 0.938),
        (94.0625, 0.813, 0.925, 0.941, 0.926),
        (97.4375, 0.987, 0.973, 0.974, 0.974),
    ],
    "shuttle": [
        (99.9919, 0.999, 1.000, 1.000, 1.000),
        (99.8330, 1.000, 0.998, 0.998, 0.998),
        (99.9939, 1.000, 1.000, 1.000, 1.000),
        (99.9817, 1.000, 1.000, 1.000, 1.000),
        (99.6497, 0.988, 0.997, 0.996, 0.996),
        (99.9939, 1.000, 1.000, 1.000, 1.000),
    ],
    "cover": [
        (99.9790, 1.000, 1.000, 1.000, 1.000),
        (99.8133, 0.999, 0.998, 0.998, 0.998),
        (99.9857, 1.000, 1.000, 1.000, 1.000),
        (99.9773, 1.000, 1.000, 1.000, 1.000),
        (99.8941, 1.000, 0.999, 0.999, 0.999),
        (99.9860, 1.000, 1.000, 1.000, 1.000),
    ],
    "vertebral": [
        (91.6667, 0.887, 0.912, 0.917, 0.903),
        (87.0833, 0.879, 0.844, 0.871, 0.852),
        (91.6667, 0.889, 0.910, 0.917, 0.905),
        (91.6667, 0.929, 0.909, 0.917, 0.909),
        (92.5000, 0.930, 0.919, 0.925, 0.920),
        (93.3333, 0.903, 0.931, 0.933, 0.926),
    ],
}


def beside_paper(name: str, ours: pd.DataFrame) -> pd.DataFrame:
    """Return a row per learner: each of the paper's measures as ours and as theirs, then our further measures."""
    paper = pd.DataFrame(PAPER[name], LEARNERS, MEASURES)
    paper.insert(1, "improvement", paper["accuracy"] - paper["accuracy"].drop("stack").max())
    paired = [column + suffix for column in paper for suffix in ("", "_paper")]
    further = ["accuracy_std", "outlier_precision", "outlier_recall", "outlier_f", "average_precision"]
    both = ours.loc[LEARNERS].join(paper.add_suffix("_paper")).reindex(columns=paired + further)
    both.insert(0, "table", [TABLES[name]] * 5 + ["VII"])
    return both.rename(index=TITLES)


@click.command(help=__doc__)
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--repeats", type=click.IntRange(1), help="Seeds per data set; by default 5, but 1 on shuttle and cover.")
@click.option("--format", type=click.Choice(FORMATS), default="text")
@options.jobs
def main(paths: tuple[Path, ...], repeats: int | None, format: str, jobs: int | None) -> None:
    logging.basicConfig(format="%(message)s")
    log.setLevel(logging.INFO)
    files = {file.stem: file for path in paths for file in (sorted(path.iterdir()) if path.is_dir() else [path])}
    if not files.keys() & PAPER.keys():
        raise click.UsageError(f"No file is named after one of the paper's data sets: {', '.join(PAPER)}.")
    results = {}
    for name in filter(files.__contains__, PAPER):
        try:
            as_the_paper = {"group": "none", "time": "none"}  # it deals out single rows, equal or not
            evaluation = gpuens.evaluate_stack(files[name], repeats=repeats or SEEDS[name], jobs=jobs, **as_the_paper)
        except gpuens.GpuensError as error:
            raise click.ClickException(str(error)) from None
        results[name] = beside_paper(name, evaluation.table())
    rows = pd.concat(results, names=["data", "learner"]).reset_index()
    rows = rows.sort_values("table", key=lambda table: table == "VII", kind="stable")
    click.echo(render(rows.set_index("table"), format))


if __name__ == "__main__":
    main()
