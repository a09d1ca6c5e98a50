"""What all figures share: their style, encoding and labels, and the diagram of ranks."""

import io
import os
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from gpuens.analysis.contest import Contest
from gpuens.analysis.wording import printable
from gpuens.errors import InputError
from gpuens.files import PathLike, check_output
from gpuens.notices import log

BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#6b7280"
WIDTH = 8
FIGURE_FORMATS = ("pdf", "png", "svg")

_LONGEST_NAME = 36
_STYLE = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e5e7eb",
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "text.parse_math": False,  # a $ in a user's name is a $
    "svg.fonttype": "none",
    "svg.hashsalt": "gpuens",
    "pdf.fonttype": 42,
    "savefig.dpi": 200,
}


@contextmanager
def style() -> Iterator[None]:
    """Draw and encode figures inside this block, whatever the user's Matplotlib settings."""
    with matplotlib.style.context(["default", _STYLE]):
        yield


def check_figure(path: PathLike, overwrite: bool, inputs: Iterable[object] = ()) -> Path:
    """Refuse a path under which no figure can be saved."""
    if Path(path).suffix[1:].lower() not in FIGURE_FORMATS:
        raise InputError(f"The name of the figure {path} must end in .pdf, .png or .svg.")
    return check_output(path, overwrite, inputs)


def encode(figure: Figure, format: str) -> bytes:
    """Return a figure as ``svg``, ``pdf`` or ``png``. The same figure gives the same bytes."""
    undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(format)
    out = io.BytesIO()
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("ignore" if format == "svg" else "always", "Glyph .* missing")  # SVG: the viewer's font
        figure.savefig(out, format=format, metadata=undated)
    if any(str(warning.message).startswith("Glyph") for warning in caught):
        log.warning(f"The {format.upper()} figure's font lacks some characters of the names. SVG can show them.")
    return out.getvalue()


def short_names(names: Iterable[str]) -> list[str]:
    """Shorten long names in the middle. Names that would then look alike show where they differ instead."""
    texts, third = [printable(name) for name in names], _LONGEST_NAME // 3
    alike = defaultdict(list)
    for text in texts:
        alike[_ends(text)].append(text)
    shown: list[str] = []
    for text in texts:
        short, rivals = _ends(text), alike[_ends(text)]
        if len(rivals) > 1 and short != text:
            start = max(third, len(os.path.commonprefix(rivals)) - third)  # noqa: RUF071 (these are not paths)
            short = f"{text[:third]}…{text[start : start + 2 * third]}…"
        shown.append(f"{short} #{len(shown) + 1}" if short in shown else short)
    return shown


def _ends(text: str) -> str:
    half = _LONGEST_NAME // 2
    return text if len(text) <= _LONGEST_NAME else f"{text[: half - 1]}…{text[-half:]}"


def rank_diagram(contest: Contest, named: str | None, metric: str) -> Figure:
    """Draw the critical-difference diagram: rivals on an axis of mean rank, with bars joining those that are alike.

    A bar must stop at the first pair that differs, though a rival beyond it may still be like the first. So dots mark
    all that cannot be told apart from the `named` rival, or from the best.
    """
    ranks, (focus, alike) = contest.rank_test.mean_ranks, contest.alike(named)
    names = dict(zip(ranks.index, short_names(ranks.index), strict=True))
    left, right, half = np.floor(ranks.min() - 0.01), np.ceil(ranks.max() + 0.01), (len(ranks) + 1) // 2
    figure = Figure()
    axes = figure.subplots()
    bar: dict[str, Any] = {"color": BLUE, "lw": 3, "solid_capstyle": "round", "zorder": 3}
    dot: dict[str, Any] = {"color": ORANGE, "marker": "o", "ms": 5, "lw": 0, "clip_on": False}
    ends: list[float] = []  # of the last bar on each level
    for group in contest.rank_test.groups():
        span = ranks[group]
        level = next((at for at, end in enumerate(ends) if end < span.min() - (right - left) / 50), len(ends))
        ends[level : level + 1] = [span.max()]
        axes.plot(span, np.full(len(span), 0.8 + 0.55 * level), **bar)
    top = 1.3 + 0.55 * len(ends)
    for place, (name, rank) in enumerate(ranks.items()):
        y, x, side = (top + place, left, -1) if place < half else (top + len(ranks) - 1 - place, right, 1)
        axes.plot([rank, rank, x], [0, y, y], color=GREY, lw=0.6, clip_on=False)
        if name in alike:
            axes.plot(x, y, label=name, **dot)
        text, weight = f"{names[name]} ({rank:.1f})", "bold" if name == focus else "normal"
        align: dict[str, Any] = {"ha": "right" if side < 0 else "left", "va": "center", "weight": weight}
        axes.annotate(text, (x, y), (6 * side, 0), textcoords="offset points", annotation_clip=False, **align)
    axes.set(xlim=(left, right), ylim=(top + half - 0.3, 0), yticks=[])
    axes.set_xlabel(f"Mean rank by {metric} on {len(contest.by_source)} {contest.unit}s (lower is better)")
    axes.xaxis.set(ticks_position="top", label_position="top", major_locator=MaxNLocator(integer=True, steps=[1, 2, 5]))
    axes.spines[["left", "bottom"]].set_visible(False)
    axes.spines["top"].set_visible(True)
    legend = {}
    if ends:
        legend["No two differ (test of all pairs)"] = Line2D([], [], **bar)
    if alike:
        legend[f"Cannot be told apart from {names[focus]}"] = Line2D([], [], **dot)
    if legend:
        figure.legend(legend.values(), legend, loc="outside lower center", ncols=2)
    figure.set_size_inches(WIDTH, 1 + 0.18 * (top + half))
    return figure
