"""`gpuens.report`: one HTML page that needs nothing else, and its figures as files."""

from base64 import b64encode
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gpuens.analysis.answers import analyse
from gpuens.analysis.contest import Unsupported
from gpuens.analysis.drawing import FIGURE_FORMATS, encode, style
from gpuens.analysis.figures import FIGURES
from gpuens.analysis.page import Picture, page
from gpuens.errors import InputError
from gpuens.files import PathLike, atomic_output, check_output
from gpuens.notices import log, option
from gpuens.study.study import Study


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
        The procedure to test against the others, and under which figures are drawn; by default the one with the
        highest mean AUC.
    figures : path, optional
        A folder in which to save each figure too.
    formats : {"pdf", "png", "svg"}, or several
    overwrite : bool
    **options
        Those of `gpuens.analyse`: `baseline`, `weighting`, `datasets`, `sources` and `seed`.
    """
    inputs = [study.path if isinstance(study, Study) else study, options.get("sources")]
    if Path(output).suffix[1:].lower() in FIGURE_FORMATS:
        advice = f"name it {Path(output).stem}.html. For pictures, see {option('figures')}"
        raise InputError(f"The report is an HTML page, so {advice}.")
    output = check_output(output, overwrite, inputs, holds=".html")
    formats = [formats] if isinstance(formats, str) else list(formats)
    if unknown := set(formats).difference(FIGURE_FORMATS):
        raise InputError(f"There is no figure format {unknown.pop()!r}. Choose from {', '.join(FIGURE_FORMATS)}.")
    analysis = analyse(study, **options)
    procedure = procedure and analysis.procedure(procedure)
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
            pictures[name] = Picture(b64encode(encode(figure, "svg")).decode(), figure.get_figwidth())
            if figures is not None:
                outputs |= {Path(figures, f"{name}.{format}"): encode(figure, format) for format in formats}
    outputs[output] = page(analysis, procedure, pictures, missing).encode(errors="replace")

    if figures is not None:
        Path(figures).mkdir(parents=True, exist_ok=True)
        for name, why in missing.items():
            log.warning(f"No figure {name}: {why}")
    for path in outputs:
        check_output(path, overwrite, inputs)
    for path, content in outputs.items():
        with atomic_output(path, overwrite) as temporary:
            temporary.write_bytes(content)
    return output
