"""Measure how well `gpuens.select` chooses, on a folder of score matrices.

Each matrix of at least 60 rows is cut to its first 1,200 and split by StratifiedKFold(4, shuffle=True,
random_state=0). A choice is made on three folds and scored on the fourth. The table gives the mean AUC over folds and
matrices, also for every third matrix, on which the method's constants were set, and for the others.

    python benchmarks/selection_on_scores.py scores/
"""

import time
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold

import gpuens
from gpuens.cli import options
from gpuens.combining.combiner import SUPERVISED
from gpuens.data.folds import make_folds
from gpuens.data.scores import score_files
from gpuens.engine.engine import Engine
from gpuens.procedures.registry import resolve
from gpuens.selection.choice import CHOSEN, DEFAULT_PROCEDURES, Choice, Rules
from gpuens.selection.limits import Limits
from gpuens.selection.search import WORK
from gpuens.tabulate import render

FEWEST_ROWS, MOST_ROWS = 60, 1200
_AS_HERE = {"metric": "auc", "group": "none", "time": "none"}


def measure(matrix: gpuens.ScoreMatrix, engine: Engine, verify: bool) -> Iterator[dict]:
    """Yield each fold's results. `Choice` is `select` without its own estimate, which repeats the choice five times."""
    asinh = np.arcsinh((matrix.scores - matrix.reference.mean(axis=0)) / matrix.reference.std(axis=0))
    for train, test in StratifiedKFold(4, shuffle=True, random_state=0).split(matrix.scores, matrix.labels):
        known, new = matrix.take(train), matrix.scores[test]
        rules = Rules(engine, Limits.of(known), resolve(DEFAULT_PROCEDURES), WORK, heads=True)
        choice = Choice(known, make_folds(known.labels, 5, np.random.default_rng(0)), rules)
        for role, candidate in choice.roles.items():
            scores = choice.ready(candidate).judge(new, matrix.names)
            if verify and role == CHOSEN:
                np.testing.assert_array_equal(
                    scores, gpuens.select(known, backend=engine.name, **_AS_HERE).combine(new)
                )
                verify = False
            facts = {"members": len(candidate.members), "supervised": float(candidate.procedure == SUPERVISED)}
            yield {"choice": role, "AUC": roc_auc_score(matrix.labels[test], scores)} | facts
        logistic = LogisticRegression(solver="newton-cholesky").fit(asinh[train], matrix.labels[train])
        auc = roc_auc_score(matrix.labels[test], logistic.decision_function(asinh[test]))
        yield {"choice": "logistic regression", "AUC": auc, "members": len(matrix.names), "supervised": 1.0}


@click.command(help=__doc__)
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@options.backend
@options.jobs
def main(paths: tuple[Path, ...], backend: str, jobs: int | None) -> None:
    engine, rows, count = Engine(backend, jobs), [], 0
    for path in score_files(paths):
        if len((matrix := gpuens.load_scores(path)).labels) >= FEWEST_ROWS:
            matrix = matrix.take(np.arange(min(len(matrix.labels), MOST_ROWS)))
            results = [row | {"tuned": count % 3 == 0} for row in measure(matrix, engine, verify=not count)]
            rows, count = rows + results, count + 1
            click.echo(f"{matrix.name}: {np.mean([r['AUC'] for r in results if r['choice'] == CHOSEN]):.4f}", err=True)
    frame = pd.DataFrame(rows)
    table = frame.groupby("choice", sort=False)[["AUC", "members", "supervised"]].mean()
    parts = frame.pivot_table("AUC", "choice", "tuned").rename(columns={True: "AUC, every third", False: "AUC, others"})
    click.echo(f"{count} matrices, {time.process_time():.0f} CPU seconds. {engine.announcement}")
    click.echo(render(table.join(parts)))


if __name__ == "__main__":
    main()
