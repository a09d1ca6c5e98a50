import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from gpuens import InputError, evaluate_stack, read_table
from gpuens.data.folds import make_folds
from gpuens.supervised.evaluation import LEARNERS, SINGLE_LEARNERS


def outlying(n, outliers):
    y = (np.arange(n) < outliers).astype(int)
    return np.random.default_rng(0).normal(size=(n, 4)) + 1.5 * y[:, None], y


X, Y = outlying(150, 25)


@pytest.fixture(scope="module")
def evaluation():
    return evaluate_stack(X, Y, folds=3, repeats=2, seed=5, jobs=1)


def test_measures_equal_scikit_learns_on_the_pooled_probabilities(evaluation):
    for name, probabilities in zip(LEARNERS, evaluation.probabilities[1].T, strict=True):
        called = (probabilities > 0.5).astype(int)
        report = metrics.classification_report(Y, called, output_dict=True, zero_division=0)
        expected = [100 * report["accuracy"], metrics.roc_auc_score(Y, probabilities)]
        expected += [report[row][key] for row in ("weighted avg", "1") for key in ("precision", "recall", "f1-score")]
        expected += [metrics.average_precision_score(Y, probabilities)]
        assert evaluation.per_seed.loc[6, name].drop("improvement").tolist() == pytest.approx(expected)
        assert expected[1] > 0.85


def test_the_table_has_means_spreads_the_improvement_and_the_baseline(evaluation):
    table = evaluation.table()
    assert table.index.tolist() == [*LEARNERS, "always_normal"]
    aucs = [metrics.roc_auc_score(Y, run[:, -1]) for run in evaluation.probabilities]
    assert table.loc["stack", ["auc", "auc_std"]].tolist() == pytest.approx([np.mean(aucs), np.std(aucs, ddof=1)])
    best = table["accuracy"][list(SINGLE_LEARNERS)].max()
    assert table["improvement"].tolist() == pytest.approx((table["accuracy"] - best).tolist())
    baseline = table.loc["always_normal", ["accuracy", "auc", "outlier_f", "average_precision"]]
    assert baseline.tolist() == pytest.approx([100 * 125 / 150, 0.5, 0, 25 / 150])


def test_a_repeat_is_the_run_of_its_seed_on_any_number_of_cores(evaluation):
    again = evaluate_stack(X, Y, folds=3, seed=6, jobs=3)
    np.testing.assert_array_equal(again.probabilities[0], evaluation.probabilities[1])


def test_the_score_matrix_holds_the_base_learners_out_of_fold_probabilities(evaluation):
    matrix = evaluation.score_matrix()
    assert matrix.names == ("rotation_forest", "random_forest", "bagging", "adaboost")
    np.testing.assert_array_equal(matrix.scores, evaluation.probabilities[0, :, :4])
    np.testing.assert_array_equal(matrix.labels, Y)


def test_shuffled_labels_give_an_auc_of_about_a_half():
    """With 300 rows of each class, chance has a standard deviation of 0.024; a leak would give nearly 1."""
    x, y = outlying(600, 300)
    table = evaluate_stack(x, np.random.default_rng(1).permutation(y), folds=5, jobs=1).table()
    assert table["auc"].tolist() == pytest.approx([0.5] * 7, abs=0.08)


def test_nothing_is_fitted_on_a_test_fold():
    """Changing most of a fold, which would move the median that fills gaps, leaves the fold's other rows alone."""
    x = np.where(np.random.default_rng(2).random(X.shape) < 0.2, np.nan, X)
    fold = make_folds(Y, 2, np.random.default_rng(0)).held(0)
    changed = x.copy()
    changed[fold[20:]] += 1000
    before, after = (evaluate_stack(values, Y, folds=2, jobs=1).probabilities[0] for values in (x, changed))
    np.testing.assert_array_equal(before[fold[:20]], after[fold[:20]])
    assert not np.array_equal(before[fold[20:]], after[fold[20:]])


def test_fewer_outliers_than_folds_and_a_text_column(caplog):
    frame = pd.DataFrame({"size": X[:60, 0], "state": ["worn"] * 4 + ["new", "used"] * 28, "label": [1] * 4 + [0] * 56})
    assert evaluate_stack(read_table(frame, keep="state"), folds=5, jobs=1).table().loc["stack", "outlier_f"] == 1
    assert "only 4 outliers for 5 folds" in caplog.text


def test_too_few_outliers_and_bad_options_are_refused():
    with pytest.raises(InputError, match=r"2 outlier and 38 normal rows.*at least 3 of each"):
        evaluate_stack(*outlying(40, 2))
    with pytest.raises(InputError, match="at least 2 folds"):
        evaluate_stack(X, Y, folds=1)


def test_copies_of_a_row_do_not_test_each_other():
    random = np.random.default_rng(0)
    order = random.permutation(np.arange(60).repeat(4))
    x, y = random.normal(size=(60, 3))[order], (np.arange(60) % 3 == 0)[order]
    honest, by_row = (evaluate_stack(x, y, folds=3, group=group, jobs=1) for group in (None, "none"))
    assert honest.table().loc["stack", "auc"] < 0.7 < 0.9 < by_row.table().loc["stack", "auc"]
    assert honest.notes == ("Equal rows stay together (180 rows repeat another).",)
