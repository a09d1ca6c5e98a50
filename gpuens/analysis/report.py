"""`gpuens.report`: one HTML page that needs nothing else, and its figures as files."""

from base64 import b64encode
from collections.abc import Iterable
from importlib.resources import files
from itertools import product
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from gpuens.analysis import details
from gpuens.analysis.answers import Analysis, Unsupported, analyse
from gpuens.analysis.figures import FIGURES, MOST_DETECTORS, encode, style
from gpuens.analysis.findings import METRIC_NAMES, findings, scope
from gpuens.engine.summary import BASELINES
from gpuens.errors import InputError
from gpuens.files import PathLike, atomic_output, check_output
from gpuens.notices import log
from gpuens.study.study import WEIGHTINGS, Study
from gpuens.version import __version__

FIGURE_FORMATS = ("pdf", "png", "svg")


def report(
    study: Study | PathLike,
    output: PathLike,
    *,
    procedure: str | None = None,
    figures: PathLike | None = None,
    formats: str | Iterable[str] = "pdf",
    overwrite: bool = False,
    **options: Any,
) -> Path:
    """Write a study's findings, tables and figures as one HTML page that works offline, and return its path.

    Parameters
    ----------
    study : Study or path
    output : path
    procedure : str, optional
        The procedure under which detectors and sizes are shown; by default the one with the highest mean AUC.
    figures : path, optional
        A folder in which to save each figure too.
    formats : {"pdf", "png", "svg"}, or several
    overwrite : bool
    **options
        Those of `gpuens.analyse`: `baseline`, `weighting`, `datasets` and `seed`.
    """
    output = check_output(output, overwrite)
    if output.suffix.lower().removeprefix(".") in ("pdf", "png", "svg"):
        raise InputError(f"The report is an HTML page, so name it {output.stem}.html. For pictures, see --figures.")
    formats = [formats] if isinstance(formats, str) else list(formats)
    if unknown := set(formats).difference(FIGURE_FORMATS):
        raise InputError(f"There is no figure format {unknown.pop()!r}. Choose from {', '.join(FIGURE_FORMATS)}.")
    analysis = analyse(study, **options)
    procedure = analysis.procedure(procedure)
    if analysis.study.path and output.exists() and output.samefile(analysis.study.path):
        raise InputError(f"{output} is the study itself. Choose another output.")
    if figures is not None and Path(figures).is_file():
        raise InputError(f"{figures} is a file. Give a folder for the figures.")

    pictures, missing, outputs = {}, {}, dict[Path, bytes]()
    with style():
        for name, draw in FIGURES.items():
            try:
                figure = draw(analysis, procedure)
            except Unsupported as reason:
                missing[name] = str(reason)
                continue
            pictures[name] = {"svg": b64encode(encode(figure, "svg")).decode(), "inches": figure.get_figwidth()}
            if figures is not None:
                outputs |= {Path(figures, f"{name}.{format}"): encode(figure, format) for format in formats}
    outputs[output] = _page(analysis, procedure, pictures, missing).encode(errors="replace")

    if figures is not None:
        Path(figures).mkdir(parents=True, exist_ok=True)
        for name, why in missing.items():
            log.warning(f"No figure {name}: {why}")
    for path in outputs:
        check_output(path, overwrite)
    for path, content in outputs.items():
        with atomic_output(path, overwrite) as temporary:
            temporary.write_bytes(content)
    return output


def _page(analysis: Analysis, procedure: str, pictures: dict[str, dict], missing: dict[str, str]) -> str:
    study, folder = analysis.study, files(__package__)
    weightings = WEIGHTINGS if len(analysis.datasets) > 1 else [analysis.weighting]
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.tests["missing"] = pd.isna
    return environment.from_string(folder.joinpath("report.html").read_text("utf-8")).render(
        css=folder.joinpath("report.css").read_text("utf-8"),
        js=folder.joinpath("report.js").read_text("utf-8"),
        version=__version__,
        title=study.path.stem if study.path else analysis.datasets[0].name if len(study.datasets) == 1 else "Study",
        analysis=analysis,
        study=study,
        metric=METRIC_NAMES[analysis.metric],
        procedure=procedure,
        scope=scope(analysis),
        findings=findings(analysis, procedure),
        tables={
            choice: Analysis(study, *choice, analysis.seed)
            .table()
            .sort_values(study.metric, ascending=False, kind="stable")
            for choice in product(BASELINES, weightings)
        },
        pictures=pictures,
        missing=missing,
        crowded=len({name for dataset in analysis.datasets for name in dataset.names}) > MOST_DETECTORS,
        most_detectors=MOST_DETECTORS,
        datasets=details.datasets(analysis, procedure),
        left_out=details.left_out(study),
        provenance=details.provenance(analysis),
    )
