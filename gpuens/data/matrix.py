"""Detectors' scores, without labels or with them. The score matrix is what every sweep starts from."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpuens.data.origin import Form, Origin
from gpuens.errors import InputError

_LARGEST_SCORE = 1e100
_LARGEST_ZSCORE = 1e30
_SMALLEST_RELATIVE_RANGE = 1e-12


def as_frame(data: Any) -> Any:
    """Return a polars or Arrow table as a pandas DataFrame, and anything else as it is."""
    return data.to_pandas() if hasattr(data, "to_pandas") and hasattr(data, "schema") else data


class Scores:
    """Scores of several detectors on the same rows, without labels. Unusable detectors are left out by name.

    Parameters
    ----------
    scores : array or DataFrame of shape (n_rows, n_detectors)
        Higher is more anomalous. Copied, never modified.
    reference : array or DataFrame of shape (n_reference, n_detectors), optional
        The same detectors on held-back normal rows. Without it the test rows serve as the reference.
    names : sequence of str, optional
        Distinct detector names; by default a DataFrame's columns, or ``d0``, ``d1``, ...
    seconds : array of shape (n_detectors,), optional
        What each detector cost.
    name : str
        The data set's name, used in messages and studies.
    left_out : mapping of str to str, optional
        Detectors that have no column, with the reason.
    negated : sequence of str
        Detectors whose scores here are the negatives of what they gave. A model negates their new scores too.
    layouts : list of list of str, optional
        The names of the columns of new scores that come without names; by default those given, or those that remain.
    forms : mapping of str to Form, optional
        How each column was made, where that is known.
    notes : sequence of str
        What a reader of the results should know about the table, such as the columns that were left out of it.

    Attributes
    ----------
    scores, reference, names, seconds, negated, layouts, forms, notes
        As above, for the detectors that remain. Bit j of a subset's mask is ``names[j]``.
    has_reference : bool
        False when the test rows serve as the reference.
    left_out : dict of str to str
        Every detector that was left out, with the reason.
    """

    _label_column: int | None = None  # the position of a column of `scores` that holds the labels

    def __init__(
        self,
        scores: ArrayLike,
        reference: ArrayLike | None = None,
        names: Iterable[str] | None = None,
        seconds: ArrayLike | None = None,
        *,
        name: str = "scores",
        left_out: Mapping[str, str] | None = None,
        negated: Sequence[str] = (),
        layouts: Sequence[list[str]] = (),
        forms: Mapping[str, Form] | None = None,
        notes: Iterable[str] = (),
    ) -> None:
        self.name, self.notes = name, tuple(notes)
        self.has_reference = reference is not None
        scores, reference = as_frame(scores), as_frame(reference)
        test = self._table(scores, "scores")
        width, copy = test.shape[1], self._label_column
        given = self._names(getattr(scores, "columns", None) if names is None else names, width)
        held = test if reference is None else self._table(self._aligned(reference, scores, copy), "reference")
        if copy is not None and held.shape[1] == width - 1:
            held = np.insert(held, copy, 0, axis=1)
        if held.shape[1] != width:
            raise InputError(f"{name}: scores has {width} columns but reference has {held.shape[1]}.")
        cost = None if seconds is None else self._numbers(seconds, "seconds").ravel()
        if cost is not None and len(cost) != width:
            raise InputError(f"{name}: scores has {width} columns but seconds has {len(cost)} values.")

        faults = ["it holds the labels" if j == copy else _fault(test[:, j], held[:, j]) for j in range(width)]
        self.left_out = dict(left_out or {}) | {n: fault for n, fault in zip(given, faults, strict=True) if fault}
        kept = [j for j, fault in enumerate(faults) if not fault]
        if not kept:
            reasons = "; ".join(f"{n}: {fault}" for n, fault in self.left_out.items())
            raise InputError(f"{name}: no usable detector ({reasons}).")
        self.names = tuple(given[j] for j in kept)
        self.negated = tuple(n for n in self.names if n in negated)
        self.forms = {n: form for n, form in (forms or {}).items() if n in self.names}
        self.layouts = list(layouts) or [given, list(self.names)]
        self.scores = _frozen(test[:, kept])
        self.reference = _frozen(held[:, kept]) if self.has_reference else self.scores
        self.seconds = None if cost is None else _frozen(cost[kept])

    def __repr__(self) -> str:
        rows, width = self.scores.shape
        reference = f"{len(self.reference):,} reference rows" if self.has_reference else "no reference"
        return f"<{type(self).__name__} {self.name!r}: {width} detectors, {rows:,} test rows, {reference}>"

    def _numbers(self, values: ArrayLike, part: str) -> np.ndarray:
        try:
            if np.iscomplexobj(values):
                raise TypeError("complex values have no order")
            return np.asarray(values, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"{self.name}: {part} must hold real numbers ({error}).") from None

    def _table(self, values: ArrayLike, part: str) -> np.ndarray:
        table = self._numbers(values, part)
        if table.ndim != 2 or not table.size:
            raise InputError(f"{self.name}: {part} must be rows × detectors, but its shape is {table.shape}.")
        return table

    def _aligned(self, reference: ArrayLike, scores: ArrayLike, skipped: int | None) -> ArrayLike:
        """Match a reference DataFrame to a scores DataFrame by column name."""
        if not (hasattr(reference, "columns") and hasattr(scores, "columns")):
            return reference
        wanted = [column for j, column in enumerate(scores.columns) if j != skipped]
        if missing := [column for column in wanted if column not in reference.columns]:
            raise InputError(f"{self.name}: reference has no column {missing[0]!r}.")
        return reference[wanted]  # type: ignore[index]

    def _names(self, values: Iterable[str] | None, width: int) -> list[str]:
        names = [f"d{j}" for j in range(width)] if values is None else [str(value) for value in values]
        if len(names) != width:
            raise InputError(f"{self.name}: scores has {width} columns but there are {len(names)} names.")
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f"{self.name}: the detector name {repeated[0]!r} occurs more than once.")
        return names


class ScoreMatrix(Scores):
    """Scores of several detectors on labelled test rows. Unusable detectors are left out by name.

    Parameters
    ----------
    scores : array or DataFrame of shape (n_rows, n_detectors)
        Higher is more anomalous. Copied, never modified.
    labels : array of shape (n_rows,)
        1 for anomalies, 0 otherwise. Both must occur.
    reference : array or DataFrame of shape (n_reference, n_detectors), optional
        The same detectors on held-back normal rows. Without it the test rows serve as the reference.
    names : sequence of str, optional
        Distinct detector names; by default a DataFrame's columns, or ``d0``, ``d1``, ...
    seconds : array of shape (n_detectors,), optional
        What each detector cost.
    name : str
        The data set's name, used in messages and studies.
    origin : Origin, optional
        The table and the split that `gpuens.score` made the matrix from.
    **details
        ``left_out``, ``negated``, ``layouts``, ``forms`` and ``notes``, as in `Scores`.

    Attributes
    ----------
    labels : uint8 ndarray
    origin : Origin or None
        The other attributes are those of `Scores`.
    """

    def __init__(
        self,
        scores: ArrayLike,
        labels: ArrayLike,
        reference: ArrayLike | None = None,
        names: Iterable[str] | None = None,
        seconds: ArrayLike | None = None,
        *,
        name: str = "scores",
        origin: Origin | None = None,
        **details: Any,
    ) -> None:
        self.name, self.origin, scores = name, origin, as_frame(scores)
        self.labels = self._labels(labels, len(self._table(scores, "scores")))
        self._label_column = _label_column(scores, labels)
        super().__init__(scores, reference, names, seconds, name=name, **details)

    def take(self, rows: ArrayLike | None = None, detectors: Iterable[str] | None = None) -> "ScoreMatrix":
        """Return the matrix of some test rows (indices or a boolean mask) and some detectors (names)."""
        names = list(self.names if detectors is None else detectors)
        if unknown := [n for n in names if n not in self.names]:
            raise InputError(f"{self.name} has no detector {unknown[0]!r}. It has {', '.join(self.names)}.")
        columns = [self.names.index(n) for n in names]
        picked = slice(None) if rows is None else np.asarray(rows)
        return ScoreMatrix(
            self.scores[picked][:, columns],
            self.labels[picked],
            self.reference[:, columns] if self.has_reference else None,
            names,
            None if self.seconds is None else self.seconds[columns],
            name=self.name,
            left_out=self.left_out,
            negated=self.negated,
            forms=self.forms,
            notes=self.notes,
            origin=self.origin and self.origin.take(picked),
        )

    def digest(self) -> str:
        """Return the SHA-256 of everything that results depend on."""
        digest = hashlib.sha256(json.dumps([self.names, len(self.scores), self.has_reference]).encode())
        for part in (self.scores, self.labels, self.reference):
            digest.update(part.data)
        return digest.hexdigest()

    def _labels(self, values: ArrayLike, rows: int) -> np.ndarray:
        labels = self._numbers(values, "labels")
        if labels.shape not in ((rows,), (rows, 1)):
            raise InputError(f"{self.name}: scores has {rows:,} rows but labels has shape {labels.shape}.")
        labels = labels.ravel()
        if len(odd := np.flatnonzero((labels != 0) & (labels != 1))):
            raise InputError(
                f"{self.name}: labels must be 1 (anomaly) or 0 (normal), but row {odd[0] + 1} is {labels[odd[0]]:g}."
            )
        if labels.min() == labels.max():
            raise InputError(f"{self.name}: every label is {labels[0]:g}. AUC needs anomalies (1) and normals (0).")
        return _frozen(labels.astype(np.uint8))


def _label_column(scores: Any, labels: Any) -> int | None:
    """Return the position of the DataFrame's column that has the name and the values of the Series `labels`."""
    columns, name = list(getattr(scores, "columns", ())), getattr(labels, "name", None)
    return columns.index(name) if name in columns and np.array_equal(scores[name], labels) else None


def _frozen(values: np.ndarray) -> np.ndarray:
    values = np.ascontiguousarray(values)
    values.flags.writeable = False
    return values


def _fault(test: np.ndarray, reference: np.ndarray) -> str:
    """Say why a detector's column is unusable; empty if it is usable."""
    for part, values in (("test", test), ("reference", reference)):
        if np.isnan(values).any():
            return f"NaN in {np.isnan(values).sum():,} of {len(values):,} {part} scores"
        if np.abs(values).max() >= _LARGEST_SCORE:
            return f"a {part} score is infinite or at least 1e100 in size"
    if test.min() == test.max():
        return "all its test scores are equal"
    if np.ptp(reference) <= _SMALLEST_RELATIVE_RANGE * np.abs(reference).max():
        return "its reference scores do not vary"
    if np.abs(test - reference.mean()).max() >= _LARGEST_ZSCORE * reference.std():
        return "a z-score reaches 1e30"
    return ""
