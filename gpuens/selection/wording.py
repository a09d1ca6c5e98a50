"""The sentences and tables of `select`'s report."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from gpuens.combining.combiner import SUPERVISED
from gpuens.data.folds import Folds, divided
from gpuens.data.matrix import ScoreMatrix
from gpuens.data.names import listing
from gpuens.models.model import Model
from gpuens.notices import option
from gpuens.selection.choice import CHOSEN, FEW_ANOMALIES, HEAD_ROWS_PER_CLASS, PLAIN, SINGLE, Choice
from gpuens.selection.estimate import FOREST
from gpuens.selection.learners import MOST_ROWS_PER_CLASS
from gpuens.selection.metrics import Estimate, Evidence

HELD_OUT, FRONT = "On rows that it had not seen", "Quality against cost"
RIVALS = {CHOSEN: "this choice", SINGLE: "best single detector", FOREST: "random forest"}
METRIC_NAMES = {"ap": "average precision", "auc": "AUC"}
ROLES_CAPTION = "Each way of choosing was repeated in every fold, and judged on the rows left out:"
FRONT_CAPTION = "The ensembles that beat every cheaper one, judged on the rows that picked them, so too kindly:"

_HEADLINE = {  # the figure's name, its factor, and its format
    "precision": ("precision", 1, ".2f"),
    "recall": ("recall", 1, ".2f"),
    "alerts": ("alerts per 1,000 rows", 1000, ".1f"),
    "ap": ("average precision", 1, ".3f"),
    "auc": ("AUC", 1, ".3f"),
}
_BRIEF = ("ap", "auc", "optimistic_ap", "optimistic_auc", "size", "seconds", "procedure", "members")


def opening(model: Model, choice: Choice) -> list[str]:
    """Say what was chosen."""
    members, procedure = ", ".join(model.names), model.combiner.procedure
    kind = "a supervised head on" if procedure == SUPERVISED else f"{procedure} of" if len(model.names) > 1 else "only"
    lines = [f"Chosen: {kind} {members}. The label 1 means a score above {model.threshold:.4g}."]
    if model.classifiers:
        lines.append(f"Its classifiers see the features and the scores of {', '.join(choice.rules.inputs)}.")
    if model.guard.names:
        plain = choice.roles[PLAIN]
        lines.append(
            "It learned the anomalies it was shown, and flags a new kind only where a detector finds it extreme. The "
            f"best label-free subset is {plain.procedure} of {listing(plain.members)}."
        )
    return lines


def headline_caption(evidence: Evidence) -> str:
    return f"On rows that it had not seen, where {100 * evidence.rate:.3g}% are anomalies (with 95% intervals):"


def headline(figures: Mapping[str, Mapping[str, Estimate]]) -> pd.DataFrame:
    """Set what a user will see beside what the two plain rivals would show."""

    def cell(estimate: Estimate, factor: int, style: str) -> str:
        value, low, high = (format(factor * number, style) for number in estimate)
        return "no alerts" if np.isnan(estimate.value) else f"{value} ({low} to {high})"

    columns = {
        title: {name: cell(figures[role][key], *look) for key, (name, *look) in _HEADLINE.items()}  # type: ignore[arg-type]
        for role, title in RIVALS.items()
    }
    return pd.DataFrame(columns).rename_axis(" ")


def brief(table: pd.DataFrame) -> pd.DataFrame:
    """Keep the columns of the estimates or of the front that fit on a line."""
    table = table[[name for name in _BRIEF if name in table]]
    return table.assign(members=table["members"].map(lambda names: listing(names.split(", "), 5), na_action="ignore"))


def verdict(
    figures: Mapping[str, Estimate],
    evidence: Evidence,
    folds: Folds,
    metric: str,
    wins: bool,
    gain: float,
    margin: float,
) -> list[str]:
    """Say what the figures mean, and how little they may rest on."""
    lines = ["Precision is the share of alerts that are real, and recall the share of anomalies that raise one."]
    difference = f"{gain:+z.3f} ± {margin:.3f} in {METRIC_NAMES[metric]}"
    if wins:
        lines.append(f"It beats the best single detector by {difference}.")
    else:
        lines.append(f"No ensemble beats the best single detector beyond noise (the choice gains {difference}).")
    if not folds.honest:
        return [*lines, divided(folds.dependence)]
    if evidence.anomalies < FEW_ANOMALIES:
        lines.append(
            f"Little is known: the anomalies are only {evidence.anomalies} {folds.dependence.noun}. So the choice "
            "keeps to what does well on other data, and the intervals are wide."
        )
    elif evidence.freedom + 1 < FEW_ANOMALIES:
        lines.append(f"The test rests on only {evidence.freedom + 1} independent parts, so the intervals are wide.")
    if figures["auc"].low <= 0.5:
        lines.append("The choice cannot be told from chance.")
    return lines


def fold_rule(folds: Folds) -> str:
    return folds.dependence.rule if folds.honest else f"The folds could not keep the {folds.dependence.noun} whole."


def method(matrix: ScoreMatrix, choice: Choice, folds: Folds) -> list[str]:
    """Say what was compared, and on which rows."""
    rules, (normals, anomalies) = choice.rules, np.bincount(matrix.labels)
    aim = "maximises F1" if rules.false_alarms is None else f"flags {100 * rules.false_alarms:.3g}% of normal rows"
    lines = [
        f"{matrix.name}: {anomalies:,} anomalies and {normals:,} normal rows, in {len(folds.numbers)} folds. The "
        f"choice went by {METRIC_NAMES[rules.metric]}, and the threshold {aim}.",
        choice.search.method,
    ]
    if rules.false_alarms and rules.false_alarms * (normals + 1) < 1:
        lines.append(f"{normals:,} normal rows are too few to promise {option('false_alarms', rules.false_alarms)}.")
    if rules.anomaly_rate:
        lines.append("The normal rows are weighted to the anomaly rate of the table that they were drawn from.")
    most = HEAD_ROWS_PER_CLASS if rules.heads else MOST_ROWS_PER_CLASS
    if max(normals, anomalies) > most:
        lines.append(f"Supervised learners saw a random sample of at most {most:,} rows of each class.")
    return lines
