"""`recommend`: the fixed ensemble that does best across data sets, and what that choice is worth on a new one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from gpuens.analysis.ensembles import PAPER_PROCEDURE
from gpuens.analysis.matrices import Matrices, read_matrices
from gpuens.analysis.wording import evidence_caveats
from gpuens.data.grouping import Grouping, Member, Sources, group
from gpuens.data.matrix import ScoreMatrix
from gpuens.data.names import Names, listing, named_columns
from gpuens.data.split import checked_seed
from gpuens.detectors.catalogue import PRESETS
from gpuens.engine.engine import Engine
from gpuens.errors import InputError
from gpuens.notices import log, option, progress
from gpuens.procedures.registry import resolve
from gpuens.selection import frames
from gpuens.selection.limits import Limits
from gpuens.selection.panel import Panel, Seat
from gpuens.selection.recommendation import CHOSEN, RECIPE, SINGLE, Pick, Recommendation, Way
from gpuens.selection.search import WORK, Best, Candidate, PanelSearch

DEFAULT_PROCEDURES = "mean:zscore,max:zscore,max:minmax"
MOST_FOLDS = 10

_WORK = 10 * WORK  # it is spread over many matrices, and spent once for all folds
_ALONE = "mean:zscore"  # of one member, it ranks as that member does
_ROUNDING = 1e-12


def recommend(
    matrices: Matrices,
    procedures: str | Sequence[str] | None = None,
    max_size: int | None = None,
    *,
    sources: Sources = None,
    max_seconds: float | None = None,
    include: Names = (),
    exclude: Names = (),
    metric: str = "auc",
    effort: float = 1,
    seed: int = 0,
    backend: str = "auto",
    jobs: int | None = None,
    reading: Mapping[str, Any] | None = None,
) -> Recommendation:
    """Find the cheapest ensemble within noise of the best across data sets, and measure it on sources left out.

    Parameters
    ----------
    matrices : ScoreMatrix objects, files or folders
        Their pools may differ. Where one lacks some members of an ensemble, the others stand in.
    procedures : str or sequence of str, optional
        Those to search; by default ``mean:zscore``, ``max:zscore`` and ``max:minmax``.
    max_size, max_seconds : optional
        Limits on the number of members, and on the sum of their mean seconds.
    sources : path or mapping, optional
        The source of each data set. Sources count equally, and are left out whole.
    include, exclude : str or list of str
        Detectors to force in, and to keep out.
    metric : {"auc", "ap"}
    effort : float
        Scales the fixed amount of work that the search may take.
    seed : int
        Deals the sources into folds, and seeds the intervals and the procedures.
    backend : {"auto", "cuda", "cpu"}
    jobs : int, optional
        CPU cores to use; by default all.
    reading : mapping, optional
        Options of `gpuens.load_scores`, for the files.
    """
    if not (effort > 0 and (max_seconds is None or max_seconds > 0)):
        raise InputError(f"{option('effort')} and {option('max_seconds')} must be above 0.")
    if not (max_size is None or (isinstance(max_size, Integral) and max_size >= 1)):
        raise InputError(f"{option('max_size')} must be a whole number of at least 1, not {max_size!r}.")
    seed, searched, engine = checked_seed(seed), resolve(procedures or DEFAULT_PROCEDURES), Engine(backend, jobs)
    engine.check(searched)
    named = dict(sorted(read_matrices(matrices, reading or {})[0].items()))
    grouping = group([Member(name, matrix.name, matrix.origin) for name, matrix in named.items()], sources)
    seats = _seats(named, grouping, seed)
    everyone = sorted({name for matrix in named.values() for name in matrix.names})
    pool, limits = _pool(everyone, _mean_seconds(seats, everyone), include, exclude, max_size, max_seconds)
    for caveat in evidence_caveats(grouping, [matrix.name for matrix in named.values() if not matrix.origin]):
        log.warning(caveat)

    log.info(engine.announcement)
    with progress("Searching", len(searched)) as advance:
        search = PanelSearch(Panel(engine, seats, pool, metric, seed), searched, limits, _WORK * effort, advance)
    fronts = [_front(best, limits) for best in search.best]
    singles = [Pick(_ALONE, (name,)) for name in everyone]
    paper = Pick(PAPER_PROCEDURE, tuple(name for name in everyone if name.casefold() in PRESETS["paper"]))
    picks = [*(pick for front in fronts for pick in front.values()), *singles, *([paper] if paper.members else [])]
    jury = _Jury(Panel(engine, seats, everyone, metric, seed), grouping, picks)

    choosers = range(len(fronts))
    chosen = [jury.cheapest_good(list(fronts[chooser].values()), chooser) for chooser in choosers]
    ways = {CHOSEN: jury.way(chosen), SINGLE: jury.way([jury.best(singles, chooser) for chooser in choosers])}
    if paper.members:
        ways[RECIPE] = jury.way([paper for _ in choosers])
    by_cost = [jury.way([_best_within(front, cost) for front in fronts]) for cost in fronts[0]]
    held_out_auc = ways[CHOSEN].held_out
    if metric != "auc":
        held_out_auc = _Jury(Panel(engine, seats, everyone, "auc", seed), grouping, chosen).way(chosen).held_out
    return Recommendation(ways, by_cost, held_out_auc, grouping, limits, search, metric, seed)


def _seats(matrices: Mapping[str, ScoreMatrix], grouping: Grouping, seed: int) -> list[Seat]:
    """Deal the sources into folds: one each, unless there are more than `MOST_FOLDS`."""
    if len(sources := sorted(grouping.source_names)) < 2:
        raise InputError(
            f"A recommendation is judged on sources that it has not seen, so it takes at least two, and {sources[0]} "
            "is the only one. To choose for one labelled data set, use select."
        )
    folds = dict(zip(sources, np.random.default_rng(seed).permutation(len(sources)) % MOST_FOLDS, strict=True))
    return [
        Seat(matrix, weight, int(folds[grouping.sources[grouping.datasets[name]]]))
        for (name, matrix), weight in zip(matrices.items(), grouping.weights(), strict=True)
    ]


def _mean_seconds(seats: Sequence[Seat], names: Sequence[str]) -> dict[str, float]:
    """Return each detector's mean seconds over the matrices that give them; nothing if some detector has none."""
    timed: dict[str, list[tuple[float, float]]] = {name: [] for name in names}
    for matrix, weight, _ in seats:
        for name, seconds in zip(matrix.names, () if matrix.seconds is None else matrix.seconds, strict=False):
            if 0 <= seconds < np.inf:
                timed[name].append((seconds, weight))
    if not all(timed.values()):
        return {}
    return {name: sum(s * w for s, w in pairs) / sum(w for _, w in pairs) for name, pairs in timed.items()}


def _pool(
    names: Sequence[str],
    seconds: Mapping[str, float],
    include: Names,
    exclude: Names,
    max_size: int | None,
    max_seconds: float | None,
) -> tuple[list[str], Limits]:
    """Return the detectors that may be chosen, and the limits. An ensemble's price is its size."""
    forced, barred = (named_columns("The pool", names, given) for given in (include, exclude))
    if both := [name for name in forced if name in barred]:
        raise InputError(f"{listing(both)} cannot be both included and excluded.")
    if not (allowed := [name for name in names if name not in barred]):
        raise InputError("Every detector is excluded.")
    if max_seconds is not None and not seconds:
        raise InputError(f"The matrices do not give every detector's seconds, so {option('max_seconds')} cannot apply.")
    limits = Limits.on(allowed, seconds, forced, max_size, max_seconds)
    return limits.fitting(allowed), replace(limits, prices=dict.fromkeys(allowed, 1))


def _front(best: Best, limits: Limits) -> dict[int, Pick]:
    """Return, by rising step of cost, the candidates that beat every cheaper one. Without seconds, cost is size."""
    rising: dict[int, Candidate] = {}
    highest = -np.inf
    for step, candidate in sorted((best.by_seconds if limits.seconds else best.by_price).items()):
        if candidate.value > highest + _ROUNDING:
            rising[step], highest = candidate, candidate.value
    return {step: Pick(candidate.procedure, candidate.members) for step, candidate in rising.items()}


def _best_within(front: dict[int, Pick], cost: int) -> Pick:
    return front[max((step for step in front if step <= cost), default=min(front))]


class _Jury:
    """The values of a few ensembles on every source, from which each chooser picks."""

    def __init__(self, panel: Panel, grouping: Grouping, picks: Iterable[Pick]) -> None:
        self._places = {pick: at for at, pick in enumerate(sorted(set(picks)))}
        columns = {name: at for at, name in enumerate(panel.names)}
        parts = []
        for procedure in sorted({pick.procedure for pick in self._places}):
            members = (pick.members for pick in self._places if pick.procedure == procedure)
            subsets = [frames.subset_of(columns[name] for name in names) for names in members]
            for frame in frames.holding(subsets, len(columns)):
                parts.append([panel.values(at, resolve(procedure), frame)[0] for at in range(len(panel.seats))])
        index = pd.Index(list(grouping.datasets), name="dataset")
        self._values = pd.DataFrame(np.hstack(parts), index)
        self._folds = pd.Series([seat.fold for seat in panel.seats], index)
        self._by_source = grouping.by_source(self._values).to_numpy()
        self._source_folds = grouping.by_source(self._folds).round().to_numpy()

    def best(self, picks: Sequence[Pick], chooser: int) -> Pick:
        means = self._seen(picks, chooser).mean(axis=0)
        return picks[int(np.argmax(means >= means.max() - _ROUNDING))]

    def cheapest_good(self, front: Sequence[Pick], chooser: int) -> Pick:
        """Return the first whose gap to the last, the best, is within one standard error of that gap over sources."""
        values = self._seen(front, chooser)
        gaps = values[:, -1:] - values
        errors = gaps.std(axis=0, ddof=1) / np.sqrt(len(gaps)) if len(gaps) > 1 else 0
        return front[int(np.argmax(gaps.mean(axis=0) <= errors + _ROUNDING))]

    def way(self, picks: Sequence[Pick]) -> Way:
        """Judge a way of choosing, given what each chooser picked by it."""
        places = np.array([self._places[pick] for pick in picks])
        held_out = self._values.to_numpy()[np.arange(len(self._folds)), places[1 + self._folds.to_numpy()]]
        overall = float(self._by_source[:, places[0]].mean())
        return Way(picks[0], overall, pd.Series(held_out, self._values.index))

    def _seen(self, picks: Sequence[Pick], chooser: int) -> np.ndarray:
        """Return the (sources, picks) values on the sources that a chooser does not leave out."""
        return self._by_source[self._source_folds != chooser - 1][:, [self._places[pick] for pick in picks]]
