import contextlib
import errno
import json
import os
import shutil
import stat

import h5py
import numpy as np
import pytest

import gpuens
from gpuens.errors import BackendError
from gpuens.study import container, hdf5, store
from gpuens.study.comparing import differences
from tests.study.helpers import matrix, sweep

pytestmark = pytest.mark.usefixtures("short_units")
MATRICES = [matrix(6, name="a"), matrix(5, name="b")]
ENSEMBLES = 2 * (63 + 31)
ALWAYS = 1e-9


@pytest.fixture
def output(tmp_path):
    (tmp_path / "run").mkdir()
    return tmp_path / "run/study.h5"


@pytest.fixture
def snapshots(output, monkeypatch):
    """Copies of the output's folder just before and after each rename: what a kill at any moment leaves."""
    copies, rename = [], os.replace

    def copy():
        folder = output.parent.with_name(f"copy{len(copies)}")
        shutil.copytree(output.parent, folder, ignore=shutil.ignore_patterns("*.writer"))  # this process lives on
        copies.append(folder / output.name)

    def replace(source, target):
        watched = output.parent in target.parents
        if watched:
            copy()
        rename(source, target)
        if watched:
            copy()

    monkeypatch.setattr(os, "replace", replace)
    return copies


def leftovers(output):
    return sorted(file.name for file in output.parent.iterdir() if file != output)


@pytest.mark.parametrize("error", [KeyboardInterrupt, BackendError("the card fell off the bus")])
@pytest.mark.parametrize("options", [{}, {"keep_auc": True}, {"overwrite": True}])
def test_a_stopped_sweep_keeps_every_finished_unit(error, options, output, calls, caplog):
    for count in (3, 6):
        calls.stop_after(count, error)
        with pytest.raises((KeyboardInterrupt, BackendError)):
            sweep(MATRICES, output, **options)
        partial = gpuens.load_study(output)
        assert partial.finished == calls.ensembles / ENSEMBLES
        assert partial.table()["partial"].all()
        assert not leftovers(output)
    assert [dataset.name for dataset in partial.counted] == ["a"]
    assert "No data set is complete" in caplog.text and "only the 1 of 2 data sets" in caplog.text
    study = sweep(MATRICES, output, **options)
    assert calls.ensembles == ENSEMBLES
    assert not differences(study, sweep(MATRICES, **options))


@pytest.mark.parametrize("options", [{"keep_auc": True}, {"masks": range(1, 16)}])
def test_a_kill_around_any_rename_loses_and_repeats_nothing(options, output, snapshots, calls):
    matrices = [matrix(5, name="a"), matrix(5 if "masks" in options else 4, name="b", seed=1)]
    expected = sweep(matrices, **options)
    total = calls.ensembles
    calls.stop_after(1)
    with pytest.raises(KeyboardInterrupt):
        sweep(matrices[0], output, **options)
    sweep(matrices, output, checkpoint=ALWAYS, **options)

    progress = []
    for copy in snapshots:
        progress.append(sum(d.evaluated for d in gpuens.load_study(copy).datasets) if copy.exists() else 0)
        calls.made.clear()
        assert not differences(sweep(matrices, copy, **options), expected)
        assert calls.ensembles == total - progress[-1]
        assert not leftovers(copy)
    assert progress == sorted(progress) and len(set(progress)) >= 5


def test_checkpoints_of_a_deleted_study_are_not_used(output, snapshots):
    sweep(MATRICES, output, checkpoint=ALWAYS)
    copy = snapshots[-2]
    copy.unlink()
    others = [matrix(6, name="a", seed=1)]
    assert not differences(sweep(others, copy), sweep(others))
    assert not leftovers(copy)


def test_checkpoints_leave_the_study_file_alone(output, snapshots):
    sweep(MATRICES, output, checkpoint=ALWAYS)
    assert len({copy.read_bytes() for copy in snapshots if copy.exists()}) == 2


@contextlib.contextmanager
def file_size_limit(size):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("keep", [False, True])
def test_a_full_disk_stops_cleanly(keep, output, calls, capfd):
    matrices = [matrix(5, name=name, seed=seed) for seed, name in enumerate("abcd")]
    sweep(matrices, output, keep_auc=keep)
    size, expected = output.stat().st_size, sweep(matrices, keep_auc=keep)
    for room in (100, size // 8, size // 2, size - 1000):
        output.unlink()
        with file_size_limit(room), pytest.raises(gpuens.GpuensError, match=r"Cannot write .*: File too large\."):
            sweep(matrices, output, keep_auc=keep)
        assert not differences(sweep(matrices, output, keep_auc=keep), expected)
        assert not leftovers(output)

    matrices.append(matrix(6, name="e"))
    with file_size_limit(size), pytest.raises(gpuens.GpuensError, match="File too large"):
        sweep(matrices, output, keep_auc=keep)
    calls.made.clear()
    assert sweep(matrices, output, keep_auc=keep).complete
    assert not calls.made  # a checkpoint still fitted
    assert not capfd.readouterr().err


def test_a_file_system_without_locks_or_folder_syncs(output, monkeypatch):
    fcntl, fsync = pytest.importorskip("fcntl"), os.fsync

    def files_only(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", files_only)
    sweep(MATRICES[0], output, checkpoint=ALWAYS)
    with output.open("rb") as other:
        fcntl.flock(other, fcntl.LOCK_EX)  # any attempt to lock the study now fails
        assert not differences(sweep(MATRICES, output, checkpoint=ALWAYS), sweep(MATRICES))
    assert not leftovers(output)


def spoil(file, how):
    data = file.read_bytes()
    file.unlink()
    if how == "truncated":
        file.write_bytes(data[: len(data) // 2])
    elif how == "altered":
        file.write_bytes(data[:-20] + bytes([data[-20] ^ 1]) + data[-19:])


@pytest.mark.parametrize("how", ["missing", "truncated", "altered"])
def test_every_damaged_checkpoint_is_redone(how, output, snapshots, calls):
    matrices = [matrix(5, name="a"), matrix(3, name="b")]
    expected = sweep(matrices, keep_auc=True)
    total = calls.ensembles
    sweep(matrices, output, keep_auc=True, checkpoint=ALWAYS)
    killed = snapshots[-2].parent  # all is done, but not yet folded in
    pieces = [file.relative_to(killed) for file in killed.glob("*.checkpoints-*/*")]
    assert len(pieces) == 9  # the index, a checkpoint per data set, and six units
    for number, piece in enumerate(pieces):
        copy = shutil.copytree(killed, killed.with_name(f"spoilt{number}"))
        spoil(copy / piece, how)
        calls.made.clear()
        assert not differences(sweep(matrices, copy / output.name, keep_auc=True), expected)
        assert calls.ensembles < total
        assert not leftovers(copy / output.name)


def test_a_study_with_a_missing_piece_is_partial(output, snapshots, caplog):
    sweep(MATRICES, output, keep_auc=True, checkpoint=ALWAYS)
    killed = snapshots[-2]
    assert gpuens.load_study(killed).complete
    next(killed.parent.glob("*/auc-*")).unlink()
    assert not gpuens.load_study(killed).complete
    assert "damaged or missing" in caplog.text
    with pytest.raises(gpuens.InputError, match="leave gaps"):
        gpuens.merge(killed, output, overwrite=True)


def test_damaged_values_in_the_study_file_are_redone(output, calls):
    expected = sweep(MATRICES, keep_auc=True)
    sweep(MATRICES, output, keep_auc=True)
    with h5py.File(output) as file:
        position = file["datasets/1/auc"].id.get_chunk_info(0).byte_offset
    whole = output.read_bytes()
    output.write_bytes(whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :])
    calls.made.clear()
    assert not differences(sweep(MATRICES, output, keep_auc=True), expected)
    assert calls.ensembles == 31


def test_many_data_sets_share_a_few_arrays(output):
    matrices = [matrix(21 + seed % 2, name=f"m{seed}", seed=seed) for seed in range(12)]
    options = {"procedures": "max:*,mean:*", "sample": 3}
    expected = sweep(matrices, **options)
    assert not differences(sweep(matrices, output, **options), expected)
    assert not differences(store.read(output, budget=hdf5.summary_bytes(expected["m0"]) * 5), expected)
    with h5py.File(output) as file:
        assert set(file) == {"header", "widths"} and set(file["widths"]) == {"21", "22"}
        assert file["widths/21/top_auc"].chunks[0] < len(file["widths/21/top_auc"]) == 60


def test_summaries_beyond_the_budget_stay_on_disk(output, monkeypatch):
    expected = sweep(MATRICES, keep_auc=True)
    monkeypatch.setattr(store, "SUMMARY_BUDGET", 0)
    study = sweep(MATRICES, output, keep_auc=True)
    assert not differences(study, expected)
    sweep(MATRICES[0], output, overwrite=True)
    with pytest.raises(gpuens.InputError, match="has changed since it was loaded"):
        study.table()


def test_the_layout_is_as_documented_and_names_stay_text(output):
    names = ["a/b", "..", "\x00", "é≥", "<b>", "constant"]
    scores = matrix(6)
    columns = np.c_[scores.scores[:, :5], np.ones(40)]
    given = gpuens.ScoreMatrix(columns, scores.labels, names=names, seconds=range(6), name="../x/y")
    study = sweep(given, output, keep_auc=True, seed=3)
    dataset = study["../x/y"]
    assert (dataset.names, dataset.left_out) == (given.names, {"constant": "all its test scores are equal"})
    assert (dataset.digest, list(dataset.seconds), dataset.has_reference) == (given.digest(), [0, 1, 2, 3, 4], False)
    assert study.runs[0]["devices"] == ["cpu: 1 core"]
    assert study.runs[0]["versions"]["gpuens"] == gpuens.__version__
    with h5py.File(output) as file:
        header = json.loads(file["header"][0])
        assert header["settings"]["seed"] == 3
        assert header["datasets"][0]["done"] == "all"
        assert file["widths/5/measures"].shape == (2, 2, 6, 10)
        assert np.array_equal(file["datasets/0/auc"][1], dataset.auc("max:clip1"))


def test_newer_and_foreign_files_are_refused(output):
    sweep(MATRICES, output)
    with h5py.File(output, "r+") as file:
        file.attrs["format_version"] = container.FORMAT_VERSION + 1
    with pytest.raises(gpuens.InputError, match="newer than this gpuens reads"):
        gpuens.load_study(output)
    with h5py.File(output, "w") as file:
        file["x"] = [1]
    with pytest.raises(gpuens.InputError, match="not a gpuens study"):
        gpuens.load_study(output)
    with pytest.raises(gpuens.InputError, match="does not exist"):
        gpuens.load_study(output.with_name("absent.h5"))


def test_damage_never_changes_a_result(output):
    expected = sweep(MATRICES, output)
    whole, refused = output.read_bytes(), 0
    for position in np.random.default_rng(0).integers(len(whole), size=60):
        output.write_bytes(whole[:position] + bytes([whole[position] ^ 0x10]) + whole[position + 1 :])
        try:
            assert not differences(gpuens.load_study(output), expected)
        except gpuens.InputError as error:
            assert str(output) in str(error)
            refused += 1
    assert refused > 30
    output.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(gpuens.InputError, match="is damaged"):
        gpuens.load_study(output)
