"""Studies that gpuens 0.1.0 wrote from a.npz: a finished one, a shard, and one whose sweep was killed."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import gpuens
from gpuens.study.comparing import differences
from tests.study.helpers import matrix, sweep


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("format1"), tmp_path / "copy"))


def test_a_finished_study_opens_whole():
    study, scores = gpuens.load_study("finished.h5"), gpuens.load_scores("a.npz")
    dataset, again = study["a"], sweep(scores, keep_auc=True)["a"]
    assert study.complete and len(study.failed) == 1 and study.runs[0]["versions"]["gpuens"] == "0.1.0"
    assert (dataset.file, dataset.origin, dataset.anomaly_rate) == ("a.npz", None, 0.25)
    z = (scores.scores - scores.reference.mean(axis=0)) / scores.reference.std(axis=0)
    assert dataset.auc("mean:zscore")[-1] == pytest.approx(roc_auc_score(scores.labels, z.mean(axis=1)))
    for procedure in study.procedures:
        for name, values in vars(again.summaries[procedure]).items():
            np.testing.assert_allclose(getattr(dataset.summaries[procedure], name), values, atol=1e-12)


def test_a_copy_in_the_new_format_loses_only_the_paths():
    old = gpuens.load_study("finished.h5")
    new = gpuens.merge("finished.h5", "new.h5")
    assert not differences(old, new) and new.settings.arithmetic == 1
    assert list(new.failed) == ["bad.npz"] and "/" not in new.failed["bad.npz"]


def test_the_checkpoints_of_a_killed_sweep_are_read():
    study = gpuens.load_study("killed.h5")
    assert study.finished == 0.5
    assert study.table().loc["mean:zscore", "auc"] == gpuens.load_study("finished.h5").table().loc["mean:zscore", "auc"]


def test_two_arithmetics_are_never_mixed(calls):
    assert sweep("a.npz", "finished.h5", keep_auc=True).complete and not calls.made
    sweep("a.npz", "second.h5", shard="2/2")
    for attempt in (
        lambda: sweep("a.npz", "killed.h5"),
        lambda: sweep(matrix(3, name="b"), "finished.h5", keep_auc=True),
        lambda: sweep("a.npz", "finished.h5", keep_auc=True, procedures="min:zscore"),
        lambda: gpuens.merge(["second.h5", "shard.h5"], "merged.h5"),
    ):
        with pytest.raises(gpuens.InputError, match="version 1 of the arithmetic"):
            attempt()
    assert not differences(sweep("a.npz", "killed.h5", overwrite=True), sweep("a.npz"))
