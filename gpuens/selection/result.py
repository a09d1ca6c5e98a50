"""What `select` returns."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gpuens.data.folds import Folds
from gpuens.data.matrix import ScoreMatrix
from gpuens.data.names import listing
from gpuens.files import PathLike
from gpuens.models.model import Model
from gpuens.selection import wording
from gpuens.selection.choice import CHOSEN, PLAIN, SINGLE, Choice, front
from gpuens.selection.estimate import HeldOut, finally_flagged
from gpuens.selection.metrics import Estimate, Evidence
from gpuens.selection.search import Candidate
from gpuens.tabulate import render

if TYPE_CHECKING:
    from gpuens.models.ensemble import Ensemble


class Selection:
    """A chosen ensemble, with the performance of the choice on rows that took no part in it. Print it for a report.

    Attributes
    ----------
    members : tuple of str
    procedure : str
        ``supervised`` for a supervised head.
    threshold : float
        Rows that score above it get the label 1.
    metric : str
        What the choice went by: ``auc`` or ``ap``.
    figures : dict of str to Estimate
        The held-out ``precision``, ``recall``, ``alerts`` (a share of all rows), ``false_alarms`` (of the normal rows),
        ``ap`` and ``auc``, each with ``value``, ``low`` and ``high``.
    auc, interval : float, and tuple of float
        The held-out AUC and its 95% interval.
    beats_single : bool
        Whether the gain over the best single detector is above 0 with its whole 95% interval.
    best_plain : Candidate
        The best label-free subset: its ``procedure`` and ``members``.
    exhaustive : bool
        Whether the final search saw every label-free subset within the limits.
    notes : tuple of str
        Which rows stayed together in the folds, and what the reader said about the table.
    matrix : ScoreMatrix
        The scores that the choice was made from.
    """

    def __init__(
        self,
        matrix: ScoreMatrix,
        model: Model,
        choice: Choice,
        folds: Folds,
        evidence: Evidence,
        held_out: dict[str, HeldOut],
    ) -> None:
        self.matrix, self.model, self._held_out, self._evidence = matrix, model, held_out, evidence
        self.members, self.procedure, self.threshold = model.names, model.combiner.procedure, model.threshold
        self.metric, self.best_plain, self.exhaustive = (
            choice.rules.metric,
            choice.roles[PLAIN],
            choice.search.exhaustive,
        )
        final = finally_flagged(choice, held_out)
        self._figures = {
            role: evidence.figures(*held_out[role], final[role], folds.assigned) for role in held_out if role in final
        }
        gain, margin = evidence.gain(self.metric, held_out[CHOSEN].scores, held_out[SINGLE].scores)
        if not folds.honest:
            margin = 1.0
            for figures in self._figures.values():
                figures |= {name: Estimate(estimate.value, 0.0, 1.0) for name, estimate in figures.items()}
        self.figures = self._figures[CHOSEN]
        self.auc, self.interval = self.figures["auc"].value, self.figures["auc"][1:]
        self.beats_single = gain > margin and choice.roles[CHOSEN].members != choice.roles[SINGLE].members
        self.notes = (wording.fold_rule(folds), *matrix.notes)

        self._roles, self._limits = choice.roles, choice.rules.limits
        rising = front(choice.tried, self._limits.cost if self._limits.seconds else lambda members: len(list(members)))
        self._front = [{"optimistic_auc": choice.auc(entry)} | self._facts(entry) for entry in rising]
        if self.metric == "ap":
            self._front = [row | {"optimistic_ap": entry.value} for row, entry in zip(self._front, rising, strict=True)]
        self._opening = wording.opening(model, choice)
        self._verdict = wording.verdict(self.figures, evidence, folds, self.metric, self.beats_single, gain, margin)
        self._method = [*self.notes, *wording.method(matrix, choice, folds)]

    def __repr__(self) -> str:
        return f"<Selection {self.procedure} of {listing(self.members)}: held-out AUC {self.auc:.3f}>"

    def __str__(self) -> str:
        return self.report()

    def combine(self, scores: Any) -> np.ndarray:
        """Score new rows.

        An array is like ``matrix.scores``: it has the columns of ``matrix.names``, and those of ``matrix.negated``
        are already negated. A DataFrame has the members' columns as the detectors gave them.
        """
        model, is_frame = self.model, hasattr(scores, "columns")
        combiner = replace(model.combiner, names=self.matrix.names)
        values = combiner.member_columns(scores) * (model.signs if is_frame else 1)
        combiner.warn_of_gaps(values)
        if model.guard.names in ((), self.members):
            guarded = values[:, : len(model.guard.names)]
        else:
            guarded = replace(combiner, members=model.guard.names).member_columns(scores)
        return model.guard.lift(model.combine(values), guarded, self.threshold)

    @cached_property
    def ensemble(self) -> "Ensemble":
        """The fitted PyOD detector, if the choice started from a table of features."""
        from gpuens.models.ensemble import Ensemble

        return Ensemble.from_model(self.model)

    def save(self, path: PathLike, overwrite: bool = False, *, with_rows: bool = False) -> None:
        """Write a model file for `gpuens predict`, as `Ensemble.save` does."""
        self.model.save(path, overwrite, with_rows=with_rows)

    def recipe(self) -> dict[str, Any]:
        """Return how the members' scores are combined, ready for JSON."""
        return self.model.recipe()

    @property
    def estimates(self) -> pd.DataFrame:
        """Each way of choosing: its pick from all rows, and its held-out `figures`. AUC's are ``low`` and ``high``."""
        rows = {}
        for role, figures in self._figures.items():
            rows[role] = dict(zip(("auc", "low", "high"), figures["auc"], strict=True))
            rows[role] |= self._facts(self._roles[role]) if role in self._roles else {}
            for name, (value, low, high) in figures.items():
                rows[role] |= {name: value, f"{name}_low": low, f"{name}_high": high} if name != "auc" else {}
        return pd.DataFrame.from_dict(rows, orient="index").astype({"size": "Int64"}).rename_axis("choice")

    @property
    def front(self) -> pd.DataFrame:
        """The ensembles that beat every cheaper one. These figures come from the rows that picked them."""
        return pd.DataFrame(self._front)

    def report(self, format: str = "text") -> str:
        """Return the report as text, or in another of `tabulate.FORMATS` its two tables as one."""
        if format != "text":
            return render(pd.concat([self.estimates.reset_index(), self.front.assign(choice="front")]), format)
        blocks = []
        for _, paragraphs, table in self._sections():
            blocks.append("\n".join([*paragraphs, *([] if table is None else [render(table, digits=3)])]))
        return "\n\n".join(blocks)

    def save_report(self, path: PathLike, overwrite: bool = False) -> None:
        """Write the report as one HTML page, with the precision-recall curve and the front of quality against cost."""
        from gpuens.analysis.brief import Section, write_brief
        from gpuens.selection import plots

        shown = {role: self._held_out[role] for role in wording.RIVALS}
        figures = {
            wording.HELD_OUT: lambda: plots.precision_recall(shown, self._figures, self._evidence),
            wording.FRONT: lambda: plots.cost_front(self.front, self.metric),
        }
        sections = [Section(heading, text, table, figures.get(heading)) for heading, text, table in self._sections()]
        write_brief(path, f"A detector for {self.matrix.name}", sections, overwrite)

    def _facts(self, candidate: Candidate) -> dict[str, Any]:
        seconds = {"seconds": self._limits.cost(candidate.members)} if self._limits.seconds else {}
        size = {"size": len(candidate.members)}
        return size | seconds | {"procedure": candidate.procedure, "members": ", ".join(candidate.members)}

    def _sections(self) -> list[tuple[str, list[str], pd.DataFrame | None]]:
        headline = wording.headline(self._figures)
        return [
            ("The choice", self._opening, None),
            (wording.HELD_OUT, [wording.headline_caption(self._evidence)], headline),
            ("What that means", self._verdict, None),
            ("Other ways of choosing", [wording.ROLES_CAPTION], wording.brief(self.estimates)),
            (wording.FRONT, [wording.FRONT_CAPTION], wording.brief(self.front)),
            ("Method", self._method, None),
        ]
