"""An analysis in plain sentences."""

from contextlib import suppress
from functools import partial
from textwrap import fill

import pandas as pd

from gpuens.analysis.answers import Analysis, Unsupported
from gpuens.analysis.bootstrap import FEWEST_DATASETS
from gpuens.analysis.ranks import ALPHA
from gpuens.data.names import listing

METRIC_NAMES = {"auc": "AUC", "ap": "AP"}
_wrap = partial(fill, width=100, break_on_hyphens=False)
_FLAT = 0.001


def findings(analysis: Analysis, procedure: str | None = None) -> pd.Series:
    """Return what a study shows in plain sentences, by topic. Topics that it cannot support are left out."""
    topics = {
        "Procedure": _procedure,
        "How sure": _certainty,
        "Gain": _singles,
        "Detectors": _detectors,
        "Size": _size,
        "Best ensemble": _best,
    }
    name, found = analysis.procedure(procedure), {}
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
    sizes = f"{least} or more" if most is None else _span(least, most)
    subsets = sum(min(len(d.subsets), d.subsets.population) for d in datasets)
    return printable(
        f"The averages cover {counted(subsets * len(study.procedures), 'ensemble')}: {which} of {sizes} "
        f"out of {_span(widths[0], widths[-1])} detector{'s' * (widths[-1] > 1)}, "
        f"under {counted(len(study.procedures), 'procedure')}, "
        f"on {datasets[0].name if len(datasets) == 1 else counted(len(datasets), 'data set')}."
    )


def estimate(*numbers: float, style: str = ".3f") -> str:
    """Format a value and the two ends of its interval, if it has one."""
    value, low, high = numbers
    return f"{value:{style}}" + ("" if pd.isna(low) else f" ({low:{style}} to {high:{style}})")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: object) -> str:
    """Replace the characters of a user's text that a terminal would obey, or that XML forbids."""
    return "".join(character if character.isprintable() else " " for character in str(text))


def _span(low: int, high: int) -> str:
    return str(low) if low == high else f"{low} to {high}"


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


def _certainty(analysis: Analysis, procedure: str) -> str:
    if len(analysis.datasets) == 1:
        return "This is one data set and one split, so there are no intervals or tests. Small gaps may be chance."
    test = analysis.rank_test
    first, others = test.mean_ranks.index[0], test.mean_ranks.index[1:]
    text = f"{first} has the best mean rank, {test.mean_ranks.iloc[0]:.1f} of {len(test.mean_ranks)}."
    if test.datasets < test.datasets_needed:
        return (
            f"{text} No two can be told apart: among {len(test.mean_ranks)} procedures that takes at least "
            f"{test.datasets_needed} data sets, and there are {test.datasets}."
        )
    if test.friedman >= ALPHA:
        return f"{text} Friedman's test finds no difference between the procedures (p = {test.friedman:.2f})."
    if not (alike := [name for name in others if not test.differ.loc[first, name]]):
        return f"{text} It differs from every other procedure at the 5% level."
    return f"{text} At the 5% level it cannot be told apart from {listing(alike)}."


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
        frame, among = frame[~rare], f" and among the detectors on {FEWEST_DATASETS} or more data sets"
    if frame["contribution"].abs().max() < 5e-5:
        return f"Under {procedure}, no detector moves the mean {METRIC_NAMES[analysis.metric]} by 0.0001."
    parts = [
        f"{frame.index[at]} {verb} most, {estimate(*frame.iloc[at, :3], style='+.4f')}"
        for at, sign, verb in ((0, 1, "helps"), (-1, -1, "hurts"))
        if sign * frame["contribution"].iloc[at] > 0
    ]
    text = f"Under {procedure}{among}, {', and '.join(parts)}."
    for label, names in (("help", frame.index[frame["low"] > 0]), ("hurt", frame.index[frame["high"] < 0][::-1])):
        text += f" These clearly {label}: {listing(names)}." * bool(len(names))
    return text


def _size(analysis: Analysis, procedure: str) -> str:
    curve, metric = analysis.sizes(procedure)[analysis.metric], METRIC_NAMES[analysis.metric]
    if len(curve) < 2:
        raise Unsupported
    first, last, start = curve.index[0], curve.index[-1], curve.iloc[0]
    if curve.max() - curve.min() < _FLAT:
        return f"Under {procedure}, mean {metric} stays at {start:.3f} from {first} to {last} detectors."
    text = (
        f"Under {procedure}, mean {metric} goes from {start:.3f} with {counted(first, 'detector')} "
        f"to {curve.iloc[-1]:.3f} with {last}."
    )
    if analysis.estimated or curve.max() - start < _FLAT:  # a peak in a sample may be noise
        return text
    if curve.max() - curve.iloc[-1] >= _FLAT:
        return f"{text} It peaks at {curve.max():.3f} with {curve.idxmax()}."
    enough = curve.index[curve - start >= 0.9 * (curve.max() - start)][0]
    return text + f" Size {enough} has nine tenths of that gain." * bool(enough < last)


def _best(analysis: Analysis, procedure: str) -> str:
    best, metric = analysis.best_subsets(top=1), METRIC_NAMES[analysis.metric]
    shares = analysis.weights.to_numpy() / analysis.weights.sum()
    value = shares @ best[f"{analysis.metric}_optimistic"].to_numpy()
    single = shares @ [dataset.singles.max() for dataset in analysis.datasets]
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
