import numpy as np
import pandas as pd
import pytest

import gpuens
from tests.analysis.studies import full, graded, repeated
from tests.outside import typeset


def bold(latex):
    return {line.split(" & ")[0]: line.count(r"\textbf") for line in latex.splitlines() if r"\textbf" in line}


def test_the_best_ensemble_is_bold_overall_and_on_each_data_set():
    comparison = gpuens.compare(graded(6), ["a", "sharp", "upside-down"])
    overall = gpuens.format_table(comparison.table(), "latex")
    assert bold(overall) == {"sharp": 4}  # three metrics and the rank
    assert r"Ensemble & AUC & AP & P@n & Anomaly rate & Gap & Rank" in overall
    assert "[{:.3f}, {:.3f}]".format(*comparison.table().loc["a", ["auc_low", "auc_high"]]) in overall
    rows = [line for line in gpuens.format_table(comparison.by_dataset(), "latex").splitlines() if line[0].isdigit()]
    assert [[r"\textbf" in cell for cell in row.split(" & ")] for row in rows] == [[False, False, True, False]] * 6


@pytest.mark.parametrize("layout", ["onecolumn", "twocolumn"])
def test_every_table_compiles_and_fits_the_page(layout, tmp_path):
    analysis, odd = gpuens.analyse(full()), r"[\input{x}] 5% & $ a_b #1 --x ^~"
    comparison = gpuens.compare(repeated([2] * 5), ["d0+d1+d2@mean:zscore", f"d1 as {odd}", "all@max:minmax"])
    views = "table ranking pairwise repeats contributions interactions shapley sizes best_subsets added_value left_out"
    frames = [getattr(analysis, view)() for view in views.split()]
    frames += [getattr(comparison, view)() for view in ("table", "by_dataset", "values", "pairwise", "added_value")]
    long = pd.DataFrame({"auc": np.linspace(0, 1, 164)}, pd.Index([f"row{n}" for n in range(164)], name="dataset"))
    frames += [gpuens.findings(analysis).to_frame(), full().table(), full().detectors(), long]
    text = typeset([gpuens.format_table(frame, "latex") for frame in frames], tmp_path, layout)
    assert all(part in text for part in (r"[\input{x}] 5% & $", "#1 --x", "row0", "row163"))
