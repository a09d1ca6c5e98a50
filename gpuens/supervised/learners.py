"""The four base learners, with Weka's defaults, which the paper used.

Each is fitted on some `rows` of a `Training` set; the other rows have no influence on it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from gpuens.data.folds import deal
from gpuens.supervised.forest import Forest, leaves
from gpuens.supervised.growing import Ranked, Tree, grow, rank
from gpuens.supervised.pruning import prune_by_held_out, prune_pessimistically
from gpuens.supervised.rotation import Axes, random_rotation


class Training(NamedTuple):
    """Features (C-contiguous float64), their ranks, and classes (uint32, below `n_classes`)."""

    X: np.ndarray
    ranked: Ranked
    y: np.ndarray
    n_classes: int


def rotation_forest(
    X: np.ndarray,
    y: np.ndarray,
    n_classes: int,
    rows: np.ndarray,
    rng: Generator,
    *,
    n_trees: int = 10,
    group_size: int = 3,
    sample_fraction: float = 0.5,
    min_leaf: int = 2,
    prune: bool = True,
    map: Callable = map,
) -> Forest:
    """Fit C4.5 trees, each on all the rows under its own random rotation. A pool's `map` grows them in parallel."""
    labels, ranges = y[rows], np.ptp(X[rows], axis=0)
    classes = [members for k in range(n_classes) if len(members := rows[labels == k])]

    def member(rng: Generator) -> tuple[Tree, Axes]:
        axes = random_rotation(X, classes, ranges, group_size, sample_fraction, rng)
        ranked = rank(axes.project(X, rows))
        tree = grow(ranked, labels, np.ones(len(rows)), n_classes, min_leaf=min_leaf, gain_ratio=True)
        if prune:
            prune_pessimistically(tree)
        return tree, axes

    return Forest.of(*zip(*map(member, rng.spawn(n_trees)), strict=True))


def random_forest(data: Training, rows: np.ndarray, rng: Generator, n_trees: int = 100) -> Forest:
    """Fit unpruned trees on bootstrap samples, trying floor(log2 d) + 1 of the d features per split."""
    n_rows, n_features = data.X.shape
    trees = []
    for seed in rng.integers(2**63, size=n_trees).tolist():
        weights = np.bincount(_bootstrap(rows, rng), minlength=n_rows)
        trees.append(grow(data.ranked, data.y, weights, data.n_classes, n_tried=n_features.bit_length(), seed=seed))
    return Forest.of(trees, [Axes.identity(n_features)])


def bagging(data: Training, rows: np.ndarray, rng: Generator, n_trees: int = 10) -> Forest:
    """Fit trees on bootstrap samples: two thirds of a sample grow the tree, and a stratified third prunes it."""
    n_rows, n_features = data.X.shape
    trees = []
    for _ in range(n_trees):
        sample = _bootstrap(rows, rng)
        held = deal(data.y[sample], 3) == 2
        tree = grow(data.ranked, data.y, np.bincount(sample[~held], minlength=n_rows), data.n_classes, min_leaf=2)
        prune_by_held_out(tree, leaves(tree, data.X, sample[held]), data.y[sample[held]])
        trees.append(tree)
    return Forest.of(trees, [Axes.identity(n_features)])


def adaboost(data: Training, rows: np.ndarray, n_stumps: int = 10) -> Forest:
    """Boost entropy stumps by AdaBoost.M1; for more than two classes, by its generalisation SAMME."""
    weights = np.zeros(len(data.y))
    weights[rows] = 1
    stumps: list[Tree] = []
    says: list[float] = []
    axes = [Axes.identity(data.X.shape[1])]
    for _ in range(n_stumps):
        stump = grow(data.ranked, data.y, weights, data.n_classes, max_depth=1)
        wrong = rows[stump.counts.argmax(axis=1)[leaves(stump, data.X, rows)] != data.y[rows]]
        error = weights[wrong].sum() / weights[rows].sum()
        if not 0 < error < 1 - 1 / data.n_classes:
            return Forest.of(stumps, axes, says) if stumps else Forest.of([stump], axes)
        boost = (1 - error) / error * (data.n_classes - 1)
        weights[wrong] *= boost
        stumps.append(stump)
        says.append(np.log(boost))
    return Forest.of(stumps, axes, says)


def _bootstrap(rows: np.ndarray, rng: Generator) -> np.ndarray:
    return rows[rng.integers(len(rows), size=len(rows))]


BASE_LEARNERS: dict[str, Callable[[Training, np.ndarray, Generator], Forest]] = {
    "rotation_forest": lambda data, rows, rng: rotation_forest(data.X, data.y, data.n_classes, rows, rng),
    "random_forest": random_forest,
    "bagging": bagging,
    "adaboost": lambda data, rows, rng: adaboost(data, rows),
}
