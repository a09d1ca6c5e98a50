import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import gpuens
from gpuens import Ensemble, InputError, ScoreMatrix
from gpuens.combining.freezing import freeze
from gpuens.data.scores import save_scores
from gpuens.models.csv_output import write_csv
from gpuens.models.model import Calibration, Model, score_columns
from gpuens.predictor import Source
from gpuens.supervised.model import StackModel

RANDOM = np.random.default_rng(0)
Y = (RANDOM.permutation(160) < 30).astype(int)
X = RANDOM.normal(size=(160, 3)) + 2 * Y[:, None] + [0, 50, 900]
FRAME = pd.DataFrame(X, columns=["flow", "heat", "rpm"])


@pytest.mark.parametrize(("procedure", "extra"), [("supervised", ["id", "label"]), ("mean:zscore", ["label"])])
def test_an_ensemble_does_not_train_on_its_labels(procedure, extra, caplog):
    leaky = FRAME.assign(id=np.arange(160), label=Y)[[*extra, *FRAME]]
    ensemble, clean = (Ensemble("knn,pca", procedure).fit(frame, Y) for frame in (leaky, FRAME))
    assert "'label'" in caplog.text
    for rows in (FRAME, leaky, leaky.to_numpy()):
        np.testing.assert_allclose(ensemble.decision_function(rows), clean.decision_function(FRAME))


def test_real_names_like_invented_ones_are_matched_by_name():
    frame = FRAME.set_axis(["x1", "x2", "x3"], axis=1).assign(label=Y)
    ensemble = Ensemble("knn").fit(frame, Y)
    np.testing.assert_allclose(ensemble.decision_function(frame), Ensemble("knn").fit(X).decision_function(X))


def test_a_y_of_distinct_numbers_costs_no_column():
    assert Ensemble("pca").fit(FRAME, RANDOM.normal(size=160)).model_.preparation.columns == list(FRAME)


def test_an_inversion_is_remembered(tmp_path):
    flipped, path = FRAME.assign(heat=-FRAME.heat, label=Y), tmp_path / "scores.npz"
    matrix = gpuens.load_scores(flipped, invert="heat")
    save_scores(matrix, path)
    assert matrix.take(None, ["heat", "rpm"]).negated == gpuens.load_scores(path).negated == ("heat",)
    assert gpuens.load_scores(path, invert="heat,rpm").negated == ("rpm",)
    selection = gpuens.select(matrix, include="heat")
    expected = gpuens.select(ScoreMatrix(FRAME, Y), include="heat").combine(X)
    for data in (flipped, matrix, path):
        np.testing.assert_array_equal(gpuens.predict(selection, data)["score"], expected)
    for data in (flipped, matrix.scores):
        np.testing.assert_array_equal(selection.combine(data), expected)


@pytest.mark.parametrize("at", [0, 1, 3])
def test_nameless_columns_keep_their_places(at, tmp_path):
    labelled, path = np.insert(X, at, Y, axis=1), tmp_path / "model"
    gpuens.select(labelled, label=f"x{at + 1}", detectors="pca", cache=False, jobs=1).save(path)
    model = gpuens.load_model(path)
    predicted = gpuens.predict(model, X)
    assert (predicted["label"] == Y).mean() > 0.8
    pd.testing.assert_frame_equal(gpuens.predict(model, labelled), predicted)
    for rows in (X[:, :2], np.c_[Y, labelled]):
        with pytest.raises(InputError, match="must be 4 or 3"):
            gpuens.predict(model, rows)


def test_a_stack_refuses_an_extra_nameless_column():
    with pytest.raises(InputError, match="must be 3"):
        StackModel.fit(X[:60], Y[:60], jobs=1).score(np.c_[Y, X])


def test_a_head_flags_rows_far_above_all_that_it_saw():
    matrix = ScoreMatrix(FRAME.assign(heat=-FRAME.heat), Y)  # the head learns that a high `heat` is normal
    head = freeze(matrix, "supervised", 0)
    model = Model(score_columns(matrix.names, matrix), Source(), 0.0, head.combiner, Calibration(head.scores, 0.1))
    heat, rows = matrix.scores[:, 1], np.tile(matrix.scores[Y == 0].mean(axis=0), (3, 1))
    rows[:, 1] = heat.max() + np.ptp(heat) * np.array([0.9, 1.1, 1e6])
    predicted, recipe = gpuens.predict(model, rows), model.recipe()
    assert predicted["label"].tolist() == (rows > recipe["far"]).any(axis=1).tolist() == [0, 1, 1]
    assert predicted["score"][2] == recipe["alarm"]
    assert gpuens.predict(replace(model, threshold=99.0), rows)["label"].tolist() == [0, 1, 1]


def test_unknown_and_empty_categories_are_counted(caplog):
    frame = FRAME.assign(site=["north", "south"] * 80)
    ensemble = Ensemble("knn").fit(frame)
    gpuens.predict(ensemble, frame)
    assert "site" not in caplog.text
    found = gpuens.predict(ensemble, frame.head(4).assign(site=["north", "east", None, "west"]))
    assert found.note.tolist() == ["", "unseen site", "missing site", "unseen site"]
    assert "unseen site (2)" in caplog.text


def test_a_model_of_scores_takes_arrays_by_position_and_no_raw_data(tmp_path):
    scores = np.c_[np.ones(160), X]
    selection = gpuens.select(ScoreMatrix(scores, Y))
    for data in (scores, X, selection.matrix):
        np.testing.assert_array_equal(gpuens.predict(selection, data)["score"], selection.combine(X))
    np.savez(tmp_path / "raw.npz", X=X, y=Y)
    for data in (tmp_path / "raw.npz", FRAME, X[:, :2]):
        with pytest.raises(InputError, match="chosen from scores"):
            gpuens.predict(selection, data)


@pytest.fixture(scope="module", params=["ensemble", "stack"])
def with_extras(request):
    frame = FRAME.assign(leak=0.1, pump_id=[f"p{n}" for n in range(160)], when=pd.date_range("2024", periods=160))
    return frame, Ensemble("gmm,hbos").fit(frame) if request.param == "ensemble" else StackModel.fit(frame, Y, jobs=1)


def test_each_row_gets_its_own_note_and_one_bad_cell_spoils_no_other_row(with_extras):
    frame, model = with_extras
    rows = frame[Y == 0].head(6).astype({"flow": object})
    clean = gpuens.predict(model, rows)
    rows.iloc[1, 0], rows.iloc[2, 1], rows.iloc[3, 2], rows.iloc[4, :4] = "broken", np.nan, np.inf, np.nan
    found = gpuens.predict(model, rows)
    assert found.note.tolist() == ["", "unreadable flow", "missing heat", "out-of-range rpm", "no readings", ""]
    assert found.label.isna().tolist() == found.score.isna().tolist() == [False] * 4 + [True, False]
    np.testing.assert_array_equal(found.score.iloc[[0, 5]], clean.score.iloc[[0, 5]])
    assert list(found) == ["score", "label", "note", "pump_id", "when"]
    pd.testing.assert_frame_equal(found[["pump_id", "when"]], rows[["pump_id", "when"]])


def test_a_constant_feature_that_moves_makes_an_anomaly(with_extras):
    frame, model = with_extras
    rows = frame.iloc[[gpuens.predict(model, frame).score.argmin()] * 3].assign(leak=[0.1, np.float32(0.1), 0.11])
    found = gpuens.predict(model, rows)
    assert found.label.tolist() == [0, 0, 1]
    assert "constant" in found.note.iloc[2]


def test_an_ensemble_never_calls_a_row_without_readings_normal():
    rows = np.array([[np.nan] * 3, [np.nan, *np.median(X, axis=0)[1:]]])
    assert Ensemble("gmm").fit(X).predict(rows).tolist() == [1, 0]


def test_carried_text_stays_text_in_csv():
    ids = ["=1+1", "-7", 'a,"b"', ""]
    write_csv([pd.DataFrame({"score": [0.1, 0.2, 1 / 3, np.nan], "id": ids})], out := io.BytesIO())
    found = pd.read_csv(io.BytesIO(out.getvalue()), dtype={"id": str})
    assert found.id.fillna("").tolist() == ["'=1+1", *ids[1:]]
    np.testing.assert_allclose(found.score, [0.1, 0.2, 1 / 3, np.nan], rtol=1e-15)
