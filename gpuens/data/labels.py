"""Deciding which values of a label column mark anomalies."""

import logging
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpuens.data.names import listing
from gpuens.errors import InputError
from gpuens.notices import log, option

LabelValues = str | bytes | float | Iterable[str | bytes | float] | None

_YES, _NO = {"1", "true", "yes", "y"}, {"0", "false", "no", "n"}
_ANOMALOUS = _YES | {
    "o",
    "anomaly",
    "anomalous",
    "abnormal",
    "outlier",
    "fraud",
    "failure",
    "fault",
    "attack",
    "defect",
}
_SURELY_NORMAL = {"normal", "inlier", "benign"}  # beside one of these, every other value is an anomaly
_LIKELY_NORMAL = _SURELY_NORMAL | {"ok", "okay", "good", "valid", "healthy", "pass", "passed", "nominal", "none"}
_LIKELY_NORMAL |= {"genuine", "legit", "legitimate", "clean", "ham", "negative", "regular", "fine", "success"}
_LIKELY_ANOMALOUS = _ANOMALOUS | {"bad", "fail", "failed", "faulty", "defective", "malicious", "malignant", "spam"}
_DENIES_A_FAULT = re.compile(r"(no|not|non)[ _-]?(anomal|outlier|fraud|fail|fault|attack|defect|error)\w*")
_NAMES_THE_NORMAL = re.compile(r"(?<![a-z])(is)?(normal|inlier|ok|good|valid|healthy|benign)(?![a-z])", re.IGNORECASE)
_MISSING = {"", "na", "nan", "<na>", "?", "-", "n/a", "#n/a", "null"}
_MOST_STRAYS = 3  # more values that occur once are no slips


@dataclass(frozen=True)
class LabelRule:
    """The column that holds the labels, and its values that mark anomalies and normal rows."""

    column: str
    anomalous: tuple[str, ...]
    normal: tuple[str, ...]


@dataclass(frozen=True)
class LabelOptions:
    """What the user said about the labels' values, and what a table may lack.

    Attributes
    ----------
    anomalous, normal : value or list of values
        `read_table`'s ``anomaly_label`` and ``normal_label``.
    like : LabelRule, optional
        The rule of a companion file. Values keep the meaning they have there, and one class may be absent.
    both : bool
        Both classes must occur.
    partial : bool
        A blank label means unknown.
    """

    anomalous: LabelValues = None
    normal: LabelValues = None
    like: LabelRule | None = None
    both: bool = True
    partial: bool = False

    @property
    def names_values(self) -> bool:
        """Whether the user named any value."""
        return bool(_words(self.anomalous) or _words(self.normal))


class Labels(NamedTuple):
    """Each row's label (uint8, 1 for an anomaly), whether it has one, and where they came from."""

    values: np.ndarray
    known: np.ndarray
    rule: LabelRule | None


def read_labels(source: str, column: str, values: np.ndarray, rows: Any, options: LabelOptions) -> Labels:
    """Read a column of labels, and say what was taken. `rows` numbers the values for messages."""
    found = _Column(source, column, values, rows)
    counts, like = found.counts, options.like
    if found.blank and not options.partial:
        raise InputError(
            f"{source}, row {found.first_row(_MISSING)}: the label in column {column!r} is missing "
            f"({found.blank:,} of {len(values):,} rows have none). Label those rows, or remove them."
        )
    both = options.both and like is None
    anomalous, normal = _words(options.anomalous), _words(options.normal)
    said = options.names_values
    if like and (said or counts.keys() <= {*like.anomalous, *like.normal}):
        anomalous = counts.keys() - normal if normal and not anomalous else set(like.anomalous)
    elif said:
        anomalous = _as_said(found, anomalous, normal, must_occur=both)
    elif len(counts) > 1 or not both:
        if (usual := usual_anomalies(column, counts)) is None:
            raise InputError(f"{found.holds}.\n{_question(found)}")
        anomalous = usual
    rule = LabelRule(column, tuple(sorted(anomalous & counts.keys())), tuple(sorted(counts.keys() - anomalous)))
    if both and not (rule.anomalous and rule.normal):
        raise InputError(f"Both anomalies and normal rows are needed, but {found.holds}.")
    log.log(
        logging.INFO if rule.anomalous in ((), ("1",), ("true",)) or said else logging.WARNING,
        f"{source}: labels from column {column!r}. Anomalies: {found.counted(rule.anomalous)}. "
        f"Normal: {found.counted(rule.normal)}." + (f" Unknown: {found.blank:,}." if found.blank else ""),
    )
    return Labels(found.rows_with(rule.anomalous).astype(np.uint8), ~found.rows_with(_MISSING), rule)


def usual_labels(column: str, values: np.ndarray) -> Labels | None:
    """Return the labels that a column gives by the usual spellings, without a notice; None if they do not tell."""
    found = _Column("", column, values, ())
    if (anomalous := usual_anomalies(column, found.counts)) is None:
        return None
    return Labels(found.rows_with(anomalous).astype(np.uint8), ~found.rows_with(_MISSING), None)


def usual_anomalies(column: str, counts: Counter[str]) -> set[str] | None:
    """Return the values that mark anomalies by the usual spellings; None if they do not tell."""
    words = set(counts)
    if _NAMES_THE_NORMAL.search(column) and words & (_YES | _NO):
        return None
    normal = {word for word in words if word.rstrip(".") in _SURELY_NORMAL}
    others = words - normal - _NO
    if normal and not any(map(sounds_normal, others)):
        return others
    if others <= _ANOMALOUS and (len(words) == 1 or words & _NO):
        return others
    if words == {"-1", "1"} and counts["-1"] < counts["1"]:
        return {"-1"}
    return None


def sounds_normal(word: str) -> bool:
    """Say whether a label's value, in lower case, is a likely word for normal rows."""
    return word.rstrip(".") in _LIKELY_NORMAL or bool(_DENIES_A_FAULT.fullmatch(word))


class _Column:
    """A label column's values, each spelled one way, and their counts without the blank ones."""

    def __init__(self, source: str, name: str, values: np.ndarray, rows: Any) -> None:
        self.source, self.name, self.rows = source, name, rows
        plain = values.astype(str) if values.dtype == object else values
        distinct, self.inverse = np.unique(plain, return_inverse=True)
        self.words = [_word(value) for value in distinct]
        self.counts: Counter[str] = Counter()
        for word, count in zip(self.words, np.bincount(self.inverse), strict=True):
            self.counts[word] += int(count)
        self.blank = sum(self.counts.pop(word, 0) for word in _MISSING)

    @property
    def holds(self) -> str:
        return f"column {self.name!r} in {self.source} holds {self.counted(self.counts)}"

    def rows_with(self, words: Iterable[str]) -> np.ndarray:
        return np.isin(self.words, list(words))[self.inverse]

    def first_row(self, words: Iterable[str]) -> int:
        return self.rows[self.rows_with(words).argmax()]

    def counted(self, words: Iterable[str]) -> str:
        counts = self.counts
        common_first = sorted(words, key=counts.__getitem__, reverse=True)
        return listing((f"{w!r} ({counts[w]:,} row{'s' * (counts[w] > 1)})" for w in common_first), 6) or "none"

    def strays(self) -> list[str]:
        """Return the values that occur once beside two classes, as in a row of totals or units."""
        once = [word for word, count in self.counts.items() if count == 1]
        return once if len(self.counts) - len(once) == 2 and len(once) <= _MOST_STRAYS else []

    def stray_places(self, strays: Iterable[str]) -> str:
        places = sorted((self.first_row([word]), word) for word in strays)
        named = " ".join(f"Only row {row} has {word!r}." for row, word in places)
        return f"{named} Remove a row of totals or units, or correct the label."


def _word(value: object) -> str:
    """Spell a label one way, so that 1, 1.0 and '1', or Yes, 'yes' and b'yes', are the same."""
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    text = re.sub(r"""^b?(['"])(.*)\1$""", r"\2", text.strip()).strip().casefold()
    try:
        return f"{float(text) + 0:.15g}"
    except ValueError:
        return text


def _words(values: LabelValues) -> set[str]:
    several = isinstance(values, Iterable) and not isinstance(values, str | bytes)
    listed: Any = values if several else [values]
    return {_word(value) for value in listed if value is not None}


def _as_said(found: _Column, anomalous: set[str], normal: set[str], must_occur: bool) -> set[str]:
    """Return the anomalies' values. Naming one class leaves all other values to the other."""
    words = set(found.counts)
    if twice := sorted(anomalous & normal):
        raise InputError(f"{twice[0]!r} cannot mark both anomalies and normal rows.")
    for kind, said, needed in (("anomaly", anomalous, must_occur), ("normal", normal, True)):
        if needed and (absent := sorted(said - words)):
            raise InputError(f"No row has the {kind} label {absent[0]!r}: {found.holds}.")
    others = words - anomalous - normal
    if anomalous and normal and others:
        raise InputError(
            f"{found.source}, row {found.first_row(others)}: the label is none of those named by "
            f"{option('anomaly_label')} and {option('normal_label')}. The others are {found.counted(others)}."
        )
    if anomalous and (strays := others.intersection(found.strays())):
        raise InputError(
            f"{found.holds}.\n{found.stray_places(strays)} "
            f"To take it as normal, name every normal value with {option('normal_label')}."
        )
    return anomalous or others


def _question(found: _Column) -> str:
    """Ask what the values mean. The example follows their sense, and only failing that how rare they are."""
    strays = found.strays()
    words = [word for word, _ in found.counts.most_common() if word not in strays]
    if _NAMES_THE_NORMAL.search(found.name):
        normal, anomalous = [word for word in words if word in _YES], [word for word in words if word in _NO]
    else:
        normal = [word for word in words if sounds_normal(word) or word in _NO]
        anomalous = [word for word in words if word in _LIKELY_ANOMALOUS and word != "1"]
    if len(words) > 2 or (normal and not anomalous and normal != words[:1]):
        example = option("normal_label", (normal or [word for word in words if word not in anomalous] or words)[0])
        ask = f"which one marks the normal rows, for example {example}, or the anomalies with {option('anomaly_label')}"
    else:
        ask = f"which one marks an anomaly, for example {option('anomaly_label', (anomalous or words[-1:])[0])}"
    opening = f"{found.stray_places(strays)} Otherwise say" if strays else "Say"
    other_column = f" Or name another column with {option('label')}." if len(found.counts) > 2 else ""
    return f"{opening} {ask}.{other_column}"
