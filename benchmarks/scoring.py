"""Time `gpuens score` beside a plain PyOD loop on the same split, both on one core and with start-up apart.

    python benchmarks/scoring.py mnist.npz
    python benchmarks/scoring.py cover.npz http.npz --detectors default --no-loop

The loop fits each detector and scores the test and the reference rows. `agreement` is the rank correlation of the two
columns; where a frozen form differs from stock PyOD on purpose (docs/scoring.md), it is under 1.
"""

import time
import warnings

import click
import numba
import numpy as np
import pandas as pd
from scipy.stats import spearmanr
from threadpoolctl import threadpool_limits

import gpuens
from gpuens import environment
from gpuens.data.split import Split
from gpuens.detectors.building import build, seed_globals
from gpuens.detectors.specs import resolve_detectors
from gpuens.tabulate import render


def plain_loop(split: Split, detectors: str) -> dict[str, tuple[float, np.ndarray]]:
    """Return each detector's seconds and test scores."""
    numba.set_num_threads(1)
    found = {}
    for detector in resolve_detectors(detectors):
        start, model = time.perf_counter(), build(detector, split.train.shape[1], 0)
        seed_globals(0)
        with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
            model.fit(split.train.copy())
            test, _ = (model.decision_function(rows.copy()) for rows in (split.test, split.reference))
        found[detector.name] = time.perf_counter() - start, test
    return found


@click.command(help=__doc__)
@click.argument("paths", metavar="DATA...", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False))
@click.option("--detectors", default="classical")
@click.option("--loop/--no-loop", default=True, help="Without the loop, gpuens runs on all cores.")
def main(paths: tuple[str, ...], detectors: str, loop: bool) -> None:
    click.echo(environment.summary())
    labels = np.arange(400) < 20
    warm_up = gpuens.read_split(np.random.default_rng(0).normal(size=(400, 30)) + 3 * labels[:, None], labels)
    with gpuens.Scorer(detectors, jobs=1 if loop else None, cache=False) as scorer:
        scorer.score(warm_up)
        for split in map(gpuens.read_split, paths):
            start, matrix = time.perf_counter(), scorer.score(split)
            ours = time.perf_counter() - start
            click.echo(f"{split.name}: {len(matrix.names)} columns in {ours:.1f} s; left out: {dict(matrix.left_out)}")
            table = pd.DataFrame({"detector": matrix.names, "seconds alone": matrix.seconds})
            if loop:
                plain_loop(warm_up, detectors)
                plain = plain_loop(split, detectors)
                table["PyOD"] = [plain[name][0] for name in matrix.names]
                columns = zip(matrix.names, matrix.scores.T, strict=True)
                table["agreement"] = [spearmanr(own, plain[name][1], nan_policy="omit")[0] for name, own in columns]
                click.echo(f"The loop takes {table.PyOD.sum():.1f} s, or {table.PyOD.sum() / ours:.1f} times as long.")
            click.echo(render(table))


if __name__ == "__main__":
    main()
