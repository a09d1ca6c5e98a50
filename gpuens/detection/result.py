"""What `detect` found, as text, as files and as a page."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gpuens.detection.explaining import USUAL_SHARE
from gpuens.files import PathLike, atomic_output
from gpuens.models.csv_output import write_csv
from gpuens.models.model import Model
from gpuens.notices import log, option
from gpuens.tabulate import render

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHOWN = 10

_MOST_SHOWN = 100
_ROWS_PER_WRITE = 1 << 16
_BINS, _TICKS = 60, 8


@dataclass(frozen=True, eq=False)
class Detection:
    """Print it for a summary.

    Attributes
    ----------
    frame : DataFrame
        Every row, as `detect` returns them.
    oddest : DataFrame
        Those that were explained, the highest score first, indexed by their row in the file.
    rule : str
        How rows were flagged, in words.
    accuracy : str
        How well that agrees with a label column; empty without one.
    """

    name: str
    frame: pd.DataFrame
    oddest: pd.DataFrame
    rule: str
    model: Model
    accuracy: str = ""

    def __str__(self) -> str:
        shown = self.oddest.head(_MOST_SHOWN)
        table = render(shown.assign(p_value=[f"{p:.2g}" for p in shown["p_value"]]), digits=2)
        return "\n\n".join(["\n".join(self._verdict()), f"{self._heading(len(shown))}\n{table}"])

    @property
    def flagged(self) -> np.ndarray:
        return self.frame["label"].to_numpy(np.int8, na_value=0) == 1

    def write(
        self, output: PathLike | None, save: PathLike | None, report: PathLike | None, overwrite: bool, with_rows: bool
    ) -> None:
        """Write whichever of the CSV file, the model and the page have a path."""
        if output is not None:
            starts = range(0, len(self.frame), _ROWS_PER_WRITE)
            with atomic_output(output, overwrite) as temporary, temporary.open("wb") as file:
                write_csv((self.frame.iloc[start : start + _ROWS_PER_WRITE] for start in starts), file)
            log.info(f"Wrote all rows to {output}.")
        if save is not None:
            self.model.save(save, overwrite, with_rows=with_rows)
            log.info(f"Saved the model to {save}.")
        if report is not None:
            self._write_page(report, overwrite)
            log.info(f"Wrote the report to {report}.")

    def _verdict(self) -> list[str]:
        count = int(self.flagged.sum())
        lines = [f"Flagged {count:,} of {len(self.frame):,} rows.", self.rule]
        if not count:
            lines.append(f"To flag the most suspicious rows anyway, use {option('top')} or {option('contamination')}.")
        return [*lines, self.accuracy] if self.accuracy else lines

    def _heading(self, rows: int) -> str:
        return f"The {rows:,} most suspicious rows. A usual range holds {USUAL_SHARE:.0%} of the ordinary rows."

    def _write_page(self, path: PathLike, overwrite: bool) -> None:
        from gpuens.analysis.brief import Section, write_brief

        method = f"The ensemble is {self.model.combiner.procedure} of {', '.join(self.model.names)}."
        sections = [
            Section("Result", self._verdict()),
            Section("The distribution of the scores", ["A higher score is more anomalous."], figure=self._histogram),
            Section("The most suspicious rows", [self._heading(len(self.oddest))], self.oddest),
            Section("Method", [method, *self.model.notes]),
        ]
        write_brief(path, f"Odd rows in {self.name}", sections, overwrite)

    def _histogram(self) -> "Figure":
        """The axis is linear among ordinary scores and logarithmic beyond, so that one gross row cannot squash it."""
        from matplotlib.figure import Figure
        from matplotlib.ticker import MaxNLocator

        from gpuens.analysis.drawing import BLUE, GREY, ORANGE, WIDTH

        scores, threshold = self.frame["score"].to_numpy(), self.model.threshold
        is_judged = ~np.isnan(scores)
        linear = float(np.quantile(np.abs(scores[is_judged]), 0.9)) or 1.0
        edges = linear * np.sinh(np.histogram_bin_edges(np.arcsinh(scores[is_judged] / linear), _BINS))
        edges[[0, -1]] = min(edges[0], np.nanmin(scores)), max(edges[-1], np.nanmax(scores))
        figure = Figure((WIDTH, 3))
        axes = figure.subplots()
        for rows, colour, label in (
            (is_judged & ~self.flagged, BLUE, "not flagged"),
            (self.flagged, ORANGE, "flagged"),
        ):
            if rows.any():
                axes.hist(scores[rows], edges, color=colour, label=f"{label} ({rows.sum():,})", log=True)
        axes.axvline(threshold, color=GREY, linestyle="--", label="threshold")
        axes.set_xscale("asinh", linear_width=linear)
        ends = np.arcsinh([min(edges[0], threshold) / linear, max(edges[-1], threshold) / linear])
        ticks = linear * np.sinh(MaxNLocator(_TICKS, prune="both").tick_values(*ends))
        axes.set_xticks([float(f"{tick:.1g}") for tick in ticks])
        axes.minorticks_off()
        axes.xaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_major_formatter("{x:,.0f}")
        axes.set(xlabel="score", ylabel="rows", ylim=(0.6, None))
        axes.legend()
        return figure
