"""Which rows hang together, and the folds that keep them so."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from gpuens import InputError, read_table
from gpuens.data.dependence import column_named, find_dependence
from gpuens.data.folds import make_folds

RANDOM = np.random.default_rng(0)


def noise(rows, memory=0.0):
    values = lfilter([1], [1, -memory], RANDOM.normal(size=(rows, 4)), axis=0)
    return pd.DataFrame(values, columns=list("abcd")).assign(label=(RANDOM.permutation(rows) % 10 == 0) * 1)


def folds_of(frame, group=None, time=None):
    table = read_table(frame, group=column_named(group), time=column_named(time))
    return make_folds(table.labels, 5, np.random.default_rng(1), find_dependence(table, group, time))


def assert_apart(folds, keys):
    keys = np.asarray(keys)
    assert sorted(np.concatenate([held for _, held in folds.pairs()])) == list(range(len(keys)))
    assert folds.honest and not any(set(keys[training]) & set(keys[held]) for training, held in folds.pairs())


def assert_gap(folds, position, least):
    for training, held in folds.pairs():
        assert np.abs(np.subtract.outer(position[training], position[held])).min() > least
        assert len(training) > len(position) / 2


@pytest.mark.parametrize("order", [None, "a", "label"])
def test_independent_rows_are_dealt_evenly_however_they_are_sorted(order):
    frame = noise(500)
    frame = frame.sort_values(order, kind="stable") if order else frame
    folds = folds_of(frame)
    assert folds.dependence.is_none
    assert (pd.crosstab(folds.assigned, frame.label.to_numpy()) == [90, 10]).all(axis=None)


def test_equal_rows_stay_together_unless_few_flags_make_them_equal():
    frame = noise(200).sample(600, replace=True, random_state=0)
    assert_apart(folds_of(frame), frame.index)
    assert folds_of(frame, group="none").dependence.is_none
    assert folds_of((noise(600) > 0) * 1).dependence.is_none


def test_an_id_that_repeats_groups_the_rows_and_spreads_the_anomalies():
    machine = RANDOM.permutation(np.arange(40).repeat(10))
    frame = noise(400).assign(row_id=np.arange(400) * 7, machine_id=machine, label=(machine < 5) * 1)
    folds = folds_of(frame)
    assert_apart(folds, machine)
    assert np.bincount(folds.assigned, frame.label).tolist() == [10] * 5
    assert "'machine_id'" in folds.dependence.rule
    assert_apart(folds_of(noise(400).assign(site=machine % 4), group="site"), machine % 4)
    with pytest.raises(InputError, match="'site' has 2 values"):
        folds_of(noise(400).assign(site=machine % 2), group="site")


def test_a_reading_that_turns_up_in_every_group_does_not_join_them():
    frame = noise(400).assign(machine_id=RANDOM.permutation(np.arange(40).repeat(10)))
    frame.loc[::3, list("abcd")] = 0.5
    assert_apart(folds_of(frame), frame.machine_id)


def test_a_time_column_gives_blocks_with_a_gap_in_any_row_order():
    frame = (
        noise(2000, 0.95).assign(when=pd.date_range("2024", periods=2000, freq="min")).sample(frac=1, random_state=0)
    )
    frame["born"] = RANDOM.permutation(frame.when)
    folds = folds_of(frame)
    assert "'when'" in folds.dependence.rule
    assert_gap(folds, frame.index.to_numpy(), 20)
    assert folds_of(frame, time="none").dependence.is_none


def test_neighbours_that_are_alike_stay_together_without_a_time_column():
    frame = noise(2000, 0.95)
    folds = folds_of(frame)
    assert "Neighbouring rows" in folds.dependence.rule
    assert_gap(folds, np.arange(2000), 20)
    by_class = folds_of(frame.assign(label=(np.arange(2000) >= 1700) * 1))
    assert by_class.honest and np.bincount(by_class.assigned[1700:]).min() > 30
    assert np.count_nonzero(np.diff(by_class.assigned[1700:])) < 10


def test_anomalies_of_one_machine_cannot_be_tested_honestly():
    machine = RANDOM.permutation(np.arange(40).repeat(10))
    folds = folds_of(noise(400).assign(machine_id=machine, label=(machine == 3) * 1))
    assert not folds.honest
    assert np.bincount(folds.assigned[machine == 3]).tolist() == [2] * 5
