"""Small studies whose pools differ, and their results the plain way."""

from functools import cache

import numpy as np

import gpuens
from gpuens.data.origin import Origin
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


def graded(count, copy=False):
    """Matrices with one sharp detector, three weak ones, and one upside down or else a copy of the sharp one."""
    found, labels = [], np.arange(60) < 30
    for seed in range(count):
        random = np.random.default_rng(seed)
        scores, reference = (
            random.normal(size=(60, 5)) + labels[:, None] * [2, 0.5, 0.5, 0.5, -2],
            random.normal(size=(50, 5)),
        )
        columns = [0, 1, 2, 3, 0 if copy else 4]
        names = ["sharp", "a", "b", "c", "copy" if copy else "upside-down"]
        found.append(gpuens.ScoreMatrix(scores[:, columns], labels, reference[:, columns], names, name=str(seed)))
    return found


def repeated(counts):
    """So many repeats of each of the tables t0, t1, ..., of whose rows 2% are anomalies."""
    found = []
    for table, count in enumerate(counts):
        for repeat in range(count):
            m, name = make_matrix(width=5, seed=10 * table + repeat), f"t{table}"
            origin = Origin(name, name, f"{name}-{repeat}", "paper", repeat, 0, 4, 0.02, np.arange(37), np.arange(30))
            found.append(gpuens.ScoreMatrix(m.scores, m.labels, m.reference, name=f"{name}-{repeat}", origin=origin))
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
