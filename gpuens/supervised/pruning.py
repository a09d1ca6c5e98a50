"""The two ways of pruning that scikit-learn lacks. Both change the tree in place."""

from statistics import NormalDist

import numpy as np

from gpuens.jit import jit
from gpuens.supervised.growing import LEAF, Tree

_CONFIDENCE = 0.25
_Z = NormalDist().inv_cdf(1 - _CONFIDENCE)


def prune_pessimistically(tree: Tree) -> None:
    """Prune as C4.5 does, by an upper confidence limit on each node's training errors. No subtree is raised."""
    n = tree.counts.sum(axis=1)
    errors = n - tree.counts.max(axis=1)
    _prune(tree.feature, tree.child, errors.copy(), 1e-3)
    _prune(tree.feature, tree.child, error_limit(errors, n), 0.1)


def error_limit(errors: np.ndarray, n: np.ndarray) -> np.ndarray:
    """Return C4.5's limit on whole `errors` out of `n`: exact for none, else Wilson's with continuity correction."""
    rate = (errors + 0.5) / n
    wilson = (rate + _Z**2 / (2 * n) + _Z * np.sqrt(rate * (1 - rate) / n + (_Z / (2 * n)) ** 2)) / (1 + _Z**2 / n)
    return n * np.where(errors == 0, 1 - _CONFIDENCE ** (1 / n), wilson)


def prune_by_held_out(tree: Tree, leaves: np.ndarray, y: np.ndarray) -> None:
    """Cut every subtree that errs on held-out rows no less than a leaf would, then add those rows to the counts."""
    n_nodes, n_classes = tree.counts.shape
    held = np.bincount(leaves * n_classes + y, minlength=tree.counts.size).reshape(n_nodes, n_classes).astype(float)
    _sum_upwards(tree.feature, tree.child, held)
    _prune(tree.feature, tree.child, held.sum(axis=1) - held[np.arange(n_nodes), tree.counts.argmax(axis=1)], 0.0)
    tree.counts[:] += held


@jit
def _prune(feature: np.ndarray, child: np.ndarray, cost: np.ndarray, slack: float) -> None:
    """From the bottom up, make a leaf of each node whose `cost` as a leaf is within `slack` of its subtree's."""
    for node in range(len(feature) - 1, -1, -1):
        if feature[node] != LEAF:
            subtree = cost[child[node]] + cost[child[node] + 1]
            if cost[node] <= subtree + slack:
                feature[node] = LEAF
            else:
                cost[node] = subtree


@jit
def _sum_upwards(feature: np.ndarray, child: np.ndarray, counts: np.ndarray) -> None:
    for node in range(len(feature) - 1, -1, -1):
        if feature[node] != LEAF:
            for k in range(counts.shape[1]):
                counts[node, k] = counts[child[node], k] + counts[child[node] + 1, k]
