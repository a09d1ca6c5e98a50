"""Every summary, and the table, against a plain computation from single AUCs."""

from fractions import Fraction
from itertools import product
from math import comb, log

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

import gpuens
from gpuens.engine.summary import BASELINES
from tests.study.helpers import matrix, sweep

PROCEDURES = ["mean:zscore", "max:clip1"]
CHOICES = {
    "all": {},
    "from 3": {"min_size": 3},
    "range": {"min_size": 2, "max_size": 4},
    "sample": {"min_size": 2, "sample": 45},
    "explicit": {"masks": [63, 1, 5, 31, 5, 12]},
}


def bits(mask, width):
    return [j for j in range(width) if int(mask) >> j & 1]


def exact_auc(scores, labels):
    anomalies, normals = scores[labels == 1, None], scores[labels == 0]
    return Fraction(
        int(2 * (anomalies > normals).sum() + (anomalies == normals).sum()), 2 * anomalies.size * normals.size
    )


def plain_aucs(scores, procedure, masks):
    z = (scores.scores - scores.reference.mean(axis=0)) / scores.reference.std(axis=0)
    combine = {"mean:zscore": lambda x: x.mean(axis=1), "max:clip1": lambda x: x.clip(-1, 1).max(axis=1)}[procedure]
    return [exact_auc(combine(z[:, bits(mask, z.shape[1])]), scores.labels) for mask in masks]


def plain_measures(scores, masks, aucs, baseline):
    singles = [exact_auc(column, scores.labels) for column in scores.scores.T]
    rows = []
    for mask, auc in zip(masks, aucs, strict=True):
        rivals = singles if baseline == "pool" else [singles[j] for j in bits(mask, len(singles))]
        marks = min(rivals), sum(rivals) / len(rivals), max(rivals)
        errors = [log(1 - mark + 1e-10) - log(1 - auc + 1e-10) for mark in marks]
        rows.append([auc, *(auc >= mark for mark in marks), *(auc - mark for mark in marks), *errors])
    return np.array(rows, float)


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("reference", [True, False])
@pytest.mark.parametrize("choice", CHOICES)
def test_summaries_equal_a_plain_computation(choice, reference, tmp_path, short_units):
    scores = matrix(reference=reference)
    dataset = sweep(scores, tmp_path / "study.h5", keep_auc=True, **CHOICES[choice])["scores"]
    masks, (least, most) = dataset.masks(), dataset.subsets.sizes
    holds = np.array([[int(mask) >> j & 1 for j in range(7)] for mask in masks])
    size = holds.sum(axis=1)
    of_size, counted = (size == np.arange(8)[:, None]).astype(int), (size >= least) & (size <= most)
    assert len(set(masks)) == {"all": 127, "from 3": 127, "range": 91, "sample": 45, "explicit": 5}[choice]
    close(dataset.singles, [roc_auc_score(scores.labels, column) for column in scores.scores.T])

    for procedure in PROCEDURES:
        summary, exact = dataset.summaries[procedure], plain_aucs(scores, procedure, masks)
        auc = np.array(exact, float)
        assert np.array_equal(dataset.auc(procedure), auc)
        assert np.array_equal(summary.subsets, of_size.sum(axis=1))
        for sums, baseline in zip(summary.measures, BASELINES, strict=True):
            close(sums, of_size @ plain_measures(scores, masks, exact, baseline))
        close(summary.detector_auc, of_size @ (holds * auc[:, None]))
        assert np.array_equal(summary.detector_subsets, of_size @ holds)
        close(summary.pair_auc, holds.T @ (holds * (auc * counted)[:, None]))
        assert np.array_equal(summary.pair_subsets, holds.T @ (holds * counted[:, None]))
        bins = np.array([min(int(value * 100), 99) for value in exact])
        assert np.array_equal(summary.histogram, np.bincount(bins[counted], minlength=100))

        ranked = sorted(range(len(masks)), key=lambda at: (-exact[at], size[at], masks[at]))
        top = [at for at in ranked if counted[at]][:10]
        assert list(summary.top_mask) == [*masks[top], *[0] * (10 - len(top))]
        assert np.array_equal(summary.top_auc[: len(top)], auc[top])
        best = {size[at]: at for at in reversed(ranked)}
        assert list(summary.size_best_mask) == [masks[best[k]] if k in best else 0 for k in range(8)]
        np.testing.assert_array_equal(summary.size_best_auc, [auc[best[k]] if k in best else np.nan for k in range(8)])


@pytest.mark.parametrize("sample", [None, 20])
def test_table_equals_a_plain_computation(sample, tmp_path):
    matrices = [matrix(6, name="a"), matrix(8, 30, name="b", reference=False), matrix(3, name="too small")]
    study = sweep(matrices, tmp_path / "study.h5", sample=sample)
    assert [dataset.name for dataset in study.counted] == ["a", "b"]
    assert "too small" in study.caveats()[-1]
    assert ("sample of 20 subsets in 1 of 2" in study.caveats()[0]) == bool(sample)

    for baseline, procedure in product(BASELINES, PROCEDURES):
        measures = []
        for scores in matrices[:2]:
            masks = [mask for mask in study[scores.name].masks() if int(mask).bit_count() >= 5]
            measures.append(plain_measures(scores, masks, plain_aucs(scores, procedure, masks), baseline))
        means = [rows.mean(axis=0) for rows in measures]
        close(study.by_dataset(baseline).loc[("b", procedure)], means[1])
        close(study.table(baseline, "dataset").loc[procedure], np.mean(means, axis=0))
        stands_for = [sum(comb(width, size) for size in range(5, 9)) for width in (6, 8)]
        pooled = np.average(means, axis=0, weights=stands_for) if sample else np.vstack(measures).mean(axis=0)
        close(study.table(baseline, "subset").loc[procedure], pooled)


def test_average_precision_is_recorded(tmp_path):
    scores = matrix(5)
    study = sweep(scores, tmp_path / "study.h5", metric="ap")
    z = (scores.scores - scores.reference.mean(axis=0)) / scores.reference.std(axis=0)
    assert study.metric == "ap"
    close(study.table().loc["mean:zscore", "ap"], average_precision_score(scores.labels, z.mean(axis=1)))
    close(study.detectors()["ap"], [average_precision_score(scores.labels, column) for column in scores.scores.T])


def test_a_sample_of_64_detectors(tmp_path):
    scores = matrix(64)
    study = sweep(scores, tmp_path / "study.h5", sample=30)
    dataset = study["scores"]
    assert dataset.subsets.population == sum(comb(64, size) for size in range(5, 65))
    aucs = plain_aucs(scores, "mean:zscore", dataset.masks())
    close(study.table(weighting="subset").loc["mean:zscore", "auc"], float(sum(aucs) / 30))
    best = dataset.summaries["mean:zscore"].top_mask[0]
    assert dataset.members(best) == tuple(f"d{j}" for j in bits(best, 64))


def test_wrong_requests_are_named():
    study = sweep(matrix())
    for request, message in [
        (lambda: study.table(baseline="best"), "Unknown baseline 'best'"),
        (lambda: study.table(weighting="rows"), "Unknown weighting 'rows'"),
        (lambda: study["other"], "no data set 'other'"),
        (lambda: study["scores"].auc("irt"), "no procedure 'irt'"),
        (lambda: study["scores"].auc("mean:zscore"), "--keep-auc"),
    ]:
        with pytest.raises(gpuens.InputError, match=message):
            request()
