"""A fitted ensemble of trees as plain arrays, and its predictions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from gpuens.jit import jit
from gpuens.supervised.growing import LEAF, Tree
from gpuens.supervised.rotation import Axes, coordinate

_ROWS_PER_BLOCK = 1024


class Forest(NamedTuple):
    """The nodes of all trees, as in `Tree`, with ``feature`` counting through the axes of all trees, as in `Axes`.

    Each tree starts at its entry of ``roots`` and casts the ``votes`` of the leaf that a row reaches.
    """

    roots: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    child: np.ndarray
    columns: np.ndarray
    centre: np.ndarray
    loadings: np.ndarray
    votes: np.ndarray
    boosted: np.ndarray

    @classmethod
    def of(cls, trees: Sequence[Tree], axes: Sequence[Axes], says: Sequence[float] | None = None) -> "Forest":
        """Join trees that have `axes` each, or share one.

        They vote with their leaves' class shares or, if boosted, with their `says` for the leaf's majority class.
        """
        sizes = [len(tree.feature) for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]])
        feature, threshold, child, counts = map(np.concatenate, zip(*trees, strict=True))
        child += roots.repeat(sizes)
        if len(axes) > 1:
            feature += np.where(feature == LEAF, 0, (len(axes[0].columns) * np.arange(len(axes))).repeat(sizes))
        if says is None:
            votes = counts / counts.sum(axis=1, keepdims=True)
        else:
            votes = np.eye(counts.shape[1])[counts.argmax(axis=1)] * np.repeat(says, sizes)[:, None]
        columns, centre, loadings = map(np.concatenate, zip(*axes, strict=True))
        return cls(roots, feature, threshold, child, columns, centre, loadings, votes, np.array(says is not None))

    def probabilities(self, X: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the class probabilities of some rows of `X`, with shape (len(rows), n_classes)."""
        total = np.zeros((len(rows), self.votes.shape[1]))
        _add_votes(X, rows, *self[:-1], total)
        return softmax(total, axis=1) if self.boosted else total / len(self.roots)

    def check(self, n_features: int, n_classes: int) -> None:
        """Raise ValueError unless every walk ends inside the arrays. The compiled loop checks no bounds."""
        n_nodes, axes = len(self.feature), self.columns.shape
        shapes = [(len(self.roots),), *[(n_nodes,)] * 3, axes, axes, axes, (n_nodes, n_classes), ()]
        types = ["int64", "int32", "float64", "int32", "int64", "float64", "float64", "float64", "bool"]
        if len(axes) != 2 or [part.shape for part in self] != shapes or [part.dtype for part in self] != types:
            raise ValueError("a forest's arrays do not fit together")
        inner = np.flatnonzero(self.feature != LEAF)
        bounds = [
            (0, self.roots, n_nodes),
            (0, self.columns, n_features),
            (0, self.feature[inner], axes[0]),
            (inner + 1, self.child[inner], n_nodes - 1),
        ]
        if not all(((low <= index) & (index < high)).all() for low, index, high in bounds):
            raise ValueError("a tree points outside itself")


def leaves(tree: Tree, X: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the leaf that each of some rows of `X` reaches in a tree on the features themselves."""
    numbers, reached = np.arange(len(tree.feature), dtype=float).reshape(-1, 1), np.zeros((len(rows), 1))
    _add_votes(X, rows, np.zeros(1, np.int64), *tree[:-1], *Axes.identity(X.shape[1]), numbers, reached)
    return reached.ravel().astype(np.int64)


@jit
def _add_votes(
    X: np.ndarray,
    rows: np.ndarray,
    roots: np.ndarray,
    feature: np.ndarray,
    threshold: np.ndarray,
    child: np.ndarray,
    columns: np.ndarray,
    centre: np.ndarray,
    loadings: np.ndarray,
    votes: np.ndarray,
    total: np.ndarray,
) -> None:
    for start in range(0, len(rows), _ROWS_PER_BLOCK):
        for root in roots:
            for i in range(start, min(start + _ROWS_PER_BLOCK, len(rows))):
                row, node = np.uint64(rows[i]), np.uint64(root)
                while feature[node] != LEAF:
                    value = coordinate(X, row, np.uint64(feature[node]), columns, centre, loadings)
                    node = np.uint64(child[node] + (value > threshold[node]))
                for k in range(votes.shape[1]):
                    total[i, k] += votes[node, k]
