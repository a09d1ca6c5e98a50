"""Each guide works when a reader follows it from top to bottom in an empty folder."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from tests.outside import typeset

ROOT = Path(__file__).parents[1]


def follow(guide, folder):
    """Run a guide's Python and shell blocks, and return its blocks by language, with what the shell ``printed``.

    A Python block whose first line is a comment with a file's name is saved under that name instead.
    """
    found = {"printed": ""}
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    command = f'gpuens() {{ {shlex.quote(sys.executable)} -m gpuens "$@"; }}\n'
    text = (ROOT / "docs" / guide).read_text("utf-8")
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        found[language] = found.get(language, "") + code
        if file := re.match(r"# (\w+\.py)\n", code):
            (folder / file[1]).write_text(code, "utf-8")
        elif language in ("python", "sh"):
            words = [sys.executable, "-c", code] if language == "python" else ["bash", "-ec", command + code]
            environment = os.environ | {"PYTHONPATH": path}
            run = subprocess.run(words, cwd=folder, env=environment, capture_output=True, encoding="utf-8")
            assert run.returncode == 0, code + run.stderr
            found["printed"] += run.stdout
    return found


def without_numbers(text):
    return " ".join(re.sub(r"[+-]?\d[\d.]*", "#", text).split())


def test_a_new_detector_gets_a_table_and_a_figure(tmp_path):
    found = follow("new-detector.md", tmp_path)
    assert without_numbers(found["text"]) in without_numbers(found["printed"])
    assert (tmp_path / "ranks.pdf").read_bytes().startswith(b"%PDF")
    assert re.search(r"centre.*\n.*gmm", (tmp_path / "results.tex").read_text("utf-8"))
    text = typeset([found["latex"]], tmp_path)
    assert "Means over five sources" in text and "Mean rank by AUC on 5 sources" in text


def test_a_typing_error_is_found_without_labels(tmp_path):
    found = follow("detecting.md", tmp_path)
    assert found["text"] in found["printed"]
    assert re.search(r" 52 .* 1  mean area 43760 \(usual 224.5 to 711.8\)", found["printed"])
    assert int(re.findall(r"Flagged (\d+) of 117", found["printed"])[0]) > 30


def test_labels_give_a_model_and_its_estimate(tmp_path):
    found = follow("selecting.md", tmp_path)
    assert without_numbers(found["text"]) in without_numbers(found["printed"])
    assert len((tmp_path / "scores.csv").read_text("utf-8").splitlines()) == 1 + 114


def test_two_tables_give_a_study_and_a_report(tmp_path):
    found = follow("studying.md", tmp_path)
    assert "The averages cover 12,000 ensembles" in found["printed"]
    assert "No two can be told apart" in found["text"] and "No two can be told apart" in found["printed"]
    assert "knn:5" in (tmp_path / "report.html").read_text("utf-8")
