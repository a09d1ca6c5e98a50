import io
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
from click.testing import CliRunner

main = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "reproduce_stacking.py"))["main"]


def test_our_figures_stand_beside_the_papers(tmp_path):
    y = (np.arange(40) < 10).astype(int)
    np.savez(tmp_path / "vertebral.npz", x=np.random.default_rng(0).normal(size=(40, 2)) + 20 * y[:, None], y=y)
    result = CliRunner().invoke(main, [str(tmp_path), "--repeats", "1", "--format", "csv", "--jobs", "1"])
    rows = pd.read_csv(io.StringIO(result.stdout), index_col="learner")
    assert rows["table"].tolist() == ["VI"] * 5 + ["VII"]
    stack = rows.loc["Stack", ["accuracy", "accuracy_paper", "improvement", "improvement_paper"]]
    np.testing.assert_allclose(stack.astype(float), [100, 93.3333, 0, 0.8333])


def test_a_folder_without_the_papers_data_is_refused(tmp_path):
    result = CliRunner().invoke(main, [str(tmp_path)])
    assert result.exit_code == 2
    assert "glass, letter" in result.stderr
