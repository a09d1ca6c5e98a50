"""What `recommend` returns, and its report."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from gpuens.analysis.bootstrap import Bootstrap
from gpuens.analysis.metrics import METRIC_NAMES
from gpuens.analysis.wording import counted, estimate, evidence, printable
from gpuens.data.grouping import Grouping
from gpuens.data.names import listing
from gpuens.selection.limits import Limits
from gpuens.selection.search import PanelSearch
from gpuens.tabulate import render

CHOSEN, SINGLE, RECIPE = "chosen", "best single", "paper"

_RIVALS = {SINGLE: "the best single detector", RECIPE: "the paper's recipe"}
_MOST_SHOWN_MEMBERS = 5


class Pick(NamedTuple):
    """An ensemble by name."""

    procedure: str
    members: tuple[str, ...]


class Way(NamedTuple):
    """A way of choosing: its pick from all sources with that pick's mean, and each matrix's value when left out."""

    pick: Pick
    overall: float
    held_out: pd.Series


class Recommendation:
    """A fixed ensemble for data without labels. Print it for a report, or give it to `Ensemble` or `detect`.

    Attributes
    ----------
    members : tuple of str
    procedure : str
    recipe : str
        Both as text, such as ``gmm+kde@max:zscore``, for ``gpuens detect -e`` and ``gpuens compare -e``.
    auc : float
        The mean AUC of the whole choice on sources that were left out of it.
    value : float
        The same for the `metric` that was searched.
    estimates : DataFrame
        For the choice and its rivals: ``held_out`` and the choice's paired ``gain`` over it, with 95% intervals.
    front : DataFrame
        The best ensemble at each cost, if it beats every cheaper one. The metric's column is its mean over all sources.
        ``held_out`` is what picking the best at that cost achieves on sources left out.
    exhaustive : bool
        Whether the search saw every subset within the limits.
    """

    def __init__(
        self,
        ways: Mapping[str, Way],
        by_cost: Sequence[Way],
        held_out_auc: pd.Series,
        grouping: Grouping,
        limits: Limits,
        search: PanelSearch,
        metric: str,
        seed: int,
    ) -> None:
        self.procedure, self.members = ways[CHOSEN].pick
        self.recipe = f"{'+'.join(self.members)}@{self.procedure}"
        self.metric, self.exhaustive = metric, search.exhaustive
        self._limits, self._grouping = limits, grouping
        self._method, self._folds = search.method, len(search.best) - 1

        bootstrap = Bootstrap(grouping, seed)
        held_out = pd.DataFrame({name: way.held_out for name, way in ways.items()}).rename_axis(columns="choice")
        gains = held_out.drop(columns=CHOSEN).rsub(held_out[CHOSEN], axis=0)
        facts = pd.DataFrame([self._facts(way.pick) for way in ways.values()], held_out.columns)
        figures = [bootstrap.estimate(f.stack().rename(name)) for name, f in (("held_out", held_out), ("gain", gains))]
        self.estimates = pd.concat([*figures, facts], axis=1)
        self.value, self.auc = bootstrap.mean(held_out[CHOSEN]), bootstrap.mean(held_out_auc)
        self.front = pd.DataFrame(
            [{metric: w.overall, "held_out": bootstrap.mean(w.held_out)} | self._facts(w.pick) for w in by_cost]
        )

    def __repr__(self) -> str:
        return f"<Recommendation {self.recipe}: {METRIC_NAMES[self.metric]} {self.value:.3f} on sources left out>"

    def __str__(self) -> str:
        return self.report()

    def report(self, format: str = "text") -> str:
        """Return the report as text, or in another of `tabulate.FORMATS` its two tables as one."""
        if format != "text":
            both = pd.concat([self.estimates.reset_index(), self.front.assign(choice="front")])
            return render(both.assign(members=both["members"].map("+".join)), format)
        ways = self.estimates.drop(columns=[name for name in self.estimates if name.endswith(("_low", "_high"))])
        tables = [
            render(table.assign(members=[listing(names, _MOST_SHOWN_MEMBERS) for names in table["members"]]))
            for table in (ways, self.front)
        ]
        cost, unit = "mean seconds" if self._limits.seconds else "size", self._grouping.unit
        return "\n\n".join(
            [
                "\n".join(self._verdict()),
                f"Each way of choosing was repeated in {counted(self._folds, 'fold')}, and judged on the {unit}s left "
                f"out:\n{tables[0]}",
                f"The front against {cost}. The first column is the mean over all {unit}s, which also picked it:\n"
                + tables[1],
                f"It rests on {evidence(self._grouping)}. {self._method}",
            ]
        )

    def _facts(self, pick: Pick) -> dict[str, Any]:
        seconds = {"seconds": self._limits.cost(pick.members)} if self._limits.seconds else {}
        return {"size": len(pick.members)} | seconds | pick._asdict()

    def _verdict(self) -> list[str]:
        figures = self.estimates.loc[CHOSEN, ["held_out", "held_out_low", "held_out_high"]]
        lines = [
            f"Recommended: {printable(self.recipe)}",
            f"{METRIC_NAMES[self.metric]} on {self._grouping.unit}s left out of the choice: {estimate(*figures)}.",
        ]
        for name, words in _RIVALS.items():
            if name in self.estimates.index:
                gain, low, high = self.estimates.loc[name, ["gain", "gain_low", "gain_high"]]
                doubt = ", which is within noise" if low <= 0 <= high else ""
                lines.append(f"Against {words}: {estimate(gain, low, high, style='+z.3f')}{doubt}.")
        return lines
