import numpy as np
import pytest
from scipy.stats import binomtest, entropy
from sklearn.tree import DecisionTreeClassifier

from gpuens.supervised.forest import leaves
from gpuens.supervised.growing import LEAF, Tree, grow, rank
from gpuens.supervised.pruning import error_limit, prune_by_held_out, prune_pessimistically


def noisy(seed, n, n_classes=2, decimals=1):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 4)).round(decimals)
    signal = X[:, 0] + X[:, 1] * X[:, 2] + rng.normal(0, 0.5, n)
    return X, np.digitize(signal, np.linspace(1, -1, n_classes - 1)).astype(np.uint32)


def gain(left, y, weights):
    sides = [np.bincount(y[side], weights[side]) for side in (left, ~left)]
    return entropy(np.bincount(y, weights)) - sum(side.sum() * entropy(side) for side in sides) / weights.sum()


def cuts(x, weights, least):
    return [x <= v for v in np.unique(x)[:-1] if min(weights[x <= v].sum(), weights[x > v].sum()) >= least]


def walk(tree, X, rows, node=0):
    """Yield each reachable node with its rows."""
    yield node, rows
    if tree.feature[node] != LEAF:
        left = X[rows, tree.feature[node]] <= tree.threshold[node]
        yield from walk(tree, X, rows[left], tree.child[node])
        yield from walk(tree, X, rows[~left], tree.child[node] + 1)


@pytest.mark.parametrize(("seed", "n_classes", "min_leaf"), [(0, 2, 0), (1, 3, 0), (2, 2, 7), (3, 3, 4)])
def test_every_node_takes_the_best_split_of_a_brute_force_search(seed, n_classes, min_leaf):
    X, y = noisy(seed, 70, n_classes)
    weights = np.random.default_rng(seed).integers(0, 4, len(y)) * 0.75
    tree = grow(rank(X.T), y, weights, n_classes, min_leaf=min_leaf)
    assert len(tree.feature) > 5
    for node, rows in walk(tree, X, np.flatnonzero(weights)):
        x, labels, w = X[rows], y[rows], weights[rows]
        np.testing.assert_allclose(tree.counts[node], np.bincount(labels, w, n_classes))
        best = max((gain(left, labels, w) for column in x.T for left in cuts(column, w, min_leaf)), default=0)
        taken = 0 if tree.feature[node] == LEAF else gain(x[:, tree.feature[node]] <= tree.threshold[node], labels, w)
        assert taken == pytest.approx(best, abs=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_gain_ratio_follows_c45(seed):
    X, y = noisy(seed, 150)
    tree = grow(rank(X.T), y, np.ones(len(y)), 2, min_leaf=2, gain_ratio=True)
    assert len(tree.feature) > 3
    for node, rows in walk(tree, X, np.arange(len(y))):
        ones, offers = np.ones(len(rows)), []
        for column in X[rows].T:
            if candidates := cuts(column, ones, np.clip(len(rows) / 20, 2, 25)):
                left = max(candidates, key=lambda left: gain(left, y[rows], ones))
                if (net := gain(left, y[rows], ones) - np.log(len(candidates)) / len(rows)) > 1e-10:
                    offers.append((net, net / entropy(np.bincount(left)), left))
        assert (tree.feature[node] != LEAF) == bool(offers)
        if offers:
            average = np.mean([offer[0] for offer in offers]) - 1e-3 * np.log(2)
            expected = max((offer for offer in offers if offer[0] >= average), key=lambda offer: offer[1])[2]
            np.testing.assert_array_equal(X[rows, tree.feature[node]] <= tree.threshold[node], expected)


def test_equals_scikit_learn_on_thousands_of_distinct_values():
    X, y = noisy(0, 20_000, 3, decimals=4)
    train = np.arange(len(y)) < 15_000
    tree = grow(rank(X.T), y, train, 3, max_depth=4, min_leaf=20)
    reference = DecisionTreeClassifier(criterion="entropy", max_depth=4, min_samples_leaf=20).fit(X[train], y[train])
    counts = tree.counts[leaves(tree, X, np.flatnonzero(train))]
    np.testing.assert_allclose(counts / counts.sum(axis=1, keepdims=True), reference.predict_proba(X[train]))


def test_neighbouring_floats_are_told_apart():
    X = np.array([[np.nextafter(1, 0)], [1.0], [np.nextafter(1, 2)]])
    tree = grow(rank(X.T), np.uint32([0, 1, 0]), np.ones(3), 2)
    assert tree.counts[leaves(tree, X, np.arange(3))].tolist() == [[1, 0], [0, 1], [1, 0]]


def test_random_features_are_drawn_evenly_and_until_one_has_a_gain():
    y = np.uint32([0, 0, 1, 1])
    ranked = rank(np.array([y, [5] * 4, y, [5] * 4, y], float))
    roots = [grow(ranked, y, np.ones(4), 2, n_tried=1, seed=seed).feature[0] for seed in range(600)]
    assert np.bincount(roots) == pytest.approx([200, 0, 200, 0, 200], rel=0.25)


@pytest.mark.parametrize(("errors", "n"), [(0, 1), (0, 9), (1, 16), (7, 20), (30, 1000)])
def test_error_limit_is_a_binomial_confidence_limit(errors, n):
    limit = binomtest(errors, n).proportion_ci(0.5, "wilsoncc" if errors else "exact").high
    assert error_limit(np.array(errors), np.array(n)) == pytest.approx(n * limit)


def stump(left, right):
    counts = np.array([np.add(left, right), left, right], float)
    return Tree(np.int32([0, LEAF, LEAF]), np.zeros(3), np.int32([1, 0, 0]), counts)


@pytest.mark.parametrize(
    ("left", "right", "kept"), [([20, 0], [0, 5], True), ([5, 4], [4, 5], False), ([20, 0], [3, 2], False)]
)
def test_pessimistic_pruning_keeps_only_clear_splits(left, right, kept):
    prune_pessimistically(tree := stump(left, right))
    assert (tree.feature[0] != LEAF) == kept


@pytest.mark.parametrize(("y", "kept"), [([0, 1, 1], True), ([0, 1, 0], False), ([0, 0, 0], False)])
def test_held_out_rows_prune_and_then_count(y, kept):
    prune_by_held_out(tree := stump([9, 0], [0, 3]), np.array([1, 2, 2]), np.array(y))
    assert (tree.feature[0] != LEAF) == kept
    assert tree.counts[0].tolist() == [9 + y.count(0), 3 + y.count(1)]
