"""What a study keeps of its matrices' origins, and how it treats repeats."""

import h5py
import numpy as np
import pytest

import gpuens
from gpuens.data.origin import ROW_WISE, Form, Origin
from gpuens.study.dataset import TableSplit
from tests.study.helpers import matrix, sweep


def scored(folder, table="pumps", seed=0, draw=0):
    plain = matrix(5, seed=10 * draw + seed)
    origin = Origin(table, f"digest of {table}", "split", "paper", seed, 0, 3, 0.02, np.arange(40), np.arange(15))
    details = {"origin": origin, "forms": {"d0": Form(ROW_WISE, 70)}, "notes": ["Left out: id."]}
    folder.mkdir(exist_ok=True, parents=True)
    path = folder / f"{table}.npz"
    gpuens.save_scores(gpuens.ScoreMatrix(plain.scores, plain.labels, plain.reference, **details), path, True)
    return path


def test_the_origin_is_kept_but_no_path(tmp_path):
    scored(tmp_path / "private")
    (tmp_path / "private/bad.npz").write_text("no archive")
    study = sweep(tmp_path / "private", tmp_path / "study.h5")
    dataset = study["pumps"]
    assert dataset.origin == TableSplit("pumps", "digest of pumps", "paper", 0, 0, 3, 0.02)
    assert (dataset.forms, dataset.notes) == ({"d0": Form(ROW_WISE, 70)}, ("Left out: id.",))
    assert (dataset.file, dataset.anomaly_rate, list(study.failed)) == ("pumps.npz", 0.25, ["bad.npz"])
    with h5py.File(study.path) as file:
        header = file["header"][0].decode()
    assert "private" not in header and tmp_path.name not in header


@pytest.mark.parametrize("way", ["at once", "one by one", "merged"])
def test_repeats_from_separate_runs_count_as_one_data_set(way, tmp_path):
    files = [scored(tmp_path / f"run{seed}/scores", seed=seed) for seed in range(3)] + [scored(tmp_path, "fans", 7)]
    output, parts = tmp_path / "study.h5", [tmp_path / f"part{number}.h5" for number in range(4)]
    alone = [sweep(file, part).table() for file, part in zip(files, parts, strict=True)]
    if way == "merged":
        study = gpuens.merge(parts, output)
    else:
        for given in [files] if way == "at once" else files:
            study = sweep(given, output)
    assert "4 matrices" in repr(study)
    np.testing.assert_allclose(study.table(), (sum(alone[:3]) / 3 + alone[3]) / 2)
    np.testing.assert_allclose(study.table(weighting="subset"), study.table())


def test_variants_of_a_source_count_once(tmp_path):
    files = [scored(tmp_path, table, seed) for seed, table in enumerate("abc")]
    a, b, c = (sweep(file).table() for file in files)
    np.testing.assert_allclose(sweep(files).table(sources={"a": "x", "b": "x", "c": "y"}), ((a + b) / 2 + c) / 2)


def test_the_same_split_scored_anew_is_a_change_wherever_it_lies(tmp_path):
    sweep(scored(tmp_path / "old"), tmp_path / "study.h5")
    with pytest.raises(gpuens.InputError, match="have changed"):
        sweep(scored(tmp_path / "new", draw=1), tmp_path / "study.h5")


def test_average_precision_comes_with_the_anomaly_rate():
    study = sweep([matrix(5, 40, name="a"), matrix(5, 10, name="b")], metric="ap")
    assert list(study.table()["anomaly_rate"]) == pytest.approx([0.275] * 2)
    assert list(study.by_dataset()["anomaly_rate"]) == [0.25, 0.25, 0.3, 0.3]
    assert study.detectors().loc[("b", "d0"), "anomaly_rate"] == 0.3
