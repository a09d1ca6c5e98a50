from itertools import combinations, permutations

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import average_precision_score, roc_auc_score

import gpuens
from gpuens.analysis.ensembles import parse_ensemble, parse_ensembles
from gpuens.analysis.metrics import measure
from gpuens.analysis.ranks import holm
from tests.analysis.studies import graded, matrices, repeated, values
from tests.matrices import make_matrix
from tests.oracle import combined_scores

NAMES = ["knn", "knn:n_neighbors=5", "ocsvm:gamma=1e+3", "My-v1.2", "a@b", "GMM"]


@pytest.mark.parametrize("seed", range(5))
def test_metrics_match_scikit_learn_and_share_ties(seed):
    scores, labels = np.random.default_rng(seed).integers(3, size=6) * 1.0, np.arange(6) < 2
    orders = [np.lexsort((order, -scores)) for order in permutations(range(6))]
    expected = [
        roc_auc_score(labels, scores),
        average_precision_score(labels, scores),
        np.mean([labels[order[:2]] for order in orders]),
    ]
    assert list(measure(scores, labels).values()) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "members", "procedure"),
    [
        ("knn:n_neighbors=5", ["knn:n_neighbors=5"], None),
        ("a@b", ["a@b"], None),
        (" knn + gmm @ Mean:zscore ", ["GMM", "knn"], "mean:zscore"),
        ("ocsvm:gamma=1e+3+My-v1.2+a@b@knn:5", ["My-v1.2", "a@b", "ocsvm:gamma=1e+3"], "knn:5"),
        ("all@threshold:-1 as Ours", sorted(NAMES), "threshold:-1"),
    ],
)
def test_ensembles_are_read_by_name(text, members, procedure):
    ensemble = parse_ensemble(text, NAMES)
    assert ([*ensemble.members], ensemble.procedure and ensemble.procedure.name) == (members, procedure)
    assert ensemble.label == text.split(" as ")[-1].strip()


def test_paper_is_the_twelve_under_max_minmax():
    paper = parse_ensemble("paper", NAMES)
    assert (len(paper.members), paper.within(NAMES), paper.procedure.name) == (12, ["GMM", "knn"], "max:minmax")
    assert len(parse_ensemble("paper+knn+My-v1.2@irt", NAMES).members) == 13


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        ("knn+GMM", "needs a procedure"),
        ("knn+@irt", "lacks a detector"),
        ("@irt", "lacks a detector"),
        ("knn@", "No procedure"),
        ("knn+knn@irt", "twice"),
        ("knnn", "Did you mean 'knn'"),
        ("knn@mean:zscor", "Did you mean 'mean:zscore'"),
        ("knn@mean:*", "one procedure"),
        (["knn+GMM@irt", "GMM+knn@irt"], "repeats"),
        (["knn as x", "GMM as x"], "repeats"),
        (" ", "written like"),
        (None, "written like"),
        ([], "at least one"),
    ],
)
def test_malformed_ensembles_are_refused(texts, cause):
    with pytest.raises(gpuens.InputError, match=cause):
        parse_ensembles(texts, NAMES)


@pytest.mark.parametrize("procedure", ["mean:zscore", "max:clip1", "median:minmax", "knn:3", "gaussian", "irt"])
def test_the_members_that_a_pool_has_stand_in_and_none_is_chance(procedure, caplog):
    ensembles = {f"a+e+g@{procedure}": "aeg", f"e+f@{procedure}": "ef"}
    found = gpuens.compare(matrices(), ensembles).values()
    for matrix in matrices():
        for label, members in ensembles.items():
            mask = sum(1 << bit for bit, name in enumerate(matrix.names) if name in members)
            scores = combined_scores(matrix, procedure, mask) if mask else np.zeros(37)
            expected = [roc_auc_score(matrix.labels, scores), average_precision_score(matrix.labels, scores)]
            assert found.loc[(matrix.name, label), ["auc", "ap"]].tolist() == pytest.approx(expected)
    assert "stand in" in caplog.text and "random guess where it has no scores: set2" in caplog.text


def test_an_ensemble_does_not_depend_on_the_rest_or_the_order_of_its_pool():
    matrix = make_matrix("ties", width=8)
    pools = [matrix.take(detectors=order) for order in (matrix.names, matrix.names[::-1], matrix.names[1:7])]
    ensembles = [f"d1+d2+d4+d6@{name}" for name in ("mean:clip1", "pow2:clip1", "iforest", "greedy")]
    assert len({tuple(gpuens.compare(pool, ensembles).table()["auc"]) for pool in pools}) == 1


def test_the_table_sets_each_against_the_first_over_sources():
    given = graded(14)
    comparison = gpuens.compare(
        given, ["sharp+a@mean:zscore", "sharp", "a"], metric="ap", sources={"0": "x", "1": "x", "2": "x"}
    )
    each = comparison.by_dataset().drop(columns="anomaly_rate")
    assert each.loc["3", "a"] == pytest.approx(average_precision_score(given[3].labels, given[3].scores[:, 1]))
    by_source, table = each.groupby(lambda name: max(int(name), 2)).mean(), comparison.table()
    gaps = by_source.sub(by_source.iloc[:, 0], axis=0)
    np.testing.assert_allclose(table[["ap", "gap"]].T, [by_source.mean(), gaps.mean()], atol=1e-12)
    np.testing.assert_allclose(table["mean_rank"], stats.rankdata(-by_source, axis=1).mean(axis=0))
    np.testing.assert_allclose(table[["wins", "ties", "losses"]].T, [(gaps > 0).sum(), [12, 0, 0], (gaps < 0).sum()])
    np.testing.assert_allclose(table["p_holm"][1:], holm(stats.wilcoxon(gaps.iloc[:, 1:]).pvalue))
    theirs = stats.bootstrap([gaps["a"]], np.mean, method="percentile", random_state=0)
    bounds = table.loc["a", ["gap_low", "gap_high"]].tolist()
    assert bounds == pytest.approx(list(theirs.confidence_interval), abs=0.2 * theirs.standard_error)
    assert table["anomaly_rate"].tolist() == [0.5] * 3


def test_runs_with_other_seeds_in_other_folders_are_repeats(tmp_path):
    for matrix in repeated([2, 2]):
        table, seed = matrix.name.split("-")
        (tmp_path / seed).mkdir(exist_ok=True)
        gpuens.save_scores(matrix, tmp_path / seed / f"{table}.npz")
    comparison = gpuens.compare([tmp_path / "0", tmp_path / "1"], ["d0", "d1"])
    aucs = np.reshape([roc_auc_score(m.labels, m.scores[:, 0]) for m in repeated([2, 2])], (2, 2))
    expected = pd.DataFrame({"d0": aucs.mean(axis=1), "d0_std": aucs.std(axis=1, ddof=1)}, ["t0", "t1"])
    pd.testing.assert_frame_equal(comparison.by_dataset().iloc[:, :2], expected, check_names=False)
    assert "2 data sets, with 2 repeats each" in str(comparison)


def test_added_value_picks_each_small_subset_on_the_other_sources():
    procedure, frame = "max:minmax", gpuens.compare(matrices(), "all@max:minmax").added_value()
    from_study = gpuens.analyse(gpuens.sweep(matrices(), procedures=procedure, backend="cpu")).added_value()
    pd.testing.assert_frame_equal(frame[from_study.columns].sort_index(), from_study.sort_index())

    def value(number, subset):
        return values(number, procedure).get(frozenset(subset) & {*matrices()[number].names}, 0.5)

    def held_out(having, pool):
        subsets = [subset for size in range(4) for subset in combinations(pool, size)]
        best = [max(subsets, key=lambda s: round(sum(value(m, s) for m in having if m != n), 12)) for n in having]
        return np.mean([value(n, subset) for n, subset in zip(having, best, strict=True)])

    for name, row in frame.iterrows():
        having = [number for number, matrix in enumerate(matrices()) if name in matrix.names]
        expected = [held_out(having, "abcdefgh"), held_out(having, "abcdefgh".replace(name, ""))]
        assert row[["small_with", "small_without"]].tolist() == pytest.approx(expected)


def test_a_good_detector_adds_and_its_copy_does_not():
    assert gpuens.compare(graded(8), "all@mean:zscore").added_value().query("adds").index[0] == "sharp"
    frame = gpuens.compare(graded(8, copy=True), ["a", "all@mean:zscore"]).added_value()
    assert frame.loc["copy", "pool_gain_low"] > 0  # it doubles the weight of the best
    assert frame.loc[["sharp", "copy"], "adds"].tolist() == [False, False]


def test_a_pool_of_one_on_one_data_set_adds_what_it_has_over_chance():
    row = gpuens.compare(graded(1), "sharp@max:zscore", metric="ap").added_value().loc["sharp"]
    assert row[["pool_with", "pool_without", "anomaly_rate"]].tolist() == pytest.approx([row["alone"], 0.5, 0.5])
