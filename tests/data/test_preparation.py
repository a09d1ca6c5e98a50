"""From typed features to numbers."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from gpuens import read_table
from gpuens.data.preparation import Preparation

RANDOM = np.random.default_rng(6)
CLEAN = pd.DataFrame({"a": RANDOM.normal(5, 2, 400), "b": RANDOM.lognormal(9, 3, 400), "still": 0.0})


def stored(preparation):
    return Preparation.from_dict(json.loads(json.dumps(preparation.to_dict(), allow_nan=False)))


@pytest.mark.parametrize("unit", [1e-30, 1, 1e60])
def test_ordinary_numbers_are_standardised(unit):
    found = stored(Preparation.fit(CLEAN * unit)).transform(CLEAN * unit)
    np.testing.assert_allclose(found, StandardScaler().fit_transform(CLEAN), atol=1e-9)


@pytest.mark.parametrize("value", [np.inf, -np.inf, 3.4028235e38, -1e300, 1e20, 2147483647.0])
@pytest.mark.parametrize("in_training", [False, True])
def test_extreme_cells_spoil_nothing_and_stay_extreme(value, in_training):
    spoilt = CLEAN.assign(a=CLEAN.a.where(CLEAN.index >= 3, value))
    found = stored(Preparation.fit(spoilt if in_training else CLEAN)).transform(spoilt)[:, 0]
    np.testing.assert_allclose(found[3:], StandardScaler().fit_transform(CLEAN)[3:, 0], atol=0.05)
    assert (np.sign(value) * found[:3] > 10).all() and np.abs(found).max() < (20 if in_training else 2e6)


def test_a_hundred_shops_keep_a_feature_each():
    shops = pd.DataFrame({"shop": pd.Categorical(RANDOM.permutation(np.repeat(range(100), range(2, 102))))})
    features = read_table(shops, labelled=False).features
    found = Preparation.fit(features, scale=False).transform(features)
    np.testing.assert_array_equal(found, OneHotEncoder(sparse_output=False).fit_transform(features))


def test_a_preparation_of_format_1_transforms_as_it_did():
    parts = {"columns": ["kind", "a"], "categories": {"kind": ["tcp"]}, "layouts": []}
    old = Preparation.from_dict(parts | {"fill": [3.0], "centre": [1.0, 0.5], "scale": [2.0, 0.5]})
    found = old.transform(pd.DataFrame({"kind": ["tcp", "udp", ""], "a": [np.nan, 1e100, np.inf]}))
    np.testing.assert_array_equal(found[:2], [[1, 1], [5e99, -1]])
    assert 1e6 < found[2, 0] < 1e30


def test_oddities():
    fitted = stored(Preparation.fit(CLEAN.assign(site="north")[["site", "a", "still"]]))
    rows = pd.DataFrame(
        {"site": ["north", "", "east", "north"], "a": [5, np.nan, 99, 5], "still": [0, np.nan, 0, 1e-3]}
    )
    found = fitted.oddities(rows)
    assert np.argwhere(found.missing).tolist() == [[1, 0], [1, 1], [1, 2]]
    assert np.argwhere(found.unseen).tolist() == [[2, 0]]
    assert np.argwhere(found.far).tolist() == [[2, 1], [3, 2]]
    assert found.no_readings.tolist() == [False, True, False, False]


def test_the_quick_route_agrees_with_the_reader_or_declines():
    fitted, rows = Preparation.fit(CLEAN), CLEAN[:3].assign(a=[np.nan, np.inf, 1])
    before = rows.to_numpy().copy()
    for X in (rows, before):
        np.testing.assert_array_equal(fitted.transform_plain(X), fitted.transform(rows))
    np.testing.assert_array_equal(before, rows)
    for X in (rows.iloc[:, ::-1], before[:, :2], before.astype(object), before.tolist()):
        assert fitted.transform_plain(X) is None
