"""Labels, and the columns that must not become features."""

import logging

import numpy as np
import pandas as pd
import pytest

from gpuens import InputError, load_scores, read_table

RANDOM = np.random.default_rng(1)
Y = np.arange(40) >= 32
FEATURES = pd.DataFrame(RANDOM.normal(size=(40, 2)), columns=["a", "b"])


@pytest.mark.parametrize(
    ("anomaly", "normal"),
    [
        (1, 0),
        (1.0, 0.0),
        (True, False),
        ("TRUE", "false"),
        (" Yes", "NO "),
        ("o", "n"),
        ("Anomaly", "Normal"),
        ("outlier", "INLIER"),
        (-1, 1),
        ("b'yes'", "b'no'"),
    ],
)
def test_usual_label_values(anomaly, normal):
    table = read_table(FEATURES.assign(Class=np.where(Y, anomaly, normal)))
    np.testing.assert_array_equal(table.labels, Y)
    assert list(table.features) == ["a", "b"]


def test_one_marks_anomalies_even_when_it_is_commoner():
    np.testing.assert_array_equal(read_table(FEATURES, ~Y * 1).labels, ~Y)


@pytest.mark.parametrize(("rare", "common"), [("worn", "ok"), (1, -1), (2, 1)])
def test_other_values_need_the_anomaly_label(rare, common):
    frame = FEATURES.assign(label=np.where(Y, rare, common))
    with pytest.raises(InputError, match=rf"(?s)'{common}' \(32 rows\), '{rare}' \(8 rows\).*--anomaly-label {rare}"):
        read_table(frame)
    np.testing.assert_array_equal(read_table(frame, anomaly_label=str(rare).upper()).labels, Y)
    with pytest.raises(InputError, match="No row has the anomaly label 'bent'"):
        read_table(frame, anomaly_label="bent")


def test_several_anomaly_labels():
    table = read_table(FEATURES, np.arange(40) % 4, anomaly_label=[0, "3"])
    assert list(table.labels[:4]) == [1, 0, 0, 1]


def test_a_column_that_marks_normal_rows_is_not_read_upside_down():
    frame = FEATURES.assign(is_normal=~Y)
    with pytest.raises(InputError, match="--anomaly-label false"):
        read_table(frame, label="is_normal")
    np.testing.assert_array_equal(read_table(frame, label="Is Normal", anomaly_label=False).labels, Y)


def test_the_choice_is_announced_with_counts(caplog):
    with caplog.at_level(logging.INFO, "gpuens"):
        read_table(FEATURES.assign(target=np.where(Y, "yes", "no")))
    assert "column 'target'. Anomalies: 'yes' (8 rows). Normal: 'no' (32 rows)." in caplog.text


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"state": Y}, "--label. Columns with two values: state"),
        ({"label": Y, "outlier": ~Y}, "'label' or 'outlier'"),
        ({"label": 0}, "Both anomalies and normal rows"),
        ({"label": np.where(Y, 1, np.nan)}, "row 1: the label .* is missing"),
        ({"label": [None, *np.where(Y, "yes", "no")[1:]]}, "row 1: the label .* is missing"),
    ],
)
def test_unclear_labels_are_refused(columns, message):
    with pytest.raises(InputError, match=message):
        read_table(FEATURES.assign(**columns))


def test_a_coordinate_called_y_is_a_feature_but_a_second_label_is_not():
    frame = FEATURES.assign(y=RANDOM.random(40), label=Y, Class=np.where(Y, np.arange(40) % 2 + 1, 0))
    assert list(read_table(frame).features) == ["a", "b", "y"]


def test_a_column_passed_as_y_is_no_feature():
    frame = FEATURES.assign(state=np.where(Y, "worn", "ok"))
    assert list(read_table(frame, frame.state == "worn").features) == ["a", "b"]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("ID", RANDOM.integers(0, 10**6, 40)),
        ("patientId", np.arange(40) // 8),
        ("order_id", ["C1", *range(39)]),
        ("index", np.arange(40) % 25),
        ("counter", np.arange(40) ** 2),
        ("shuffled", RANDOM.permutation(40) + 1.0),
        ("serial", [f"pump{row}" for row in range(40)]),
        ("day", pd.to_datetime(np.arange(40) // 8, unit="D")),
        ("day", np.where(Y, "2.3.2024", "1.3.2024")),
    ],
)
def test_ids_are_left_out_unless_kept(caplog, name, values):
    frame = FEATURES.assign(**{name: values}, label=Y)
    assert list(read_table(frame).features) == ["a", "b"]
    assert f"left out {name!r}" in caplog.text
    assert name in read_table(frame, categorical=name).features


def test_keep_and_ignore():
    frame = FEATURES.assign(id=np.arange(40), label=Y)
    assert list(read_table(frame, keep="ID", ignore="a, b").features) == ["id"]
    with pytest.raises(InputError, match="no column 'c'"):
        read_table(frame, ignore=["c"])


def test_measurements_that_resemble_ids_stay():
    columns = {"acid": RANDOM.integers(0, 9, 40), "index": RANDOM.random(40)}
    ranks = {"first": RANDOM.permutation(40), "second": RANDOM.permutation(40)}
    assert list(read_table(pd.DataFrame(columns | ranks), Y).features) == [*columns, *ranks]


def test_arrays_are_checked():
    with pytest.raises(InputError, match=r"40 rows but y has shape \(39,\)"):
        read_table(FEATURES.to_numpy(), Y[1:])
    with pytest.raises(InputError, match="rows × features"):
        read_table(np.zeros((40, 2, 2)), Y)
    assert read_table(FEATURES.to_numpy(), labelled=False).rule is None


def test_a_companion_shares_columns_and_label_values():
    test = read_table(FEATURES.assign(state=np.where(Y, -1, 1)), label="state")
    train = read_table(FEATURES[["b", "a"]].assign(extra="x", STATE=1), like=test)
    pd.testing.assert_frame_equal(train.features, test.features)
    assert not train.labels.any()


@pytest.mark.parametrize(
    "copy", [Y * 1, ~Y, np.where(Y, "worn", "ok"), np.where(Y, "x", ""), np.where(np.arange(40) == 3, np.nan, Y)]
)
def test_a_copy_of_the_labels_is_neither_feature_nor_detector(tmp_path, caplog, copy):
    path = tmp_path / "leak.csv"
    FEATURES.assign(failed=copy, alarm=np.arange(40) >= 31, label=Y).to_csv(path, index=False)
    assert list(read_table(path).features) == list(load_scores(path).names) == ["a", "b", "alarm"]
    assert "left out 'failed': the same as the labels. Use it anyway with --keep." in caplog.text
    assert "failed" in read_table(path, keep="failed").features


def test_a_copy_of_several_classes_is_no_feature():
    kind = np.arange(40) % 3
    frame = FEATURES.assign(kind=kind, bad=kind == 2, label=kind)
    assert list(read_table(frame, anomaly_label=2).features) == ["a", "b"]


CLOCKS = {
    "repeated row": np.r_[0:20, 19:39],
    "epoch": 1.7e9 + np.cumsum(np.random.default_rng(3).exponential(size=40)),
    "minute": np.arange(40) // 3,
    "countdown": np.arange(40)[::-1] / 4,
    "day": pd.date_range("2024-01-20", periods=20).repeat(2).strftime("%Y%m%d").astype(int),
}


@pytest.mark.parametrize("name", CLOCKS)
def test_a_clock_is_left_out_only_where_the_labels_are_grouped(caplog, name):
    frame = FEATURES.assign(**{name: CLOCKS[name]}, label=Y)
    assert list(read_table(frame).features) == list(load_scores(frame).names) == ["a", "b"]
    assert f"left out {name!r}: it follows the row order" in caplog.text
    assert name in read_table(frame, keep=name).features
    assert name in read_table(frame.assign(label=np.arange(40) % 5 == 0)).features


def test_sorting_by_a_good_column_does_not_lose_it():
    labels = np.arange(1000) < 100
    noise = np.random.default_rng(4).normal(size=(2, 1000))
    good = pd.DataFrame({"best": noise[0] + 3 * labels, "other": noise[1], "label": labels}).sort_values("best")
    assert "best" in read_table(good).features
    perfect = good.assign(best=good.best + 9 * good.label).sort_values("best")
    for table in (good, good.round(1), perfect):
        assert "best" in load_scores(table).names
    assert "best" not in read_table(perfect).features  # as features, it cannot be told from elapsed time
