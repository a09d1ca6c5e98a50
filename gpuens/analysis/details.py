"""The plain facts at the end of the report: each data set, what was left out, and where the results came from."""

from contextlib import suppress
from typing import Any

from gpuens.analysis.answers import Analysis, Unsupported
from gpuens.analysis.bootstrap import RESAMPLES
from gpuens.analysis.figures import MOST_DETECTORS
from gpuens.study.study import Study

_BEST_SHOWN = 3


def datasets(analysis: Analysis, procedure: str) -> list[dict[str, Any]]:
    """Return what the report shows of each data set. Contributions and Shapley values are under `procedure`."""
    values: dict[str, dict] = {"contribution": {}, "shapley": {}}
    for column, answer in (("contribution", analysis.contributions), ("shapley", analysis.shapley)):
        with suppress(Unsupported):
            values[column] = answer(procedure, by_dataset=True)[column].to_dict()
    best: dict[str, list[tuple]] = {}
    for (name, _), *row in analysis.best_subsets(top=_BEST_SHOWN if len(analysis.datasets) > 1 else None).itertuples():
        best.setdefault(name, []).append(tuple(row))
    return [
        {
            "facts": dataset,
            "file": dataset.file,
            "mean": scores[procedure],
            "procedures": sorted(scores.items(), key=lambda item: -item[1]),
            "best": best[dataset.name],
            "detectors": [
                (name, alone, *(column.get((dataset.name, name)) for column in values.values()))
                for name, alone in sorted(zip(dataset.names, dataset.singles, strict=True), key=lambda item: -item[1])
            ],
        }
        for dataset, scores in zip(analysis.datasets, analysis.scores.to_dict("records"), strict=True)
    ]


def left_out(study: Study) -> list[tuple[str, str, list[str]]]:
    """Return what is missing from the averages, why, and from which data sets."""
    places: dict[tuple[str, str], list[str]] = {}
    pool = dict.fromkeys(name for dataset in study.datasets for name in dataset.names)
    for dataset in study.datasets:
        if not dataset.subsets.population:
            reason = f"it has fewer than {study.settings.min_size} usable detectors"
            places.setdefault(("the data set", reason), []).append(dataset.name)
        elif not dataset.complete:
            places.setdefault(("the data set", "its sweep is not finished"), []).append(dataset.name)
        absent = [name for name in pool if name not in dataset.names] if len(pool) <= MOST_DETECTORS else []
        for what in (dict.fromkeys(absent, "it is not in the score matrix") | dataset.left_out).items():
            places.setdefault(what, []).append(dataset.name)
    rows = [("the input", reason, [name]) for name, reason in study.failed.items()]
    return rows + [(*what, names) for what, names in sorted(places.items(), key=lambda item: -len(item[1]))]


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
            ("Reference", f"the test rows, in {bare} of {len(analysis.datasets)} data sets, which have no other")
        )
    choices = f"baseline {analysis.baseline}, weighting {analysis.weighting}"
    return [*rows, ("Analysis", f"{choices}, {RESAMPLES:,} resamples of the data sets, seed {analysis.seed}")]
