import dataclasses
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score

import gpuens
from gpuens import InputError
from gpuens.combining.freezing import freeze
from gpuens.combining.head_fitting import fit_head
from gpuens.combining.procedure import Learned, one_procedure
from gpuens.procedures.normalisers import Affine
from gpuens.procedures.statistics import Statistics
from gpuens.storable import pack, unpack
from tests.matrices import make_matrix
from tests.oracle import combined_scores

MATRIX = make_matrix(anomalies=25, normals=35, width=7, reference=120)
BEYOND = ("median:rank", "aom:zscore", "moa:minmax", "exemplar")
EVERY = (*gpuens.PROCEDURES, *BEYOND, "supervised")


@pytest.mark.parametrize("matrix", [MATRIX, make_matrix("heavy_tails", width=7), make_matrix(width=7, reference=None)])
def test_the_members_alone_reproduce_the_engines_auc(matrix):
    procedures, mask = [*gpuens.PROCEDURES, *BEYOND], 0b1101101
    members = matrix.take(None, [name for j, name in enumerate(matrix.names) if mask >> j & 1])
    found = [roc_auc_score(matrix.labels, freeze(members, name, 3).scores) for name in procedures]
    np.testing.assert_allclose(found, gpuens.evaluate(matrix, procedures, [mask], "cpu", seed=3)[:, 0], atol=1e-12)


def test_scores_have_the_defined_values_not_only_their_order():
    mean, std = MATRIX.reference.mean(axis=0), MATRIX.reference.std(axis=0)
    z, known = (MATRIX.scores - mean) / std, (MATRIX.reference - mean) / std
    minmax = (MATRIX.scores - MATRIX.reference.min(axis=0)) / np.ptp(MATRIX.reference, axis=0)
    expected = {
        "mean:zscore": z.mean(axis=1),
        "max:minmax": minmax.max(axis=1),
        "min:clip1": z.clip(-1, 1).min(axis=1),
        "median:simple": np.median(MATRIX.scores / abs(mean), axis=1),
        "pow3:zscore": np.cbrt((abs(z) ** 3).mean(axis=1)),
        "threshold:1": np.maximum(z, 1).mean(axis=1),
        "knn:5": np.sort(cdist(z, known))[:, 4],
    } | {name: combined_scores(MATRIX, name, 127) for name in ("gaussian", "affinity", "greedy", "irt")}
    for name, values in expected.items():
        np.testing.assert_allclose(gpuens.combine(MATRIX.scores, name, MATRIX.reference), values, 1e-8, err_msg=name)
    forest = -IsolationForest(random_state=0).fit(known).score_samples(z)
    assert abs(gpuens.combine(MATRIX.scores, "iforest", MATRIX.reference) - forest).mean() < 0.02


@pytest.mark.parametrize("procedure", EVERY)
def test_a_row_scores_alike_in_any_batch_and_a_gap_never_looks_normal(procedure):
    frozen, arrays = freeze(MATRIX, procedure, 0), {}
    combiner = unpack(json.loads(json.dumps(pack(pickle.loads(pickle.dumps(frozen.combiner)), arrays))), arrays)
    np.testing.assert_array_equal(combiner.combine(MATRIX.scores), frozen.combiner.combine(MATRIX.scores))
    assert not any(np.isin(MATRIX.scores, array).all(axis=1).any() for array in arrays.values())
    new = np.vstack([MATRIX.scores[:9], 50 * MATRIX.scores[:3]])
    batch = combiner.combine(new)
    np.testing.assert_array_equal([combiner.combine(new[[row]])[0] for row in (0, 8, 11)], batch[[0, 8, 11]])

    broken = np.repeat(MATRIX.reference[:1], 4, axis=0)
    broken[:, 2] = np.nan, np.inf, -np.inf, 1.7e308
    scores = combiner.combine(broken)
    assert np.isfinite(scores).all()
    assert (scores[:3] > max(frozen.scores.max(), frozen.reference.max())).all()
    json.dumps(combiner.recipe(), allow_nan=False)


def test_a_gap_is_announced(caplog):
    gpuens.combine([[0, np.nan], [0, 1]], reference=[[0, 1], [1, 3]])
    assert "No finite score from d1 on 1 of 2 rows" in caplog.text


def test_any_number_of_detectors_for_sums_and_extremes():
    scores = np.random.default_rng(0).normal(size=(20, 130))
    z = (scores - scores.mean(axis=0)) / scores.std(axis=0)
    for name, function in {"mean": np.mean, "max": np.max, "min": np.min}.items():
        np.testing.assert_allclose(gpuens.combine(scores, f"{name}:zscore"), function(z, axis=1), atol=1e-12)
    with pytest.raises(InputError, match="at most 64 detectors, not 130"):
        gpuens.combine(scores, "median:zscore")


def test_columns_are_matched_by_name_and_unusable_ones_are_left_out(caplog):
    frame = pd.DataFrame(MATRIX.reference[:, :3], columns=["a", "b", "c"]).assign(flat=1.0)
    combiner = gpuens.fit_combiner(frame)
    assert combiner.members == ("a", "b", "c")
    assert "Left out flat" in caplog.text
    np.testing.assert_array_equal(combiner.combine(frame[["c", "a", "b"]]), combiner.combine(frame.to_numpy()))
    with pytest.raises(InputError, match="no column 'b'"):
        combiner.combine(frame[["a", "c"]])
    with pytest.raises(InputError, match="rows × 4 detectors"):
        combiner.combine(np.zeros((2, 3)))


@pytest.mark.parametrize(
    ("scores", "procedure", "message"),
    [
        (MATRIX.scores, "mean:*", "one procedure"),
        (MATRIX.scores, "supervised", "needs labels"),
        (MATRIX.scores[:1], "mean:zscore", "at least two rows"),
        (MATRIX.scores[:, 0], "mean:zscore", "rows × detectors"),
    ],
)
def test_bad_input(scores, procedure, message):
    with pytest.raises(InputError, match=message):
        gpuens.combine(scores, procedure)


def test_shares_of_a_mean_are_the_positive_zscores():
    combiner = gpuens.fit_combiner([[-1, -2, -1], [1, 2, 1]])
    shares = combiner.shares([[3, 2, -5], [-1, -1, -1], [0, np.nan, 0]])
    np.testing.assert_allclose(shares, [[0.75, 0.25, 0], [0, 0, 0], [0, 1, 0]])


def test_the_heads_recipe_is_enough_to_score():
    head = freeze(MATRIX, "supervised", 0).combiner
    recipe = json.loads(json.dumps(head.recipe()))
    ranks = np.transpose([np.interp(x, *knots) for x, knots in zip(MATRIX.scores.T, recipe["knots"], strict=True)])
    features = np.hstack([np.arcsinh((MATRIX.scores - recipe["shift"]) / recipe["scale"]), ranks])
    features = (features - recipe["mean"]) / recipe["spread"]
    kernel = (1 + cdist(features @ np.transpose(recipe["whitening"]), recipe["centres"])) ** -4
    scores = features @ recipe["weights"] + kernel @ recipe["centre_weights"]
    np.testing.assert_allclose(scores, head.combine(MATRIX.scores), atol=1e-9)


def test_the_heads_fitted_scores_leave_their_own_label_out():
    labels = np.arange(len(MATRIX.scores)) % 2
    head = gpuens.fit_combiner(MATRIX.reference, "supervised", scores=MATRIX.scores, labels=labels)
    shuffled = gpuens.ScoreMatrix(MATRIX.scores, labels, MATRIX.reference)
    left_out = roc_auc_score(labels, freeze(shuffled, "supervised", 0).scores)
    assert left_out < 0.65 < roc_auc_score(labels, head.combine(MATRIX.scores))


def test_leaving_out_folds_of_one_row_is_leaving_out_rows():
    rows = np.arange(len(MATRIX.scores))
    folds = [(np.delete(rows, row), rows[[row]]) for row in rows]
    np.testing.assert_allclose(fit_head(MATRIX, folds)[1], fit_head(MATRIX)[1], atol=1e-8)


def test_constants_must_fit_the_members():
    learned = Learned.of(Statistics.of(MATRIX, np.arange(3), 0), one_procedure("mean:zscore"))
    with pytest.raises(ValueError, match="does not fit its members"):
        dataclasses.replace(learned, normaliser=Affine(np.zeros(2), np.ones(2)))
