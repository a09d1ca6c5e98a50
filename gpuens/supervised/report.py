"""The evaluation as `gpuens stack` prints it."""

import pandas as pd

from gpuens.notices import log
from gpuens.supervised.evaluation import BASELINE, StackEvaluation
from gpuens.tabulate import render

TITLES = {
    "rotation_forest": "Rotation Forest",
    "random_forest": "Random Forest",
    "bagging": "Bagging",
    "adaboost": "AdaBoost",
    "logistic": "Logistic",
    "stack": "Stack",
    BASELINE: "Always normal",
}
HEADINGS = {
    "accuracy": "Acc. %",
    "improvement": "Impr.",
    "auc": "AUC",
    "precision": "Prec.",
    "recall": "Recall",
    "f": "F",
    "outlier_precision": "Out. prec.",
    "outlier_recall": "Out. recall",
    "outlier_f": "Out. F",
    "average_precision": "AP",
}

_LEGEND = (
    "Impr.: points of accuracy over the best single learner. Prec., Recall and F are weighted by class.\n"
    "Out.: the outlier class alone. AP: average precision. AUC and AP are pooled over the folds."
)


def report(evaluation: StackEvaluation, format: str = "text") -> str:
    """Return `StackEvaluation.table` as CSV or JSON, or with short headings as LaTeX or explained text."""
    table, seeds = evaluation.table(), evaluation.seeds
    if format != "text":
        for note in evaluation.notes:
            log.info(note)
    if format in ("csv", "json"):
        return render(table, format)
    tables = [_titled(table, "", format)]
    if len(seeds) > 1:
        comment = "% " if format == "latex" else ""
        tables.append(f"{comment}Standard deviation over the seeds:\n{_titled(table, '_std', format)}")
    if format == "latex":
        return "\n\n".join(tables)
    heading = (
        f"{evaluation.name}: {len(evaluation.labels):,} rows, {evaluation.labels.sum():,} outliers, "
        f"{evaluation.folds} stratified folds, "
        + (f"seed {seeds[0]}" if len(seeds) == 1 else f"mean over seeds {seeds[0]} to {seeds[-1]}")
    )
    return "\n\n".join(
        [heading, *tables, _LEGEND, _verdict(table, evaluation.best_single), "\n".join(evaluation.notes)]
    )


def _titled(table: pd.DataFrame, suffix: str, format: str) -> str:
    columns = {name + suffix: heading for name, heading in HEADINGS.items()}
    return render(table[list(columns)].rename(index=TITLES, columns=columns).rename_axis("Learner"), format)


def _verdict(table: pd.DataFrame, best: str) -> str:
    gain = round(table.loc["stack", "improvement"], 4)
    side = f"{abs(gain):.4f} points {'above' if gain > 0 else 'below'}" if gain else "equal to"
    lines = [f"The stack's accuracy is {side} that of the best single learner, {TITLES[best]}."]
    if blind := [TITLES[name] for name in table.index[table["outlier_recall"] == 0].drop(BASELINE)]:
        lines.append(f"Found no outlier at all: {', '.join(blind)}.")
    return "\n".join(lines)
