"""What a study holds about one score matrix."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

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
    source : str or None
        The file it was read from.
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
    source: str | None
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
        return self.read()

    @property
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

    def members(self, mask: int) -> tuple[str, ...]:
        """Return the detectors of a subset."""
        return tuple(name for bit, name in enumerate(self.names) if int(mask) >> bit & 1)

    def means(self, baseline: str = "members") -> np.ndarray:
        """Return the ten measures' means over the counted sizes, as (procedures, 10); NaN where there is no subset."""
        if baseline not in BASELINES:
            raise InputError(f"Unknown baseline {baseline!r}. Choose from {', '.join(BASELINES)}.")
        counted = slice(self.subsets.sizes[0], self.subsets.sizes[1] + 1)
        means = np.full((len(self.procedures), 10), np.nan)
        for name, summary in self.summaries.items():
            if count := summary.subsets[counted].sum():
                sums = summary.measures[BASELINES.index(baseline), counted].sum(axis=0)
                means[self.procedures.index(name)] = sums / count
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
        total = add_summaries(self.summaries, summaries)
        ordered = {name: total[name] for name in self.procedures if name in total}
        return replace(self, done=self.covering(done), read=ordered.copy, pieces=self.pieces + pieces)

    def covering(self, done: Mapping[str, Spans]) -> dict[str, Spans]:
        """Return `done` joined with the positions already finished, refusing any that are in both."""
        joined = dict(self.done)
        for name, new in done.items():
            old = joined.get(name, ())
            joined[name] = spans.union(old + new)
            if twice := spans.size(old) + spans.size(new) - spans.size(joined[name]):
                raise InputError(f"{twice:,} subsets of {self.name} would count twice under {name}.")
        return {name: joined[name] for name in self.procedures if name in joined}
