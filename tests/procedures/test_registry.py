import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import AffinityPropagation
from sklearn.metrics import roc_auc_score

from gpuens import PROCEDURES, InputError, ScoreMatrix, evaluate, register_combiner, register_normaliser
from gpuens.procedures.normalisers import fit_sorted
from gpuens.procedures.registry import load_plugin, resolve
from tests import oracle
from tests.matrices import make_matrix


def names(patterns):
    return [procedure.name for procedure in resolve(patterns)]


def test_names_and_globs():
    assert len(set(PROCEDURES)) == 50 and names("*") == list(PROCEDURES)
    assert len(names("max:*,min:*,mean:*,median:*,pow*,threshold:*")) == 40
    assert names(" IRT, knn:10? ,") == ["irt", "knn:100"]
    assert "mean:rank" not in names("mean:*") and "mean:rank" in names("*:rank") and len(names("aom:*")) == 6


def test_simple_never_turns_a_detector_upside_down():
    reference = np.array([[-3.0, -1.0], [-2.0, 2.0]])
    np.testing.assert_array_equal(
        fit_sorted("simple", np.sort(reference))["simple"](reference), [[-1.5, -0.5], [-1, 1]]
    )


def test_a_users_normaliser_and_combiner():
    register_normaliser("centred", lambda x, known: x - np.median(known))
    register_combiner("spread", lambda x, known: np.ptp(x, axis=1) / known.std(), "centred")
    matrix = make_matrix()
    x = (matrix.scores - np.median(matrix.reference, axis=0))[:, [0, 2, 3]]
    expected = [roc_auc_score(matrix.labels, scores) for scores in (np.median(x, axis=1), np.ptp(x, axis=1))]
    np.testing.assert_allclose(evaluate(matrix, "median:centred,spread", [0b1101])[:, 0], expected)


def test_users_functions_see_the_rows_in_their_own_order():
    """Inside, anomalies come first; a function that saw that order would know the labels."""
    register_combiner("position", lambda x, known: np.arange(len(x)))
    register_normaliser("position", lambda x, known: np.arange(len(x)))
    matrix = make_matrix()
    expected = roc_auc_score(matrix.labels, np.arange(len(matrix.labels)))
    np.testing.assert_allclose(evaluate(matrix, "position,mean:position,max:position")[:, 1:], expected)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, known: 1 / 0, "ZeroDivisionError"),
        (lambda x, known: x[:2], "finite"),
        (lambda x, known: x * np.nan, "finite"),
    ],
)
def test_a_faulty_function_is_named(function, message):
    register_combiner("faulty", function)
    register_normaliser("faulty", function)
    for name in ("faulty", "mean:faulty"):
        with pytest.raises(InputError, match=f"'faulty'.*{message}"):
            evaluate(make_matrix(), name, [3])


@pytest.mark.parametrize("name", ["mean", "irt", "a,b", "Upper", ""])
def test_bad_names(name):
    with pytest.raises(InputError, match="name"):
        register_combiner(name, np.mean)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import json\ndef read():\n    json.loads('')\nread()", r"JSONDecodeError: .* \(mine.py, line 3\)"),
        ("\nif", r"SyntaxError: invalid syntax \(mine.py, line 2\)"),
        ("import gpuens\ngpuens.register_combiner('mean', max)", r"built in.* \(mine.py, line 2\)"),
        ("raise SystemExit", r"SystemExit.*line 1"),
    ],
)
def test_a_plugins_error_shows_its_line(code, message, tmp_path):
    (tmp_path / "mine.py").write_text(code)
    with pytest.raises(InputError, match=message):
        load_plugin(tmp_path / "mine.py")


def test_exemplar():
    matrix = make_matrix()
    z, known = (oracle.normalise("zscore", x, matrix.reference)[:, :3] for x in (matrix.scores, matrix.reference))
    distances = cdist(z, AffinityPropagation(random_state=0).fit(known).cluster_centers_).min(axis=1)
    assert evaluate(matrix, "exemplar", [7])[0, 0] == pytest.approx(roc_auc_score(matrix.labels, distances))
    assert np.isfinite(evaluate(ScoreMatrix([[0.0], [1]], [0, 1], [[0.0], [2]]), "exemplar", [1])).all()
