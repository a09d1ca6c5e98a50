"""Labels, and the kinds of input that `read_table` takes."""

import logging

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from gpuens import InputError, ScoreMatrix, load_scores, read_table
from gpuens.notices import command_line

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
    with pytest.raises(InputError, match=rf"(?s)'{common}' \(32 rows\), '{rare}' \(8 rows\).*anomaly_label='{rare}'"):
        read_table(frame)
    np.testing.assert_array_equal(read_table(frame, anomaly_label=str(rare).upper()).labels, Y)
    with pytest.raises(InputError, match="No row has the anomaly label 'bent'"):
        read_table(frame, anomaly_label="bent")


def test_several_anomaly_labels():
    table = read_table(FEATURES, np.arange(40) % 4, anomaly_label=[0, "3"])
    assert list(table.labels[:4]) == [1, 0, 0, 1]


def test_a_column_that_marks_normal_rows_is_not_read_upside_down():
    frame = FEATURES.assign(is_normal=~Y)
    with pytest.raises(InputError, match="anomaly_label='false'"):
        read_table(frame, label="is_normal")
    np.testing.assert_array_equal(read_table(frame, label="Is Normal", anomaly_label=False).labels, Y)


def test_the_choice_is_announced_with_counts(caplog):
    with caplog.at_level(logging.INFO, "gpuens"):
        read_table(FEATURES.assign(target=np.where(Y, "yes", "no")))
    assert "column 'target'. Anomalies: 'yes' (8 rows). Normal: 'no' (32 rows)." in caplog.text


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"state": Y}, "Likely columns: state"),
        ({"label": Y, "outlier": ~Y}, "'label' or 'outlier'"),
        ({"failure": Y, "class": np.arange(40) % 2}, "label='failure' or label='class'"),
        ({"label": np.arange(40) % 3, "fault": Y}, "'label' or 'fault'"),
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


def test_keep_and_ignore():
    frame = FEATURES.assign(id=np.arange(40), label=Y)
    assert list(read_table(frame, keep="ID", ignore="a, b").features) == ["id"]
    with pytest.raises(InputError, match="no column 'c'"):
        read_table(frame, ignore=["c"])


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


@pytest.mark.parametrize("normal", ["normal.", "BENIGN", b"normal"])
def test_beside_a_word_for_normal_all_else_is_an_anomaly(normal):
    attacks = ["dos", "probe"] if isinstance(normal, str) else [b"dos", b"probe"]
    labels = [normal if rare else attacks[row % 2] for row, rare in enumerate(Y)]
    np.testing.assert_array_equal(read_table(FEATURES.assign(label=labels)).labels, ~Y)
    np.testing.assert_array_equal(read_table(FEATURES, np.array(labels)).labels, ~Y)


def test_naming_the_normal_label():
    kinds = np.where(Y, np.arange(40) % 3 + 1, 7)
    np.testing.assert_array_equal(read_table(FEATURES, kinds, normal_label=7).labels, Y)
    np.testing.assert_array_equal(read_table(FEATURES, kinds, normal_label=7, anomaly_label=[1, 2, 3]).labels, Y)
    for options, message in [
        ({"normal_label": 0}, "No row has the normal label '0'"),
        ({"normal_label": 7, "anomaly_label": 7}, "cannot mark both"),
        ({"normal_label": 7, "anomaly_label": 3}, "row 34: the label is none of those named"),
    ]:
        with pytest.raises(InputError, match=message):
            read_table(FEATURES, kinds, **options)


@pytest.mark.parametrize(
    ("column", "rare", "common", "hint"),
    [
        ("label", "ok", "worn", "normal_label='ok'"),
        ("label", "good", "bad", "anomaly_label='bad'"),
        ("label", "calm", "attack", "anomaly_label='attack'"),
        ("label", "No Failure", "heat", "normal_label='no failure'"),
        ("is_ok", 1, 0, "anomaly_label='0'"),
    ],
)
def test_a_hint_does_not_invert_labels_whose_normal_rows_are_rare(column, rare, common, hint):
    with pytest.raises(InputError, match=f"for example {hint}"):
        read_table(FEATURES.assign(**{column: np.where(Y, rare, common)}), label=column)


def test_the_hint_for_the_label_column_looks_at_values():
    frame = FEATURES.assign(kind=np.where(Y, ["dos", "probe"] * 20, "normal."), on=np.arange(40) % 2)
    with pytest.raises(InputError, match="Likely columns: kind, on"):
        read_table(frame)


def test_messages_name_options_on_the_command_line():
    with command_line(), pytest.raises(InputError, match="--anomaly-label 'worn out'"):
        read_table(FEATURES, np.where(Y, "worn out", "ok"))


@pytest.mark.parametrize("options", [{}, {"anomaly_label": 1}, {"normal_label": 0}, {"partial": True}])
@pytest.mark.parametrize("anomalies", [1, 8])
def test_a_row_of_totals_is_refused(options, anomalies):
    frame = FEATURES.assign(label=(np.arange(40) < anomalies) * 1)
    summed = pd.concat([frame, frame.sum().round(3).to_frame().T])
    worded = pd.concat([frame.assign(site="north"), frame[-1:].assign(site="Total")])
    for table in (summed, worded):
        with pytest.raises(InputError, match="row 41 holds totals"):
            read_table(table, **options)


def test_a_row_of_means_is_not_taken_as_normal():
    frame = FEATURES.assign(label=Y * 1)
    frame = pd.concat([frame, frame.mean().to_frame().T])
    with pytest.raises(InputError, match=r"Only row 41 has '0\.2'"):
        read_table(frame, anomaly_label=1)
    assert read_table(frame, anomaly_label=1, normal_label=[0, 0.2]).labels.sum() == 8


def test_label_columns_that_agree_are_one():
    table = read_table(FEATURES.assign(label=np.where(Y, "dos", "normal"), attack=Y * 1))
    assert (table.rule.column, list(table.features)) == ("label", ["a", "b"])


def test_blank_labels_may_mean_unknown():
    known = np.arange(40) % 4 > 0
    frame = FEATURES.assign(refund=Y * RANDOM.random(40), label=np.where(known, Y, np.nan))
    table = read_table(frame, partial=True)
    np.testing.assert_array_equal(table.known, known)
    np.testing.assert_array_equal(table.labels, Y & known)
    np.testing.assert_array_equal(table.take([4, 5]).known, [False, True])
    assert list(table.left_out) == ["refund"]


@pytest.mark.parametrize("convert", ["polars", "arrow", "objects"])
def test_other_kinds_of_table(convert):
    frame = FEATURES.assign(site=["north", "south"] * 20, label=Y)
    if convert == "objects":
        data = frame.to_numpy()[:, :3]
    else:
        data = pa.table(frame) if convert == "arrow" else pytest.importorskip("polars").from_pandas(frame)
        assert load_scores(data).names == ("a", "b")
        assert ScoreMatrix(data.select(["a", "b"]), Y).names == ("a", "b")
    np.testing.assert_array_equal(read_table(data, Y).features, read_table(frame).features)


def test_infinite_and_absurd_cells_are_read_and_counted(tmp_path, caplog):
    frame = FEATURES.astype(object).assign(label=Y)
    frame.loc[:3, "a"] = ["Infinity", "-inf", 3.4e38, "#DIV/0!"]
    frame.to_csv(tmp_path / "data.csv", index=False)
    np.testing.assert_array_equal(
        read_table(tmp_path / "data.csv").features["a"][:4], [np.inf, -np.inf, 3.4e38, np.nan]
    )
    assert "count as extreme in 'a' (3)" in caplog.text and "missing values in 'a' (1)" in caplog.text
