from itertools import combinations
from math import comb

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import gpuens
from gpuens import InputError, ScoreMatrix
from gpuens.engine.engine import Engine
from gpuens.procedures.registry import resolve
from gpuens.selection import frames
from gpuens.selection.limits import Limits
from gpuens.selection.search import Search
from tests.matrices import make_matrix


def search(matrix, procedures="mean:zscore", work=1e10, metric="auc", **limits):
    return Search(Engine("cpu", 1), matrix, resolve(procedures), Limits.of(matrix, **limits), work, metric)


def hidden_pair(width, rows=100):
    """Two columns that are poor alone, because of a noise that cancels in their sum."""
    random, labels = np.random.default_rng(0), np.arange(rows) % 2
    scores = random.normal(size=(rows, width)) + 0.8 * labels[:, None]
    noise = 30 * np.repeat(random.normal(size=rows // 2), 2)
    scores[:, 3], scores[:, -2] = labels + noise, labels - noise
    return ScoreMatrix(scores, labels)


def subsets_in(some_frames):
    return [frame.subset(at) for frame in some_frames for at in range(len(frame.masks))]


@pytest.mark.parametrize("metric", ["auc", "ap"])
@pytest.mark.parametrize("limits", [{}, {"max_size": 2}, {"include": ["d3"], "max_size": 4}])
def test_an_exhaustive_search_finds_the_best_of_each_size(limits, metric):
    matrix, procedures = make_matrix(width=9), "mean:zscore,max:minmax,irt"
    found = search(matrix, procedures, metric=metric, **limits)
    masks = np.arange(1, 512)
    masks = masks[(np.bitwise_count(masks) <= limits.get("max_size", 9)) & (masks & 8 >= 8 * ("include" in limits))]
    best = pd.Series(gpuens.evaluate(matrix, procedures, masks, "cpu", metric=metric).max(axis=0))
    assert found.exhaustive
    assert found.evaluated == 3 * len(masks)
    expected = best.groupby(np.bitwise_count(masks)).max().to_dict()
    assert {size: candidate.value for size, candidate in found.by_price.items()} == expected


@pytest.mark.parametrize(("width", "forced", "added"), [(7, 0, 3), (7, 0b100, 0), (70, 0, 3), (130, 1 << 99 | 2, 2)])
def test_frames_hold_every_subset_of_a_size_once(width, forced, added):
    free = [column for column in range(width) if not forced >> column & 1]
    found = list(frames.of_size(width, forced, added, 5000))
    assert sorted(subsets_in(found)) == sorted(forced | frames.subset_of(c) for c in combinations(free, added))
    assert max(len(frame.columns) for frame in found) <= 64


@pytest.mark.parametrize(("width", "size"), [(9, 3), (150, 5), (150, 63)])
def test_children_inherit_their_parents_flags(width, size):
    random, expected, found = np.random.default_rng(0), {}, {}
    parents = {frames.subset_of(random.permutation(width)[:size].tolist()): 1 << at % 3 for at in range(12)}
    for parent, flag in parents.items():
        for child in {parent | 1 << column for column in range(width)} - {parent}:
            expected[child] = expected.get(child, 0) | flag
    for frame, flags in frames.grown(parents, width):
        assert len(frame.columns) <= 64
        for child, flag in zip(subsets_in([frame]), flags.tolist(), strict=True):
            found[child] = found.get(child, 0) | flag
    assert found == expected


def test_a_wide_pool_keeps_a_pair_of_poor_singles_and_says_how_it_searched():
    matrix = hidden_pair(200)
    found = search(matrix, work=5e8, max_size=6)
    assert (found.by_price[2].members, found.by_price[2].value) == (("d198", "d3"), 1)
    assert (found.exhaustive, found.exhaustive_size, sorted(found.by_price)) == (False, 2, [1, 2, 3, 4, 5, 6])
    assert "every subset of size 2 or less" in found.method
    members = matrix.take(None, found.by_price[6].members).scores
    assert found.by_price[6].value == pytest.approx(roc_auc_score(matrix.labels, (members / members.std(0)).sum(1)))


def test_a_wide_pool_is_searched_exhaustively_where_the_work_allows():
    found = search(hidden_pair(70), max_size=3)
    assert found.exhaustive
    assert found.evaluated == sum(comb(70, size) for size in (1, 2, 3))


def test_the_order_of_the_columns_changes_nothing():
    matrix = make_matrix(width=9)
    assert search(matrix).by_price == search(matrix.take(None, matrix.names[::-1])).by_price


def test_a_pool_past_the_limit_is_refused():
    with pytest.raises(InputError, match="501 detectors; the search takes at most 500"):
        search(hidden_pair(501))
