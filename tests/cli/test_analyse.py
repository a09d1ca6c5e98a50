import io
import json

import pandas as pd
import pytest
from click.testing import CliRunner

import gpuens
from gpuens.cli import main
from tests.analysis.studies import sweep


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return sweep(output=tmp_path_factory.mktemp("analyse") / "study.h5")


def analyse(study, *words):
    return CliRunner().invoke(main, ["analyse", str(study.path), *words])


@pytest.mark.parametrize(
    ("words", "answer"),
    [
        ("table", lambda a: a.table()),
        ("pairwise", lambda a: a.pairwise()),
        ("ranking -p min:zscore", lambda a: a.ranking("min:zscore")),
        ("contributions -p min:zscore", lambda a: a.contributions("min:zscore")),
        ("interactions", lambda a: a.interactions()),
        ("shapley --by-dataset", lambda a: a.shapley(by_dataset=True)),
        ("pairwise -p min:zscore", lambda a: a.pairwise("min:zscore")),
        ("repeats", lambda a: a.repeats()),
        ("left-out", lambda a: a.left_out().set_index("dataset")),
        ("added-value", lambda a: a.added_value().astype({"adds": object, "twin": float}).fillna(float("nan"))),
        ("sizes", lambda a: a.sizes()),
        ("best --top 2", lambda a: a.best_subsets(top=2)),
    ],
)
def test_each_view_prints_the_python_answer(study, words, answer):
    result = analyse(study, *f"--show {words} --baseline pool --weighting subset --seed 3 --format csv".split())
    expected = answer(gpuens.analyse(study, baseline="pool", weighting="subset", seed=3)).reset_index()
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(result.stdout)), expected, check_dtype=False)


def test_sources_count_once_in_every_command(study, tmp_path):
    (tmp_path / "sources.csv").write_text("dataset,source\nset0,a\nset1,a\nset2,a\n")
    words = [str(study.path), "--sources", str(tmp_path / "sources.csv"), "--format", "csv"]
    means = study.means()[:, :, 0]
    for command in (["analyse", "--show", "table"], ["table"]):
        printed = pd.read_csv(io.StringIO(CliRunner().invoke(main, command + words).stdout))
        assert printed["auc"].tolist() == pytest.approx((means[:3].mean(axis=0) + means[3:].sum(axis=0)) / 4)


def test_findings_come_by_default(study):
    assert "on set2." in " ".join(analyse(study, "--dataset", "set2").stdout.split())
    assert json.loads(analyse(study, "--format", "json").stdout)[0]["topic"] == "Procedure"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("-p irt", "no procedure 'irt'"),
        ("--show sizes --by-dataset", "--by-dataset goes with"),
        ("--show pairwise --dataset set0", "two data sets"),
    ],
)
def test_bad_requests_are_refused(study, words, cause):
    result = analyse(study, *words.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr
