"""Small studies whose pools differ, and their results the plain way."""

from functools import cache

import numpy as np

import gpuens
from tests.matrices import make_matrix

PROCEDURES = ("mean:zscore", "max:minmax", "min:zscore")
AWKWARD = ["<script>alert(1)</script>", "$\\frac{$", "a&b\x1b[2J", '=1+1 "x"', "_名前", "w" * 300]


@cache
def matrices():
    """Six matrices of 5 to 7 detectors. Each has its own selection of the detectors a to h, in its own order."""
    found = []
    for seed, width in enumerate([6, 7, 5, 7, 6, 7]):
        m = make_matrix(width=width, seed=seed)
        names = np.random.default_rng(seed).permutation([*"abcd", *np.roll([*"efgh"], seed)[: width - 4]])
        found.append(gpuens.ScoreMatrix(m.scores, m.labels, m.reference, names.tolist(), name=f"set{seed}"))
    return found


def sweep(given=None, output=None, **options):
    defaults = {"procedures": PROCEDURES, "min_size": 3, "backend": "cpu", "jobs": 1}
    return gpuens.sweep(matrices() if given is None else given, output, **defaults | options)


@cache
def full():
    return sweep()


@cache
def values(number, procedure, metric="auc"):
    """Every subset's value on one matrix, by its set of names."""
    dataset = sweep(matrices()[number], procedures=[procedure], keep_auc=True, metric=metric).datasets[0]
    return {frozenset(dataset.members(m)): v for m, v in zip(dataset.masks(), dataset.auc(procedure), strict=True)}


def mean_holding(number, procedure, *names):
    return np.mean([v for subset, v in values(number, procedure).items() if len(subset) >= 3 and subset >= {*names}])
