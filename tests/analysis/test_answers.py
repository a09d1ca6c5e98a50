from itertools import combinations, permutations

import numpy as np
import pandas as pd
import pytest

import gpuens
from tests.analysis.studies import PROCEDURES, full, matrices, mean_holding, sweep, values
from tests.matrices import make_matrix

P = "max:minmax"
WEIGHTS = {"dataset": np.ones(6), "subset": np.array([42, 99, 16, 99, 42, 99])}


def average(weighting, names, value):
    having = [number for number, matrix in enumerate(matrices()) if {*names} <= {*matrix.names}]
    return np.average([value(number) for number in having], weights=WEIGHTS[weighting][having])


@pytest.mark.parametrize("baseline", ["members", "pool"])
@pytest.mark.parametrize("weighting", WEIGHTS)
def test_table_is_the_studys_with_intervals_around_it(baseline, weighting):
    table, plain = (
        gpuens.analyse(full(), baseline=baseline, weighting=weighting).table(),
        full().table(baseline, weighting),
    )
    pd.testing.assert_frame_equal(table.iloc[:, :10], plain)
    assert (table[plain.columns + "_low"].to_numpy() <= plain + 1e-12).all(axis=None)
    assert (table[plain.columns + "_high"].to_numpy() >= plain - 1e-12).all(axis=None)
    assert table["mean_rank"].sum() == pytest.approx(6)


def test_ranking_has_paired_gaps_and_repeats_with_the_seed():
    analysis = gpuens.analyse(full())
    ranking = analysis.ranking(" MAX:minmax")
    assert ranking.index[0] == analysis.leader == full().table()["auc"].idxmax()
    np.testing.assert_allclose(ranking["gap"], ranking["auc"] - ranking.loc[P, "auc"], atol=1e-15)
    assert ranking.loc[P, ["gap_low", "gap_high", "p_holm", "differs"]].tolist() == [0, 0, 1, False]
    assert {frozenset(pair) for pair in analysis.pairwise().index} == {*map(frozenset, combinations(PROCEDURES, 2))}
    assert ranking.equals(gpuens.analyse(full()).ranking(P))
    assert not ranking.equals(gpuens.analyse(full(), seed=1).ranking(P))


@pytest.mark.parametrize("weighting", WEIGHTS)
def test_contributions_and_interactions_follow_their_definitions(weighting):
    analysis = gpuens.analyse(full(), weighting=weighting)
    single, pairs = analysis.contributions(P)["contribution"], analysis.interactions(P)["interaction"]
    assert sorted(single.index) == [*"abcdefgh"]
    assert {*pairs.index} == {pair for matrix in matrices() for pair in combinations(sorted(matrix.names), 2)}
    for a, value in single.items():
        expected = average(weighting, a, lambda n, a=a: mean_holding(n, P, a) - mean_holding(n, P))
        assert value == pytest.approx(expected, abs=1e-12)
    for (a, b), value in pairs.items():

        def equation_6(n, a=a, b=b):
            return mean_holding(n, P, a, b) - (mean_holding(n, P, a) + mean_holding(n, P, b)) / 2

        assert value == pytest.approx(average(weighting, a + b, equation_6), abs=1e-12)
    grid = analysis.contributions_by_procedure()
    for name in PROCEDURES:
        np.testing.assert_allclose(grid[name], analysis.contributions(name)["contribution"][grid.index], atol=1e-15)


@pytest.mark.parametrize(("metric", "empty"), [("auc", 0.5), ("ap", 13 / 37)])
def test_shapley_values_are_mean_gains_over_all_orders_and_add_up(metric, empty):
    worth, names = values(0, P, metric) | {frozenset(): empty}, matrices()[0].names
    gains = {name: [] for name in names}
    for order in permutations(names):
        for at, name in enumerate(order):
            gains[name].append(worth[frozenset(order[: at + 1])] - worth[frozenset(order[:at])])
    ours = gpuens.analyse(sweep(metric=metric), datasets="set0").shapley(P)["shapley"]
    assert ours.to_dict() == pytest.approx({name: np.mean(gain) for name, gain in gains.items()}, abs=1e-12)
    assert ours.sum() == pytest.approx(worth[frozenset(names)] - empty, abs=1e-12)


def test_shapley_values_average_over_the_data_sets_that_have_the_detector():
    analysis = gpuens.analyse(full())
    each = analysis.shapley(P, by_dataset=True)
    wholes = [values(n, P)[frozenset(matrix.names)] - 0.5 for n, matrix in enumerate(matrices())]
    np.testing.assert_allclose(each.groupby("dataset").sum(), np.c_[wholes, np.zeros(6)], atol=1e-12)
    np.testing.assert_allclose(analysis.shapley(P).sort_index()[["shapley", "excess"]], each.groupby("detector").mean())


def test_size_curve_keeps_the_same_data_sets_at_every_size():
    curve = gpuens.analyse(full()).sizes(P)
    assert curve["datasets"].to_dict() == {1: 6, 2: 6, 3: 6, 4: 6, 5: 6, 6: 5, 7: 3}
    for size, row in curve.iterrows():
        each = [
            [value for subset, value in values(n, P).items() if len(subset) == min(size, len(matrix.names))]
            for n, matrix in enumerate(matrices())
        ]
        expected = [np.mean([np.mean(v) for v in each]), np.mean([max(v) for v in each])]
        assert row[["auc", "best_optimistic"]].tolist() == pytest.approx(expected)


def test_best_subsets_are_the_best_and_say_that_they_are_optimistic():
    best = gpuens.analyse(full(), datasets=["set1"]).best_subsets()
    every = [(-v, len(s)) for p in PROCEDURES for s, v in values(1, p).items() if len(s) >= 3]
    assert list(zip(-best["auc_optimistic"], best["size"], strict=True)) == sorted(every)[:10]
    for row in best.itertuples():
        assert values(1, row.procedure)[frozenset(row.detectors.split(", "))] == row.auc_optimistic
    assert gpuens.analyse(full()).best_subsets(P)["procedure"].tolist() == [P] * 6


def test_a_sample_says_so_and_weighs_as_the_subsets_it_stands_for(caplog):
    study = sweep(sample=30)
    analysis = gpuens.analyse(study, weighting="subset")
    assert "sample of 30" in caplog.text
    expected = np.average(study.means()[:, :, 0], 0, WEIGHTS["subset"])
    np.testing.assert_allclose(analysis.table()["auc"], expected)
    with pytest.raises(gpuens.InputError, match="every subset"):
        analysis.shapley()
    assert analysis.sizes().index.min() == 3


def test_a_thin_sample_gives_no_figure_from_a_handful_of_subsets():
    matrix = make_matrix(width=12)
    study = sweep(matrix, sample=90, keep_auc=True)
    masks, analysis = study.datasets[0].masks(), gpuens.analyse(study)
    assert analysis.sizes().index.tolist() == np.flatnonzero(np.bincount(np.bitwise_count(masks)) >= 20).tolist()
    both = [1 << a | 1 << b for a, b in combinations(range(12), 2)]
    assert 0 < len(analysis.interactions()) == sum(np.sum(masks & pair == pair) >= 20 for pair in both) < len(both)
    thin = gpuens.analyse(sweep(matrix, sample=10))
    for answer in (thin.contributions, thin.interactions, thin.sizes):
        with pytest.raises(gpuens.InputError, match="too few subsets"):
            answer()
    assert list(gpuens.findings(thin).index) == ["Procedure", "How sure", "Gain", "Best ensemble"]


def test_size_limits_and_masks_say_so():
    limited = gpuens.analyse(sweep(min_size=2, max_size=4))
    assert limited.sizes().index.tolist() == [2, 3, 4]
    assert "at most 4" in limited.caveats()[0]
    with pytest.raises(gpuens.InputError, match="--max-size"):
        limited.shapley()
    assert "given as masks" in gpuens.analyse(sweep(masks=[7, 11])).caveats()[0]


def test_a_pool_with_one_counted_subset_does_not_dilute_contributions():
    analysis = gpuens.analyse(sweep(min_size=5))
    assert analysis.contributions().loc["a", "datasets"] == 5
    assert analysis.shapley().loc["a", "datasets"] == 6


def test_few_data_sets_get_no_intervals():
    analysis = gpuens.analyse(full(), datasets=["set0", "set1"])
    assert analysis.table().filter(like="_low").isna().all(axis=None)
    assert "no intervals" in analysis.caveats()[0]
    with pytest.raises(gpuens.InputError, match="two data sets"):
        gpuens.analyse(full(), datasets="set0").pairwise()


def test_findings_name_the_winner_and_the_detector_that_hurts():
    given = []
    for seed in range(8):
        random = np.random.default_rng(seed)
        labels = np.arange(60) < 30
        scores = random.normal(size=(60, 5)) + labels[:, None] * [2, 0.5, 0.5, 0.5, -2]
        names = ["sharp", "a", "b", "c", "upside-down"]
        given.append(gpuens.ScoreMatrix(scores, labels, random.normal(size=(50, 5)), names, name=str(seed)))
    found = gpuens.findings(gpuens.analyse(sweep(given, procedures="mean:zscore,min:clip1")))
    assert found["Procedure"].startswith("mean:zscore has the highest")
    assert "differs from every other" in found["How sure"]
    assert "sharp helps most" in found["Detectors"]
    assert "clearly hurt: upside-down" in found["Detectors"]
    assert "optimistic" in found["Best ensemble"]


def test_bad_requests_name_their_cause():
    analysis = gpuens.analyse(full())
    for request, message in [
        (lambda: analysis.contributions("mean:zscor"), "Did you mean 'mean:zscore'"),
        (lambda: analysis.best_subsets(top=11), "1 to 10"),
        (lambda: gpuens.analyse(full(), datasets="nope"), "no data set 'nope'"),
        (lambda: gpuens.analyse(full(), weighting="rows"), "Unknown weighting"),
        (lambda: gpuens.analyse(sweep(make_matrix(width=12), shard="1/2")), "partial.*Finish the sweep"),
    ]:
        with pytest.raises(gpuens.InputError, match=message):
            request()
