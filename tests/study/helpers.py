import numpy as np
from click.testing import CliRunner

import gpuens
from gpuens.cli import main

CHEAP = "mean:zscore,max:clip1"


def matrix(width=7, rows=40, seed=0, name="scores", reference=True):
    """Rounded scores, so that AUCs tie with each other and with the single detectors'."""
    rng = np.random.default_rng([seed, width])
    labels = np.arange(rows) % 4 == 0
    scores = np.round(rng.normal(size=(rows, width)) + labels[:, None] * rng.uniform(-0.3, 2, width), 1)
    return gpuens.ScoreMatrix(scores, labels, rng.normal(size=(15, width)) if reference else None, name=name)


def saved(path, **options):
    path.parent.mkdir(exist_ok=True)
    gpuens.save_scores(matrix(**options), path, overwrite=True)
    return path


def sweep(matrices, output=None, **options):
    return gpuens.sweep(matrices, output, **{"procedures": CHEAP, "backend": "cpu", "jobs": 1} | options)


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
