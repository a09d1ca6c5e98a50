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
        ("sizes", lambda a: a.sizes()),
        ("best --top 2", lambda a: a.best_subsets(top=2)),
    ],
)
def test_each_view_prints_the_python_answer(study, words, answer):
    result = analyse(study, *f"--show {words} --baseline pool --weighting subset --seed 3 --format csv".split())
    expected = answer(gpuens.analyse(study, baseline="pool", weighting="subset", seed=3)).reset_index()
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(result.stdout)), expected, check_dtype=False)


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
