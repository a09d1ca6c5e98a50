"""A short HTML page of sentences, tables and figures, for the results of one run on one table."""

from base64 import b64encode
from collections.abc import Callable, Sequence
from importlib.resources import files
from typing import NamedTuple

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from gpuens.analysis.drawing import encode, style
from gpuens.files import PathLike, atomic_output, check_output
from gpuens.version import __version__


class Section(NamedTuple):
    """A heading, and under it whichever of the other parts there are. `figure` is called to draw it."""

    heading: str
    paragraphs: Sequence[str] = ()
    table: pd.DataFrame | None = None
    figure: Callable[[], Figure] | None = None


def write_brief(path: PathLike, title: str, sections: Sequence[Section], overwrite: bool = False) -> None:
    """Write one self-contained page. All text is escaped, and a table's index is shown if it has a name."""
    check_output(path, overwrite, holds=".html")
    with style():
        pictures = [b64encode(encode(part.figure(), "svg")).decode() if part.figure else "" for part in sections]
    tables = ["" if part.table is None else _table(part.table) for part in sections]
    template = jinja2.Template(files(__package__).joinpath("brief.html").read_text("utf-8"), autoescape=True)
    page = template.render(title=title, parts=zip(sections, tables, pictures, strict=True), version=__version__)
    with atomic_output(path, overwrite) as temporary:
        temporary.write_text(page, "utf-8", errors="replace")


def _table(table: pd.DataFrame) -> str:
    shown = (table.reset_index() if table.index.name else table).astype(object)
    with pd.option_context("display.max_colwidth", None):
        cells = shown.map(lambda cell: "" if pd.isna(cell) else f"{cell:.4g}" if isinstance(cell, float) else cell)
        return cells.to_html(index=False, border=0, justify="left", escape=True)
