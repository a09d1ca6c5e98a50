"""Seeded score matrices with the traits that expose mistakes."""

import numpy as np

from gpuens import ScoreMatrix

KINDS = ("smooth", "heavy_tails", "ties", "duplicates", "close")


def make_matrix(kind="smooth", anomalies=13, normals=24, width=6, reference=30, seed=0):
    """`reference` is a number of rows, or None."""
    random = np.random.default_rng([seed, anomalies, normals, width])
    labels = random.permutation(np.arange(anomalies + normals) < anomalies)
    rows = len(labels) + (reference or 0)
    values = random.normal(size=(rows, 1)) * random.uniform(0, 1, width) + random.normal(size=(rows, width))
    values[: len(labels)] += labels[:, None] * random.uniform(-0.5, 2, width)
    if kind == "heavy_tails":
        values[:, ::2] = np.exp(3 * values[:, ::2])
        values[: len(labels)] *= 10.0 ** (9 * (random.random((len(labels), width)) < 0.05))
    if kind == "ties":
        values = np.round(values * random.integers(1, 3, width))
    if kind == "duplicates":
        values[:, -1] = values[:, 0]
        values[random.random(rows) < 0.3] = values[3]
        values[1::5] = values[: len(values[1::5])]
    if kind == "close":  # float32 cannot tell most test rows apart
        values[3 : len(labels)] = 1 + 1e-9 * values[3 : len(labels)]
    values = values * 10.0 ** random.integers(-3, 4, width) + (
        0 if kind == "heavy_tails" else random.normal(size=width)
    )
    return ScoreMatrix(values[: len(labels)], labels, values[len(labels) :] if reference else None, name=kind)


def some_masks(matrix, count, seed=0):
    """Distinct masks: the first and last detector alone, all detectors, and random ones."""
    width = len(matrix.names)
    drawn = np.random.default_rng(seed).integers(1, 2**width, size=count, dtype=np.uint64).tolist()
    return np.array(list(dict.fromkeys([1, 1 << width - 1, 2**width - 1, *drawn]))[:count], np.uint64)
