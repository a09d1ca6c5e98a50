"""The plain facts at the end of the report: each data set, what was left out, and where the results came from."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pandas as pd

from gpuens.analysis.answers import Analysis
from gpuens.analysis.bootstrap import RESAMPLES
from gpuens.analysis.contest import Unsupported
from gpuens.analysis.metrics import METRIC_NAMES
from gpuens.analysis.omissions import NOTE, by_reason
from gpuens.analysis.page_tables import Column, Table, table
from gpuens.procedures.descriptions import describe
from gpuens.study.dataset import Dataset

_BEST_SHOWN = 3

Records = list[dict[str, Any]]


@dataclass(frozen=True)
class Sheet:
    """What the report shows of one data set. Its numbers are means over its repeats."""

    name: str
    anchor: str
    repeats: list[Dataset]
    left_out: list[tuple[str, str]]
    notes: list[str]
    best: Table
    detectors: Table
    procedures: Table


def datasets(analysis: Analysis, procedure: str) -> tuple[Table, list[Sheet]]:
    """Return the table of data sets and each one's sheet, in alphabetical order whatever the case."""
    metric, grouping = METRIC_NAMES[analysis.metric], analysis.grouping
    repeats: dict[str, list[Dataset]] = {name: [] for name in sorted(grouping.sources, key=str.casefold)}
    for dataset in analysis.datasets:
        repeats[grouping.datasets[dataset.name]].append(dataset)
    best = _split(analysis, analysis.best_subsets(top=_BEST_SHOWN if len(analysis.datasets) > 1 else None))
    detectors = _split(analysis, _detector_values(analysis, procedure))
    lacking = _split(analysis, analysis.left_out().set_index("dataset"))
    means, spread = analysis.scores.to_dict("index"), analysis.repeats(procedure)["std"]

    overview, sheets = [], []
    for number, (name, own) in enumerate(repeats.items(), 1):
        ranked = [{"procedure": p, "mean": v} for p, v in sorted(means[name].items(), key=lambda item: -item[1])]
        reasons = [(row["what"], row["why"]) for row in lacking.get(name, [])]
        sheet = Sheet(
            name,
            f"dataset-{number}",
            own,
            [reason for reason in reasons if reason[0] != NOTE],
            [note for what, note in reasons if what == NOTE],
            _best_table(analysis, best[name], len(own) > 1),
            _detector_table(metric, detectors[name], own[0]),
            table("procedures", [Column("procedure", "Procedure"), Column("mean", metric, ".4f", "max")], ranked),
        )
        sheets.append(sheet)
        tops = [row[f"{analysis.metric}_optimistic"] for row in best[name] if row["place"] == 1]
        overview.append(
            {
                "name": name,
                "name_link": sheet.anchor,
                "source": grouping.sources[name] if grouping.has_variants else None,
                "winner": ranked[0]["procedure"],
                "winner_title": describe(ranked[0]["procedure"]),
                "winning": ranked[0]["mean"],
                "mean": means[name][procedure],
                "spread": spread[name],
                "repeats": len(own) if grouping.has_repeats else None,
                "single": detectors[name][0]["alone"],
                "ensemble": sum(tops) / len(tops),
                "rows": own[0].rows,
                "rate": sum(repeat.anomaly_rate for repeat in own) / len(own),
                "detectors": len(detectors[name]),
                "left_out": list(dict.fromkeys(what for what, _ in sheet.left_out)),
            }
        )
    columns = [
        Column("name", "Data set"),
        Column("source", "Source"),
        Column("winner", "Best procedure"),
        Column("winning", f"Its mean {metric}*", ".3f"),
        Column("mean", procedure, ".3f", meaning=describe(procedure)),
        Column("spread", "Its spread", ".3f", meaning="The standard deviation between repeats."),
        Column("repeats", "Repeats", "d"),
        Column("single", "Best detector*", ".3f"),
        Column("ensemble", "Best ensemble*", ".3f"),
        Column("rows", "Test rows", ","),
        Column("rate", "Anomaly rate", ".1%", meaning="The share of anomalies among the test rows."),
        Column("detectors", "Detectors", "d"),
        Column("left_out", "Left out"),
    ]
    return table("datasets", columns, overview), sheets


def _split(analysis: Analysis, frame: pd.DataFrame) -> dict[str, Records]:
    """Return the rows of each data set, those of its repeats together."""
    parts: dict[str, Records] = {}
    for row in frame.reset_index().to_dict("records"):
        parts.setdefault(analysis.grouping.datasets.get(row["dataset"], row["dataset"]), []).append(row)
    return parts


def _detector_values(analysis: Analysis, procedure: str) -> pd.DataFrame:
    singles = {dataset.name: pd.Series(dataset.singles, dataset.names) for dataset in analysis.datasets}
    frame = analysis.grouping.by_dataset(pd.concat(singles, names=["dataset", "detector"])).to_frame("alone")
    for column, answer in (("contribution", analysis.contributions), ("shapley", analysis.shapley)):
        with suppress(Unsupported):
            frame[column] = answer(procedure, by_dataset=True)[column]
    return frame.sort_values("alone", ascending=False, kind="stable")


def _detector_table(metric: str, rows: Records, dataset: Dataset) -> Table:
    columns = [
        Column("detector", "Detector"),
        Column("alone", f"{metric} alone", ".4f", "max"),
        Column("contribution", "Contribution", "+z.4f", "max"),
        Column("shapley", "Shapley value", "+z.4f", "max"),
        Column("algorithm", "Form"),
        Column("training_rows", "Training rows", ","),
    ]
    forms = {name: form._asdict() for name, form in dataset.forms.items()}
    return table("detectors", columns, [row | forms.get(row["detector"], {}) for row in rows])


def _best_table(analysis: Analysis, rows: Records, has_repeats: bool) -> Table:
    columns = [
        Column("procedure", "Procedure"),
        Column("detectors", "Detectors"),
        Column("size", "Size", "d"),
        Column(f"{analysis.metric}_optimistic", METRIC_NAMES[analysis.metric], ".4f"),
    ]
    return table("best-ensembles", [*columns, Column("dataset", "Repeat")] if has_repeats else columns, rows)


def left_out(analysis: Analysis) -> Table:
    """Return what is missing from the averages, why, and from which data sets."""
    columns = [Column("what", "What"), Column("why", "Why"), Column("where", "Where"), Column("times", "Times", "d")]
    reasons = by_reason(analysis.left_out())
    rows = [{"what": what, "why": why, "where": where, "times": len(where)} for what, why, where in reasons]
    return table("left-out", columns, rows)


def provenance(analysis: Analysis) -> list[tuple[str, object]]:
    """Return the study's options and runs, and the analysis's."""
    study, settings = analysis.study, analysis.study.settings
    options = {name: getattr(settings, name) for name in ("metric", "min_size", "max_size", "sample", "seed")}
    options["masks"] = None if settings.masks is None else len(settings.masks)
    rows: list[tuple[str, object]] = [("Study", study.path.name)] if study.path else []
    rows.append(("Sweep", ", ".join(f"{name} {value}" for name, value in options.items() if value is not None)))
    for run in study.runs:
        rows += [
            ("Run", f"started {run['started']}, {run['seconds']:,.1f} s, on {'; '.join(run['devices'])}"),
            (
                "Software",
                ", ".join([*(f"{name} {number}" for name, number in run["versions"].items()), run["platform"]]),
            ),
        ]
    if bare := sum(not dataset.has_reference for dataset in analysis.datasets):
        rows.append(
            ("Reference", f"the test rows, in {bare} of {len(analysis.datasets)} score matrices, which have no other")
        )
    choices = f"baseline {analysis.baseline}, weighting {analysis.weighting}"
    return [
        *rows,
        ("Analysis", f"{choices}, {RESAMPLES:,} resamples of the {analysis.grouping.unit}s, seed {analysis.seed}"),
    ]
