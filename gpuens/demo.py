"""A first run, from a table to a report, on data that comes with scikit-learn."""

from contextlib import suppress
from itertools import count
from pathlib import Path
from shlex import quote

from gpuens.analysis.answers import Analysis
from gpuens.analysis.findings import as_text, findings
from gpuens.analysis.report import report
from gpuens.data.scores import save_scores
from gpuens.detectors.scoring import score
from gpuens.engine.engine import Engine
from gpuens.errors import InputError
from gpuens.files import PathLike, check_output
from gpuens.notices import log
from gpuens.study.sweeping import sweep
from gpuens.tabulate import render

DETECTORS = "quick"
_FILES = ("breast-cancer.npz", "breast-cancer.h5", "report.html")
_COLUMNS = {"auc": "mean AUC", "dauc_mean": "over average member", "dauc_best": "over best member"}


def run(
    folder: PathLike | None = None,
    *,
    backend: str = "auto",
    jobs: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> str:
    """Save the demo's scores, study and report in `folder`, by default a new one, and return its result as text."""
    if backend == "cuda":
        Engine(backend)  # fails now rather than after the scoring
    if folder is not None and Path(folder).is_file():
        raise InputError(f"{folder} is a file. Give a folder for the demo's results.")
    home = Path(folder or "gpuens-demo") if folder or overwrite else _unused("gpuens-demo")
    is_new = not home.exists()
    home.mkdir(parents=True, exist_ok=True)
    scores, study_file, page = (check_output(home / name, overwrite) for name in _FILES)
    try:
        from sklearn.datasets import load_breast_cancer

        log.info("1/3 Scoring the Wisconsin breast-cancer data. The anomalies are the malignant tumours.")
        x, benign = load_breast_cancer(return_X_y=True)
        matrix = score(x, 1 - benign, detectors=DETECTORS, seed=seed, jobs=jobs, name=scores.stem)
        save_scores(matrix, scores, overwrite)
    finally:
        if is_new:
            with suppress(OSError):  # it is not empty, unless scoring failed
                home.rmdir()
    log.info(f"2/3 Sweeping every subset of the {len(matrix.names)} detectors. A first run also compiles the engine.")
    study = sweep(scores, study_file, backend=backend, jobs=jobs, seed=seed, overwrite=overwrite)
    log.info("3/3 Writing the report.")
    report(study, page, overwrite=overwrite)

    analysis = Analysis(study)
    table = analysis.table().nlargest(5, "auc")[list(_COLUMNS)].rename(columns=_COLUMNS).rename_axis("best procedures")
    return (
        f"\n{as_text(analysis, findings(analysis))}\n\n{render(table)}\n\n"
        f"Report: {page.resolve().as_uri()}\nAll procedures: gpuens table {quote(str(study_file))}"
    )


def _unused(name: str) -> Path:
    paths = (Path(name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(path for path in paths if not (path.exists() or path.is_symlink()))
