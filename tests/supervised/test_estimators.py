import numpy as np
import pytest
from sklearn.datasets import load_wine
from sklearn.ensemble import BaggingClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuens import InputError, RotationForestClassifier, StackClassifier

X, Y = load_wine(return_X_y=True)
BOTH = pytest.mark.parametrize("kind", [RotationForestClassifier, StackClassifier])


@parametrize_with_checks([RotationForestClassifier(), StackClassifier(n_folds=3)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@BOTH
def test_the_seed_alone_decides_the_result(kind):
    def probabilities(**options):
        return kind(**options).fit(X[::2], Y[::2]).predict_proba(X[1::2])

    first = probabilities(random_state=1)
    np.testing.assert_array_equal(first, probabilities(random_state=1, n_jobs=3))
    assert not np.array_equal(first, probabilities(random_state=2))
    assert (first.argmax(axis=1) == Y[1::2]).mean() > 0.9


@BOTH
def test_a_rows_probability_does_not_depend_on_its_batch(kind):
    model = kind(random_state=0).fit(X, Y)
    np.testing.assert_array_equal(model.predict_proba(X)[::9], [model.predict_proba([row])[0] for row in X[::9]])


def test_rotation_forest_ignores_units():
    scaled = X * 2.0 ** np.arange(-300, 350, 50)
    plain, rescaled = (RotationForestClassifier(random_state=0).fit(x, Y).predict_proba(x) for x in (X, scaled))
    np.testing.assert_array_equal(plain, rescaled)


def test_rotation_forest_beats_bagged_trees_on_an_oblique_boundary():
    x = np.random.default_rng(0).normal(size=(2200, 6))
    y = x.sum(axis=1) > 0
    models = RotationForestClassifier(random_state=0), BaggingClassifier(random_state=0)
    rotated, bagged = (model.fit(x[:200], y[:200]).score(x[200:], y[200:]) for model in models)
    assert rotated > bagged + 0.03


def test_the_meta_learner_sees_only_out_of_fold_probabilities():
    """Random Forest remembers its training rows, so a meta-learner that saw those would trust it blindly."""
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(600, 4)), rng.integers(2, size=600)
    assert StackClassifier(random_state=0).fit(x[:300], y[:300]).predict_proba(x[300:])[:, 1].std() < 0.12


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (RotationForestClassifier(0), "n_estimators"),
        (RotationForestClassifier(sample_fraction=1.5), "sample_fraction"),
        (StackClassifier(n_folds=1), "n_folds"),
        (StackClassifier(ridge=0), "ridge"),
    ],
)
def test_bad_parameters_are_named(model, name):
    with pytest.raises(ValueError, match=name):
        model.fit(X, Y)


@BOTH
def test_values_whose_squares_overflow_are_refused(kind):
    with pytest.raises(InputError, match=r"X\[1, 0\] is -1e\+200"):
        kind().fit([[0], [-1e200]], [0, 1])
