"""The report's figures. Blue is better and orange worse, which colour-blind readers can tell apart."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.colors import FuncNorm, LinearSegmentedColormap, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gpuens.analysis.answers import Analysis
from gpuens.analysis.contest import Unsupported
from gpuens.analysis.drawing import BLUE, ORANGE, WIDTH, rank_diagram, short_names
from gpuens.analysis.metrics import METRIC_NAMES
from gpuens.procedures.normalisers import BUILT_IN_NORMALISERS

MOST_DETECTORS = 64

_OTHERS = (("#e69f00", "s"), ("#009e73", "^"), ("#cc79a7", "D"))
_DIVERGING = LinearSegmentedColormap.from_list("gain", ["#8f3a00", "#f0a05a", "#f7f7f7", "#6db3de", "#004c7a"])
_FAMILIAR = ("mean:zscore", "max:minmax", "median:zscore")


def heat_map(analysis: Analysis, procedure: str | None) -> Figure:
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
    figure = Figure((min(WIDTH, 3 + sum(widths)), max(2, 0.9 + 0.38 * max(map(len, blocks)))))
    high, scale = means.max(), _colour_scale(means.to_numpy())
    for axes, block in zip(figure.subplots(1, len(blocks), squeeze=False, width_ratios=widths)[0], blocks, strict=True):
        mesh = _cells(axes, block, cmap="cividis", norm=scale)
        axes.set_ylim(max(map(len, blocks)), 0)
        axes.xaxis.tick_top()
        for (row, column), value in np.ndenumerate(block):
            if not np.isnan(value):
                ink = "black" if scale(value) > 0.55 else "white"
                weight = "bold" if value == high else "normal"
                axes.text(column + 0.5, row + 0.5, f"{value:.3f}", ha="center", va="center", weight=weight, color=ink)
    ticks = scale.inverse(np.linspace(0, 1, 6))
    figure.colorbar(mesh, ax=figure.axes, ticks=ticks, format="%.3f", pad=0.02).outline.set_visible(False)
    figure.suptitle(f"Mean {_metric(analysis)} by combiner and normaliser", x=0.01, ha="left", size=10)
    return figure


def _colour_scale(values: np.ndarray) -> FuncNorm:
    """Give every value its own colour: half by its size, half by its rank, so one failure cannot wash out the rest."""
    knots = np.unique(values.round(3))
    knots = np.concatenate([[min(knots[0], values.min()) - 1e-4], knots[1:-1], [max(knots[-1], values.max()) + 1e-4]])
    places = ((knots - knots[0]) / np.ptp(knots) + np.linspace(0, 1, len(knots))) / 2
    functions = partial(np.interp, xp=knots, fp=places), partial(np.interp, xp=places, fp=knots)
    return FuncNorm(functions, knots[0], knots[-1])


def critical_difference(analysis: Analysis, procedure: str | None) -> Figure:
    """Procedures on an axis of mean rank."""
    return rank_diagram(analysis.contest, procedure and analysis.procedure(procedure), METRIC_NAMES[analysis.metric])


def contributions(analysis: Analysis, procedure: str | None) -> Figure:
    """The paper's figure 2."""
    frame = _commonest(analysis.contributions(procedure))
    figure = Figure((WIDTH - 1 + _margin(frame.index), 1 + 0.21 * len(frame)))
    axes = figure.subplots()
    _bars(axes, frame[["contribution", "low", "high"]], _counted_names(frame, analysis))
    axes.set_title(f"Contribution under {analysis.procedure(procedure)}")
    axes.set_xlabel(f"Mean {_metric(analysis)} with the detector − mean of all ensembles")
    return figure


def contributions_by_procedure(analysis: Analysis, procedure: str | None) -> Figure:
    """Figure 2 for every procedure at once."""
    if len(analysis.study.procedures) < 2:
        raise Unsupported("The study has only one procedure.")
    detectors = _commonest(analysis.contributions(procedure)).index
    grid = analysis.contributions_by_procedure().loc[detectors, analysis.ranking().index]
    figure = Figure((min(WIDTH, 3 + 0.3 * grid.shape[1]) + _margin(detectors), 1.6 + 0.18 * len(grid)))
    _signed_cells(figure, grid, f"Contribution to {_metric(analysis)}")
    figure.axes[0].tick_params(axis="x", labelsize=8)
    return figure


def interactions(analysis: Analysis, procedure: str | None) -> Figure:
    """The paper's figure 3."""
    pairs, names = analysis.interactions(procedure)["interaction"], _commonest(analysis.contributions(procedure)).index
    shown = pairs.index.isin(names, "detector") & pairs.index.isin(names, "other")
    grid = pairs[shown].unstack().reindex(index=names, columns=names)
    side = min(1.5 + 0.2 * len(names), 11) + _margin(names)
    figure = Figure((side + 1, side))
    _signed_cells(figure, grid.fillna(grid.T), f"Interaction in {_metric(analysis)}")
    figure.axes[0].set_title(f"Pairs under {analysis.procedure(procedure)}")
    return figure


def shapley(analysis: Analysis, procedure: str | None) -> Figure:
    """Shapley values; for several data sets also what they have over an equal share."""
    frame = _commonest(analysis.shapley(procedure))
    figure = Figure((WIDTH - 1 + _margin(frame.index), 1 + 0.21 * len(frame)))
    panels = figure.subplots(1, min(2, len(analysis.scores)), squeeze=False, sharey=True)[0]
    names = _counted_names(frame, analysis)
    _bars(panels[0], frame[["shapley", "low", "high"]], names)
    panels[0].set_title(f"Shapley value under {analysis.procedure(procedure)}")
    panels[0].set_xlabel(f"Share of the pool's {_metric(analysis)} over guessing")
    for axes in panels[1:]:
        _bars(axes, frame[["excess", "excess_low", "excess_high"]], names)
        axes.set(title="Excess", xlabel="Over an equal share of the same data set")
    return figure


def sizes(analysis: Analysis, procedure: str | None) -> Figure:
    """AUC against ensemble size, beside the leader and some familiar procedures."""
    procedure = analysis.procedure(procedure)
    frame, metric = analysis.sizes(procedure), analysis.metric
    figure = Figure((WIDTH, 3.6))
    axes = figure.subplots()
    axes.plot(frame["best_optimistic"], "--.", color=BLUE, lw=1, label=f"{procedure}, best subset\n(optimistic)")
    axes.plot(frame[metric], "-o", color=BLUE, ms=4, lw=2, label=procedure, zorder=3)
    others = [n for n in dict.fromkeys([analysis.leader, *_FAMILIAR]) if n != procedure and n in analysis.scores]
    for name, (colour, marker) in zip(others, _OTHERS, strict=False):
        axes.plot(analysis.sizes(name)[metric], color=colour, marker=marker, ms=3.5, lw=1.2, label=name)
    axes.set(xlabel="Detectors in the ensemble", ylabel=f"Mean {_metric(analysis)}")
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


def _metric(analysis: Analysis) -> str:
    return f"AP (anomaly rate {analysis.anomaly_rate:.1%})" if analysis.metric == "ap" else "AUC"


def _margin(names: pd.Index) -> float:
    """Return the inches that the longest name may need."""
    return max(1, 0.1 * max(map(len, short_names(names))))


def _counted_names(frame: pd.DataFrame, analysis: Analysis) -> list[str]:
    names = short_names(frame.index)
    if (frame["datasets"] == len(analysis.scores)).all():
        return names
    return [f"{name} ({count})" for name, count in zip(names, frame["datasets"], strict=True)]


def _bars(axes: Axes, frame: pd.DataFrame, names: list[str]) -> None:
    values, low, high = frame.to_numpy().T
    rows = np.arange(len(frame))
    unsure = np.isnan(low) & ~np.isnan(low).all()
    colours = to_rgba_array(np.where(values >= 0, BLUE, ORANGE), np.where(unsure, 0.3, 0.85))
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
    axes.set_xticks(np.arange(grid.shape[1]) + 0.5, short_names(grid.columns))
    axes.set_yticks(np.arange(len(grid)) + 0.5, short_names(grid.index))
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
