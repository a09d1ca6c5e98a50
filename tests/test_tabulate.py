import csv
import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from gpuens.errors import InputError
from gpuens.tabulate import Style, render

FRAME = pd.DataFrame(
    {"auc": [1 / 3, np.nan], "subsets": [7, 1200]}, index=pd.Index(["max:clip1", "irt"], name="procedure")
)


def test_text_is_aligned_and_rounded():
    assert render(FRAME, "text", digits=2).splitlines() == [
        "procedure   auc  subsets",
        "---------  ----  -------",
        "max:clip1  0.33        7",
        "irt                 1200",
    ]


def test_text_aligns_wide_characters_and_keeps_a_row_on_one_line():
    frame = pd.DataFrame({"name": ["温度", "a\nb\x1b"], "x": [-1e-9, 1.0]})
    assert render(frame, digits=1).splitlines()[2:] == ["温度  0.0", "a b   1.0"]


def test_csv_and_json_keep_full_precision_and_mark_missing_values():
    assert render(FRAME, "csv") == f"procedure,auc,subsets\nmax:clip1,{1 / 3!r},7\nirt,,1200"
    assert json.loads(render(FRAME, "json")) == [
        {"procedure": "max:clip1", "auc": 1 / 3, "subsets": 7},
        {"procedure": "irt", "auc": None, "subsets": 1200},
    ]


def test_json_stays_valid_with_infinity_and_numpy_scalars():
    frame = pd.DataFrame({"x": np.array([-np.inf, np.int64(3), np.True_, pd.NA], dtype=object)})
    assert [row["x"] for row in json.loads(render(frame, "json"))] == ["-inf", 3, True, None]


def test_only_named_index_levels_become_columns():
    frame = pd.DataFrame({"x": [1]}, index=pd.MultiIndex.from_tuples([("a", "b", "c")], names=["one", None, "three"]))
    assert render(frame, "csv") == "one,three,x\na,c,1"
    assert render(pd.DataFrame({"x": [1]}), "csv") == "x\n1"


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-A1", "@SUM(A1)", " =1", "\tx", "\rx"])
def test_csv_neutralises_formulas_but_not_negative_numbers(text):
    written = render(pd.DataFrame({text: [text], "x": [-0.5]}), "csv")
    assert list(csv.reader(io.StringIO(written, newline=""))) == [[f"'{text}", "x"], [f"'{text}", "-0.5"]]


def test_latex_escapes_text():
    frame = pd.DataFrame({"a_b": [r"[\input{x}] 5% & $"], "x": [0.5]})
    lines = render(frame, "latex", digits=1).splitlines()
    assert lines[0] == r"\begin{tabular}{lr}"
    assert lines[2].startswith(r"a\_b ")
    assert lines[4] == r"{[}\textbackslash{}input\{x\}] 5\% \& \$ & 0.5 \\"


def test_latex_has_the_best_in_bold_and_intervals_in_their_cell():
    frame = pd.DataFrame({"x": [0.501, 0.499, -1], "low": [0, np.nan, -2], "high": [1, np.nan, 0], "y": [3.0, 1, 2]})
    styles = {"x": Style("X", best="max"), "y": Style(digits=0, best="min")}
    assert render(frame.assign(y_std=[1, 2, np.nan]), "latex", 1, styles).splitlines()[2:7] == [
        r"X & y \\",
        r"\midrule",
        r"\textbf{0.5} {\scriptsize [0.0, 1.0]} & 3 {\scriptsize $\pm$ 1} \\",
        r"\textbf{0.5} & \textbf{1} {\scriptsize $\pm$ 2} \\",
        r"$-$1.0 {\scriptsize [$-$2.0, 0.0]} & 2 \\",
    ]


def test_a_table_without_rows_keeps_its_header():
    assert render(FRAME.iloc[:0], "csv") == "procedure,auc,subsets"
    assert render(FRAME.iloc[:0]).splitlines()[0] == "procedure  auc  subsets"


def test_an_unknown_format_is_refused():
    with pytest.raises(InputError, match="text, csv, json, latex"):
        render(FRAME, "xml")


def test_importing_does_not_import_pandas():
    code = "import sys, gpuens.tabulate; print('pandas' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
