from pathlib import Path

import pytest
from click.testing import CliRunner

from gpuens.cli import main
from tests.analysis.studies import matrices, sweep


@pytest.fixture(autouse=True)
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sweep(matrices()[0], "s.h5", sample=5)


def report(line):
    return CliRunner().invoke(main, ["report", *line.split()])


def test_figures_are_saved_and_a_rerun_gives_the_same_bytes():
    line = "s.h5 -o r.html -p min:zscore --figures out/f --figure-format pdf --figure-format png"
    result = report(line)
    assert result.stdout == "r.html\n"
    assert "No figure shapley" in result.stderr
    before = {path.name: path.read_bytes() for path in [Path("r.html"), *Path("out/f").iterdir()]}
    assert b"Under min:zscore" in before["r.html"]
    assert (before["heat-map.pdf"][:4], before["heat-map.png"][:4]) == (b"%PDF", b"\x89PNG")
    assert report(line + " --overwrite").exit_code == 0
    assert before == {path.name: path.read_bytes() for path in [Path("r.html"), *Path("out/f").iterdir()]}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("s.h5 -o heat-map.pdf", "name it heat-map.html"),
        ("s.h5 -o r.html --figures .", "heat-map.pdf already exists"),
        ("s.h5 -o r.html --figures heat-map.pdf", "is a file"),
        ("s.h5 -o s.h5 --overwrite", "would replace s.h5"),
        ("s.h5 -o list --sources list --overwrite", "would replace list"),
        ("s.h5 -o r.csv", "Name it r.html"),
        ("s.h5 -o r.html --figure-format png", "needs --figures"),
        ("heat-map.pdf -o r.html", "not a gpuens study"),
    ],
)
def test_a_refusal_leaves_every_file_as_it_was(line, cause):
    Path("heat-map.pdf").write_text("mine")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = report(line)
    assert result.exit_code == 2
    assert cause in result.stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
