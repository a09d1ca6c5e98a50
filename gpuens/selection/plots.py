"""The figures of `select`'s report."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from gpuens.analysis.drawing import BLUE, GREY, ORANGE, WIDTH
from gpuens.data.names import listing
from gpuens.selection.estimate import HeldOut
from gpuens.selection.metrics import Estimate, Evidence, Ranking
from gpuens.selection.wording import METRIC_NAMES, RIVALS

_POINTS = 400


def precision_recall(
    held_out: Mapping[str, HeldOut], figures: Mapping[str, Mapping[str, Estimate]], evidence: Evidence
) -> Figure:
    """Precision against recall on held-out rows. A dot marks each threshold."""
    figure = Figure((WIDTH, 4))
    axes, recall = figure.subplots(), np.linspace(0, 1, _POINTS)
    for (role, result), colour in zip(held_out.items(), (BLUE, ORANGE, GREY), strict=True):
        anomalies, normals = Ranking(result.scores, evidence.labels).found(evidence.weights)
        reached = anomalies.searchsorted((recall * anomalies[-1]).clip(1e-9, anomalies[-1]))
        axes.plot(recall, (anomalies / (anomalies + normals))[reached], color=colour, label=RIVALS[role])
        axes.plot(figures[role]["recall"].value, figures[role]["precision"].value, "o", color=colour, clip_on=False)
    axes.axhline(evidence.rate, color=GREY, linestyle=":", label="chance")
    axes.set(xlim=(0, 1), ylim=(0, 1.02), xlabel="recall", ylabel="precision")
    axes.set_title("Precision against recall. A dot marks each threshold.")
    figure.legend(loc="outside right upper")
    return figure


def cost_front(front: pd.DataFrame, metric: str) -> Figure:
    """The metric against seconds, or against the number of members where the seconds are not known."""
    figure, cost = Figure((WIDTH, 3.5)), "seconds" if "seconds" in front else "size"
    axes, values = figure.subplots(), front[f"optimistic_{metric}"]
    axes.step(front[cost], values, "o-", where="post", color=BLUE)
    for at in {0, len(front) - 1}:
        place, text = (front[cost][at], values[at]), listing(front["members"][at].split(", "), 3)
        axes.annotate(text, place, (-4 if at else 6, 6), textcoords="offset points", ha="right" if at else "left")
    axes.set(xlabel="seconds to fit and score" if cost == "seconds" else "members", ylabel=METRIC_NAMES[metric])
    axes.set_xscale("log" if front[cost].min() > 0 and front[cost].max() > 30 * front[cost].min() else "linear")
    axes.margins(y=0.15)
    return figure
