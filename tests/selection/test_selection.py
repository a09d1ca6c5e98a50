import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import gpuens
from gpuens import InputError, ScoreMatrix
from gpuens.data.origin import Origin
from gpuens.selection import choice, estimate


def shifted(shifts, rows=200, seed=0, seconds=None):
    random = np.random.default_rng(seed)
    labels = random.permutation(rows) % 2
    scores = random.normal(size=(rows, len(shifts))) + np.outer(labels, shifts)
    return ScoreMatrix(scores, labels, random.normal(size=(60, len(shifts))), seconds=seconds)


def select(matrix, **options):
    return gpuens.select(matrix, backend="cpu", jobs=1, **options)


def test_shuffled_labels_give_an_estimate_of_one_half():
    selections = [select(shifted(np.zeros(9), 80, seed), seed=seed) for seed in range(12)]
    assert np.mean([selection.auc for selection in selections]) == pytest.approx(0.5, abs=0.05)
    assert np.mean([selection.front["optimistic_auc"].max() for selection in selections]) > 0.62
    assert sum(selection.interval[0] < 0.5 < selection.interval[1] for selection in selections) >= 10
    assert sum(selection.beats_single for selection in selections) <= 1


def test_the_estimate_predicts_new_rows_and_the_choice_repeats():
    shifts = [1, 1, 1, 0, 0, 0]
    first, second, new = select(shifted(shifts, 400)), select(shifted(shifts, 400)), shifted(shifts, 5000, seed=1)
    assert first.members == ("d0", "d1", "d2")
    assert first.beats_single
    assert first.interval[0] < roc_auc_score(new.labels, first.combine(new.scores)) < first.interval[1]
    assert str(first) == str(second)
    assert list(first.estimates.index) == ["chosen", "best plain subset", "best single", "mean of all", "random forest"]


def test_a_head_is_chosen_where_it_helps_unless_forbidden():
    matrix = shifted([1, -2, 0])
    free, plain = select(matrix), select(matrix, supervised=False)
    assert (free.procedure, free.members) == ("supervised", ("d0", "d1"))
    assert "flags a new kind only" in str(free)
    assert (plain.procedure, plain.members) == (free.best_plain.procedure, free.best_plain.members)
    assert plain.auc == free.estimates["auc"]["best plain subset"] < free.auc - 0.1


def test_one_good_detector_stays_alone_and_the_cheaper_twin_wins():
    selection = select(shifted([8, 8, 0], seconds=[50, 0.1, 0.1]))
    assert selection.members == ("d1",)
    assert "No ensemble beats the best single detector" in str(selection)
    assert selection.interval[0] < selection.auc == 1


@pytest.mark.parametrize("supervised", [True, False])
def test_limits_hold(supervised):
    matrix = shifted([1, 1, 1, 1, 1, 0], seconds=[9, 1, 1, 1, 1, 1])
    selection = select(matrix, include="d5", exclude="d1", max_size=3, max_seconds=5, supervised=supervised)
    for members in [*selection.front["members"].str.split(", "), selection.members]:
        assert "d5" in members
        assert not {"d0", "d1"} & set(members)
        assert len(members) <= 3
    assert selection.front[["optimistic_auc", "seconds"]].diff().min().min() > 0
    assert len(selection.combine(matrix.scores)) == 200


def test_a_wide_pool_is_searched_within_the_budget():
    noise = select(shifted(np.zeros(300), 120), effort=0.03, supervised=False)
    assert noise.auc < 0.62 < 0.8 < noise.front["optimistic_auc"].max()
    assert not noise.exhaustive
    assert "not exhaustive" in str(noise)
    assert {"d68", "d69"} <= set(select(shifted([0] * 68 + [2, 2]), effort=1e-4).members)


def test_held_out_rows_never_reach_the_choice(monkeypatch):
    matrix, seen = shifted([1, 0], 53), []
    monkeypatch.setattr(estimate, "Choice", lambda rows, *more: seen.append(rows) or choice.Choice(rows, *more))
    select(matrix)
    assert len(seen[-1].labels) == 53
    assert (sum(~np.isin(matrix.scores[:, 0], rows.scores[:, 0]) for rows in seen) == 1).all()


def test_a_head_learns_from_a_sample_but_all_rows_set_its_threshold(monkeypatch):
    monkeypatch.setattr(choice, "HEAD_ROWS_PER_CLASS", 100)
    matrix = shifted([2, -2], 1000)
    selection = select(matrix.take(np.flatnonzero((matrix.labels == 0) | (np.arange(1000) < 50))))
    assert len(selection.model.combiner.rule.centres) == 100 + matrix.labels[:50].sum()
    assert len(selection.model.calibration.ascending) == 500 + matrix.labels[:50].sum()
    assert selection.auc > 0.93


def test_rare_anomalies_are_chosen_for_by_average_precision_and_get_a_usable_label():
    def rare(rows, seed):
        random = np.random.default_rng(seed)
        labels = random.permutation(rows) < rows / 100
        return ScoreMatrix(random.normal(size=(rows, 3)) + 1.7 * labels[:, None], labels)

    selection, new = select(rare(4000, 0)), rare(50_000, 1)
    flagged = selection.combine(new.scores) > selection.threshold
    assert (selection.metric, select(rare(1000, 0), metric="auc").metric) == ("ap", "auc")
    assert new.labels[flagged].mean() > 0.4
    for name, truth in {"precision": new.labels[flagged].mean(), "recall": flagged[new.labels == 1].mean()}.items():
        assert selection.figures[name].low < truth < selection.figures[name].high


def test_a_balanced_matrix_is_weighted_to_its_tables_anomaly_rate():
    matrix, new = shifted([1.5, 1.5], 2000), shifted([1.5, 1.5], 40_000, seed=1)
    matrix.origin = Origin("t", "", "", "paper", 0, 0, 2, 0.02, np.arange(2000), np.arange(60))
    selection = select(matrix)
    flagged = selection.combine(new.scores) > selection.threshold
    real, false = 0.02 * flagged[new.labels == 1].mean(), 0.98 * flagged[new.labels == 0].mean()
    assert selection.figures["precision"].low < real / (real + false) < selection.figures["precision"].high
    assert selection.figures["precision"].value < 0.8  # on the balanced rows it would be nearly 1
    assert real > false / 2


def test_a_table_of_scores_is_grouped_by_its_ids_and_may_lack_labels():
    once = shifted([0, 0, 0], 60)
    rows = np.random.default_rng(1).permutation(np.arange(60).repeat(8))
    noisy = once.scores[rows] + np.random.default_rng(2).normal(size=(480, 3)) / 100
    frame = pd.DataFrame(noisy, columns=list("abc")).assign(unit_id=rows, label=once.labels[rows].astype(float))
    frame.loc[:9, "label"] = np.nan
    honest, by_row = select(frame, scores=True), select(frame, scores=True, group="none")
    assert honest.interval[0] < 0.5 < 0.8 < by_row.auc
    assert len(honest.matrix.labels) == 470


def test_scores_that_depend_on_their_batch_are_pointed_out(caplog):
    matrix = shifted([3, 0])
    select(ScoreMatrix(matrix.scores, matrix.labels, matrix.reference, ["cof", "knn"]))
    assert "scores from cof change with the batch" in caplog.text


def test_the_false_alarm_rate_can_be_set():
    selection, new = select(shifted([1, 1], 600), false_alarms=0.02), shifted([1, 1], 6000, seed=1)
    assert np.mean(selection.combine(new.scores[new.labels == 0]) > selection.threshold) == pytest.approx(
        0.02, abs=0.015
    )


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (18, {}, "9 anomalies and 9 normal rows.* at least 3 and 10"),
        (40, {"include": "d9"}, "no column 'd9'"),
        (40, {"include": "d0", "exclude": "d0"}, "both included and excluded"),
        (40, {"exclude": "d0,d1"}, "Every detector is excluded"),
        (40, {"include": "d0,d1", "max_size": 1}, "2 detectors are forced in"),
        (40, {"max_seconds": 0.5}, "No ensemble fits in 0.5 s: d0"),
        (40, {"detectors": "quick"}, "'detectors' does not apply"),
    ],
)
def test_impossible_wishes_are_refused(rows, options, message):
    with pytest.raises(InputError, match=message):
        select(shifted([1, 1], rows, seconds=[1, 2]), **options)
