import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.stats import false_discovery_control, kstest

import gpuens
from gpuens import InputError
from gpuens.cli import main
from gpuens.detection import flagging
from gpuens.detectors.catalogue import RECIPES

PLANTED = [3, 77, 200]


def detect(data, train=None, **options):
    return gpuens.detect(data, train, jobs=1, **options)


def flagged(frame):
    return np.flatnonzero(frame["label"].fillna(0)).tolist()


def pumps(rows=400, seed=0, odd=True):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(50, [1, 10, 0.1], (rows, 3)), columns=["flow", "heat", "wear"])
    frame = frame.assign(site=random.choice(["north", "south"], rows), id=[f"{row:04}" for row in range(rows)])
    if odd:
        frame.loc[PLANTED, ["flow", "heat", "wear"]] += np.diag([25, -300, 1e4])
    return frame


def run(*words):
    return CliRunner().invoke(main, ["detect", *map(str, words), "-j", "1"], catch_exceptions=False)


@pytest.mark.parametrize("train", [None, pumps(seed=1, odd=False)], ids=["alone", "trained"])
def test_gross_rows_are_flagged_and_explained_and_a_saved_model_agrees(train, tmp_path):
    data = pumps().set_index(np.arange(400)[::-1])
    found = detect(data, train, save=tmp_path / "m.model")
    assert flagged(found) == PLANTED
    assert (found.index == data.index).all() and (found["id"] == data["id"]).all()
    assert [why.split()[0] for why in found["why"].iloc[PLANTED]] == ["flow", "heat", "wear"]
    low, high = (float(word.strip("();")) for word in found["why"].iloc[3].split()[3:6:2])
    assert (low, high) == pytest.approx((48, 52), abs=0.4)
    again = gpuens.predict(tmp_path / "m.model", data)
    pd.testing.assert_frame_equal(again[["score", "label", "note"]], found[["score", "label", "note"]])


@pytest.mark.parametrize(("rows", "features", "far"), [(20, 3, 100), (300, 1, 30), (1000, 20, 40), (40, 200, 3000)])
def test_one_gross_cell_is_enough(rows, features, far):
    values = np.random.default_rng(0).normal(size=(rows, features))
    values[7, 0] = far
    assert flagged(detect(values)) == [7]


def test_a_broken_relation_is_explained_as_a_combination():
    random = np.random.default_rng(0)
    values = random.normal(size=(500, 1)) + 0.02 * random.normal(size=(500, 2))
    why = detect([[1, -1]], values, top=1)["why"][0]
    assert why.startswith("given the other features") and "x1 1 (usual" in why and "x2 -1 (usual" in why


def test_the_false_discovery_rate_holds_with_clean_training_rows():
    shares, found, p_values = [], [], []
    for seed in range(25):
        values = np.random.default_rng(seed).standard_t(5, (1300, 4))
        values[:60] += 6
        result = detect(values[:300], values[300:], seed=seed)
        labels = result["label"].to_numpy()
        shares.append(labels[60:].sum() / max(1, labels.sum()))
        found.append(labels[:60].mean())
        p_values += result["p_value"][60:70].tolist()
    assert np.mean(shares) <= 0.1
    assert np.mean(found) > 0.8
    assert kstest(p_values, "uniform").pvalue > 0.01


@pytest.mark.parametrize("trained", [False, True])
def test_clean_rows_raise_almost_no_alarm(trained):
    draws = (np.random.default_rng(seed).lognormal(0, seed % 2 + 0.1, (800, 5)) for seed in range(16))
    counts = [detect(rows[:400], rows[400:] if trained else None)["label"].sum() for rows in draws]
    assert np.count_nonzero(counts) <= 2 and sum(counts) <= 8


def test_labels_are_benjamini_and_hochbergs_on_the_conformal_p_values():
    random = np.random.default_rng(0)
    for _ in range(50):
        normal, scores = (
            random.normal(size=500).round(1),
            (random.normal(size=100) + 3 * (np.arange(100) < 30)).round(1),
        )
        p = flagging.p_values(scores, normal)
        np.testing.assert_allclose(p, [(1 + (normal >= score).sum()) / 501 for score in scores])
        np.testing.assert_array_equal(
            flagging.against_normal_rows(scores, normal, 0.1).flagged, false_discovery_control(p) <= 0.09
        )


def test_top_and_contamination_override_the_rate():
    for options, count in (({"top": 2}, 2), ({"contamination": 0.05}, 20), ({"top": 999}, 400)):
        found = detect(pumps(), **options)
        assert set(flagged(found)) == set(found["score"].nlargest(count).index)
    np.testing.assert_allclose(found["p_value"], found["score"].rank(ascending=False, method="max") / 400)


def test_labels_change_nothing_but_a_line(tmp_path):
    labelled = pumps().assign(label=np.isin(np.arange(400), [3, 77, 200, 9]).astype(int))
    pd.testing.assert_frame_equal(detect(labelled), detect(pumps()))
    labelled.to_csv(tmp_path / "data.csv", index=False)
    assert "flagged 3 of 4 anomalies and 0 of 396 normal rows" in run(tmp_path / "data.csv").stdout
    labelled.assign(label=["red", "blue"] * 200).to_csv(tmp_path / "data.csv", index=False)
    result = run(tmp_path / "data.csv")
    assert "Flagged 3 of 400" in result.stdout and "not compared with the labels" in result.stderr


def test_odd_inputs_with_training_rows():
    data = pumps(5, odd=False).assign(valve=[1, 1, 1, 1, 0]).astype({"flow": object})
    data.loc[1, ["flow", "heat", "wear", "valve"]], data.loc[2, "flow"] = np.nan, "broken"
    found = detect(data, pumps(seed=1, odd=False).drop(columns="id").assign(valve=1))
    assert found.loc[1, ["score", "label", "p_value"]].isna().all()
    assert found["note"][2] == "unreadable flow"
    assert (flagged(found), found["why"][4].split("; ")[0], found["id"][4]) == ([4], "valve 0 (usual 1)", "0004")


def test_copies_and_text_alone_give_a_result():
    found = detect(np.r_[np.ones((99, 2)), [[5, 1]]])
    assert (flagged(found), found["score"].idxmax()) == ([99], 99)
    assert detect(np.repeat(np.random.default_rng(0).normal(size=(10, 3)), 5, axis=0))["score"].notna().all()
    text = pd.DataFrame({"site": ["a", "b"] * 49 + ["a", "c"], "shift": ["x", "x", "y", "y"] * 25})
    assert detect(text, top=1)["why"][99].startswith("site 'c' (0.0% of usual rows)")


def test_rows_beyond_the_training_sample_are_scored_alike():
    values = np.random.default_rng(0).normal(size=(3000, 3))
    ensemble = gpuens.Ensemble("anne:train_rows=500,anne:p=1:trim=0.1:train_rows=800", n_jobs=1).fit(values)
    np.testing.assert_array_equal(ensemble.decision_scores_, ensemble.decision_function(values))


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (np.ones((30, 3)), {}, "every feature is constant"),
        (np.arange(200)[:, None] % 2, {}, "so alike"),
        (np.eye(4), {}, "it takes 6 rows"),
        (np.eye(9), {"train": np.eye(9)}, "train: it takes 10 rows"),
        (pumps().drop(columns="heat"), {"train": pumps(seed=1)}, "no column 'heat'"),
        (pumps(), {"top": 3, "fdr": 0.1}, "only one of"),
        (pumps(), {"top": 0}, "at least 1"),
        (pumps(), {"contamination": 5}, "at most 0.5"),
        (pumps(), {"ensemble": "knn@supervised"}, "learns from labels"),
        (pumps(), {"ensemble": "knm+lof@max:zscore"}, "Did you mean knn"),
    ],
)
def test_what_cannot_be_done_is_said(data, options, message):
    with pytest.raises(InputError, match=message):
        detect(data, **options)


def test_a_recommendation_goes_to_ensemble_and_detect():
    random, labels = np.random.default_rng(0), np.arange(200) < 20
    tables = (random.normal(size=(200, 3)) + 1.5 * labels[:, None] for _ in range(3))
    scoring = {"detectors": "anne:p=1/2,gp:length=1e+1", "jobs": 1, "cache": False}
    matrices = [gpuens.score(rows, labels, name=f"t{at}", **scoring) for at, rows in enumerate(tables)]
    found = gpuens.recommend(matrices, "max:minmax", include="anne:p=1,gp:length=1e+1", backend="cpu", jobs=1)
    for given in (found, found.recipe):
        ensemble = gpuens.Ensemble(given, n_jobs=1).fit(pumps())
        assert (ensemble.members_, ensemble.model.combiner.procedure) == (found.members, "max:minmax")
        np.testing.assert_array_equal(detect(pumps(), ensemble=given)["score"], ensemble.decision_scores_)


def test_ensemble_and_detect_default_to_the_preset_for_contaminated_rows():
    ensemble = gpuens.Ensemble(n_jobs=1).fit(pumps())
    assert f"{'+'.join(ensemble.members_)}@{ensemble.model.combiner.procedure}" == RECIPES["contaminated"]
    np.testing.assert_array_equal(detect(pumps())["score"], ensemble.decision_scores_)


def test_the_command_prints_ids_and_writes_its_files(tmp_path):
    data, names = tmp_path / "data.csv", [tmp_path / name for name in ("all.csv", "m.model", "page.html")]
    pumps().rename(columns={"flow": "<b>flow"}).to_csv(data, index=False)
    words = [data, "-o", names[0], "--save", names[1], "--report", names[2]]
    result = run(*words)
    assert "Flagged 3 of 400 rows" in result.stdout
    assert result.stdout.splitlines()[6].split()[:2] == ["202", "0200"]
    assert flagged(pd.read_csv(names[0])) == flagged(gpuens.predict(names[1], data)) == PLANTED
    page = names[2].read_text("utf-8")
    assert "&lt;b&gt;flow" in page and "<b>" not in page and "image/svg" in page
    for refused, message in ((words, "already exists"), ([data, "-o", data, "--overwrite"], "would replace")):
        result = run(*refused)
        assert result.exit_code == 2 and message in result.stderr


def test_a_model_can_be_saved_without_rows(tmp_path):
    detect(pumps(), no_rows=True, save=tmp_path / "m.model")
    assert not gpuens.load_model(tmp_path / "m.model").stored_rows


@pytest.mark.parametrize("command", ["score", "select", "stack"])
def test_commands_that_need_labels_point_here(command, tmp_path):
    pumps().to_csv(tmp_path / "data.csv", index=False)
    output = ["-o", str(tmp_path / "scores")] if command == "score" else []
    result = CliRunner().invoke(main, [command, str(tmp_path / "data.csv"), *output])
    assert result.exit_code and "gpuens detect" in result.stderr
