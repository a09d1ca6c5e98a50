"""Sweeps of unusual shapes, from Python and from the command. From the checkout: python -m benchmarks.shapes --help"""

import tempfile
from functools import partial
from pathlib import Path

import click
import pandas as pd

import gpuens
from benchmarks import baselines
from benchmarks.commands import measure
from benchmarks.speed import CLOSED_FORM, timed, verify
from gpuens import environment
from gpuens.engine.engine import Engine
from gpuens.engine.problem import Problem
from gpuens.procedures.registry import resolve
from tests.matrices import make_matrix, some_masks

FITTED = "knn:*,iforest,gaussian,affinity,greedy,irt"
# The arguments of make_matrix, the metric, and the number of matrices.
CASES = {
    "usual: 1,000 rows, 21 detectors": (("smooth", 500, 500, 21, 300), "auc", 1),
    "20 rows": (("smooth", 10, 10, 21, 10), "auc", 1),
    "200,000 rows, 50% anomalies": (("smooth", 100_000, 100_000, 21, 300), "auc", 1),
    "200,000 rows, 1% anomalies": (("smooth", 2000, 198_000, 21, 300), "auc", 1),
    "1,000,000 rows, 10% anomalies": (("smooth", 100_000, 900_000, 12, 50), "auc", 1),
    "heavy ties": (("ties", 500, 500, 21, 300), "auc", 1),
    "heavy tails": (("heavy_tails", 500, 500, 21, 300), "auc", 1),
    "average precision": (("smooth", 500, 500, 21, 300), "ap", 1),
    "8 detectors": (("smooth", 500, 500, 8, 300), "auc", 1),
    "26 detectors": (("smooth", 100, 100, 26, 50), "auc", 1),
    "60 detectors": (("smooth", 500, 500, 60, 300), "auc", 1),
    "100,000 reference rows": (("smooth", 500, 500, 21, 100_000), "auc", 1),
    "500 tiny matrices": (("smooth", 10, 10, 8, 10), "auc", 500),
}


@click.command()
@click.option("--backend", type=click.Choice(["auto", "cuda", "cpu"]), default="auto")
@click.option("--budget", default=1.0, help="Sweeps are sampled down to about this many seconds.")
@click.option("--command/--no-command", default=True, help="Also time `gpuens sweep`, with its peak memory.")
@click.option("--only", default="", help="Run the cases whose name holds this text.")
def main(backend: str, budget: float, command: bool, only: str) -> None:
    """Time the 40 closed-form and the 10 fitted procedures on synthetic matrices that nothing was tuned to."""
    engine, rows = Engine(backend), []
    for case, (shape, metric, copies) in CASES.items():
        matrices = [make_matrix(*shape, seed=seed) for seed in range(copies * (only in case))]
        for number, matrix in enumerate(matrices):
            matrix.name = f"m{number}"
        for label, patterns in (("40", CLOSED_FORM), ("10", FITTED)) if matrices else ():
            problem, procedures = Problem(matrices[0], metric), resolve(patterns)
            masks, checked = some_masks(problem.matrix, 3), resolve("max:minmax" if label == "40" else "gaussian")
            expected = baselines.scikit_learn_loop(problem.matrix, checked)(masks)
            verify("scikit-learn", engine.values(Problem(problem.matrix), checked, masks), expected, checked)
            engine.summarise(problem, procedures, masks[:1], (1, 1))

            everything = 1 << problem.width
            sample = max(8, int(budget * everything / engine.seconds(problem, procedures, everything, False)))
            options = {"procedures": patterns, "sample": sample, "metric": metric, "backend": engine.name}
            seconds = timed(partial(gpuens.sweep, matrices, **options), 1)
            subsets = min(sample, everything - 1) * copies
            row = {"case": case, "procedures": label, "subsets": subsets, "seconds": seconds}
            row["ns_per_score"] = seconds * 1e9 / (subsets * len(procedures) * problem.rows)
            if command:
                with tempfile.TemporaryDirectory() as folder:
                    for matrix in matrices:
                        gpuens.save_scores(matrix, Path(folder, f"{matrix.name}.npz"))
                    flags = [f"--{name}={value}" for name, value in options.items()]
                    arguments = ["-m", "gpuens", "sweep", ".", "-qo", "study.h5", *flags]
                    row["command_seconds"], row["peak_MB"] = measure(arguments, folder)
            rows.append(row)
            click.echo(f"{case}, {label} procedures: {subsets:,} subsets in {seconds:.3g} s", err=True)
    click.echo(f"{engine.description}; {environment.summary()}")
    click.echo(pd.DataFrame(rows).to_string(index=False, float_format="{:.3g}".format))


if __name__ == "__main__":
    main()
