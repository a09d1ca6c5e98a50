"""`select` on tables of features: classifiers, honest folds, and few or partial labels."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict

import gpuens
from gpuens.detectors.specs import resolve_detectors
from gpuens.model_file import ModelFile
from gpuens.selection import learners, selecting
from gpuens.selection.choice import papers_detectors
from gpuens.supervised.classifier_fitting import fit_classifiers, input_detectors


def table(seed, rows=400, rate=0.1, spread=1.0, shift=0.0):
    random = np.random.default_rng(seed)
    y = (random.permutation(rows) < rate * rows).astype(int)
    frame = pd.DataFrame(random.normal(size=(rows, 4)) * np.where(y, spread, 1)[:, None], columns=list("abcd"))
    return frame.assign(a=frame.a + shift * y, label=y)


def select(frame, **options):
    return gpuens.select(frame, **{"detectors": "gmm,knn,pca", "jobs": 1, "backend": "cpu"} | options)


def true_auc(selection, new):
    return roc_auc_score(new.label, gpuens.predict(selection, new).score)


@pytest.fixture(scope="module")
def inliers():
    """Anomalies that huddle inside the normal rows, where no label-free detector looks."""
    return select(table(0, 600, spread=0.2, shift=0.8))


def test_classifiers_find_what_detectors_cannot_and_the_estimate_comes_true(inliers):
    assert "extratrees" in inliers.members
    assert inliers.interval[0] < true_auc(inliers, table(1, 5000, spread=0.2, shift=0.8)) < inliers.interval[1]
    assert inliers.estimates.auc["best plain subset"] < 0.7 < 0.95 < inliers.auc
    assert inliers.beats_single and len(inliers.matrix.labels) == 600
    assert "paper" not in inliers.estimates.index
    assert len(inliers.combine(inliers.matrix.scores)) == 600


def test_a_new_kind_of_anomaly_is_flagged_but_ranks_behind_the_known_kind(inliers):
    found = gpuens.predict(inliers, pd.DataFrame([[0, 0, -9, 0], [-1, 1, -1, 1], [0.8, 0, 0, 0]], columns=list("abcd")))
    assert found.label.tolist() == [1, 0, 1]
    assert "extreme for" in found.note[0] and found.score[0] < found.score[2]


def test_its_file_scores_alike_and_holds_no_anomaly(inliers, tmp_path):
    known = table(0, 600, spread=0.2, shift=0.8)
    inliers.save(tmp_path / "model")
    pd.testing.assert_frame_equal(gpuens.predict(tmp_path / "model", known), gpuens.predict(inliers, known))
    np.testing.assert_array_equal(
        gpuens.Ensemble.load(tmp_path / "model").predict(known), inliers.ensemble.predict(known)
    )
    values = np.concatenate([array.ravel() for array in ModelFile.load(tmp_path / "model").arrays.values()])
    stored = np.isin(inliers.model.prepare(known), values).all(axis=1)
    np.testing.assert_array_equal(stored, known.label == 0)  # knn's training rows


def test_plain_and_no_rows_give_a_label_free_model_without_rows():
    selection = select(table(2, spread=3), supervised=False, no_rows=True)
    assert set(selection.members) <= {"gmm", "pca"}
    assert (selection.model.classifiers, selection.model.stored_rows) == (None, {})


def test_no_column_of_the_choice_has_seen_the_fold_that_tests_it(monkeypatch):
    seen, real = {}, learners.Learners.columns

    def fit(rows, *arguments):
        fitted = fit_classifiers(rows, *arguments)
        seen[len(seen)] = set(rows[:, 0])
        number = len(seen) - 1
        return type(
            "Marked", (), {"probabilities": lambda _, new, scores: number + fitted.probabilities(new, scores) / 2}
        )()

    def columns(self, tested=None):
        found = real(self, tested)
        off_limits = set() if tested is None else set(self._rows[self._folds.held(tested), 0])
        for row, number in zip(self._rows[:, 0], found[:, 0].astype(int), strict=True):
            assert not seen[number] & {row, *off_limits}
        checked.append(tested)
        return found

    checked = []
    monkeypatch.setattr(learners, "fit_classifiers", fit)
    monkeypatch.setattr(learners.Learners, "columns", columns)
    select(table(3, 100, 0.2))
    assert set(checked) == {None, 0, 1, 2, 3, 4}


@pytest.mark.parametrize("kind", ["copies", "machines", "series", "series without a time"])
def test_rows_that_hang_together_do_not_make_noise_look_good(kind):
    random = np.random.default_rng(4)
    if kind.startswith("series"):
        frame = pd.DataFrame(lfilter([1], [1, -0.98], random.normal(size=(900, 4)), axis=0), columns=list("abcd"))
        frame["label"] = (np.arange(900) % 75 >= 60) * 1
        frame = frame.assign(when=pd.date_range("2024", periods=900, freq="h")) if kind == "series" else frame
    else:
        frame = table(5, 80, 0.2).sample(600, replace=True, random_state=0)
        if kind == "machines":
            frame[list("abcd")] += random.normal(size=(600, 4)) / 20
            frame["machine_id"] = frame.index
    honest, by_row = select(frame), select(frame, group="none", time="none")
    assert honest.interval[0] < 0.5 < 0.8 < by_row.interval[0]
    assert honest.notes[0] in str(honest) and "independent" not in honest.notes[0]


def test_anomalies_from_one_machine_give_a_model_but_no_confident_number():
    machine = np.random.default_rng(6).permutation(np.arange(20).repeat(15))
    frame = table(6, 300).assign(machine_id=machine, label=(machine == 0) * 1)
    selection = select(frame.assign(a=frame.a + 4 * frame.label))
    assert selection.interval == (0, 1) and not selection.beats_single
    assert "is not known" in str(selection)


def test_three_anomalies_give_a_model_that_leans_on_a_label_free_detector():
    selection = select(table(7, 300, 0.01, spread=4))
    assert "knn" in selection.members and "Little is known" in str(selection)
    assert true_auc(selection, table(8, 2000, spread=4)) > 0.85


def test_blank_labels_are_unknown_not_normal():
    frame = table(9, 500, 0.2, spread=3)
    partly = frame.assign(label=frame.label.mask(np.arange(500) % 2 == 1))
    selection = select(partly)
    assert selection.figures == select(partly.dropna()).figures
    assert "250 rows have no label" in str(selection)

    only_anomalies = select(frame.assign(label=frame.label.where((frame.label == 1) & (frame.index < 60))))
    assert not only_anomalies.model.classifiers and "stand in for normal rows" in str(only_anomalies)
    assert true_auc(only_anomalies, table(10, 2000, spread=3)) > 0.85


def test_detectors_can_learn_from_a_second_table():
    selection = select(table(11, 200, 0.2, 3), train=table(12, 300, 0).drop(columns="label"), include="knn")
    assert selection.model.stored_rows == {"knn": 240}
    assert true_auc(selection, table(13, 2000, spread=3)) > 0.85


def test_the_readers_notes_stand_in_the_report_and_the_model(tmp_path):
    frame = table(14, spread=3)
    selection = select(frame.assign(chargeback=frame.label * frame.a.abs()), supervised=False)
    selection.save(tmp_path / "model")
    assert "chargeback" in str(selection) and "chargeback" in gpuens.load_model(tmp_path / "model").notes[0]


def test_the_rival_is_as_good_as_scikit_learns_forest(inliers):
    known = table(0, 600, spread=0.2, shift=0.8)
    forest = RandomForestClassifier(30, random_state=0)
    theirs = cross_val_predict(forest, known[list("abcd")], known.label, method="predict_proba")[:, 1]
    assert inliers.estimates.auc["random forest"] == pytest.approx(roc_auc_score(known.label, theirs), abs=0.02)


def test_the_default_pool_gives_the_classifiers_two_views_of_gp():
    pool = [detector.name for detector in resolve_detectors(selecting.DEFAULT_DETECTORS)]
    assert len(pool) == 16 and len(papers_detectors(pool)) == 10
    assert input_detectors(pool) == ("gp:view=robust-whitened", "gp:view=minmax")


@pytest.mark.parametrize(("detector", "rows"), [("ocsvm:nu=0.99", 40), ("ocsvm:nu=0.99:train_rows=all", 90)])
def test_ocsvm_trains_on_a_sample_unless_told_otherwise(detector, rows, monkeypatch):
    monkeypatch.setattr(selecting, "_MOST_OCSVM_ROWS", 40)
    selection = select(table(15, 100, spread=3), detectors=detector, supervised=False)
    assert list(selection.model.stored_rows.values()) == [rows]


def test_a_file_from_before_the_rotated_trees_scores_as_it_did():
    model = gpuens.load_model(Path(__file__).parents[1] / "models" / "two_classifiers.model")
    rows = pd.DataFrame({"a": [0, 1.5, 2.5, 4], "b": [0, -1, 0, 0]})
    then = [-0.6375361997584458, 1.1186411454149041, 3.6372809091853995, 7.16063526041317]
    np.testing.assert_allclose(gpuens.predict(model, rows).score, then, rtol=1e-12)
