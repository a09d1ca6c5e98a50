"""The figures of a report against scikit-learn, and their intervals against simulation."""

import numpy as np
import pytest
from sklearn import metrics

from gpuens.data.dependence import Dependence
from gpuens.selection.metrics import Evidence


def drawn(random, units, each=1, shift=1.0):
    labels, unit = (np.arange(units) % 5 == 0).astype(np.uint8), np.arange(units).repeat(each)
    return (random.normal(size=units) + shift * labels).round(1)[unit], labels[unit], Dependence(unit, unit)


@pytest.mark.parametrize("rate", [None, 0.01])
def test_figures_equal_scikit_learns(rate):
    scores, labels, dependence = drawn(np.random.default_rng(0), 300)
    evidence = Evidence(labels, dependence, rate)
    flagged, weights = scores > evidence.threshold(scores, None), {"sample_weight": evidence.weights}
    assert np.average(labels, weights=evidence.weights) == pytest.approx(rate or 0.2)
    assert {
        name: estimate.value
        for name, estimate in evidence.figures(scores, flagged, flagged, np.arange(300) % 4).items()
    } == pytest.approx(
        {
            "precision": metrics.precision_score(labels, flagged, **weights),
            "recall": metrics.recall_score(labels, flagged),
            "alerts": np.average(flagged, weights=evidence.weights),
            "false_alarms": flagged[labels == 0].mean(),
            "ap": metrics.average_precision_score(labels, scores, **weights),
            "auc": metrics.roc_auc_score(labels, scores),
        }
    )
    best = max(metrics.f1_score(labels, scores >= cut, **weights) for cut in np.unique(scores))
    assert metrics.f1_score(labels, flagged, **weights) == pytest.approx(best)


@pytest.mark.parametrize("each", [1, 20])
def test_the_error_counts_units_not_rows(each):
    random, errors, aucs = np.random.default_rng(1), [], []
    for _ in range(300):
        scores, labels, dependence = drawn(random, 100, each)
        evidence = Evidence(labels, dependence)
        measure = evidence.measure("auc", scores)
        errors.append(evidence.error(measure))
        aucs.append(measure(evidence.weights))
    assert np.mean(errors) == pytest.approx(np.std(aucs), rel=0.12)


def test_a_perfect_score_on_few_units_is_not_sure():
    scores, labels, dependence = drawn(np.random.default_rng(2), 15, 100, shift=50)
    figures = Evidence(labels, dependence).figures(scores, scores > 25, scores > 25, dependence.units % 3)
    assert all(figures[name].value == 1 and figures[name].low < 0.5 for name in ("auc", "ap", "recall", "precision"))


def test_intervals_hold_where_the_best_threshold_is_noise():
    """The scores are uniform whatever the label, so a threshold's true recall and alert rate are 1 − threshold."""
    random, held = np.random.default_rng(4), []
    labels, folds = (np.arange(400) < 48).astype(np.uint8), np.arange(400) % 5
    evidence = Evidence(labels, Dependence.none(400))
    inner = [(folds != fold, Evidence(labels[folds != fold], Dependence.none(320))) for fold in range(5)]
    for _ in range(60):
        scores = random.random(400)
        by_fold = np.array([seen.threshold(scores[rows], None) for rows, seen in inner])
        final = evidence.threshold(scores, None)
        figures = evidence.figures(scores, scores > by_fold[folds], scores > final, folds)
        held.append([figures[name].low <= 1 - final <= figures[name].high for name in ("recall", "alerts")])
    assert np.mean(held, axis=0).min() >= 0.95


def test_the_share_of_false_alarms_holds_on_new_rows():
    random, labels = np.random.default_rng(3), (np.arange(65) < 5).astype(np.uint8)
    evidence = Evidence(labels, Dependence.none(65))
    exceeded = [1 - evidence.threshold(random.random(65), 0.05) for _ in range(3000)]
    assert 0.045 < np.mean(exceeded) < 0.051
