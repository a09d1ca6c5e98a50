"""Decision trees as arrays, and the isolation forest."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuens.detectors.frozen.arithmetic import plain
from gpuens.detectors.frozen.batch import Batch, Fitted
from gpuens.jit import jit
from gpuens.storable import require, storable

_TOGETHER = 256  # rows that walk down a tree in turns, which hides the latency of each step


class Tree(NamedTuple):
    """One tree's nodes, the root first. A row goes right if its feature is above the threshold."""

    is_leaf: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    left: np.ndarray
    right: np.ndarray
    value: np.ndarray  # used at the leaves


@storable
class Trees:
    """The nodes of several trees. A leaf has the feature −1, and holds its value in place of a threshold."""

    roots: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    children: np.ndarray  # (nodes, 2)
    width: int  # of a row

    def __post_init__(self) -> None:
        nodes, inner = len(self.feature), np.flatnonzero(self.feature >= 0)
        require(self.threshold.shape == (nodes,) and self.children.shape == (nodes, 2), "a tree's arrays do not fit")
        bounds = [(0, self.roots, nodes), (-1, self.feature, self.width), (inner + 1, self.children[inner].T, nodes)]
        require(all(((low <= at) & (at < high)).all() for low, at, high in bounds), "a tree points outside itself")

    @classmethod
    def of(cls, trees: Sequence[Tree], width: int) -> "Trees":
        sizes = [len(tree.is_leaf) for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]])
        nodes = Tree(*map(np.concatenate, zip(*trees, strict=True)))
        is_leaf = nodes.is_leaf.astype(bool)
        children = (np.column_stack([nodes.left, nodes.right]) + roots.repeat(sizes)[:, None]).astype(np.uint32)
        children[is_leaf] = 0
        feature = np.where(is_leaf, -1, nodes.feature).astype(np.int32)
        return cls(roots, feature, np.where(is_leaf, nodes.value, nodes.threshold), children, width)

    def total(self, rows: np.ndarray) -> np.ndarray:
        """Return the sum of the values of the leaves that each row reaches."""
        require(rows.shape[1] == self.width, "the trees do not fit the rows")
        return _total(plain(rows), self.roots, self.feature, self.threshold, self.children)


def single_precision(rows: np.ndarray) -> np.ndarray:
    """Round as scikit-learn's trees do before they compare."""
    largest = float(np.finfo(np.float32).max)
    return rows.clip(-largest, largest).astype(np.float32)


@jit
def _total(
    rows: np.ndarray, roots: np.ndarray, feature: np.ndarray, threshold: np.ndarray, children: np.ndarray
) -> np.ndarray:
    out, at, walking = np.zeros(len(rows)), np.empty(_TOGETHER, np.uint32), np.empty(_TOGETHER, np.uint32)
    for start in range(0, len(rows), _TOGETHER):
        together = rows[start : start + _TOGETHER]
        for root in roots:
            for i in range(len(together)):
                at[i], walking[i] = root, i
            count = len(together) if feature[root] >= 0 else 0
            while count:
                still = np.uint32(0)
                for place in range(count):
                    i = walking[place]
                    node = at[i]
                    node = children[node, np.uint32(together[i, np.uint32(feature[node])] > threshold[node])]
                    at[i], walking[still] = node, i
                    still = np.uint32(still + np.uint32(feature[node] >= 0))
                count = int(still)
            for i in range(len(together)):
                out[start + i] += threshold[at[i]]
    return out


@storable
class IsolationForest(Fitted):
    """2 to the power of minus the mean path length, in units of the expected one, plus PyOD's offset."""

    trees: Trees
    offset: float

    def scores(self, batch: Batch) -> np.ndarray:
        return np.exp2(-self.trees.total(single_precision(batch.rows))) + self.offset
