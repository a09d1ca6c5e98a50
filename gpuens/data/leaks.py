"""Columns that are the label in disguise, and columns that merely predict it very well. NumPy only.

A match that chance could explain never counts, so a rare feature survives among few anomalies.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gpuens.data.names import listing

MOST_CODES = 32  # whole numbers with no more values than this may be codes

_WRONG = 0.01  # the share of each class on which a disguised label may be wrong
_NEARLY_WRONG = 0.05  # the same, for a text column that only earns a note
_NEAR_PERFECT_AUC = 0.99
_CHANCE = 0.01  # the highest odds that any of a table's columns matches by chance
_MOST_CATEGORIES = 12  # whole numbers with no more values than this are judged as categories
_FEW = 10  # rows of the rarer class; with fewer, a match must be all but exact
_FEWEST_TO_SEPARATE = 3
_SAMPLE = 200  # rows of each class, which settle most columns at once


class Categories(NamedTuple):
    """A text column as codes, with 0 for an empty cell, and the cells that say something other than nothing or no."""

    codes: np.ndarray
    is_set: np.ndarray


class Verdict(NamedTuple):
    """The columns to leave out, each with the reason, and those that stay but separate the classes very well."""

    disguises: dict[str, str]
    near_perfect: list[str]


def judge(columns: Iterable[tuple[str, np.ndarray | Categories]], labels: np.ndarray, width: int) -> Verdict:
    """Compare each of a table's `width` columns with the 0/1 labels. A column of numbers has NaN for a gap."""
    classes = _Classes(labels.astype(bool), width)
    if not classes.can_tell:
        return Verdict({}, [])
    disguises, near_perfect, flags, flag_sizes = {}, [], {}, []
    for name, column in columns:
        if isinstance(column, Categories):
            reason = _told_by_text(column, classes)
            separates = classes.told_by_category(column.codes, _NEARLY_WRONG)
            flag = column.is_set if len(np.unique(column.codes[column.is_set])) == 1 else None
        else:
            sample = classes.sample(column)
            reason = _told_by_numbers(column, sample, classes)
            separates = classes.separated_by(column, sample)
            flag = _as_flag(column, sample)
        if reason:
            disguises[name] = reason
        elif separates:
            near_perfect.append(name)
        if flag is not None and not reason:
            flag_sizes.append(np.count_nonzero(flag))
            if classes.points_to_anomalies(flag):
                flags[name] = flag
    if not classes.by_chance(np.array(flag_sizes)):
        disguises |= dict.fromkeys(classes.telling_flags(flags), "it is one of a set of flags that tell the label")
    return Verdict(disguises, [name for name in near_perfect if name not in disguises])


def notes(left_out: dict[str, str], near_perfect: list[str]) -> tuple[str, ...]:
    """Say in full sentences what was left out and why, and which columns separate the classes alone."""
    sentences = []
    for reason in dict.fromkeys(left_out.values()):
        sentences.append(f"Left out {listing(repr(name) for name in left_out if left_out[name] == reason)}: {reason}.")
    if near_perfect:
        subject = "The column" if len(near_perfect) == 1 else "Each of the columns"
        sentences.append(
            f"{subject} {listing(map(repr, near_perfect))} separates the classes almost perfectly by itself. "
            "Check that it is known before the label is."
        )
    return tuple(sentences)


def auc(anomalous: np.ndarray, normal: np.ndarray) -> float:
    """Return the share of pairs in which the anomaly is the larger. Ties count half, and so does a pair with a NaN."""
    pairs = len(normal) * len(anomalous)
    normal, anomalous = np.sort(normal[~np.isnan(normal)]), np.sort(anomalous[~np.isnan(anomalous)])
    twice_won = np.searchsorted(normal, anomalous, "left").sum() + np.searchsorted(normal, anomalous, "right").sum()
    return float((twice_won + pairs - len(normal) * len(anomalous)) / (2 * pairs))


class _Sample(NamedTuple):
    """A column's values on some rows, in rising order with NaN last, and the share of each class that has each."""

    values: np.ndarray
    anomalies: np.ndarray
    normals: np.ndarray

    @property
    def common(self) -> np.ndarray:
        """The values that a quarter or more of either class has."""
        return self.values[np.maximum(self.anomalies, self.normals) >= 0.25]

    @property
    def is_mixed(self) -> bool:
        """Whether the classes share too many of their numbers for the column to tell them apart."""
        shared = np.minimum(self.anomalies, self.normals)[~np.isnan(self.values)].sum()
        return bool(shared > 2 * _NEARLY_WRONG)

    @property
    def auc(self) -> float:
        """The AUC on these rows, if NaN were the largest number."""
        return float(self.anomalies @ (np.cumsum(self.normals) - self.normals / 2))


def _told_by_text(column: Categories, classes: "_Classes") -> str:
    codes = column.codes
    if classes.told_by(codes == 0):
        return "whether it is empty tells the label"
    told = classes.told_by_category(codes, _WRONG) or classes.told_by(column.is_set)
    if told or any(classes.told_by(codes == code, filled=codes != 0) for code in classes.sample(codes).common):
        return "its category tells the label"
    return ""


def _told_by_numbers(column: np.ndarray, sample: _Sample, classes: "_Classes") -> str:
    if sample.is_mixed or not (len(sample.common) or len(sample.values) <= _MOST_CATEGORIES):
        return ""
    empty, zero = np.isnan(column), column == 0
    for words, mask in (("empty", empty), ("zero", zero), ("zero or empty", zero | empty)):
        if classes.told_by(mask):
            return f"whether it is {words} tells the label"
    if len(sample.values) > MOST_CODES:
        return ""
    values, codes = np.unique(column, return_inverse=True)
    numbers = values[~np.isnan(values)]
    if len(numbers) > MOST_CODES or (len(numbers) > 2 and (numbers != np.rint(numbers)).any()):
        return ""
    told = len(numbers) <= _MOST_CATEGORIES and classes.told_by_category(codes, _WRONG)
    if told or any(classes.told_by(column == value, filled=~empty) for value in sample.common):
        return "its category tells the label"
    return ""


def _as_flag(column: np.ndarray, sample: _Sample) -> np.ndarray | None:
    """Return where a column of 0, 1 and gaps is 1, if that is rare on normal rows."""
    if len(sample.values) > 3 or sample.normals[sample.values == 1].sum() > 2 * _NEARLY_WRONG:
        return None
    is_one = column == 1
    return is_one if (is_one | (column == 0) | np.isnan(column)).all() else None


class _Classes:
    """The labels, and the tests of a column against them."""

    def __init__(self, anomalous: np.ndarray, width: int) -> None:
        self.anomalous, self.width = anomalous, max(width, 1)
        self.anomalies, self.normals = np.flatnonzero(anomalous), np.flatnonzero(~anomalous)
        samples = [rows[:: 1 + len(rows) // _SAMPLE] for rows in (self.anomalies, self.normals)]
        self.sampled, self.sampled_anomalies = np.concatenate(samples), len(samples[0])
        self.rare = min(self.anomalies, self.normals, key=len)
        n, k = len(anomalous), len(self.rare)
        log_arrangements = math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
        self.can_tell = k > 1 and log_arrangements > math.log(self.width / _CHANCE)

    def sample(self, column: np.ndarray) -> _Sample:
        """Count a column's values on rows spread evenly over each class."""
        values, codes = np.unique(column[self.sampled], return_inverse=True)
        by_class = codes[: self.sampled_anomalies], codes[self.sampled_anomalies :]
        return _Sample(values, *(np.bincount(part, minlength=len(values)) / len(part) for part in by_class))

    def told_by(self, mask: np.ndarray, filled: np.ndarray | None = None, wrong: float = _WRONG) -> bool:
        """Say whether `mask` marks one class and not the other: on all rows, or on the `filled` ones if most are."""
        k, others = len(self.rare), len(mask) - len(self.rare)
        hits = np.count_nonzero(mask[self.rare])
        false_hits = np.count_nonzero(mask) - hits
        most_false = wrong * others if k >= _FEW else min(wrong * others, k // 3)
        for missed, false in ((k - hits, false_hits), (hits, others - false_hits)):
            if missed <= wrong * k and false <= most_false:
                return True
        if filled is None or filled.all() or 2 * np.count_nonzero(filled[self.rare]) <= k or filled.mean() <= 0.5:
            return False
        among_filled = _Classes(self.anomalous[filled], self.width)
        return among_filled.can_tell and among_filled.told_by(mask[filled])

    def told_by_category(self, codes: np.ndarray, wrong: float) -> bool:
        """Say whether the class that is the commoner within each category is nearly always right."""
        sizes = np.bincount(codes)
        is_rare = 2 * np.bincount(codes[self.rare], minlength=len(sizes)) > sizes
        return self.told_by(is_rare[codes], wrong=wrong) and not self.by_chance(sizes)

    def separated_by(self, column: np.ndarray, sample: _Sample) -> bool:
        """Say whether the column's AUC is near 0 or 1."""
        if len(self.rare) < _FEWEST_TO_SEPARATE or _NEARLY_WRONG < sample.auc < 1 - _NEARLY_WRONG:
            return False
        whole = auc(column[self.anomalies], column[self.normals])
        return max(whole, 1 - whole) >= _NEAR_PERFECT_AUC

    def points_to_anomalies(self, flag: np.ndarray) -> bool:
        """Say whether a flag is set mostly on anomalies, and hardly ever on normal rows."""
        hits = np.count_nonzero(flag[self.anomalies])
        false_hits = np.count_nonzero(flag) - hits
        return bool(false_hits < hits and false_hits <= _WRONG * len(self.normals))

    def telling_flags(self, flags: dict[str, np.ndarray]) -> list[str]:
        """Return the flags that mark the anomalies between them, taking the cleanest first, or none."""
        chosen, marked = [], np.zeros(len(self.anomalous), bool)
        for name in sorted(flags, key=lambda name: np.count_nonzero(flags[name][self.normals])):
            if np.count_nonzero((marked | flags[name])[self.normals]) <= _WRONG * len(self.normals):
                chosen.append(name)
                marked |= flags[name]
        if len(chosen) < 2 or not self.told_by(marked):
            return []
        return [name for name in flags if name in chosen]

    def by_chance(self, sizes: np.ndarray) -> bool:
        """Say whether groups of these sizes are so small that all the rare rows could have theirs to themselves."""
        k = len(self.rare)
        rate = k / len(self.anomalous)
        odds_for_one_row = np.sum(sizes * rate**sizes) / k
        return bool(self.width * min(odds_for_one_row, 1) ** k > _CHANCE)
