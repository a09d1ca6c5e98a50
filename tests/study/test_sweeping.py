import shutil
from dataclasses import replace

import numpy as np
import pytest

import gpuens
from gpuens.procedures import registry
from gpuens.study import inputs
from gpuens.study.comparing import differences
from tests.study.helpers import matrix, saved, sweep


@pytest.fixture
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_combiners", dict(registry._combiners))


@pytest.mark.parametrize(
    ("widths", "options", "least", "notice"),
    [
        ([3, 6], {}, 5, "Left out of the averages, having fewer than 5 detectors: m3"),
        ([3, 4], {}, 1, "No matrix has 5 detectors"),
        ([6], {"max_size": 3}, 1, "--max-size is under 5"),
        ([6], {"masks": [1, 3]}, 1, None),
        ([3], {"min_size": 2}, 2, None),
    ],
)
def test_default_min_size(widths, options, least, notice, caplog):
    study = sweep([matrix(width, name=f"m{width}") for width in widths], **options)
    assert study.settings.min_size == least
    assert notice in caplog.text if notice else not caplog.text
    assert study.table().notna().all(axis=None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"procedures": "maen:zscore"}, "Did you mean 'mean:zscore'"),
        ({"min_size": 8}, "7 usable detectors, fewer than --min-size 8"),
        ({"min_size": 0}, "at least 1"),
        ({"min_size": 4, "max_size": 3}, "less than --min-size"),
        ({"sample": 2.5}, "whole number"),
        ({"seed": None}, "whole number"),
        ({"masks": [128]}, "runs from 1 to 127"),
        ({"masks": []}, "empty"),
        ({"masks": [3], "min_size": 4}, "None of the masks"),
        ({"masks": [3], "sample": 4}, "not both"),
        ({"metric": "f1"}, "Unknown metric"),
        ({"backend": "tpu"}, "Unknown backend"),
        ({"shard": "0/2"}, "I from 1 to N"),
        ({"shard": "half"}, "I from 1 to N"),
        ({"checkpoint": 0}, "positive"),
    ],
)
def test_bad_options_write_nothing(options, message, tmp_path):
    with pytest.raises(gpuens.InputError, match=message):
        sweep(matrix(), tmp_path / "study.h5", **options)
    assert not (tmp_path / "study.h5").exists()


@pytest.mark.parametrize("matrices", [np.ones((4, 3)), [None], 5, []])
def test_what_is_not_a_matrix_is_refused(matrices):
    with pytest.raises(gpuens.InputError, match=r"A sweep takes|no score matrix"):
        sweep(matrices)


@pytest.mark.parametrize("procedures", ["mean:*", ["irt"]])
def test_procedures_are_not_taken_for_the_output(procedures):
    with pytest.raises(gpuens.InputError, match="second argument is the output"):
        gpuens.sweep(matrix(), procedures)


def test_too_much_work_is_refused_at_once(tmp_path):
    with pytest.raises(gpuens.InputError, match=r"limit is 2\^36.*--sample.*--max-size"):
        sweep(matrix(40))
    with pytest.raises(gpuens.InputError, match="Give an output file"):
        sweep(matrix(30), keep_auc=True)
    with pytest.raises(gpuens.InputError, match="is free"):
        sweep(matrix(36), tmp_path / "study.h5", keep_auc=True, procedures=None)


def test_one_bad_matrix_costs_only_itself(tmp_path):
    saved(tmp_path / "in/good.npz")
    saved(tmp_path / "in/narrow.npz", width=3)
    (tmp_path / "in/damaged.npz").write_bytes(b"PK\x03\x04 and no more")
    study = sweep(tmp_path / "in", tmp_path / "study.h5", min_size=4)
    assert sorted(study.failed) == ["damaged.npz", "narrow.npz"]
    assert not differences(study, sweep(tmp_path / "in/good.npz", min_size=4))

    saved(tmp_path / "in/damaged.npz", seed=1)
    assert list(sweep(tmp_path / "in", tmp_path / "study.h5", min_size=4).failed) == ["narrow.npz"]
    with pytest.raises(gpuens.InputError, match="None of the 3"):
        sweep(tmp_path / "in", min_size=9)


def test_namesakes_get_distinct_lasting_names(tmp_path, calls):
    files = [saved(tmp_path / folder / "pumps.npz", seed=seed) for seed, folder in enumerate("abc")]
    output = tmp_path / "study.h5"
    assert [dataset.name for dataset in sweep(files[:2], output).datasets] == ["a/pumps", "b/pumps"]
    assert [dataset.name for dataset in sweep(files[2], output).datasets] == ["a/pumps", "b/pumps", "pumps"]
    before = calls.ensembles
    assert len(sweep(files[::-1], output).datasets) == 3
    assert calls.ensembles == before
    assert [dataset.name for dataset in sweep([matrix(), matrix(seed=1)]).datasets] == ["scores", "scores-2"]


def test_a_copy_counts_once(tmp_path, caplog):
    files = [saved(tmp_path / folder / "pumps.npz") for folder in "ab"]
    assert [dataset.name for dataset in sweep([*files, files[0]]).datasets] == ["pumps"]
    assert "counts once" in caplog.text


def test_adding_a_data_set_computes_only_that(tmp_path, calls):
    folder = saved(tmp_path / "in/a.npz").parent
    sweep(folder, folder / "study.h5", keep_auc=True)
    saved(folder / "b.npz", seed=1)
    calls.made.clear()
    study = sweep(sorted(folder.glob("[!.]*")), folder / "study.h5", keep_auc=True)
    assert {name for name, _ in calls.made} == {"b"}
    assert len(study.runs) == 2
    assert not differences(study, sweep(folder, keep_auc=True))


@pytest.mark.parametrize("options", [{}, {"keep_auc": True}, {"shard": "1/2"}])
def test_adding_procedures_computes_only_those(options, tmp_path, calls):
    matrices, output = [matrix(name="a"), matrix(5, name="b")], tmp_path / "study.h5"
    sweep(matrices, output, **options)
    each = calls.ensembles // 2
    for procedures in ("mean:zscore,min:clip1", "median:zscore"):
        calls.made.clear()
        study = sweep(matrices, output, procedures=procedures, **options)
        assert calls.ensembles == each
    assert study.procedures == ("mean:zscore", "max:clip1", "min:clip1", "median:zscore")
    assert not any(dataset.pending for dataset in study.datasets)
    if not study.shard:
        assert not differences(study, sweep(matrices, procedures=study.procedures, **options))


def test_a_procedure_without_results_does_not_bind_the_study(tmp_path, calls):
    output = tmp_path / "study.h5"
    expected = sweep(matrix(), output).table()
    calls.stop_after(0)
    with pytest.raises(KeyboardInterrupt):
        sweep(matrix(), output, procedures="min:clip1")
    assert gpuens.load_study(output).missing() == "min:clip1 on scores"
    assert sweep(matrix(), output).table().equals(expected)
    assert calls.ensembles == 2 * 127


def test_one_mask_never_stands_for_two_ensembles(tmp_path):
    first, output = matrix(4, name="a"), tmp_path / "a.h5"
    reordered = matrix(4, name="b", seed=1).take(detectors=["d1", "d0", "d2", "d3"])
    sweep(first, output, masks=[1])
    sweep(reordered, tmp_path / "b.h5", masks=[1])
    before = output.read_bytes()
    for attempt in (
        lambda: sweep([first, reordered], masks=[1]),
        lambda: sweep(reordered, output, masks=[1]),
        lambda: gpuens.merge([output, tmp_path / "b.h5"], tmp_path / "both.h5"),
    ):
        with pytest.raises(gpuens.InputError, match=r"a has d0, d1, d2, d3 and b has d1, d0.*gpuens compare"):
            attempt()
    assert output.read_bytes() == before
    assert sweep(matrix(4, name="c", seed=1), output, masks=[1]).complete


def test_a_finished_study_is_left_alone_even_if_its_inputs_moved(tmp_path, calls):
    output = tmp_path / "study.h5"
    sweep(saved(tmp_path / "in/a.npz"), output)
    before = output.read_bytes(), calls.ensembles
    shutil.move(tmp_path / "in", tmp_path / "elsewhere")
    sweep(tmp_path / "elsewhere", output, procedures="max:clip1,mean:zscore,max:clip1")
    assert (output.read_bytes(), calls.ensembles) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "--seed is 1, not 0"),
        ({"metric": "ap"}, "--metric is ap, not auc"),
        ({"min_size": 2}, "--min-size is 2, not 5"),
        ({"sample": 9}, "--sample is 9, not off"),
        ({"keep_auc": True}, "--keep-auc is on, not off"),
        ({"masks": [31], "min_size": 5}, "--masks differs"),
        ({"shard": (1, 2)}, "--shard is 1/2, not off"),
        ({}, r"the contents of .*a\.npz have changed"),
    ],
)
def test_changes_are_named_and_not_mixed_in(change, message, tmp_path):
    file, output = saved(tmp_path / "a.npz"), tmp_path / "study.h5"
    sweep(file, output)
    before = output.read_bytes()
    saved(file, seed=0 if change else 1)
    with pytest.raises(gpuens.InputError, match=message):
        sweep(file, output, **change)
    assert output.read_bytes() == before
    assert not differences(sweep(file, output, overwrite=True, **change), sweep(file, **change))


def test_other_files_are_not_replaced_unasked(tmp_path):
    notes, scores = tmp_path / "notes.h5", saved(tmp_path / "a.npz")
    notes.write_text("mine")
    with pytest.raises(gpuens.InputError, match=r"not a gpuens study.*overwrite=True"):
        sweep(scores, notes)
    assert notes.read_text() == "mine"
    with pytest.raises(gpuens.InputError, match="which this run uses"):
        sweep(tmp_path, notes, overwrite=True)
    with pytest.raises(gpuens.InputError, match=r"Name it .*table\.h5"):
        sweep(scores, tmp_path / "table.csv")
    assert sweep(scores, notes, overwrite=True).complete


def test_matrices_beyond_the_budget_are_read_again_and_checked(tmp_path, monkeypatch, calls):
    files = [saved(tmp_path / f"{name}.npz", seed=seed) for seed, name in enumerate("ab")]
    expected = sweep(files)
    monkeypatch.setattr(inputs, "_MATRIX_BUDGET", 0)
    assert not differences(sweep(files), expected)

    def changing(path, **options):
        return matrix(seed=9) if calls.made else gpuens.load_scores(path)

    calls.made.clear()
    monkeypatch.setattr(inputs, "load_scores", changing)
    study = sweep(files)
    assert study.failed == {str(files[1]): f"{files[1]} changed during the sweep."}
    assert [dataset.complete for dataset in study.datasets] == [True, False]


def test_a_changed_function_is_noticed(tmp_path, own_registry):
    def register(level):
        gpuens.register_combiner("quantile", lambda scores, reference: np.quantile(scores, level, axis=1))

    register(1.0)
    table = sweep(matrix(5), tmp_path / "study.h5", procedures="quantile,max:zscore").table()
    assert table.loc["quantile"].equals(table.loc["max:zscore"])
    register(1.0)
    sweep(matrix(5), tmp_path / "study.h5", procedures="quantile,max:zscore")
    register(0.5)
    with pytest.raises(gpuens.InputError, match="the code of quantile differs"):
        sweep(matrix(5), tmp_path / "study.h5", procedures="quantile,max:zscore")


def test_a_failing_function_costs_only_its_data_set(tmp_path, own_registry):
    gpuens.register_combiner("picky", lambda scores, reference: scores[:, 0].reshape(40))
    good, bad = matrix(5, name="good"), matrix(5, rows=30, name="bad")
    study = sweep([bad, good], procedures="picky")
    assert list(study.failed) == ["bad"]
    assert study["good"].complete
    with pytest.raises(gpuens.InputError, match="picky"):
        sweep(bad, tmp_path / "study.h5", procedures="picky")
    gpuens.register_combiner("picky", lambda scores, reference: scores[:, 0])
    assert sweep(bad, tmp_path / "study.h5", procedures="picky").complete


@pytest.mark.parametrize("array", ["measures", "pair_auc", "histogram", "top_mask"])
def test_the_comparison_sees_a_small_difference(array):
    study = sweep(matrix())
    summaries = study["scores"].summaries
    values = getattr(summaries["max:clip1"], array)
    summaries["max:clip1"] = replace(summaries["max:clip1"], **{array: values + (1e-9 if values.dtype == float else 1)})
    other = replace(study, datasets=(replace(study["scores"], read=summaries.copy),))
    assert differences(study, other) == [f"scores: {array} of max:clip1"]
