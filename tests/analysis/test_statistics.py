from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from gpuens.analysis.bootstrap import Bootstrap
from gpuens.analysis.ranks import RankTest, holm, rank_test
from gpuens.data.grouping import Grouping


def apart(count):
    own = {number: number for number in range(count)}
    return Grouping(own, own)


def long(values):
    return pd.DataFrame(values).rename_axis(index="dataset", columns="key").stack().rename("value")


def test_intervals_match_scipys_with_weights_and_gaps(monkeypatch):
    monkeypatch.setattr("gpuens.analysis.bootstrap.RESAMPLES", 100_000)  # leaves 0.012 standard errors of noise
    random = np.random.default_rng(0)
    values, weights = random.normal(size=(60, 2)), random.uniform(1, 9, 60)
    values[::3, 1] = np.nan
    ours = Bootstrap(apart(60), 0, weights).average(long(values))
    assert ours["datasets"].tolist() == [60, 40]

    def mean(value, weight, axis=-1):
        return np.nansum(value * weight, axis) / np.sum(weight * ~np.isnan(value), axis)

    for key, column in enumerate(values.T):
        theirs = stats.bootstrap(
            (column, weights), mean, paired=True, n_resamples=100_000, method="percentile", random_state=random
        )
        assert ours.loc[key, "value"] == pytest.approx(mean(column, weights))
        assert ours.loc[key, ["low", "high"]].tolist() == pytest.approx(
            list(theirs.confidence_interval), abs=0.05 * theirs.standard_error
        )


def test_every_key_gets_its_own_interval_and_rare_keys_none():
    values = np.tile(np.arange(600.0), (5, 1))
    values[0, 7] = np.nan
    frame = Bootstrap(apart(5), 0).average(long(values)).sort_index()
    expected = np.where(np.arange(600) == 7, np.nan, np.arange(600))
    np.testing.assert_allclose(frame[["low", "high"]].T, [expected, expected])


def test_a_key_is_averaged_over_the_repeats_and_variants_that_have_it():
    grouping = Grouping(dict(enumerate("aabcd")), {"a": "x", "b": "x", "c": "x", "d": "y"})
    values = [[1, 1], [3, np.nan], [5, np.nan], [11, 7], [0, 2]]
    frame = Bootstrap(grouping, 0).average(long(values))
    assert frame[["value", "datasets"]].to_numpy().tolist() == [[(6 + 0) / 2, 4], [(4 + 2) / 2, 3]]
    assert frame["low"].isna().all()


def test_holm():
    np.testing.assert_allclose(holm(np.array([0.04, 0.01, 0.6, 0.011, 0.7])), [0.12, 0.05, 1, 0.05, 1])


@pytest.mark.parametrize("datasets", [20, 70])
def test_rank_test_matches_scipy_pair_by_pair(datasets):
    scores = pd.DataFrame(np.random.default_rng(1).normal([0, 0.1, 1, 3], size=(datasets, 4)), columns=[*"abcd"])
    scores.loc[:3, "a"] = scores.loc[:3, "b"]
    test, pairs = rank_test(scores), list(combinations("abcd", 2))
    raw = np.array([stats.wilcoxon((scores[a] - scores[b])[lambda d: d != 0]).pvalue for a, b in pairs])
    np.testing.assert_allclose([test.p_values.loc[pair] for pair in pairs], holm(raw))
    np.testing.assert_allclose(test.mean_ranks[[*"abcd"]], stats.rankdata(-scores, axis=1).mean(axis=0))
    assert test.friedman == pytest.approx(stats.friedmanchisquare(*scores.T.to_numpy()).pvalue)
    assert test.mean_ranks.index[0] == "d"
    assert {*test.groups()[-1]} >= {"a", "b"}


def test_rounding_noise_is_no_difference():
    base = np.random.default_rng(0).integers(50, 100, 30) / 100
    test = rank_test(pd.DataFrame({"a": base, "b": base + 2e-16, "c": base - 2e-16}))
    assert test.mean_ranks.tolist() == [2, 2, 2]
    assert (test.friedman, test.groups()) == (1, [[*"abc"]])


@pytest.mark.parametrize("procedures", [2, 3, 50])
def test_datasets_needed_is_where_a_clean_sweep_becomes_significant(procedures):
    def winning(datasets):
        return rank_test(pd.DataFrame(np.outer(np.arange(1, datasets + 1), np.arange(procedures))))

    needed = winning(2).datasets_needed
    assert winning(needed).differ.any(axis=None)
    assert not winning(needed - 1).differ.any(axis=None)


def test_groups_are_maximal_and_wait_for_friedman():
    p_values = pd.DataFrame(1.0, [*"abcde"], [*"abcde"])
    for a, b in ["ac", "ae", "be", "ce", "de"]:
        p_values.loc[a, b] = p_values.loc[b, a] = 0.01
    ranks = pd.Series(range(5), [*"abcde"])
    assert RankTest(ranks, 0.01, p_values, 30).groups() == [[*"ab"], [*"bcd"]]
    assert RankTest(ranks, 0.2, p_values, 30).groups() == [[*"abcde"]]
