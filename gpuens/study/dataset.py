"""What a study holds about one score matrix."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from gpuens.data.names import listing
from gpuens.data.origin import Form, Origin
from gpuens.engine.subsets import Subsets, as_array
from gpuens.engine.summary import BASELINES, Summary
from gpuens.errors import InputError
from gpuens.study import spans
from gpuens.study.spans import Spans

_VALUES_PER_BLOCK = 1 << 22


class Piece(NamedTuple):
    """One procedure's single AUCs at the positions `start` to `stop`. `read` takes a slice counted from `start`."""

    procedure: str
    start: int
    stop: int
    read: Callable[[slice], np.ndarray]

    def blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield positions and their values, a bounded number at a time."""
        for low in range(self.start, self.stop, _VALUES_PER_BLOCK):
            high = min(low + _VALUES_PER_BLOCK, self.stop)
            yield slice(low, high), self.read(slice(low - self.start, high - self.start))


@dataclass(frozen=True)
class TableSplit:
    """What a study keeps of a matrix's `Origin`, which explains the fields."""

    source: str
    table_digest: str
    protocol: str
    seed: int
    repeat: int
    features: int
    anomaly_rate: float

    @classmethod
    def of(cls, origin: Origin) -> "TableSplit":
        return cls(*(getattr(origin, part.name) for part in fields(cls)))

    def is_another_split(self, other: "TableSplit | None") -> bool:
        """Whether both come from one table, but by another seed, repeat or protocol."""
        if other is None or self.table_digest != other.table_digest:
            return False
        return (self.protocol, self.seed, self.repeat) != (other.protocol, other.seed, other.repeat)


def folder_key(file: PurePath) -> str:
    """Hash the name of a file's folder. That tells namesakes apart, survives a move, and discloses no path."""
    return hashlib.sha256(os.fsencode(file.parent.name)).hexdigest()[:12]


def check_one_pool(pools: Iterable[tuple[str, tuple[str, ...]]]) -> None:
    """Refuse explicit masks unless all the named matrices have the same detectors in the same order."""
    (name, pool), *others = pools
    for other_name, other in others:
        if other != pool:
            raise InputError(
                f"--masks needs the same detectors in the same order everywhere, but {name} has {listing(pool, 25)} "
                f"and {other_name} has {listing(other, 25)}. To name ensembles across pools, use `gpuens compare`."
            )


def add_summaries(ours: Mapping[str, Summary], theirs: Mapping[str, Summary]) -> dict[str, Summary]:
    return {**ours, **{name: ours[name] + summary if name in ours else summary for name, summary in theirs.items()}}


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """One score matrix of a study, and its results. "AUC" stands for the study's metric.

    Attributes
    ----------
    name : str
        Unique in its study.
    stem : str
        The matrix's own name, which others may share.
    file : str or None
        The name of the file it was read from.
    folder : str or None
        A hash of the name of that file's folder.
    origin : TableSplit or None
        The table and the split behind the matrix, if `gpuens.score` made it.
    forms : dict of str to Form
        How each detector's column was made, where that is known.
    notes : tuple of str
        What a reader of the results should know about the table.
    digest : str
        SHA-256 of the scores, labels, reference and detector names.
    names : tuple of str
        The detectors; bit j of a mask is ``names[j]``.
    singles : ndarray
        Each detector's own AUC.
    seconds : ndarray or None
        What each detector cost.
    left_out : dict of str to str
        Unusable detectors, with the reason.
    subsets : Subsets
        Which subsets are evaluated, and which sizes the averages count.
    procedures : tuple of str
    assigned : tuple of (int, int)
        The positions in `subsets` that this study is to evaluate: all, unless it is a shard.
    done : dict
        For each procedure that has begun, the positions in `subsets` that its summary covers.
    """

    name: str
    stem: str
    file: str | None
    folder: str | None
    origin: TableSplit | None
    forms: dict[str, Form]
    notes: tuple[str, ...]
    digest: str
    rows: int
    anomalies: int
    reference_rows: int
    has_reference: bool
    names: tuple[str, ...]
    singles: np.ndarray
    seconds: np.ndarray | None
    left_out: dict[str, str]
    subsets: Subsets
    procedures: tuple[str, ...]
    assigned: Spans
    done: Mapping[str, Spans] = field(default_factory=dict)
    read: Callable[[], dict[str, Summary]] = dict
    pieces: tuple[Piece, ...] = ()

    def __repr__(self) -> str:
        state = "" if self.complete else ", partial"
        return f"<Dataset {self.name!r}: {len(self.names)} detectors, {len(self.subsets):,} subsets{state}>"

    @property
    def summaries(self) -> dict[str, Summary]:
        """The summary of each procedure that has begun. A very large study reads them from its file on each use."""
        return dict(self.read())

    @property
    def anomaly_rate(self) -> float:
        """The share of anomalies among the test rows, which is the average precision of guessing."""
        return self.anomalies / self.rows

    @cached_property
    def evaluated(self) -> int:
        """How many ensembles (a subset under a procedure) are finished."""
        return sum(map(spans.size, self.done.values()))

    @property
    def ensembles(self) -> int:
        return len(self.subsets) * len(self.procedures)

    @property
    def complete(self) -> bool:
        return self.evaluated == self.ensembles

    @property
    def pending(self) -> bool:
        """Whether any of the `assigned` subsets is still to be evaluated."""
        return self.evaluated < spans.size(self.assigned) * len(self.procedures)

    def blank(self) -> "Dataset":
        """Return the data set without its results."""
        return replace(self, done={}, read=dict, pieces=())

    def without(self, procedures: Set[str]) -> "Dataset":
        """Return the data set without the results of some procedures."""
        if procedures.isdisjoint(self.done):
            return self
        done = {name: finished for name, finished in self.done.items() if name not in procedures}
        pieces = tuple(piece for piece in self.pieces if piece.procedure in done)
        return replace(self, done=done, read=partial(_picked, self.read, list(done)), pieces=pieces)

    def members(self, mask: int) -> tuple[str, ...]:
        """Return the detectors of a subset."""
        return tuple(name for bit, name in enumerate(self.names) if int(mask) >> bit & 1)

    def means(self, baseline: str = "members") -> np.ndarray:
        """Return the ten measures' means over the counted sizes, as (procedures, 10); NaN where there is no subset."""
        if baseline not in BASELINES:
            raise InputError(f"Unknown baseline {baseline!r}. Choose from {', '.join(BASELINES)}.")
        counted = slice(self.subsets.sizes[0], self.subsets.sizes[1] + 1)
        means = np.full((len(self.procedures), 10), np.nan)
        if summaries := self.summaries:
            sums = np.array([summary.measures for summary in summaries.values()])[:, BASELINES.index(baseline), counted]
            counts = np.array([summary.subsets for summary in summaries.values()])[:, counted]
            rows = [self.procedures.index(name) for name in summaries]
            with np.errstate(invalid="ignore"):
                means[rows] = sums.sum(axis=1) / counts.sum(axis=1, keepdims=True)
        return means

    def masks(self) -> np.ndarray:
        """Return every subset's mask, in the order of `auc`."""
        return as_array(self.subsets.take(0, len(self.subsets)))

    def auc(self, procedure: str) -> np.ndarray:
        """Return every subset's AUC, NaN where it is not finished. The study must have been made with `keep_auc`."""
        if procedure not in self.procedures:
            raise InputError(f"The study has no procedure {procedure!r}.")
        if self.done and not self.pieces:
            raise InputError("This study keeps only summaries. Sweep with --keep-auc, or use gpuens.evaluate.")
        values = np.full(len(self.subsets), np.nan)
        for piece in self.pieces:
            if piece.procedure == procedure:
                for positions, block in piece.blocks():
                    values[positions] = block
        return values

    def extended(
        self, done: Mapping[str, Spans], summaries: Mapping[str, Summary], pieces: tuple[Piece, ...]
    ) -> "Dataset":
        """Return the data set with the results of further subsets. Nothing can be counted twice."""
        total = add_summaries(self.read(), summaries)
        ordered = {name: total[name] for name in self.procedures if name in total}
        return replace(self, done=self.covering(done), read=ordered.copy, pieces=self.pieces + pieces)

    def covering(self, done: Mapping[str, Spans]) -> dict[str, Spans]:
        """Return `done` joined with the positions already finished, refusing any that are in both."""
        joined = {**self.done, **done}
        for name in (name for name in done if name in self.done):
            joined[name] = spans.union(self.done[name] + done[name])
            if twice := spans.overlap(self.done[name], done[name]):
                raise InputError(f"{twice:,} subsets of {self.name} would count twice under {name}.")
        return {name: joined[name] for name in self.procedures if name in joined}


def _picked(read: Callable[[], dict[str, Summary]], procedures: list[str]) -> dict[str, Summary]:
    summaries = read()
    return {name: summaries[name] for name in procedures}
