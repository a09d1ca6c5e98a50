"""The report's page: fills its template with tables of procedures and detectors, and with the terms that they use."""

import re
from importlib.resources import files
from itertools import product
from typing import NamedTuple

import jinja2
import pandas as pd

from gpuens import latex
from gpuens.analysis import details
from gpuens.analysis.answers import Analysis
from gpuens.analysis.figures import MOST_DETECTORS
from gpuens.analysis.findings import findings, scope
from gpuens.analysis.metrics import METRIC_NAMES
from gpuens.analysis.page_tables import Column, Table, table
from gpuens.engine.summary import BASELINES
from gpuens.procedures import descriptions
from gpuens.study.study import WEIGHTINGS
from gpuens.version import __version__

_RATE = Column("anomaly_rate", "Anomaly rate", ".1%", meaning="The share of anomalies among the test rows.")
_SINGLES = {"worst": "the worst single detector", "mean": "the average one", "best": "the best one"}


class Picture(NamedTuple):
    """A figure as SVG in base 64, and its width."""

    svg: str
    inches: float


def page(analysis: Analysis, named: str | None, pictures: dict[str, Picture], missing: dict[str, str]) -> str:
    """Return the HTML. `named` is the procedure that was asked for, and `missing` says why a figure is not there."""
    study, folder, procedure = analysis.study, files(__package__), analysis.procedure(named)
    weightings = WEIGHTINGS if len(analysis.scores) > 1 else [analysis.weighting]
    variants = {
        " ".join(choice): Analysis(study, *choice, analysis.seed, analysis.grouping.sources)
        for choice in product(BASELINES, weightings)
    }
    detectors = {name for dataset in analysis.datasets for name in dataset.names}
    combiners, normalisers = zip(*map(descriptions.parts, study.procedures), strict=True)
    found = findings(analysis, named)
    overview, sheets = details.datasets(analysis, procedure)

    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.tests["missing"] = pd.isna
    return environment.from_string(folder.joinpath("report.html").read_text("utf-8")).render(
        css=folder.joinpath("report.css").read_text("utf-8"),
        js=folder.joinpath("report.js").read_text("utf-8"),
        latex=latex,
        version=__version__,
        title=study.path.stem if study.path else sheets[0].name if len(sheets) == 1 else "Study",
        analysis=analysis,
        study=study,
        metric=METRIC_NAMES[analysis.metric],
        procedure=procedure,
        named=named,
        scope=scope(analysis),
        findings=found,
        mentioned=_mentioned(study.procedures, " ".join(found.filter(["Procedure", "Gain"]))),
        descriptions=descriptions,
        combiners=dict.fromkeys(combiners),
        normalisers=dict.fromkeys(filter(None, normalisers)),
        ambiguous=sorted(detectors.intersection(combiners)),
        tables={choice: _procedure_table(variant) for choice, variant in variants.items()},
        detector_tables=_detector_tables(analysis),
        pictures=pictures,
        missing=missing,
        crowded=len(detectors) > MOST_DETECTORS,
        most_detectors=MOST_DETECTORS,
        overview=overview,
        sheets=sheets,
        left_out=details.left_out(analysis),
        provenance=details.provenance(analysis),
    )


def _mentioned(procedures: tuple[str, ...], text: str) -> list[str]:
    """Return the procedures that a text names, in its order."""
    return [word for word in dict.fromkeys(re.findall(r"[\w:-]+", text)) if word in procedures]


def _procedure_table(analysis: Analysis) -> Table:
    metric = METRIC_NAMES[analysis.metric]
    columns = [
        Column("procedure", "Procedure"),
        Column("mean_rank", "Mean rank" if len(analysis.scores) > 1 else "Rank", ".1f", "min"),
        Column(analysis.metric, metric, ".4f", "max"),
    ]
    for kind, heading, style, meaning in (
        ("ge", "Share ≥", ".1%", "The share of ensembles that match or beat"),
        ("dauc", f"{metric} −", "+z.4f", f"The gain in {metric} over"),
        ("derr", "Log error vs", "+z.2f", f"The fall in ln(1 − {metric}) from"),
    ):
        for single, whom in _SINGLES.items():
            columns.append(Column(f"{kind}_{single}", f"{heading} {single}", style, "max", f"{meaning} {whom}."))
    frame = analysis.table().sort_values(analysis.metric, ascending=False, kind="stable")
    frame["procedure_title"] = frame.index.map(descriptions.describe)
    return table("procedures", [*columns, _RATE], frame.reset_index().to_dict("records"))


def _detector_tables(analysis: Analysis) -> dict[str, Table]:
    """Return the table of detectors under each procedure, from the best procedure to the worst."""
    metric, frame = METRIC_NAMES[analysis.metric], analysis.detectors()
    columns = [
        Column("detector", "Detector"),
        Column("alone", f"{metric} alone", ".4f", "max"),
        Column("contribution", "Contribution", "+z.4f", "max", "Is it better than the average member?"),
        Column("excess", "Shapley excess", "+z.4f", "max", "Its Shapley value minus an equal share."),
        Column("pool_gain", "Added to the pool", "+z.4f", "max", "The whole pool with it, minus the pool without it."),
        Column("verdict", "Clearly adds"),
        Column("datasets", "Data sets", "d"),
        _RATE,
    ]
    if "adds" in frame:
        frame["verdict"] = list(map(_verdict, frame["adds"], frame["twin"]))
    commonest = frame["datasets"].groupby("detector", sort=False).max().nlargest(MOST_DETECTORS).index
    frame = frame[frame.index.isin(commonest, "detector")]
    if (frame["datasets"] == len(analysis.scores)).all():
        frame = frame.drop(columns="datasets")
    frame = frame.sort_values("contribution" if "contribution" in frame else "alone", ascending=False, kind="stable")
    rows = {name: part.reset_index().to_dict("records") for name, part in frame.groupby("procedure")}
    order = analysis.table().sort_values(analysis.metric, ascending=False, kind="stable").index
    return {name: table(f"detectors-{name}", columns, rows[name]) for name in order}


def _verdict(adds: bool, twin: str) -> str | None:
    if pd.isna(adds):
        return None
    return "yes" if adds else "no" if pd.isna(twin) else f"no: it equals {twin}"
