"""The four rules that decide which columns are features."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from gpuens import InputError, load_scores, read_table
from gpuens.data import leaks
from gpuens.data.table import read_features
from gpuens.data.times import time_numbers

ROWS = 600
RANDOM = np.random.default_rng(5)
AT = np.arange(ROWS)
Y = RANDOM.permutation(AT < 120)
FEATURES = pd.DataFrame(RANDOM.normal(size=(ROWS, 2)), columns=["a", "b"])

ASIDE = {
    "Unnamed: 0": ("ids", AT % 400),
    "ID": ("ids", RANDOM.integers(0, 10**6, ROWS)),
    "machine_id": ("ids", AT % 20),
    "orderId": ("ids", ["C1", *range(ROWS - 1)]),
    "line": ("ids", np.sort(RANDOM.choice(800, ROWS, replace=False))),
    "shuffled": ("ids", RANDOM.permutation(ROWS) + 1.0),
    "tag": ("ids", [f"pump{row}" for row in AT]),
    "when": ("times", pd.to_datetime(AT // 8, unit="D")),
    "seen": ("times", np.where(AT % 2, "2.3.2024", "1.3.2024")),
    "timestamp": ("times", 1_700_000_000 + 60 * AT),
    "date": ("times", 45_000 + AT // 8),
}
MEASUREMENTS = {
    "Id": RANDOM.normal(size=ROWS),
    "NO": RANDOM.poisson(300, ROWS),
    "acid": RANDOM.integers(0, 99, ROWS),
    "index": RANDOM.random(ROWS),
    "type_id": AT % 3,
    "amount": np.sort(RANDOM.lognormal(13, 1, ROWS).round()),
    "wear": np.cumsum(RANDOM.random(ROWS)),
    "hour": AT % 24,
    "time": RANDOM.poisson(500, ROWS),
    "wait": pd.to_timedelta(RANDOM.random(ROWS), unit="s"),
    "class": AT % 3,
    "errors": np.where(Y | (AT % 30 == 0), RANDOM.poisson(9, ROWS) + 1, 0),
}
DISGUISES = {
    "copy": ~Y,
    "words": np.where(Y, "worn", "ok"),
    "kinds": np.where(Y, RANDOM.choice(list("pqrstuvw"), ROWS), RANDOM.choice(["ok", "new"], ROWS)),
    "codes": np.where(Y, RANDOM.choice([2, 5], ROWS), RANDOM.choice([1, 3, 4], ROWS)),
    "remark": np.where(Y, RANDOM.choice(list("pqrs"), ROWS), ""),
    "refund": Y * RANDOM.lognormal(size=ROWS),
    "output": ~Y * RANDOM.lognormal(size=ROWS),
    "ticket": np.where(Y, RANDOM.integers(1000, 99_999, ROWS), np.nan),
    "edited": Y ^ np.isin(AT, [np.flatnonzero(Y)[0], *np.flatnonzero(~Y)[:4]]),
    "gaps": np.where(AT % 5 == 0, np.nan, Y + 1),
}


@pytest.mark.parametrize("name", ASIDE)
def test_ids_and_times_are_kept_aside(name):
    part, values = ASIDE[name]
    frame = FEATURES.assign(**{name: values}, label=Y)
    for table in (read_table(frame), read_features(frame)):
        assert list(table.features) == ["a", "b"]
        assert f"Left out {name!r}: {table.left_out[name]}." in table.notes
        assert list(getattr(table.take([5, 3]), part)[name]) == list(frame[name][[5, 3]])
    assert name in read_table(frame, categorical=name).features


def test_measurements_stay_whatever_their_name_or_order():
    frame = pd.DataFrame(MEASUREMENTS).assign(first=RANDOM.permutation(ROWS), second=RANDOM.permutation(ROWS))
    table = read_table(frame.assign(label=Y))
    assert list(table.features) == list(frame) and not table.text_columns


def test_any_column_can_be_named_as_the_group_or_the_time(tmp_path):
    machines = [f"{row % 3:03}" for row in AT]
    FEATURES.assign(Machine=machines, order_id=10**18 + AT, label=Y).to_csv(tmp_path / "data.csv", index=False)
    table = read_table(tmp_path / "data.csv", group="machine", time="B")
    assert (table.group, table.time, list(table.features)) == ("Machine", "b", ["a"])
    assert table.ids.to_dict("list") == {"Machine": machines, "order_id": [str(10**18 + row) for row in AT]}
    np.testing.assert_array_equal(time_numbers(table.times["b"]), FEATURES["b"])


def test_dates_and_ids_in_an_index_are_kept_aside():
    index = pd.MultiIndex.from_arrays([AT % 3, ASIDE["when"][1]], names=["unit_id", "when"])
    table = read_table(FEATURES.set_axis(index), Y)
    assert (list(table.features), list(table.ids), list(table.times)) == (["a", "b"], ["unit_id"], ["when"])


@pytest.mark.parametrize(
    "spelling", ["%Y-%m-%dT%H:%M", "%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M", "%d.%m.%Y %H:%M", "%d %b %Y %H:%M"]
)
@pytest.mark.parametrize("step", ["7h", "31D"])
def test_times_become_numbers(spelling, step):
    times = pd.date_range("2024-01-01", periods=50, freq=step)
    written = pd.Series([*times.strftime(spelling), ""], name="when")
    seconds = [time.timestamp() for time in times]
    np.testing.assert_array_equal(time_numbers(written), [*seconds, np.nan])
    np.testing.assert_array_equal(time_numbers(pd.Series(times)), seconds)


def test_unclear_times_are_refused():
    with pytest.raises(InputError, match="day or the month first"):
        time_numbers(pd.Series(["01/02/2024", "03/04/2024", "02/01/2024"]))
    with pytest.raises(InputError, match="Row 1, column 'when': 'soon'"):
        time_numbers(pd.Series(["2024-01-02", "soon"], name="when"))


@pytest.mark.parametrize("name", DISGUISES)
def test_the_label_in_disguise_is_left_out(name):
    frame = FEATURES.assign(**{name: DISGUISES[name]}, label=Y)
    for table in (read_table(frame), read_features(frame), read_features(frame.drop(columns="label"), Y)):
        assert list(table.features) == ["a", "b"] and name in table.left_out
    assert load_scores(frame).names == ("a", "b")
    kept = read_table(frame, keep=name)
    assert name in kept.features and "almost perfectly" in kept.notes[0]


def test_flags_that_tell_the_label_together_are_left_out():
    cause = np.where(Y, RANDOM.integers(1, 4, ROWS), 0)
    flags = {"heat": cause == 1, "power": (cause == 2) * 1.0, "wear": np.where(cause == 3, "yes", "no")}
    frame = FEATURES.assign(**flags, rare=AT % 150 == 0, label=Y)
    assert list(read_table(frame).left_out) == list(flags)
    assert not read_table(frame, ignore="wear").left_out


def test_a_copy_of_several_classes_is_no_feature():
    frame = FEATURES.assign(kind=AT % 30 * 0.5, label=AT % 30)
    assert list(read_table(frame, anomaly_label=[2, 7]).features) == ["a", "b"]


@pytest.mark.parametrize("anomalies", [1, 2, 3, 5])
def test_chance_matches_among_few_anomalies_cost_no_feature(anomalies):
    random = np.random.default_rng(anomalies)
    for _ in range(3):
        sparse = pd.DataFrame(random.random((1000, 300)) < random.uniform(0.001, 0.01, 300)).add_prefix("word")
        shops = random.zipf(1.3, 1000).astype(str).astype(object) + "th"
        assert not read_table(sparse.assign(shop=shops), random.permutation(1000) < anomalies).left_out


def test_a_measurement_that_separates_the_classes_stays_with_a_note():
    table = read_table(FEATURES.assign(a=FEATURES.a - 9 * Y, b=FEATURES.b + 2 * Y), Y)
    assert list(table.features) == ["a", "b"]
    assert [note[:24] for note in table.notes] == ["The column 'a' separates"]
    tied = (FEATURES.b + Y).round().to_numpy()
    assert leaks.auc(tied[Y], tied[~Y]) == pytest.approx(roc_auc_score(Y, tied))


def test_a_sorted_column_beside_solid_classes_stops():
    frame = FEATURES.assign(wear=MEASUREMENTS["wear"], label=AT >= 500)
    with pytest.raises(InputError, match=r"'wear' is strictly sorted.*ignore='wear'.*keep='wear'"):
        read_table(frame)
    assert "wear" in read_table(frame, keep="wear").features
    assert "wear" not in read_table(frame, ignore="wear").features
    assert "wear" in load_scores(frame).names  # sorted by its best detector


@pytest.mark.parametrize("y", [None, AT * 0.5, AT % 7, np.zeros(3), np.full(ROWS, "x"), np.c_[Y, Y]])
def test_a_fit_without_labels_takes_any_y_and_no_label_column(y):
    table = read_features(FEATURES.assign(target=np.where(Y, "worn", ""), y=FEATURES.a**2), y)
    assert list(table.features) == ["a", "b", "y"] and table.rule is None
    assert table.layouts == [["a", "b", "target", "y"], ["a", "b", "y"]]
