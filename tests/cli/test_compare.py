import io
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

import gpuens
from gpuens.cli import main
from tests.analysis.studies import matrices

ENSEMBLES = ["a+b+e@mean:zscore", "c"]


@pytest.fixture(autouse=True)
def scores(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("s").mkdir()
    for m in matrices():
        matrix = gpuens.ScoreMatrix(m.scores, m.labels, m.reference, m.names, left_out={"sod": "it timed out"})
        gpuens.save_scores(matrix, f"s/{m.name}.npz")


def compare(line):
    return CliRunner().invoke(main, ["compare", *line.split()])


@pytest.mark.parametrize(
    ("view", "method"), [("table", "table"), ("datasets", "by_dataset"), ("values", "values"), ("pairwise", "pairwise")]
)
def test_each_view_prints_the_python_answer(view, method):
    Path("sources.csv").write_text("dataset,source\nset0,x\nset1,x\n")
    result = compare(f"s -e {' -e '.join(ENSEMBLES)} --show {view} --metric ap --sources sources.csv --format csv")
    expected = getattr(gpuens.compare("s", ENSEMBLES, metric="ap", sources="sources.csv"), method)().reset_index()
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(result.stdout)), expected, check_names=False)


def test_a_plugins_procedure_is_compared_and_drawn():
    Path("mine.py").write_text("import gpuens\ngpuens.register_combiner('first', lambda scores, _: scores[:, 0])")
    result = compare("s -e a -e a+b@first --plugin mine.py --figure ranks.svg")
    assert "35.1% of the test rows are anomalies" in result.stdout
    assert result.stdout.splitlines()[-1].split()[:8] == ["a+b@first", "+0.000", "(+0.000", "to", "+0.000)", *"060"]
    assert "a+b@first (1.5)" in Path("ranks.svg").read_text("utf-8")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("s -e a+b --figure new.pdf", "needs a procedure"),
        ("s -e a -e a+z@irt --figure mine.pdf --overwrite", "'z', which no score matrix has"),
        ("s -e sod", "sod: it timed out"),
        ("s -e paper", "No score matrix has usable scores for paper"),
        ("s -e a -e b --figure mine.pdf", "already exists"),
        ("s -e a -e b --figure mine.pdf --sources mine.pdf --overwrite", "would replace mine.pdf"),
        ("s -e a -e b --figure new.csv", "must end in .pdf"),
        ("s -e a --figure new.pdf", "two ensembles"),
        ("s -e a -e b --show added-value --figure new.pdf", "needs an ensemble"),
        ("s -e a --sources nowhere.csv", "does not exist"),
        ("nowhere -e a", "does not exist"),
    ],
)
def test_a_refusal_leaves_every_file_as_it_was(line, cause):
    Path("mine.pdf").write_text("mine")
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    result = compare(line)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before
