import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

import gpuens
from gpuens.cli import main
from gpuens.engine.engine import Engine
from gpuens.errors import BackendError
from gpuens.procedures import registry
from tests.study.helpers import CHEAP, matrix, run, saved

PLUGIN = """
import gpuens
LEVEL = {}
gpuens.register_combiner("scaled", lambda scores, reference: LEVEL * scores.max(axis=1))
"""


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(tmp_path / "a.npz")
    return lambda *arguments: run("sweep", "-o", "study.h5", "--backend", "cpu", "-p", CHEAP, *arguments)


def test_work_is_announced_on_standard_error(sweep):
    result = sweep("a.npz")
    assert (result.exit_code, result.stdout) == (0, "")
    assert "Backend: cpu" in result.stderr
    assert "254 ensembles: 2 procedures on 1 data set. Estimated time" in result.stderr
    assert sweep("a.npz", "--quiet", "--overwrite").output == ""


def test_options_reach_the_study(sweep, tmp_path):
    options = ["--min-size", 2, "--max-size", 4, "--sample", 9, "--seed", 7, "--metric", "ap", "--keep-auc"]
    assert sweep("a.npz", "-p", "min:clip2", *options).exit_code == 0
    settings = gpuens.load_study("study.h5").settings
    assert settings.procedures == ("mean:zscore", "max:clip1", "min:clip2")
    assert (settings.min_size, settings.max_size, settings.sample) == (2, 4, 9)
    assert (settings.seed, settings.metric, settings.keep_auc) == (7, "ap", True)

    (tmp_path / "masks.txt").write_text("7\n0b11\n\n0x10\n")
    for masks in ("3,7,16", "@masks.txt"):
        assert sweep("a.npz", "--masks", masks, "--overwrite").exit_code == 0
        assert list(gpuens.load_study("study.h5")["a"].masks()) == [3, 7, 16]


def test_a_table_of_scores_with_an_unusable_detector(sweep, tmp_path):
    scores = matrix(5)
    rows = np.c_[scores.scores, np.full(40, 2.0), scores.labels]
    np.savetxt(tmp_path / "b.csv", rows, delimiter=",", header="p,q,r,s,t,flat,verdict", comments="")
    result = sweep("b.csv", "--label", "verdict", "--invert", "p")
    assert "left out flat (all its test scores are equal)" in result.stderr
    assert "the test rows serve as the reference" in result.stderr
    plain = gpuens.sweep(scores, procedures=CHEAP)["scores"].singles
    np.testing.assert_allclose(gpuens.load_study("study.h5")["b"].singles, [1 - plain[0], *plain[1:]])


def test_a_dry_run_writes_nothing(sweep, tmp_path):
    saved(tmp_path / "wide.npz", width=30)
    result = sweep("wide.npz", "--dry-run")
    assert [line.split(":")[0] for line in result.stdout.splitlines()] == ["Work", "Time", "Host memory", "Study file"]
    assert "2,147,483,646 ensembles" in result.stdout
    assert sorted(file.name for file in tmp_path.iterdir()) == ["a.npz", "wide.npz"]


def test_a_plugin_is_run_and_its_changes_are_noticed(sweep, tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_combiners", dict(registry._combiners))
    arguments = ["a.npz", "--plugin", "mine.py", "-p", "scaled,max:zscore"]
    (tmp_path / "mine.py").write_text(PLUGIN.format(2))
    assert sweep(*arguments).exit_code == sweep(*arguments).exit_code == 0
    table = gpuens.load_study("study.h5").table()
    assert table.loc["scaled"].equals(table.loc["max:zscore"])
    (tmp_path / "mine.py").write_text(PLUGIN.format(-2))
    assert "the code of scaled differs" in sweep(*arguments).stderr


def test_plugins_add_to_a_study_one_by_one(sweep, tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN.format(2))
    (tmp_path / "more.py").write_text(PLUGIN.format(3).replace("scaled", "other"))
    first, both = ["--plugin", "mine.py", "-p", "scaled"], ["--plugin", "more.py", "-p", "other"]
    both += first
    assert sweep("a.npz", *first).exit_code == 0
    assert "127 ensembles" in sweep("a.npz", *both).stderr

    (tmp_path / "more.py").write_text(PLUGIN.format(-3).replace("scaled", "other"))
    assert "the code of other differs" in sweep("a.npz", *both).stderr
    assert "381 are already done" in sweep("a.npz", *both, "--overwrite").stderr
    auc = gpuens.load_study("study.h5").table()["auc"]
    assert auc["other"] == pytest.approx(1 - auc["scaled"])

    (tmp_path / "more.py").write_text(PLUGIN.format(3))
    assert "more.py and mine.py both register scaled" in sweep("a.npz", *both).stderr


def test_what_a_plugin_registers_is_swept_by_default(sweep, tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN.format(2) + "gpuens.register_normaliser('raw', lambda x, known: x)")
    planned = run("sweep", "a.npz", "-o", "study.h5", "--backend", "cpu", "--plugin", "mine.py", "--dry-run")
    assert "58 procedures" in planned.stdout


@pytest.mark.parametrize("option", ["--reference=mine", "--masks=@mine", "--plugin=mine"])
def test_no_input_is_overwritten(sweep, option, tmp_path):
    (tmp_path / "mine").write_text("7")
    result = sweep("a.npz", option, "-o", tmp_path / "mine", "--overwrite")
    assert result.exit_code == 2 and "which this run uses" in result.stderr
    assert (tmp_path / "mine").read_text() == "7"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.npz"], "absent.npz does not exist"),
        (["one.npz"], "one.npz"),
        (["a.npz", "-p", "maximum"], "Unknown procedure"),
        (["a.npz", "--min-size", 8], "fewer than --min-size 8"),
        (["a.npz", "--masks", "3,x"], "'x' is not a mask"),
        (["a.npz", "--masks", "@absent.txt"], "absent.txt"),
        (["a.npz", "--shard", "3/2"], "I from 1 to N"),
        (["a.npz", "-o", "absent/study.h5"], "does not exist"),
        (["a.npz", "one.npz", "--reference", "a.npz"], "--reference goes with one"),
        (["a.npz", "--devices", "0"], "neither --scheduler nor --backend cpu"),
    ],
)
def test_bad_input_exits_with_2(sweep, arguments, message, tmp_path):
    np.savez(tmp_path / "one.npz", scores=matrix().scores, labels=np.zeros(40))
    result = sweep(*arguments)
    assert result.exit_code == 2 and message in result.stderr
    assert not (tmp_path / "study.h5").exists()


def test_one_bad_file_of_several_exits_with_3(sweep, tmp_path):
    (tmp_path / "bad.npz").write_text("not an archive")
    result = sweep(".")
    assert result.exit_code == 3 and "Skipped bad.npz" in result.stderr
    assert gpuens.load_study("study.h5")["a"].complete


@pytest.mark.parametrize(("error", "code"), [(BackendError("illegal address"), 4), (KeyboardInterrupt(), 130)])
def test_a_stop_keeps_the_finished_work(sweep, error, code, monkeypatch):
    monkeypatch.setattr("gpuens.study.units._QUICK_SECONDS", 0)  # a unit for each family
    summarise = Engine.summarise

    def failing(engine, problem, procedures, *rest):
        if procedures[0].name == "max:clip1":
            raise error
        return summarise(engine, problem, procedures, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(Engine, "summarise", failing)
        result = sweep("a.npz")
    assert result.exit_code == code and "The same command carries on" in result.stderr
    assert "127 are already done" in sweep("a.npz").stderr


def test_names_that_the_terminal_cannot_show_are_escaped(sweep, tmp_path):
    sweep(saved(tmp_path / "насос.npz"))
    result = CliRunner(charset="cp1252").invoke(main, ["table", "study.h5", "--show", "datasets"])
    assert result.exit_code == 0 and "\\u043d" in result.stdout


def test_a_sweep_imports_nothing_heavy(tmp_path):
    script = (
        "import sys; from gpuens.cli import main; main(sys.argv[1:], standalone_mode=False); "
        "print({'pandas', 'pyod', 'torch', 'sklearn', 'distributed'} & {*sys.modules})"
    )
    arguments = ["sweep", saved(tmp_path / "a.npz"), "-o", tmp_path / "study.h5", "-p", CHEAP]
    assert subprocess.check_output([sys.executable, "-c", script, *arguments], text=True) == "set()\n"
