"""The split protocols and the feature preparation."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import StandardScaler

from gpuens import InputError, read_split, read_table
from gpuens.data.preparation import Preparation


def data(normals, anomalies):
    return np.random.default_rng(normals).normal(size=(normals + anomalies, 3)), np.repeat([0, 1], [normals, anomalies])


@pytest.mark.parametrize(
    ("protocol", "normals", "anomalies", "sizes"),
    [
        ("paper", 1655, 176, (1183, 296, 176, 176)),  # cardio
        ("paper", 225, 126, (126, 32, 67, 67)),  # ionosphere
        ("paper", 9, 205, (5, 2, 2, 2)),  # Glass_tableware
        ("natural", 1000, 50, (560, 140, 300, 15)),
        ("natural", 100, 1, (56, 14, 30, 1)),
    ],
)
def test_sizes_and_scaling(protocol, normals, anomalies, sizes):
    x, y = data(normals, anomalies)
    split = read_split(x, y, protocol=protocol)
    assert (len(split.train), len(split.reference), *np.bincount(split.labels)) == sizes
    known = np.concatenate([split.train_rows, split.reference_rows])
    assert len({*known, *split.test_rows}) == sum(sizes)
    assert not y[known].any()
    np.testing.assert_array_equal(split.labels, y[split.test_rows])
    scaled = StandardScaler().fit(x[known]).transform(x)
    for part in ("train", "reference", "test"):
        np.testing.assert_allclose(getattr(split, part), scaled[getattr(split, f"{part}_rows")], atol=1e-12)


def test_the_seed_decides_and_test_rows_are_not_in_label_order():
    x, y = data(200, 40)
    first, again, other = (read_split(x, y, seed=seed) for seed in (3, 3, 4))
    assert first.digest == again.digest != other.digest
    assert np.abs(np.diff(first.labels.astype(int))).sum() > 10


def test_test_rows_reach_neither_training_nor_reference():
    x, y = data(100, 20)
    frame = pd.DataFrame(x).assign(kind=np.resize(["a", "b", "c"], 120))
    frame.iloc[::7, 0] = np.nan
    before = read_split(frame, y)
    frame.iloc[before.test_rows] = [1e6, np.nan, -5.0, "new"]
    after = read_split(frame, y)
    np.testing.assert_array_equal(after.train, before.train)
    np.testing.assert_array_equal(after.reference, before.reference)
    assert after.preparation.to_dict() == before.preparation.to_dict()


def test_constant_features_are_dropped_and_flat_ones_only_centred():
    x, y = data(100, 20)
    split = read_split(np.column_stack([x, np.full(120, 7), 0.1 + y]), y, keep="x5")
    assert split.test.shape[1] == 4
    np.testing.assert_allclose(split.test[:, 3], split.labels, atol=1e-12)


def test_small_integers_do_not_overflow():
    x, y = np.random.default_rng(0).integers(0, 256, (120, 3)), data(100, 20)[1]
    assert read_split(x.astype(np.uint8), y[:, None]).digest == read_split(x.astype(float), y).digest


def test_given_training_rows(caplog):
    train, test = (pd.DataFrame(x).assign(label=y) for x, y in (data(50, 5), data(20, 4)))
    split = read_split(test, train=train)
    assert sorted([*split.train_rows, *split.reference_rows]) == list(range(50))
    np.testing.assert_allclose(split.test, StandardScaler().fit(train.values[:50, :3]).transform(test.values[:, :3]))
    read_split(test, train=pd.concat([train, test[:3]]))
    assert "3 of 24 test rows equal a training row" in caplog.text
    with pytest.raises(InputError, match="training and test rows are the same"):
        read_split(test, train=test[::-1])


def test_impossible_splits_are_refused():
    with pytest.raises(InputError, match="too few normal rows"):
        read_split(*data(7, 20))
    with pytest.raises(InputError, match="every feature is constant"):
        read_split(np.ones((30, 2)), data(20, 10)[1])
    with pytest.raises(InputError, match="Unknown protocol"):
        read_split(*data(20, 10), protocol="half")


def test_preparation_fills_encodes_and_survives_json():
    frame = pd.DataFrame({"kind": ["tcp", "UDP", None, "TCP ", "icmp"], "size": ["1", "n/a", "2", "9", ""]})
    features = read_table(frame, labelled=False).features
    fitted = Preparation.fit(features[:4], scale=False)
    restored = Preparation.from_dict(json.loads(json.dumps(fitted.to_dict())))
    expected = [[1, 0, 1, 0], [2, 0, 0, 1], [2, 1, 0, 0], [9, 0, 1, 0], [2, 0, 0, 0]]  # size, missing, tcp, udp
    np.testing.assert_array_equal(restored.transform(features), expected)
