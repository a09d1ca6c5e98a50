"""The report's figures. Blue is better and orange worse, which colour-blind readers can tell apart."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.colors import LinearSegmentedColormap, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gpuens.analysis.answers import Analysis, Unsupported
from gpuens.analysis.findings import METRIC_NAMES, printable
from gpuens.notices import log
from gpuens.procedures.normalisers import BUILT_IN_NORMALISERS

MOST_DETECTORS = 64

_BLUE, _ORANGE, _GREY = "#0072b2", "#d55e00", "#6b7280"
_OTHERS = (("#e69f00", "s"), ("#009e73", "^"), ("#cc79a7", "D"))
_DIVERGING = LinearSegmentedColormap.from_list("gain", ["#8f3a00", "#f0a05a", "#f7f7f7", "#6db3de", "#004c7a"])
_FAMILIAR = ("mean:zscore", "max:minmax", "median:zscore")
_LONGEST_NAME = 36
_WIDTH = 8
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


def heat_map(analysis: Analysis, procedure: str) -> Figure:
    """Mean AUC by combiner and normaliser, with the other procedures beside them on the same scale."""
    means = analysis.table()[analysis.metric]
    parts = means.index.str.rpartition(":", expand=True)
    paired = np.array([bool(combiner) and not last.lstrip("-").isdigit() for combiner, _, last in parts])
    blocks = []
    if paired.any():
        grid = means[paired].set_axis(parts[paired].droplevel(1))
        normalisers = dict.fromkeys(
            [n for n in BUILT_IN_NORMALISERS if n in grid.index.unique(1)] + [*grid.index.unique(1)]
        )
        blocks.append(grid.unstack().reindex(index=grid.index.unique(0), columns=normalisers))
    others = means[~paired]
    blocks += [others.iloc[at : at + 5].to_frame("") for at in range(0, len(others), 5)]
    widths = [block.shape[1] for block in blocks]
    figure = Figure((min(_WIDTH, 2 + sum(widths)), 0.9 + 0.38 * max(map(len, blocks))))
    high = means.max()
    low = min(means.quantile(0.05, interpolation="lower"), high - 1e-3)  # one failure must not wash out the rest
    for axes, block in zip(figure.subplots(1, len(blocks), squeeze=False, width_ratios=widths)[0], blocks, strict=True):
        _cells(axes, block, cmap="cividis", vmin=low, vmax=high)
        axes.set_ylim(max(map(len, blocks)), 0)
        axes.xaxis.tick_top()
        for (row, column), value in np.ndenumerate(block):
            if not np.isnan(value):
                ink = "black" if value > low + 0.55 * (high - low) else "white"
                weight = "bold" if value == high else "normal"
                axes.text(column + 0.5, row + 0.5, f"{value:.3f}", ha="center", va="center", weight=weight, color=ink)
    figure.suptitle(f"Mean {METRIC_NAMES[analysis.metric]} by combiner and normaliser", x=0.01, ha="left", size=10)
    return figure


def critical_difference(analysis: Analysis, procedure: str) -> Figure:
    """Procedures on an axis of mean rank. A bar joins those that cannot be told apart."""
    ranks, groups = analysis.rank_test.mean_ranks, analysis.rank_test.groups()
    ends: list[float] = []  # of the last bar on each level
    left, right, half = np.floor(ranks.min() - 0.01), np.ceil(ranks.max() + 0.01), (len(ranks) + 1) // 2
    figure = Figure()
    axes = figure.subplots()
    for group in groups:
        span = ranks[group]
        level = next((at for at, end in enumerate(ends) if end < span.min() - (right - left) / 50), len(ends))
        ends[level : level + 1] = [span.max()]
        axes.plot(span, np.full(len(span), 0.8 + 0.55 * level), color=_BLUE, lw=3, solid_capstyle="round", zorder=3)
    top = 1.3 + 0.55 * len(ends)
    for place, (name, rank) in enumerate(ranks.items()):
        y, x, side = (top + place, left, -1) if place < half else (top + len(ranks) - 1 - place, right, 1)
        axes.plot([rank, rank, x], [0, y, y], color=_GREY, lw=0.6, clip_on=False)
        text, weight = f"{_name(name)} ({rank:.1f})", "bold" if name == procedure else "normal"
        align: dict[str, Any] = {"ha": "right" if side < 0 else "left", "va": "center", "weight": weight}
        axes.annotate(text, (x, y), (4 * side, 0), textcoords="offset points", annotation_clip=False, **align)
    axes.set(xlim=(left, right), ylim=(top + half - 0.3, 0), yticks=[], xlabel="Mean rank (lower is better)")
    axes.xaxis.set(ticks_position="top", label_position="top", major_locator=MaxNLocator(integer=True, steps=[1, 2, 5]))
    axes.spines[["left", "bottom"]].set_visible(False)
    axes.spines["top"].set_visible(True)
    figure.set_size_inches(_WIDTH, 0.7 + 0.18 * (top + half))
    return figure


def contributions(analysis: Analysis, procedure: str) -> Figure:
    """The paper's figure 2."""
    frame = _commonest(analysis.contributions(procedure))
    figure = Figure((_WIDTH - 1 + _margin(frame.index), 1 + 0.21 * len(frame)))
    axes = figure.subplots()
    _bars(axes, frame[["contribution", "low", "high"]], _counted_names(frame, analysis))
    metric = METRIC_NAMES[analysis.metric]
    axes.set(title=f"Contribution under {procedure}", xlabel=f"Mean {metric} with the detector − mean of all ensembles")
    return figure


def contributions_by_procedure(analysis: Analysis, procedure: str) -> Figure:
    """Figure 2 for every procedure at once."""
    if len(analysis.study.procedures) < 2:
        raise Unsupported("The study has only one procedure.")
    detectors = _commonest(analysis.contributions(procedure)).index
    grid = analysis.contributions_by_procedure().loc[detectors, analysis.ranking().index]
    figure = Figure((min(_WIDTH, 3 + 0.3 * grid.shape[1]) + _margin(detectors), 1.6 + 0.18 * len(grid)))
    _signed_cells(figure, grid, f"Contribution to {METRIC_NAMES[analysis.metric]}")
    figure.axes[0].tick_params(axis="x", labelsize=8)
    return figure


def interactions(analysis: Analysis, procedure: str) -> Figure:
    """The paper's figure 3."""
    pairs, names = analysis.interactions(procedure)["interaction"], _commonest(analysis.contributions(procedure)).index
    shown = pairs.index.isin(names, "detector") & pairs.index.isin(names, "other")
    grid = pairs[shown].unstack().reindex(index=names, columns=names)
    side = min(1.5 + 0.2 * len(names), 11) + _margin(names)
    figure = Figure((side + 1, side))
    _signed_cells(figure, grid.fillna(grid.T), f"Interaction ({METRIC_NAMES[analysis.metric]})")
    figure.axes[0].set_title(f"Pairs under {procedure}")
    return figure


def shapley(analysis: Analysis, procedure: str) -> Figure:
    """Shapley values; for several data sets also what they have over an equal share."""
    frame = _commonest(analysis.shapley(procedure))
    figure = Figure((_WIDTH - 1 + _margin(frame.index), 1 + 0.21 * len(frame)))
    panels = figure.subplots(1, min(2, len(analysis.datasets)), squeeze=False, sharey=True)[0]
    names, metric = _counted_names(frame, analysis), METRIC_NAMES[analysis.metric]
    _bars(panels[0], frame[["shapley", "low", "high"]], names)
    panels[0].set(title=f"Shapley value under {procedure}", xlabel=f"Share of the pool's {metric} over guessing")
    for axes in panels[1:]:
        _bars(axes, frame[["excess", "excess_low", "excess_high"]], names)
        axes.set(title="Excess", xlabel="Over an equal share of the same data set")
    return figure


def sizes(analysis: Analysis, procedure: str) -> Figure:
    """AUC against ensemble size, beside the leader and some familiar procedures."""
    frame, metric = analysis.sizes(procedure), analysis.metric
    figure = Figure((_WIDTH, 3.6))
    axes = figure.subplots()
    axes.plot(frame["best_optimistic"], "--.", color=_BLUE, lw=1, label=f"{procedure}, best subset\n(optimistic)")
    axes.plot(frame[metric], "-o", color=_BLUE, ms=4, lw=2, label=procedure, zorder=3)
    others = [n for n in dict.fromkeys([analysis.leader, *_FAMILIAR]) if n != procedure and n in analysis.scores]
    for name, (colour, marker) in zip(others, _OTHERS, strict=False):
        axes.plot(analysis.sizes(name)[metric], color=colour, marker=marker, ms=3.5, lw=1.2, label=name)
    axes.set(xlabel="Detectors in the ensemble", ylabel=f"Mean {METRIC_NAMES[metric]}")
    axes.xaxis.set_major_locator(MaxNLocator(12, integer=True, steps=[1, 2, 5], min_n_ticks=1))
    axes.grid()
    figure.legend(loc="outside right center")
    return figure


FIGURES = {
    draw.__name__.replace("_", "-"): draw
    for draw in (heat_map, critical_difference, contributions, contributions_by_procedure, interactions, shapley, sizes)
}


def _commonest(frame: pd.DataFrame) -> pd.DataFrame:
    """Keep the detectors that most data sets have, where differing pools bring more than a figure holds."""
    return frame[frame["datasets"].rank(method="first", ascending=False) <= MOST_DETECTORS]


def _name(text: str) -> str:
    half = _LONGEST_NAME // 2
    return printable(text if len(text) <= _LONGEST_NAME else f"{text[: half - 1]}…{text[-half:]}")


def _margin(names: pd.Index) -> float:
    """Return the inches that the longest name may need."""
    return max(1, 0.1 * max(len(_name(name)) for name in names))


def _counted_names(frame: pd.DataFrame, analysis: Analysis) -> list[str]:
    everywhere = (frame["datasets"] == len(analysis.datasets)).all()
    return [_name(name) + f" ({count})" * (not everywhere) for name, count in frame["datasets"].items()]


def _bars(axes: Axes, frame: pd.DataFrame, names: list[str]) -> None:
    values, low, high = frame.to_numpy().T
    rows = np.arange(len(frame))
    unsure = np.isnan(low) & ~np.isnan(low).all()
    colours = to_rgba_array(np.where(values >= 0, _BLUE, _ORANGE), np.where(unsure, 0.3, 0.85))
    axes.barh(rows, values, 0.72, color=colours)
    axes.hlines(rows, low, high, color="black", lw=1)
    axes.axvline(0, color="black", lw=0.8)
    axes.set_yticks(rows, names)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5]))
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x")


def _cells(axes: Axes, grid: pd.DataFrame, **scale: Any) -> QuadMesh:
    mesh = axes.pcolormesh(grid.to_numpy(float), edgecolors="white", lw=0.3, **scale)
    axes.set_xticks(np.arange(grid.shape[1]) + 0.5, map(_name, grid.columns))
    axes.set_yticks(np.arange(len(grid)) + 0.5, map(_name, grid.index))
    axes.set_ylim(len(grid), 0)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return mesh


def _signed_cells(figure: Figure, grid: pd.DataFrame, label: str) -> None:
    """Colour by sign. A few extreme cells share the darkest colours, so that they do not wash out the others."""
    magnitudes = grid.abs().stack().dropna()
    limit = max(1e-4, magnitudes.quantile(0.98))
    axes = figure.subplots()
    mesh = _cells(axes, grid, cmap=_DIVERGING.with_extremes(bad="#d1d5db"), vmin=-limit, vmax=limit)
    axes.tick_params(axis="x", rotation=90)
    figure.colorbar(mesh, label=label, extend="both", shrink=0.8, aspect=25, pad=0.02).outline.set_visible(False)
