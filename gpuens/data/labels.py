"""Deciding which values of a label column mark anomalies."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuens.data.names import listing
from gpuens.errors import InputError
from gpuens.notices import log

AnomalyLabel = str | float | Iterable[str | float] | None

_YES, _NO = {"1", "true", "yes", "y"}, {"0", "false", "no", "n"}
_ANOMALOUS = _YES | {"o", "anomaly", "anomalous", "abnormal", "outlier"}
_NORMAL = _NO | {"normal", "inlier"}
_MISSING = {"", "na", "nan", "<na>", "?", "n/a", "#n/a", "null"}
_MOST_STRAYS = 3  # more values that occur once are no slips
_NAMES_THE_NORMAL = re.compile(r"(?<![a-z])(is)?(normal|inlier|ok|good|valid|healthy|benign)(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class LabelRule:
    """The column that holds the labels, and its values that mark anomalies and normal rows."""

    column: str
    anomalous: tuple[str, ...]
    normal: tuple[str, ...]


def read_labels(
    source: str,
    column: str,
    values: np.ndarray,
    rows: Any,
    anomaly_label: AnomalyLabel,
    like: LabelRule | None = None,
    both: bool = True,
) -> tuple[np.ndarray, LabelRule]:
    """Return uint8 labels, 1 for anomalies, and say what was taken.

    `rows` numbers the values for messages. With `like`, the rule of a companion file, values keep the meaning
    they have there. With `like`, or without `both`, one class may be absent.
    """
    both = both and like is None
    distinct, inverse = np.unique(values.astype(str) if values.dtype == object else values, return_inverse=True)
    words = [_word(value) for value in distinct]
    counts: Counter[str] = Counter()
    for word, count in zip(words, np.bincount(inverse), strict=True):
        counts[word] += int(count)
    if _MISSING.intersection(counts):
        empty = np.flatnonzero(np.isin(words, list(_MISSING))[inverse])
        raise InputError(
            f"{source}, row {rows[empty[0]]}: the label in column {column!r} is missing "
            f"({len(empty):,} of {len(values):,} rows have none). Label those rows, or remove them."
        )

    if len(counts) > 2 and _word(column) in counts.keys() & {"label", "labels", "class"}:
        again = np.flatnonzero(inverse == words.index(_word(column)))
        raise InputError(f"{source}, row {rows[again[0]]}: the header is repeated. Remove that row.")

    several = isinstance(anomaly_label, Iterable) and not isinstance(anomaly_label, str)
    listed: Any = anomaly_label if several else [anomaly_label]
    anomalous = given = {_word(value) for value in listed if value is not None}
    holds = f"column {column!r} in {source} holds {_counted(counts, counts)}"
    if like and (anomalous or counts.keys() <= {*like.anomalous, *like.normal}):
        anomalous = set(like.anomalous)
    elif absent := sorted(anomalous - counts.keys()):
        raise InputError(f"No row has the anomaly label {absent[0]!r}: {holds}.")
    elif not anomalous and (len(counts) > 1 or not both):
        anomalous = _usual_meaning(column, counts, holds, lambda word: rows[(inverse == words.index(word)).argmax()])
    rule = LabelRule(column, tuple(sorted(anomalous & counts.keys())), tuple(sorted(counts.keys() - anomalous)))
    if both and not (rule.anomalous and rule.normal):
        raise InputError(f"Both anomalies and normal rows are needed, but {holds}.")
    log.log(
        logging.INFO if rule.anomalous in ((), ("1",), ("true",)) or given else logging.WARNING,
        f"{source}: labels from column {column!r}. Anomalies: {_counted(counts, rule.anomalous)}. "
        f"Normal: {_counted(counts, rule.normal)}.",
    )
    return np.isin(words, list(anomalous))[inverse].astype(np.uint8), rule


def _word(value: object) -> str:
    """Spell a label one way, so that 1, 1.0 and '1', or Yes and 'yes', are the same."""
    text = re.sub(r"""^b?(['"])(.*)\1$""", r"\2", str(value).strip()).strip().casefold()
    try:
        return f"{float(text) + 0:.15g}"
    except ValueError:
        return text


def _usual_meaning(column: str, counts: Counter[str], holds: str, row_of: Callable[[str], int]) -> set[str]:
    if not (_NAMES_THE_NORMAL.search(column) and counts.keys() & (_YES | _NO)):
        if counts.keys() <= _ANOMALOUS | _NORMAL and (len(counts) == 1 or counts.keys() & _NORMAL):
            return _ANOMALOUS & counts.keys()
        if counts.keys() == {"-1", "1"} and counts["-1"] < counts["1"]:
            return {"-1"}
    once = [word for word, count in counts.items() if count == 1]
    strays = once if len(counts) - len(once) == 2 and len(once) <= _MOST_STRAYS else []
    rarest = min((word for word in counts if word not in strays), key=counts.__getitem__)
    example = repr(rarest) if " " in rarest else rarest
    other = " Or name another column with --label." * (len(counts) > 2)
    ask = "Say"
    if strays:
        places = " ".join(f"Only row {row_of(word)} has {word!r}." for word in sorted(strays, key=row_of))
        ask = f"{places} Remove a row of totals or units, or correct the label. Otherwise say"
    raise InputError(f"{holds}.\n{ask} which one marks an anomaly, for example --anomaly-label {example}.{other}")


def _counted(counts: Counter[str], words: Iterable[str]) -> str:
    common_first = sorted(words, key=counts.__getitem__, reverse=True)
    return listing((f"{w!r} ({counts[w]:,} row{'s' * (counts[w] > 1)})" for w in common_first), 6) or "none"
