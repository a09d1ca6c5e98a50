"""The search among plain subsets, on one score matrix (`select`) or across many (`recommend`).

It is exhaustive where a fixed amount of work allows. Otherwise it is exhaustive up to three members, as far as the
work allows, and then grows the best subsets by one member at a time: a beam. Work is counted by `engine.cost`, never
timed, so a search ends alike on every machine and backend.

Several choosers can search in one pass, each with its own mean over the matrices. A chooser sees only the subsets
that it would have reached alone, so the matrices that it leaves out have no say in what it finds.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from math import comb
from typing import NamedTuple

import numpy as np

from gpuens.data.matrix import ScoreMatrix
from gpuens.data.names import listing
from gpuens.engine.backend import share_work
from gpuens.engine.engine import Engine
from gpuens.engine.problem import MOST_DETECTORS
from gpuens.engine.subsets import as_array
from gpuens.errors import InputError
from gpuens.jit import jit
from gpuens.procedures.registry import Procedure
from gpuens.selection import frames
from gpuens.selection.frames import Frame
from gpuens.selection.limits import Limits
from gpuens.selection.panel import Panel, Seat

WORK = 1.2e10  # in the unit of `cost.work`: about twelve seconds of one core
WIDEST_POOL = 500

_SUBSETS_PER_BLOCK = 1 << 21
_SMALL = 3  # members that are added exhaustively before a beam takes over
_WIDEST_BEAM = 1 << 10
_SHORTEST_SECONDS = 1e-3


class Candidate(NamedTuple):
    """An ensemble, with the metric's value on the rows that chose it. Its members are sorted."""

    procedure: str
    members: tuple[str, ...]
    value: float


@dataclass(frozen=True)
class Best:
    """One chooser's best candidate of each price, and of each half-octave of seconds."""

    by_price: dict[int, Candidate] = field(default_factory=dict)
    by_seconds: dict[int, Candidate] = field(default_factory=dict)


class _Leaders:
    """The best subsets of one size for each chooser and procedure: the parents of the next size."""

    def __init__(self, most: int) -> None:
        self.most = most
        self._values: dict[int, dict[int, float]] = {}

    def offer(self, flag: int, frame: Frame, values: np.ndarray) -> None:
        held = self._values.get(flag, {})
        floor = min(held.values()) if len(held) == self.most else -np.inf
        rising = np.flatnonzero(values > floor)
        for at in rising[np.argsort(-values[rising], kind="stable")[: self.most]]:
            held.setdefault(frame.subset(at), values[at])
        self._values[flag] = dict(sorted(held.items(), key=lambda item: -item[1])[: self.most])

    def parents(self) -> dict[int, int]:
        """Return each leading subset, with the flags of those for whom it leads."""
        flags: dict[int, int] = {}
        for flag, held in self._values.items():
            for subset in held:
                flags[subset] = flags.get(subset, 0) | flag
        return flags


class PanelSearch:
    """Evaluates the subsets that the limits allow, and keeps the best for each of a panel's choosers.

    `advance` is told how many procedures have just been finished.

    Attributes
    ----------
    best : list of Best
    evaluated : int
        How many ensembles were compared.
    exhaustive : bool
        Whether those were all that the limits allow.
    exhaustive_size : int
        Up to this many members, they were.
    """

    def __init__(
        self,
        panel: Panel,
        procedures: Sequence[Procedure],
        limits: Limits,
        work: float,
        advance: Callable[[float], object] = lambda done: None,
    ) -> None:
        self._panel, self._procedures, self._limits, self._names = panel, procedures, limits, panel.names
        if len(self._names) > WIDEST_POOL:
            raise InputError(f"The pool has {len(self._names):,} detectors; the search takes at most {WIDEST_POOL}.")
        self._forced = frames.subset_of(at for at, name in enumerate(self._names) if name in limits.include)
        self._prices = np.array([limits.prices[name] for name in self._names])
        self._seconds = np.array([limits.cost([name]) for name in self._names], float)
        self._sizes = range(max(1, self._forced.bit_count()), limits.most_members(self._names) + 1)
        self.best = [Best() for _ in range(panel.choosers)]
        self.evaluated, self.exhaustive, self.exhaustive_size = 0, True, self._sizes[-1]

        # The cheapest go first, and leave the work that they do not need to the others.
        shares = sorted(share_work(procedures), key=lambda share: panel.work(share, 1 << 20, _SMALL, 0))
        for done, share in enumerate(shares):
            work -= self._search(share, max(work, 0) / (len(shares) - done))
            advance(len(share))

    @property
    def method(self) -> str:
        """A sentence for reports."""
        compared = f"{self.evaluated:,} plain ensembles ({listing(procedure.name for procedure in self._procedures)})"
        if self.exhaustive:
            return f"The search was exhaustive: {compared}."
        return (
            f"The search was not exhaustive: within its fixed amount of work (--effort) it compared {compared}. "
            f"It saw every subset of size {self.exhaustive_size} or less, and then grew the best in a beam."
        )

    def _search(self, procedures: Sequence[Procedure], work: float) -> float:
        """Search under procedures that the engine computes together, and return the work that it took."""
        width, block = len(self._names), _SUBSETS_PER_BLOCK >> (len(procedures) - 1).bit_length()
        up_to = list(accumulate(self._work_of_size(procedures, size) for size in self._sizes))
        if width <= MOST_DETECTORS and (needed := self._panel.work_in_order(procedures, block)) <= min(work, up_to[-1]):
            for frame in frames.in_order(width, block):
                self._evaluate(procedures, frame)
            return needed

        forced = self._forced.bit_count()
        affordable = [size for size, needed in zip(self._sizes, up_to, strict=True) if needed <= work]
        listed = max(affordable, default=self._sizes[0])
        if listed < self._sizes[-1]:
            listed = min(listed, forced + _SMALL)
            self.exhaustive, self.exhaustive_size = False, min(self.exhaustive_size, listed)
        spent, larger = up_to[self._sizes.index(listed)], range(listed + 1, self._sizes.stop)
        leaders = _Leaders(self._beam_width(procedures, larger, work - spent)) if larger else None
        for size in range(self._sizes.start, listed + 1):
            for frame in frames.of_size(width, self._forced, size - forced, block):
                self._evaluate(procedures, frame, leaders if size == listed else None)
        return spent + (self._beam(procedures, leaders, larger, work - spent) if leaders else 0)

    def _work_of_size(self, procedures: Sequence[Procedure], size: int) -> float:
        width, forced = len(self._names), self._forced.bit_count()
        cuts = frames.frames_of_size(width, self._forced, size - forced)
        return self._panel.work(procedures, comb(width - forced, size - forced), size, cuts)

    def _work_of_parent(self, procedures: Sequence[Procedure], size: int) -> float:
        """Count the work of growing one subset to `size`. In a wide pool, it shares its frames with few others."""
        width = len(self._names)
        cuts = 0 if width <= MOST_DETECTORS else -(-width // max(1, MOST_DETECTORS - size))
        return self._panel.work(procedures, width - size + 1, size, cuts)

    def _beam_width(self, procedures: Sequence[Procedure], sizes: range, work: float) -> int:
        per_parent = sum(self._work_of_parent(procedures, size) for size in sizes)
        return int(np.clip(work / (per_parent * len(procedures) * self._panel.choosers), 1, _WIDEST_BEAM))

    def _beam(self, procedures: Sequence[Procedure], leaders: _Leaders, sizes: range, work: float) -> float:
        """Grow the leaders through some sizes. The work is counted as if no two choosers had a parent in common."""
        spent = 0.0
        for size in sizes:
            parents, leaders = leaders.parents(), _Leaders(leaders.most)
            for frame, flags in frames.grown(parents, len(self._names)):
                self._evaluate(procedures, frame, leaders, flags)
            spent += self._work_of_parent(procedures, size) * leaders.most * len(procedures) * self._panel.choosers
            if spent >= work and size >= _SMALL:
                break
        return spent

    def _evaluate(
        self,
        procedures: Sequence[Procedure],
        frame: Frame,
        leaders: _Leaders | None = None,
        reached_by: np.ndarray | None = None,
    ) -> None:
        """Offer a frame's allowed subsets to each chooser; given `reached_by`, only those that bear its flag."""
        columns, masks = list(frame.columns), as_array(frame.masks)
        sizes = np.bitwise_count(masks)
        seconds = frames.member_sums(self._seconds[columns], masks)
        forced = frames.masks_of([self._forced], columns)
        allowed = (masks & forced == forced) & (sizes > 0) & (sizes <= self._limits.max_size)
        allowed &= seconds <= self._limits.max_seconds * (1 + 1e-12)
        if not allowed.any():
            return
        self.evaluated += int(allowed.sum()) * len(procedures)
        prices = frames.member_sums(self._prices[columns], masks)
        steps = (2 * np.log2(np.maximum(seconds / _SHORTEST_SECONDS, 1))).astype(np.int64)
        sums, barred = self._panel.fold_sums(procedures, frame), np.flatnonzero(~allowed)
        for row, procedure in enumerate(procedures):
            for chooser, best in enumerate(self.best):
                flag = 1 << (row * len(self.best) + chooser)
                values = self._panel.mean(sums[row], chooser)
                values[barred] = -np.inf
                if reached_by is not None:
                    values[reached_by & np.uint64(flag) == 0] = -np.inf
                self._keep(best.by_price, prices, procedure, frame, values, sizes)
                if self._limits.seconds:
                    self._keep(best.by_seconds, steps, procedure, frame, values, sizes)
                if leaders:
                    leaders.offer(flag, frame, values)

    def _keep(
        self,
        best: dict[int, Candidate],
        keys: np.ndarray,
        procedure: Procedure,
        frame: Frame,
        values: np.ndarray,
        sizes: np.ndarray,
    ) -> None:
        """Update the best of each key. Of equal values the smaller subset wins, and then the one that came first."""
        for at in _winners(keys, values, sizes):
            key, value = int(keys[at]), float(values[at])
            if key not in best or (value, -int(sizes[at])) > (best[key].value, -len(best[key].members)):
                members = tuple(self._names[column] for column in frames.columns_of(frame.subset(at)))
                best[key] = Candidate(procedure.name, members, value)


@jit
def _winners(keys: np.ndarray, values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the position of the best value of each key that has a finite one."""
    highest, places = np.full(keys.max() + 1, -np.inf), np.full(keys.max() + 1, -1)
    for at, key in enumerate(keys):
        ties = values[at] == highest[key] and places[key] >= 0 and sizes[at] < sizes[places[key]]
        if values[at] > highest[key] or ties:
            highest[key], places[key] = values[at], at
    return places[places >= 0]


class Search(PanelSearch):
    """The search on one matrix. `by_price` and `by_seconds` are those of its one `Best`."""

    def __init__(
        self,
        engine: Engine,
        matrix: ScoreMatrix,
        procedures: Sequence[Procedure],
        limits: Limits,
        work: float,
        metric: str = "auc",
        seed: int = 0,
    ) -> None:
        if not (names := limits.fitting(matrix.names)):
            raise InputError(f"{matrix.name}: none of the usable detectors is within the limits.")
        super().__init__(Panel(engine, [Seat(matrix)], names, metric, seed), procedures, limits, work)
        self.by_price, self.by_seconds = self.best[0].by_price, self.best[0].by_seconds
