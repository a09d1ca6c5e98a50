from itertools import combinations, permutations

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gpuens
from gpuens.analysis.findings import scope
from gpuens.analysis.ranks import holm
from tests.analysis.studies import PROCEDURES, full, graded, matrices, mean_holding, repeated, sweep, values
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
    assert "given as masks" in gpuens.analyse(sweep(matrices()[0], masks=[7, 11])).caveats()[0]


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
    given = graded(8)
    found = gpuens.findings(gpuens.analyse(sweep(given, procedures="mean:zscore,min:clip1")))
    assert found["Procedure"].startswith("mean:zscore has the highest")
    assert "differs from every other" in found["How sure"]
    assert "sharp is furthest above the average member" in found["Detectors"]
    assert "worse than the average member: upside-down" in found["Detectors"]
    assert "add to the rest of the pool: sharp" in found["Added value"]
    assert "better without: upside-down" in found["Added value"]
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


def test_repeats_are_averaged_before_anything_is_resampled_or_tested():
    study = sweep(repeated([3, 1, 2, 2, 2, 2]))
    analysis = gpuens.analyse(study)
    each = study.by_dataset()["auc"].unstack()[[*PROCEDURES]]
    tables = each.groupby(lambda name: name.split("-")[0])
    np.testing.assert_allclose(analysis.scores, tables.mean())
    np.testing.assert_allclose(analysis.table()["auc"], tables.mean().mean())
    np.testing.assert_allclose(analysis.table()["auc"], study.table()["auc"])
    np.testing.assert_allclose(analysis.repeats(P)[["auc", "std"]], tables[P].agg(["mean", "std"]))
    assert analysis.rank_test.datasets == analysis.contributions()["datasets"].max() == 6
    assert analysis.sizes()["datasets"].max() == 6
    assert "on 6 data sets, with 1 to 3 repeats each" in scope(analysis)
    assert f"at most {tables[P].std().max():.3f}" in gpuens.findings(analysis, P)["Repeats"]
    assert [dataset.name for dataset in gpuens.analyse(study, datasets="t2").datasets] == ["t2-0", "t2-1"]


@pytest.mark.parametrize("weighting", WEIGHTS)
def test_copies_within_a_source_add_no_certainty(weighting):
    copies = [
        gpuens.ScoreMatrix(m.scores, m.labels, m.reference, m.names, name=f"{m.name}{copy}")
        for m in matrices()
        for copy in "abc"
    ]
    sources = {matrix.name: matrix.name[:-1] for matrix in copies}
    grouped = gpuens.analyse(sweep(copies), sources=sources, weighting=weighting)
    plain = gpuens.analyse(full(), weighting=weighting)
    pd.testing.assert_frame_equal(grouped.ranking(), plain.ranking())
    pd.testing.assert_frame_equal(grouped.contributions().iloc[:, :3], plain.contributions().iloc[:, :3])
    assert "18 data sets from 6 sources" in scope(grouped)


def test_namesakes_that_may_be_repeats_are_pointed_out():
    analysis = gpuens.analyse(sweep([make_matrix(seed=seed) for seed in range(5)]))
    assert "If they are repeats" in analysis.caveats()[0]


def test_a_named_procedure_is_corrected_only_for_its_own_comparisons():
    analysis = gpuens.analyse(
        sweep(graded(9, copy=True), procedures="mean:zscore,min:zscore,min:clip1,pow2:clip1,max:clip1")
    )
    scores = analysis.scores
    raw = [stats.wilcoxon(scores[name], scores["mean:zscore"]).pvalue for name in scores.columns[1:]]
    ranking = analysis.ranking("mean:zscore").loc[scores.columns[1:]]
    np.testing.assert_allclose(ranking["p_holm"], holm(np.array(raw)))
    np.testing.assert_allclose(analysis.pairwise("mean:zscore")["p_holm"], ranking["p_holm"])
    assert analysis.leader == "mean:zscore"
    assert (analysis.ranking().loc[scores.columns[1:], "p_holm"] > ranking["p_holm"]).all()
    assert ranking["losses"].tolist() == scores.iloc[:, 1:].lt(scores["mean:zscore"], axis=0).sum().tolist()
    assert "its 4 comparisons, it is ahead of 4" in gpuens.findings(analysis, "mean:zscore")["How sure"]
    assert "It is behind mean:zscore" in gpuens.findings(analysis, "pow2:clip1")["How sure"]


def test_added_value_is_the_pool_with_and_without():
    analysis = gpuens.analyse(full())
    for name, row in analysis.added_value(P).iterrows():

        def without(n, name=name):
            return values(n, P)[frozenset(matrices()[n].names) - {name}]

        whole = average("dataset", name, lambda n: values(n, P)[frozenset(matrices()[n].names)])
        lacking = average("dataset", name, without)
        assert row[["pool_with", "pool_without", "pool_gain"]].tolist() == pytest.approx(
            [whole, lacking, whole - lacking]
        )
    under_all, one = analysis.detectors().loc[P].sort_index(), analysis.added_value(P).sort_index()
    pd.testing.assert_frame_equal(under_all[one.columns], one)
    np.testing.assert_allclose(under_all["contribution_low"], analysis.contributions(P)["low"].sort_index())
    with pytest.raises(gpuens.InputError, match="gpuens compare"):
        gpuens.analyse(sweep(max_size=4)).added_value()


@pytest.mark.parametrize("procedure", ["mean:zscore", "max:zscore"])
def test_a_copy_is_better_than_the_average_member_and_adds_nothing(procedure):
    analysis = gpuens.analyse(sweep(graded(8, copy=True), procedures=procedure))
    assert analysis.contributions().loc["copy", "low"] > 0
    assert analysis.added_value().loc["copy", ["twin", "adds"]].tolist() == ["sharp", False]
    found = gpuens.findings(analysis)
    assert "help" not in " ".join(found)
    assert "no detector clearly adds" in found["Added value"]


def test_average_precision_always_comes_with_the_anomaly_rate():
    given = [make_matrix(anomalies=n, normals=40 - n) for n in (4, 8, 18)]
    for matrix, name in zip(given, "abc", strict=True):
        matrix.name = name
    analysis = gpuens.analyse(sweep(given, metric="ap"))
    for view in ("table", "ranking", "contributions", "interactions", "shapley", "sizes", "added_value", "detectors"):
        assert getattr(analysis, view)()["anomaly_rate"].tolist()[0] == pytest.approx(0.25)
    for frame in (analysis.repeats(), analysis.best_subsets(), analysis.shapley(by_dataset=True)):
        assert frame["anomaly_rate"].unique().tolist() == [0.1, 0.2, 0.45]
    assert "25.0% of the test rows" in gpuens.findings(analysis)["Anomaly rate"]
    assert "only 2.0% are" in gpuens.findings(gpuens.analyse(sweep(repeated([1]), metric="ap")))["Anomaly rate"]


def test_a_size_finding_says_which_sizes_it_rests_on():
    analysis = gpuens.analyse(sweep(make_matrix(width=12), sample=130))
    sizes = analysis.sizes().index
    assert f"only the sizes {sizes[0]} to {sizes[-1]} of 12" in gpuens.findings(analysis)["Size"]
    assert "only the sizes" not in gpuens.findings(gpuens.analyse(full()))["Size"]


def test_findings_say_what_was_left_out():
    m = make_matrix()
    matrix = gpuens.ScoreMatrix(
        m.scores, m.labels, left_out={"sod": "it timed out"}, notes=["Left out 'id'."], name="t"
    )
    analysis = gpuens.analyse(sweep(matrix))
    assert gpuens.findings(analysis)[["Left out", "Notes"]].tolist() == ["sod on t: it timed out.", "t: Left out 'id'."]
    assert analysis.left_out()["why"].tolist() == ["it timed out", "Left out 'id'."]
