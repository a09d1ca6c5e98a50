"""Growing extremely randomised trees that tell a few anomalies from many normal rows.

A node tries some features, each with one random cut, and takes the cut that leaves the least entropy. Unlike in
scikit-learn's trees, the cut is drawn between the values of one of the node's anomalies and one of its normal rows, so
it falls where the classes meet. Trees are grown until their leaves are pure, or hold only equal rows.
"""

from typing import NamedTuple

import numpy as np

from gpuens.detectors.frozen.trees import Trees
from gpuens.jit import inline, jit, mix

_FEATURES_PER_SPLIT = 0.4
_MOST_FEATURES_PER_SPLIT = 32
_MOST_ROWS_PER_TRIAL = 256  # of each class; a larger node judges its cuts on a sample
_STEP = np.uint64(0x9E3779B97F4A7C15)  # from one state of SplitMix64 to the next


class _Nodes(NamedTuple):
    """Room for one tree. A node's rows of each class lie in a span of that class's list of rows."""

    feature: np.ndarray
    threshold: np.ndarray  # at a leaf, the weighted share of anomalies
    left: np.ndarray  # the right child follows it
    spans: np.ndarray  # (nodes, classes, 2)


def extra_trees(columns: np.ndarray, labels: np.ndarray, count: int, random: np.random.Generator) -> Trees:
    """Grow `count` trees on float32 (rows, features). Their `total` is their mean vote for the label 1.

    An anomaly weighs as much as the square root of the number of normal rows for each anomaly.
    """
    width, room = columns.shape[1], 2 * len(labels)
    by_feature, rows = columns.T.copy(), [np.flatnonzero(labels == label).astype(np.uint32) for label in (0, 1)]
    weight = np.sqrt(len(rows[0]) / len(rows[1]))
    tried = int(np.clip(_FEATURES_PER_SPLIT * width, 1, _MOST_FEATURES_PER_SPLIT))
    nodes = _Nodes(np.empty(room, np.int32), np.empty(room), np.empty(room, np.int64), np.empty((room, 2, 2), np.int64))
    trees = []
    for state in random.integers(2**64, size=(count, 1), dtype=np.uint64):
        used = _grow(by_feature, rows[0].copy(), rows[1].copy(), weight, tried, state, nodes)
        trees.append([part[:used].copy() for part in (nodes.feature, nodes.threshold, nodes.left)])

    sizes = [len(feature) for feature, _, _ in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    feature, threshold, left = map(np.concatenate, zip(*trees, strict=True))
    children = np.where(feature[:, None] < 0, 0, (left + roots.repeat(sizes))[:, None] + [0, 1]).astype(np.uint32)
    return Trees(roots, feature, np.where(feature < 0, threshold / count, threshold), children, width)


@jit
def _grow(
    columns: np.ndarray,
    normals: np.ndarray,
    anomalies: np.ndarray,
    weight: float,
    tried: int,
    state: np.ndarray,
    nodes: _Nodes,
) -> int:
    """Fill `nodes` breadth first, and return how many they are. Reorders the two lists of rows."""
    order, spans = np.arange(len(columns)), nodes.spans
    for label, rows in enumerate((normals, anomalies)):
        spans[0, label, 0], spans[0, label, 1] = 0, len(rows)
    node, used = -1, 1
    while (node := node + 1) < used:
        normal = normals[spans[node, 0, 0] : spans[node, 0, 1]]
        anomalous = anomalies[spans[node, 1, 0] : spans[node, 1, 1]]
        feature, cut = _best_cut(columns, normal, anomalous, weight, tried, order, state)
        nodes.feature[node], nodes.threshold[node], nodes.left[node] = feature, cut, used
        if feature < 0:
            nodes.threshold[node] = weight * len(anomalous) / (weight * len(anomalous) + len(normal))
            continue
        for label, rows in enumerate((normal, anomalous)):
            start, stop = spans[node, label, 0], spans[node, label, 1]
            middle = start + _partition(rows, columns[feature], cut)
            spans[used, label, 0], spans[used, label, 1] = start, middle
            spans[used + 1, label, 0], spans[used + 1, label, 1] = middle, stop
        used += 2
    return used


@inline
def _best_cut(
    columns: np.ndarray,
    normal: np.ndarray,
    anomalous: np.ndarray,
    weight: float,
    tried: int,
    order: np.ndarray,
    state: np.ndarray,
) -> tuple[int, float]:
    """Return the best feature of `tried` that vary in a node, and its cut; the feature −1 if the node is a leaf."""
    best, best_cut, least = -1, 0.0, np.inf
    if not (len(normal) and len(anomalous)):
        return best, best_cut
    some_normal, some_anomalous = normal[: _sample(normal, state)], anomalous[: _sample(anomalous, state)]
    normal_weight, anomaly_weight = len(normal) / len(some_normal), weight * len(anomalous) / len(some_anomalous)
    for place in range(len(order)):
        other = place + _below(len(order) - place, state)
        order[place], order[other] = order[other], order[place]
        column = columns[order[place]]
        cut = _random_cut(column, normal, anomalous, state)
        if np.isnan(cut):
            continue
        normals, anomalies = _count_up_to(some_normal, column, cut), _count_up_to(some_anomalous, column, cut)
        entropy = _entropy(normal_weight * normals, anomaly_weight * anomalies) + _entropy(
            normal_weight * (len(some_normal) - normals), anomaly_weight * (len(some_anomalous) - anomalies)
        )
        if entropy < least:
            best, best_cut, least = order[place], cut, entropy
        if not (tried := tried - 1):
            break
    return best, best_cut


@inline
def _random_cut(column: np.ndarray, normal: np.ndarray, anomalous: np.ndarray, state: np.ndarray) -> float:
    """Draw a cut that has rows on both sides; NaN if all are equal. If the pair ties, the whole range stands in."""
    one, other = column[normal[_below(len(normal), state)]], column[anomalous[_below(len(anomalous), state)]]
    low, high = min(one, other), max(one, other)
    if low == high:
        for rows in (normal, anomalous):
            for row in rows:
                low, high = min(low, column[row]), max(high, column[row])
    if low == high:
        return np.nan
    cut = low + _uniform(state) * (np.float64(high) - low)
    return cut if cut < high else np.float64(low)


@inline
def _sample(rows: np.ndarray, state: np.ndarray) -> int:
    """Return how many leading rows to judge cuts on. Of many rows, a random sample is shuffled to the front."""
    if len(rows) > _MOST_ROWS_PER_TRIAL:
        for place in range(_MOST_ROWS_PER_TRIAL):
            other = place + _below(len(rows) - place, state)
            rows[place], rows[other] = rows[other], rows[place]
    return min(len(rows), _MOST_ROWS_PER_TRIAL)


@inline
def _count_up_to(rows: np.ndarray, column: np.ndarray, cut: float) -> int:
    count = 0
    for place in range(len(rows)):
        count += column[rows[place]] <= cut
    return count


@inline
def _partition(rows: np.ndarray, column: np.ndarray, cut: float) -> int:
    """Move the rows of at most `cut` to the front, and return how many they are. Always swapping saves a branch."""
    front = np.uint64(0)
    for place in range(len(rows)):
        row = rows[place]
        rows[place], rows[front] = rows[front], row
        front += np.uint64(column[row] <= cut)
    return int(front)


@inline
def _entropy(normal: float, anomalous: float) -> float:
    """Return the entropy of two classes' weights, times their sum."""
    if normal == 0 or anomalous == 0:
        return 0.0
    return normal * np.log(1 + anomalous / normal) + anomalous * np.log(1 + normal / anomalous)


@inline
def _uniform(state: np.ndarray) -> float:
    """Draw from [0, 1), and advance the one number in `state`."""
    state[0] += _STEP
    return np.int64(mix(state[0]) >> np.uint64(11)) / 2**53


@inline
def _below(count: int, state: np.ndarray) -> int:
    return int(_uniform(state) * count)
