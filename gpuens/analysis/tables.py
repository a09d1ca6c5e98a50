"""`gpuens.format_table`: results as text, CSV or JSON, or as LaTeX under headings fit for a paper."""

import pandas as pd

from gpuens.analysis.metrics import METRIC_NAMES
from gpuens.tabulate import Style, render

_SMALLEST_P = 0.001
_BASELINES = ("worst", "mean", "best")
_STYLES = {
    **{metric: Style(name, 3, "max") for metric, name in METRIC_NAMES.items()},
    **{f"{metric}_optimistic": Style(f"{name} (optimistic)", 3) for metric, name in METRIC_NAMES.items()},
    **{f"ge_{single}": Style(f"≥ {single}", 3, "max") for single in _BASELINES},
    **{f"dauc_{single}": Style(f"− {single}", 3, "max") for single in _BASELINES},
    **{f"derr_{single}": Style(f"Err. {single}", 2, "max") for single in _BASELINES},
    **{name: Style(name.capitalize(), 4, "max") for name in ("contribution", "interaction", "shapley", "excess")},
    **{f"{whole}_gain": Style(f"{whole.capitalize()} gain", 4, "max") for whole in ("pool", "small")},
    "alone": Style("Alone", 3, "max"),
    "anomaly_rate": Style("Anomaly rate", 3),
    "best_optimistic": Style("Best (optimistic)", 3),
    "dataset": Style("Data set"),
    "datasets": Style("Data sets"),
    "mean_rank": Style("Rank", 2, "min"),
    "p_holm": Style("p (Holm)"),
}


def format_table(frame: pd.DataFrame, format: str = "text") -> str:
    """Return a table of `gpuens.compare`, `gpuens.analyse` or a `Study` as the commands print it.

    Parameters
    ----------
    frame : DataFrame
    format : {"text", "csv", "json", "latex"}
        CSV and JSON hold every column at full precision; text and LaTeX leave out empty columns. LaTeX needs the
        packages booktabs and graphicx. It has the best values in bold and each interval in its value's cell.
    """
    if format in ("text", "latex") and len(frame):
        frame = frame.dropna(axis=1, how="all")
    if format != "latex":
        return render(frame, format)
    if frame.columns.name == "ensemble":  # the headings are users' names, and the rivals stand in a row
        styles = {name: Style(digits=3, best="row") for name in frame}
        return render(frame, format, styles=styles | {name: _STYLES[name] for name in ("dataset", "anomaly_rate")})
    styles = {name: _STYLES.get(name, _plain_style(name)) for name in map(str, [*frame.index.names, *frame.columns])}
    if "dataset" in frame.index.names or "source" in frame.index.names:  # the highest is just the easiest data set
        styles = {name: Style(style.heading, style.digits) for name, style in styles.items()}
    return render(_for_a_paper(frame), format, styles=styles)


def _plain_style(name: str) -> Style:
    return Style(name.replace("_", " ").capitalize())


def _for_a_paper(frame: pd.DataFrame) -> pd.DataFrame:
    """Spell out tests and counts, and keep only the metric's interval in Table I: ten are too wide to read."""
    crowding = frame.columns[frame.columns.str.fullmatch(r"(ge|dauc|derr)_\w+_(low|high)")]
    frame = frame.drop(columns=crowding)
    if "p_holm" in frame:
        frame["p_holm"] = [f"<{_SMALLEST_P}" if p < _SMALLEST_P else f"{p:.3f}" for p in frame["p_holm"]]
    if {"wins", "ties", "losses"} <= set(frame.columns):
        counts = [frame.pop(name) for name in ("wins", "ties", "losses")]
        frame["Win/tie/loss"] = ["/".join(map(str, row)) for row in zip(*counts, strict=True)]
    for name in frame.select_dtypes(["bool", "boolean"]):
        frame[name] = frame[name].map({True: "yes", False: "no"})
    return frame
