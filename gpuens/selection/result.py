"""What `select` returns, and its report."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuens.combining.combiner import SUPERVISED
from gpuens.data.matrix import ScoreMatrix
from gpuens.data.names import listing
from gpuens.files import PathLike
from gpuens.models.model import Model
from gpuens.selection.choice import CHOSEN, MOST_ROWS_PER_CLASS, PLAIN, SINGLE, Choice, front
from gpuens.selection.estimate import FOLDS, WIDENING, HeldOut
from gpuens.selection.search import Candidate
from gpuens.tabulate import render

if TYPE_CHECKING:
    import pandas as pd

    from gpuens.models.ensemble import Ensemble


class Selection:
    """A chosen ensemble, with the performance of the choice on rows that took no part in it. Print it for a report.

    Attributes
    ----------
    members : tuple of str
    procedure : str
        ``supervised`` for a supervised head.
    auc : float
        The held-out estimate.
    interval : tuple of float
        Its 95% interval.
    beats_single : bool
        Whether the gain over the best single detector is above 0 with its whole 95% interval.
    best_plain : Candidate
        The best plain subset: its ``procedure`` and ``members``.
    exhaustive : bool
        Whether the final search saw every plain subset within the limits.
    threshold : float
        Rows that score above it get the label 1.
    matrix : ScoreMatrix
        The scores that the choice was made from.
    """

    def __init__(self, matrix: ScoreMatrix, model: Model, choice: Choice, held_out: HeldOut) -> None:
        self.matrix, self.model, self._held_out = matrix, model, held_out
        self._combiner = replace(model.combiner, names=matrix.names)
        self.members, self.procedure, self.threshold = model.names, model.combiner.procedure, model.threshold
        chosen = held_out.placements[CHOSEN]
        self.auc, self.interval, self.best_plain = chosen.auc, chosen.interval(WIDENING), choice.roles[PLAIN]
        self._gain = chosen.minus(held_out.placements[SINGLE])
        self.beats_single = len(self.members) > 1 and self._gain.auc > self._gain.margin(WIDENING)
        self.exhaustive = choice.search.exhaustive
        self._roles, self._limits = choice.roles, choice.rules.limits
        tried = [*choice.search.by_price.values(), *choice.search.by_seconds.values(), *choice.heads]
        self._front = front(tried, self._limits.cost if self._limits.seconds else lambda members: len(list(members)))
        self._method = _method(matrix, choice)

    def __repr__(self) -> str:
        return f"<Selection {self.procedure} of {listing(self.members)}: held-out AUC {self.auc:.3f}>"

    def __str__(self) -> str:
        return self.report()

    def combine(self, scores: Any) -> np.ndarray:
        """Score new rows.

        An array is like ``matrix.scores``: it has the columns of ``matrix.names``, and those of ``matrix.negated``
        are already negated. A DataFrame has the members' columns as the detectors gave them.
        """
        values = self._combiner.member_columns(scores) * (self.model.signs if hasattr(scores, "columns") else 1)
        self.model.combiner.warn_of_gaps(values)
        return self.model.combine(values)

    @cached_property
    def ensemble(self) -> "Ensemble":
        """The fitted PyOD detector, if the choice started from a table of features."""
        from gpuens.models.ensemble import Ensemble

        return Ensemble.from_model(self.model)

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write a model file for `gpuens predict`."""
        self.model.save(path, overwrite)

    def recipe(self) -> dict[str, Any]:
        """Return how the members' scores are combined, ready for JSON."""
        return self.model.recipe()

    @property
    def estimates(self) -> "pd.DataFrame":
        """Each way of choosing: its held-out AUC with a 95% interval, and what it picks from all rows."""
        import pandas as pd

        rows = {}
        for role, placements in self._held_out.placements.items():
            low, high = placements.interval(WIDENING)
            rows[role] = {"auc": placements.auc, "low": low, "high": high} | self._facts(self._roles[role])
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("choice")

    @property
    def front(self) -> "pd.DataFrame":
        """The ensembles that beat every cheaper one. These AUCs come from the rows that picked them."""
        import pandas as pd

        return pd.DataFrame([{"optimistic_auc": entry.value} | self._facts(entry) for entry in self._front])

    def report(self, format: str = "text") -> str:
        """Return the report as text, or in another of `tabulate.FORMATS` its two tables as one."""
        import pandas as pd

        if format != "text":
            return render(pd.concat([self.estimates.reset_index(), self.front.assign(choice="front")]), format)
        tables = [
            render(table.assign(members=[listing(names.split(", "), 6) for names in table["members"]]))
            for table in (self.estimates, self.front)
        ]
        cost = "seconds" if self._limits.seconds else "size"
        return "\n\n".join(
            [
                "\n".join(self._verdict()),
                f"Each way of choosing was repeated in {FOLDS} folds and judged on the rows left out:\n{tables[0]}",
                f"The front of AUC against {cost}, judged on the rows that picked it:\n{tables[1]}",
                "\n".join(self._method),
            ]
        )

    def _facts(self, candidate: Candidate) -> dict[str, Any]:
        seconds = {"seconds": self._limits.cost(candidate.members)} if self._limits.seconds else {}
        size = {"size": len(candidate.members)}
        return size | seconds | {"procedure": candidate.procedure, "members": ", ".join(candidate.members)}

    def _verdict(self) -> list[str]:
        kind = f"a plain subset, {self.procedure} of" if len(self.members) > 1 else "a single detector,"
        lines = [
            f"Chosen: {'a supervised head on' if self.procedure == SUPERVISED else kind} {', '.join(self.members)}.",
            f"Held-out AUC: {self.auc:.3f} (95% interval {self.interval[0]:.3f} to {self.interval[1]:.3f}).",
        ]
        gain = f"{self._gain.auc:+z.3f} ± {self._gain.margin(WIDENING):.3f}"
        if self.beats_single:
            lines.append(f"It beats the best single detector by {gain}.")
        else:
            lines.append(f"No ensemble beats the best single detector beyond noise (the choice gains {gain}).")
        if self.interval[0] <= 0.5:
            lines.append("The choice cannot be told from chance.")
        if self.procedure == SUPERVISED:
            lines.append(
                "A supervised head learns the anomalies it was shown and may miss new kinds. The best plain subset "
                f"(--plain) is {self.best_plain.procedure} of {', '.join(self.best_plain.members)}."
            )
        lines.append(
            f"The label 1 means a score above {self.threshold:.4g}. On held-out rows that rule flagged "
            f"{self._held_out.recall:.1%} of the anomalies and {self._held_out.false_alarms:.1%} of the normal rows."
        )
        return lines


def _method(matrix: ScoreMatrix, choice: Choice) -> list[str]:
    normals, anomalies = np.bincount(matrix.labels)
    lines = [
        f"{matrix.name}: {len(matrix.names):,} detectors, {anomalies:,} anomalies and {normals:,} normal rows.",
        choice.search.method,
    ]
    if max(normals, anomalies) > MOST_ROWS_PER_CLASS:
        lines.append(f"Each choice saw a random sample of at most {MOST_ROWS_PER_CLASS:,} rows of each class.")
    return lines
