"""Choosing one ensemble from some labelled rows. `select` does this in every fold, and once more on all rows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpuens.combining.combiner import SUPERVISED, Combiner
from gpuens.combining.freezing import Frozen, freeze, freeze_head
from gpuens.combining.guard import Guard
from gpuens.combining.head_fitting import rank_members
from gpuens.data.folds import Folds
from gpuens.data.matrix import ScoreMatrix
from gpuens.detectors.catalogue import CATALOGUE, PRESETS, kind_of
from gpuens.engine.engine import Engine
from gpuens.engine.problem import MOST_DETECTORS, MOST_ROWS
from gpuens.procedures.registry import Procedure
from gpuens.selection.learners import sample_per_class
from gpuens.selection.limits import Limits
from gpuens.selection.metrics import Evidence, Ranking
from gpuens.selection.search import Candidate, Search
from gpuens.supervised.classifiers import CLASSIFIERS

DEFAULT_PROCEDURES = "mean:zscore,max:minmax"
CHOSEN, PLAIN, SINGLE, MEAN, RECIPE = "chosen", "best plain subset", "best single", "mean of all", "paper"
FEW_ANOMALIES = 10  # below this, labels say too little to choose by
HEAD_ROWS_PER_CLASS = 10_000

_MEAN = "mean:zscore"
_NOISE = 0.25  # in standard errors of the best value
_LEAST_NOISE = 0.001
_HEAD_SIZES = (2, 3, 4, 6, 8, 11, 15, 22, 32, 45)
_DETECTORS_BESIDE_CLASSIFIERS = 6


@dataclass(frozen=True)
class Rules:
    """Everything that decides a choice, but for the rows.

    Attributes
    ----------
    classifiers, inputs : tuple of str
        The classifiers that may be members, and the detectors that they see; empty if there are none.
    heads : bool
        Whether supervised heads are tried.
    few : bool
        Whether there are so few anomalies that the choice leans on detectors that do well without labels.
    """

    engine: Engine
    limits: Limits
    procedures: Sequence[Procedure]
    work: float
    metric: str = "auc"
    classifiers: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    heads: bool = False
    few: bool = False
    anomaly_rate: float | None = None
    false_alarms: float | None = None
    seed: int = 0


class Ready(NamedTuple):
    """A candidate that can judge new rows, and its `scores` of the rows that made it."""

    combiner: Combiner
    guard: Guard
    threshold: float
    scores: np.ndarray

    def judge(self, values: np.ndarray, names: Sequence[str]) -> np.ndarray:
        """Score rows, given as (rows, `names`)."""
        members, guarded = (
            values[:, list(map(names.index, part))] for part in (self.combiner.members, self.guard.names)
        )
        return self.guard.lift(self.combiner.of_members(members, self.threshold), guarded, self.threshold)


class Choice:
    """An ensemble and its rivals.

    Where there is a sound default, it is kept unless another candidate is clearly better. Otherwise the choice is the
    cheapest candidate within noise of the best.

    Attributes
    ----------
    roles : dict of str to Candidate
    tried : list of Candidate
        The best that were found at each cost.
    search : Search
        The search among the label-free detectors.
    """

    def __init__(self, matrix: ScoreMatrix, folds: Folds, rules: Rules) -> None:
        self.matrix, self.rules, self._folds = matrix, rules, folds
        self.evidence = Evidence(matrix.labels, folds.dependence, rules.anomaly_rate)
        self._frozen: dict[tuple[str, tuple[str, ...]], Frozen] = {}
        classifiers = [name for name in matrix.names if name in rules.classifiers]
        detectors = [name for name in matrix.names if not (rules.inputs and name in CLASSIFIERS)]
        singles = {name: self._value(matrix.scores[:, matrix.names.index(name)]) for name in detectors}
        best_first = sorted(detectors, key=lambda name: (name not in rules.limits.include, -singles[name]))

        self.search = self._search(detectors)
        plain = list(self.search.by_price.values())
        self.tried = [*plain, *self.search.by_seconds.values()]
        supervised = self._heads(rules.limits.fitting(best_first)[:MOST_DETECTORS]) if rules.heads else []
        if rules.limits.fitting(classifiers):
            useful = [*rules.limits.include, *max(plain, key=lambda c: c.value).members, *best_first]
            beside = list(dict.fromkeys(useful))[: max(_DETECTORS_BESIDE_CLASSIFIERS, len(rules.limits.include))]
            supervised += self._search({*classifiers, *beside} & {*matrix.names}).by_price.values()
        self.tried += supervised

        label_free = _trusted(detectors) if rules.few else []
        best = max(detectors, key=singles.__getitem__)
        self.roles = {
            CHOSEN: self._pick(plain + supervised, [*classifiers, *label_free[:1]] if classifiers else label_free),
            PLAIN: self._pick(plain, label_free),
            SINGLE: Candidate(_MEAN, (best,), singles[best]),
            MEAN: Candidate(_MEAN, tuple(detectors), np.nan),
        }
        if recommended := papers_detectors(detectors):
            self.roles[RECIPE] = Candidate("max:minmax", recommended, np.nan)

    def ready(self, candidate: Candidate) -> Ready:
        """Freeze a candidate on these rows, and set its threshold."""
        combiner, scores, reference = self._freeze(candidate)
        matrix, normal, guard = self.matrix, self.matrix.labels == 0, Guard.none()
        apart = matrix.has_reference and not np.array_equal(matrix.reference, matrix.scores[normal])
        threshold = self.evidence.threshold(scores, self.rules.false_alarms, reference if apart else reference[:0])
        if guarded := tuple(name for name in self._guarded(candidate) if name in matrix.names):
            guard = Guard.of(guarded, matrix.take(None, guarded).scores[normal])
        return Ready(combiner, guard, threshold, scores)

    def auc(self, candidate: Candidate) -> float:
        """Return a candidate's AUC on the rows that picked it."""
        if self.rules.metric == "auc":
            return candidate.value
        return Ranking(self._freeze(candidate).scores, self.matrix.labels).auc(self.evidence.weights)

    def _guarded(self, candidate: Candidate) -> tuple[str, ...]:
        """Return the detectors that a supervised candidate needs anyway."""
        if candidate.procedure == SUPERVISED:
            return candidate.members
        return self.rules.inputs if set(candidate.members) & set(CLASSIFIERS) else ()

    def _value(self, scores: np.ndarray) -> float:
        return self.evidence.measure(self.rules.metric, scores)(self.evidence.weights)

    def _search(self, names: Iterable[str]) -> Search:
        rules, rows = self.rules, None
        if len(self.matrix.labels) > MOST_ROWS:  # the engine's limit
            rows = np.sort(np.random.default_rng(rules.seed).permutation(len(self.matrix.labels))[:MOST_ROWS])
        pool = self.matrix.take(rows, sorted(names))
        limits = replace(rules.limits, include=tuple(name for name in rules.limits.include if name in pool.names))
        return Search(rules.engine, pool, rules.procedures, limits, rules.work, rules.metric, rules.seed)

    def _freeze(self, candidate: Candidate) -> Frozen:
        if (which := (candidate.procedure, candidate.members)) not in self._frozen:
            members = self.matrix.take(None, candidate.members)
            if candidate.procedure == SUPERVISED:
                self._frozen[which] = self._freeze_head(members)
            else:
                self._frozen[which] = freeze(members, candidate.procedure, self.rules.seed)
        return self._frozen[which]

    def _head_rows(self) -> np.ndarray:
        return sample_per_class(self.matrix.labels, HEAD_ROWS_PER_CLASS, self.rules.seed)

    def _freeze_head(self, members: ScoreMatrix) -> Frozen:
        """Fit a head on a sample. The sample's scores leave out their own row, or their fold if rows hang together."""
        rows = self._head_rows()
        folds = self._folds.take(rows)
        frozen = freeze_head(members.take(rows), folds=[] if folds.dependence.is_none else folds.pairs())
        scores = np.empty(len(members.labels))
        others = np.setdiff1d(np.arange(len(scores)), rows)
        scores[rows], scores[others] = frozen.scores, frozen.combiner.of_members(members.scores[others])
        return frozen._replace(scores=scores)

    def _heads(self, names: Sequence[str]) -> list[Candidate]:
        """Try heads on ever more of the most useful members."""
        limits, useful = self.rules.limits, list[str]()
        pool = self.matrix.take(self._head_rows(), sorted(names))
        for name in rank_members(pool, [limits.prices[name] for name in pool.names], limits.include):
            if limits.allow([*useful, name]):
                useful.append(name)
        fewest = max(2, len(limits.include))
        sizes = sorted(size for size in {*_HEAD_SIZES, fewest, len(useful)} if fewest <= size <= len(useful))
        return [self._valued(SUPERVISED, useful[:size]) for size in sizes]

    def _valued(self, procedure: str, members: Iterable[str]) -> Candidate:
        candidate = Candidate(procedure, tuple(sorted(members)), np.nan)
        return candidate._replace(value=self._value(self._freeze(candidate).scores))

    def _pick(self, candidates: list[Candidate], default: Sequence[str]) -> Candidate:
        limits, metric = self.rules.limits, self.rules.metric
        rising = front(candidates, limits.price)
        best = self._freeze(rising[-1]).scores
        members = {name for name in [*default, *limits.include] if name in self.matrix.names}
        if default and limits.allow(members):
            procedures = [procedure.name for procedure in self.rules.procedures]
            usual = self._valued(_MEAN if _MEAN in procedures else procedures[0], members)
            self.tried.append(usual)
            gain, margin = self.evidence.gain(metric, best, self._freeze(usual).scores)
            if self.rules.few or gain <= margin + _LEAST_NOISE:
                return usual
        noise = max(_NOISE * self.evidence.error(self.evidence.measure(metric, best)), _LEAST_NOISE)
        return next(candidate for candidate in rising if rising[-1].value - candidate.value <= noise)


def _trusted(detectors: Sequence[str]) -> list[str]:
    """Return those of the pool that do well without labels, the best first; all of them if it has none of those."""
    trusted = [name for kind in ("gp", "knn", "gmm", "kde") for name in detectors if kind_of(name) == kind]
    return trusted or list(detectors)


def papers_detectors(names: Sequence[str]) -> tuple[str, ...]:
    """Return the paper's twelve among some names, if the ten that need no PyTorch are all there."""
    found = tuple(name for name in names if name.casefold() in PRESETS["paper"])
    missing = set(PRESETS["paper"]) - {name.casefold() for name in found}
    return found if all(CATALOGUE[name].needs for name in missing) else ()


def front(candidates: Iterable[Candidate], cost: Callable[[Iterable[str]], float]) -> list[Candidate]:
    """Return, cheapest first, the candidates that beat every cheaper one. A plain subset wins a tie."""
    kept: list[Candidate] = []
    for one in sorted(candidates, key=lambda c: (cost(c.members), -round(c.value, 12), c.procedure == SUPERVISED)):
        if not kept or one.value > kept[-1].value + 1e-12:
            kept.append(one)
    return kept
