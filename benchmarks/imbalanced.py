"""Time sums and medians on many rows with few anomalies, beside NumPy; and average precision and ties beside plain AUC.

From the checkout: python -m benchmarks.imbalanced
"""

from collections.abc import Iterator
from functools import partial
from itertools import product

import click
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks import baselines
from benchmarks.against import FAMILIES, least_in_turns
from benchmarks.speed import ours, timed, verify
from gpuens import environment
from gpuens.engine.engine import Engine
from gpuens.engine.problem import Problem
from gpuens.procedures.registry import resolve
from tests.matrices import make_matrix

_WIDTH = 21
_START, _RUN = 0xD6A00, 512


def beside_numpy(engine: Engine, rows: int, share: float) -> Iterator[dict]:
    anomalies = int(rows * share)
    matrix = make_matrix("smooth", anomalies, rows - anomalies, _WIDTH, 300)
    masks = np.random.default_rng(1).integers(1, 1 << _WIDTH, 8, dtype=np.uint64)
    for name, metric in product(("mean:zscore", "median:zscore"), ("auc", "ap")):
        problem, procedures = Problem(matrix, metric), resolve(name)
        rivals = [baselines.batched_numpy(matrix, procedures, rows * block, metric) for block in (1, 8)]
        rivals = rivals[: 1 if name.startswith("median") else 2]  # a masked sort of a block is far slower
        verify("NumPy", engine.values(problem, procedures, masks[:2]), rivals[0](masks[:2]), procedures)
        # A run of masks and its mirror image have the average size.
        runs = range(_START, _START + _RUN), range((1 << _WIDTH) - _START - _RUN, (1 << _WIDTH) - _START)
        works = [partial(engine.values, problem, procedures, run) for run in runs] + [
            partial(rival, masks) for rival in rivals
        ]
        times = least_in_turns([partial(timed, work, 1) for work in works])
        seconds, theirs = times[:2].sum() / (2 * _RUN), times[2:].min() / len(masks)
        case = {"rows": rows, "anomalies": f"{share:.1%}", "procedure": name, "metric": metric}
        yield case | {"gpuens_ms": seconds * 1e3, "numpy_ms": theirs * 1e3, "ratio": theirs / seconds}


def beside_auc(engine: Engine, anomalies: int, normals: int) -> Iterator[dict]:
    smooth, tied = (make_matrix(kind, anomalies, normals, _WIDTH, 300) for kind in ("smooth", "ties"))
    for family in ("sum", "median"):
        problems = Problem(smooth), Problem(smooth, "ap"), Problem(tied)
        auc, precision, ties = least_in_turns(
            [partial(ours, engine, problem, resolve(FAMILIES[family]), 1) for problem in problems]
        )
        case = {"rows": anomalies + normals, "anomalies": anomalies, "family": family}
        yield case | {"auc_us": auc * 1e6, "ap / auc": precision / auc, "ties / auc": ties / auc}


@click.command(help=__doc__)
@click.option("--backend", type=click.Choice(["auto", "cuda", "cpu"]), default="cpu")
def main(backend: str) -> None:
    engine = Engine(backend, jobs=1)
    click.echo(f"{engine.description}; {environment.summary()}")
    with threadpool_limits(1):
        for compare, cases in (
            (beside_auc, [(176, 176), (1319, 1319), (200, 19_800)]),
            (beside_numpy, product((200_000, 1_000_000), (0.002, 0.01))),
        ):
            rows = [row for case in cases for row in compare(engine, *case)]
            click.echo(pd.DataFrame(rows).to_string(index=False, float_format="{:.3g}".format) + "\n")


if __name__ == "__main__":
    main()
