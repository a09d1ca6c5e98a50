"""Putting rows in the order of a k-d tree, so that consecutive rows lie close together."""

import numpy as np

from gpuens.jit import jit


@jit
def kd_order(rows: np.ndarray, leaf: int) -> np.ndarray:
    """Return the order of (rows, features) in which every aligned run of `leaf` × 2**k rows is a node of the tree.

    Each node's rows are halved along the feature that varies most in it.
    """
    order, span = np.arange(len(rows)), leaf
    while span < len(rows):
        span *= 2
    sums, squares = np.empty(rows.shape[1]), np.empty(rows.shape[1])
    while span > leaf:
        for start in range(0, len(rows) - span // 2, span):
            node = order[start : start + span]
            sums[:], squares[:] = 0.0, 0.0
            for row in node:
                for feature in range(len(sums)):
                    offset = rows[row, feature] - rows[node[0], feature]
                    sums[feature] += offset
                    squares[feature] += offset * offset
            widest = 0
            for feature in range(len(sums)):
                squares[feature] -= sums[feature] ** 2 / len(node)
                widest = feature if squares[feature] > squares[widest] else widest
            _halve(node, rows[:, widest], span // 2)
        span //= 2
    return order


@jit
def _halve(node: np.ndarray, values: np.ndarray, half: int) -> None:
    """Move the `half` rows of least value to the front: Hoare's selection."""
    low, high = 0, len(node) - 1
    while low < high:
        pivot, left, right = values[node[(low + high) // 2]], low, high
        while left <= right:
            while values[node[left]] < pivot:
                left += 1
            while values[node[right]] > pivot:
                right -= 1
            if left <= right:
                node[left], node[right] = node[right], node[left]
                left, right = left + 1, right - 1
        if half <= right:
            high = right
        elif half >= left:
            low = left
        else:
            return
