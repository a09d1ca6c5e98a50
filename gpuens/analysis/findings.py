"""An analysis in plain sentences."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from textwrap import fill

import pandas as pd

from gpuens.analysis.answers import Analysis
from gpuens.analysis.bootstrap import FEWEST_SOURCES
from gpuens.analysis.contest import Unsupported
from gpuens.analysis.metrics import METRIC_NAMES
from gpuens.analysis.omissions import ABSENT, NOTE, by_reason
from gpuens.analysis.ranks import ALPHA, sources_needed
from gpuens.analysis.wording import counted, estimate, evidence, printable, span
from gpuens.data.names import listing

_wrap = partial(fill, width=100, break_on_hyphens=False)
_FLAT = 0.001
_REASONS_SHOWN = 3


def findings(analysis: Analysis, procedure: str | None = None) -> pd.Series:
    """Return what a study shows in plain sentences, by topic. Topics that it cannot support are left out.

    A `procedure` that is named is tested against each of the others, and detectors and sizes are described under it.
    """
    name, found = analysis.procedure(procedure), {}
    topics: dict[str, Callable[[Analysis, str], str]] = {
        "Procedure": _procedure,
        "Anomaly rate": _anomaly_rate,
        "How sure": _certainty if procedure is None else _certainty_of_named,
        "Repeats": _repeats,
        "Gain": _singles,
        "Detectors": _detectors,
        "Added value": _added_value,
        "Size": _size,
        "Best ensemble": _best,
        "Left out": _left_out,
        "Notes": _notes,
    }
    for topic, describe in topics.items():
        with suppress(Unsupported):
            found[topic] = printable(describe(analysis, name))
    return pd.Series(found, name="finding").rename_axis("topic")


def as_text(analysis: Analysis, found: pd.Series) -> str:
    """Lay out findings for a terminal."""
    margin = max(map(len, found.index)) + 2
    paragraphs = [
        _wrap(text, initial_indent=topic.ljust(margin), subsequent_indent=" " * margin) for topic, text in found.items()
    ]
    return "\n".join([_wrap(scope(analysis)), "", *paragraphs])


def scope(analysis: Analysis) -> str:
    """Say which ensembles the averages count."""
    study, datasets = analysis.study, analysis.datasets
    kinds, widths = {d.subsets.kind for d in datasets}, sorted({len(d.names) for d in datasets})
    which = (
        "a sample of the subsets" if "sample" in kinds else "chosen subsets" if "explicit" in kinds else "every subset"
    )
    least, most = study.settings.min_size, study.settings.max_size
    sizes = f"{least} or more" if most is None else span(least, most)
    subsets = sum(min(len(d.subsets), d.subsets.population) for d in datasets)
    return printable(
        f"The averages cover {counted(subsets * len(study.procedures), 'ensemble')}: {which} of {sizes} "
        f"out of {span(widths[0], widths[-1])} detector{'s' * (widths[-1] > 1)}, "
        f"under {counted(len(study.procedures), 'procedure')}, "
        f"on {evidence(analysis.grouping)}."
    )


def _procedure(analysis: Analysis, procedure: str) -> str:
    ranking, metric = analysis.ranking(), METRIC_NAMES[analysis.metric]
    means, value = ranking[analysis.metric], estimate(*ranking.iloc[0, :3])
    if len(ranking) == 1:
        return f"{procedure} has a mean {metric} of {value}."
    level = means.index[means >= means.iloc[0] - 1e-12]
    rest = [f"{name} ({mean:.3f})" for name, mean in means.drop(level).items()]
    text = f"{listing(level, 4)} {'has' if len(level) == 1 else 'share'} the highest mean {metric}, {value}."
    if len(rest) > 2:
        return f"{text} Next come {rest[0]} and {rest[1]}; the last is {rest[-1]}."
    return text + f" Behind: {' and '.join(rest)}." * bool(rest)


def _anomaly_rate(analysis: Analysis, procedure: str) -> str:
    if analysis.metric != "ap":
        raise Unsupported
    rate = analysis.anomaly_rate
    text = f"{rate:.1%} of the test rows are anomalies, so a random guess has an AP of {rate:.3f}."
    origins = [dataset.origin for dataset in analysis.datasets if dataset.origin]
    if len(origins) == len(analysis.datasets):
        natural = analysis.bootstrap.mean(origin.anomaly_rate for origin in origins)
        if natural < 0.9 * rate:
            text += f" In the data as a whole only {natural:.1%} are, and at that rate AP would be lower."
    return text


def _certainty(analysis: Analysis, procedure: str) -> str:
    if len(analysis.grouping.source_names) == 1:
        return _one_source(analysis)
    test, (first, alike) = analysis.rank_test, analysis.contest.alike()
    text = f"{first} has the best mean rank, {test.mean_ranks.iloc[0]:.1f} of {len(test.mean_ranks)}."
    if test.datasets < test.datasets_needed:
        return (
            f"{text} No two can be told apart: among {len(test.mean_ranks)} procedures that takes at least "
            f"{test.datasets_needed} {analysis.grouping.unit}s, and there are {test.datasets}."
        )
    if test.friedman >= ALPHA:
        return f"{text} Friedman's test finds no difference between the procedures (p = {test.friedman:.2f})."
    if not alike:
        return f"{text} It differs from every other procedure at the 5% level."
    return f"{text} At the 5% level it cannot be told apart from {listing(alike)}."


def _certainty_of_named(analysis: Analysis, procedure: str) -> str:
    sources, ranks = len(analysis.grouping.source_names), analysis.contest.mean_ranks
    if sources == 1:
        return _one_source(analysis)
    _, alike = analysis.contest.alike(procedure)
    text = f"{procedure} has a mean rank of {ranks[procedure]:.1f} of {len(ranks)}."
    if sources < (needed := sources_needed(len(ranks) - 1)):
        unit = analysis.grouping.unit
        return f"{text} Telling it apart from any other takes at least {needed} {unit}s, and there are {sources}."
    differing = analysis.ranking(procedure).query("differs")
    better = differing.index[differing["wins"] > differing["losses"]]
    verdicts = {"It is behind": better, "It cannot be told apart from": alike}
    text += f" At the 5% level, corrected for its {counted(len(ranks) - 1, 'comparison')}, it is ahead of "
    text += f"{counted(len(differing) - len(better), 'procedure')}."
    return text + "".join(f" {verdict} {listing(names)}." for verdict, names in verdicts.items() if len(names))


def _one_source(analysis: Analysis) -> str:
    what = "one data set and one split" if len(analysis.datasets) == 1 else f"one {analysis.grouping.unit}"
    return f"This is {what}, so there are no intervals or tests. Small gaps may be chance."


def _repeats(analysis: Analysis, procedure: str) -> str:
    if not analysis.grouping.has_repeats:
        raise Unsupported
    spread = analysis.repeats(procedure)["std"].dropna()
    text = (
        f"Repeats are averaged first. Under {procedure}, the standard deviation of mean "
        f"{METRIC_NAMES[analysis.metric]} between repeats is "
    )
    if len(spread) == 1:
        return f"{text}{spread.iloc[0]:.3f} on {spread.index[0]}."
    return f"{text}typically {spread.median():.3f}, and at most {spread.max():.3f}, on {spread.idxmax()}."


def _singles(analysis: Analysis, procedure: str) -> str:
    row, metric = analysis.table().loc[procedure], METRIC_NAMES[analysis.metric]
    whose = "their {} member" if analysis.baseline == "members" else "the pool's {} detector"
    gain = estimate(row["dauc_mean"], row["dauc_mean_low"], row["dauc_mean_high"], style="+.3f")
    return (
        f"Under {procedure}, {row['ge_mean']:.1%} of ensembles match or beat {whose.format('average')}, and "
        f"{row['ge_best']:.1%} {whose.format('best')}. Against the average one, {metric} changes by {gain}."
    )


def _detectors(analysis: Analysis, procedure: str) -> str:
    frame = analysis.contributions(procedure)
    rare, among = frame["low"].isna(), ""
    if rare.any() and not rare.all():
        frame, among = frame[~rare], f" and among the detectors on {FEWEST_SOURCES} or more {analysis.grouping.unit}s"
    if frame["contribution"].abs().max() < 5e-5:
        return f"Under {procedure}, no detector moves the mean {METRIC_NAMES[analysis.metric]} by 0.0001."
    parts = [
        f"{frame.index[at]} is furthest {side}, {estimate(*frame.iloc[at, :3], style='+.4f')}"
        for at, sign, side in ((0, 1, "above the average member"), (-1, -1, "below it"))
        if sign * frame["contribution"].iloc[at] > 0
    ]
    text = f"Under {procedure}{among}, {', and '.join(parts)}."
    for label, names in (("better", frame.index[frame["low"] > 0]), ("worse", frame.index[frame["high"] < 0][::-1])):
        if len(names):
            text += f" Clearly {label} than the average member: {listing(names)}."
    return text


def _added_value(analysis: Analysis, procedure: str) -> str:
    frame = analysis.added_value(procedure).dropna(subset="adds")
    if frame.empty:
        raise Unsupported
    adding = frame.loc[frame["adds"], ["pool_gain", "pool_gain_low", "pool_gain_high"]]
    if adding.empty:
        text = f"Under {procedure}, no detector clearly adds to the rest of the pool."
    else:
        gains = [f"{name} {estimate(*gain, style='+.4f')}" for name, *gain in adding.itertuples()]
        text = f"Under {procedure}, these clearly add to the rest of the pool: {listing(gains, 5)}."
    if len(harmful := frame.index[frame["pool_gain_high"] < 0][::-1]):
        text += f" The pool is clearly better without: {listing(harmful)}."
    for first, second in sorted({tuple(sorted(pair)) for pair in frame["twin"].dropna().items()}):
        text += f" {first} and {second} do equally well on every data set, so neither is counted as adding."
    return text


def _size(analysis: Analysis, procedure: str) -> str:
    curve, metric = analysis.sizes(procedure)[analysis.metric], METRIC_NAMES[analysis.metric]
    if len(curve) < 2:
        raise Unsupported
    text, largest = _size_trend(curve, analysis.estimated), max(len(dataset.names) for dataset in analysis.datasets)
    text = f"Under {procedure}, mean {metric} {text}"
    if len(curve) == largest:
        return text
    is_run = curve.index[-1] - curve.index[0] < len(curve)
    sizes = span(curve.index[0], curve.index[-1]) if is_run else listing(curve.index)
    why = "too few subsets of the others were drawn" if analysis.estimated else "the others were not swept"
    return f"{text} This covers only the sizes {sizes} of {largest}: {why}."


def _size_trend(curve: pd.Series, estimated: bool) -> str:
    first, last, start = curve.index[0], curve.index[-1], curve.iloc[0]
    if curve.max() - curve.min() < _FLAT:
        return f"stays at {start:.3f} from {first} to {last} detectors."
    text = f"goes from {start:.3f} with {counted(first, 'detector')} to {curve.iloc[-1]:.3f} with {last}."
    if estimated or curve.max() - start < _FLAT:  # a peak in a sample may be noise
        return text
    if curve.max() - curve.iloc[-1] >= _FLAT:
        return f"{text} It peaks at {curve.max():.3f} with {curve.idxmax()}."
    enough = curve.index[curve - start >= 0.9 * (curve.max() - start)][0]
    return text + f" Size {enough} has nine tenths of that gain." * bool(enough < last)


def _best(analysis: Analysis, procedure: str) -> str:
    best, metric = analysis.best_subsets(top=1), METRIC_NAMES[analysis.metric]
    value = analysis.bootstrap.mean(best[f"{analysis.metric}_optimistic"])
    single = analysis.bootstrap.mean(dataset.singles.max() for dataset in analysis.datasets)
    if len(best) == 1:
        row, dataset = best.iloc[0], analysis.datasets[0]
        text = (
            f"{row['procedure']} of {row['detectors']} reaches {metric} {value:.3f}; "
            f"the best single detector, {dataset.names[dataset.singles.argmax()]}, {single:.3f}."
        )
    else:
        text = (
            f"Each data set's best ensemble of {analysis.study.settings.min_size} or more averages {metric} "
            f"{value:.3f}, its best single detector {single:.3f}."
        )
    return f"{text} Both are optimistic: they were picked on the labels that measure them."


def _left_out(analysis: Analysis, procedure: str) -> str:
    reasons = [reason for reason in by_reason(analysis.left_out()) if reason[0] != NOTE and reason[1] != ABSENT]
    return _some([f"{what} on {listing(places, 3)}: {why}" for what, why, places in reasons])


def _notes(analysis: Analysis, procedure: str) -> str:
    notes = [(note, places) for what, note, places in by_reason(analysis.left_out()) if what == NOTE]
    return _some([f"{listing(places, 3)}: {note}" for note, places in notes])


def _some(statements: list[str]) -> str:
    if not statements:
        raise Unsupported
    text = " ".join(statement.rstrip(".") + "." for statement in statements[:_REASONS_SHOWN])
    if len(statements) > _REASONS_SHOWN:
        text += f" The report and `gpuens analyse --show left-out` list all {len(statements):,}."
    return text
