"""Choosing one ensemble from some labelled rows. `select` does this in every fold, and once more on all rows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from gpuens.combining.combiner import SUPERVISED, Combiner
from gpuens.combining.freezing import Frozen, freeze
from gpuens.combining.head_fitting import rank_members
from gpuens.data.matrix import ScoreMatrix
from gpuens.data.names import key
from gpuens.detectors.catalogue import PRESETS
from gpuens.engine.engine import Engine
from gpuens.engine.problem import MOST_DETECTORS
from gpuens.procedures.registry import Procedure, resolve
from gpuens.selection.auc import Placements, balanced_threshold
from gpuens.selection.limits import Limits
from gpuens.selection.search import WORK, Candidate, Search

DEFAULT_PROCEDURES = "mean:zscore,max:minmax"
MOST_ROWS_PER_CLASS = 10_000
CHOSEN, PLAIN, SINGLE, MEAN, RECIPE = ROLES = ("chosen", "best plain subset", "best single", "mean of all", "paper")

_NOISE = 0.25  # in standard errors of the best AUC
_LEAST_NOISE = 0.001
_HEAD_SIZES = (2, 3, 4, 6, 8, 11, 15, 22, 32, 45)


@dataclass(frozen=True)
class Rules:
    """Everything that decides a choice, but for the rows."""

    engine: Engine
    limits: Limits
    procedures: Sequence[Procedure] = field(default_factory=lambda: resolve(DEFAULT_PROCEDURES))
    supervised: bool = True
    work: float = WORK
    false_alarms: float | None = None
    seed: int = 0


class Choice:
    """The cheapest ensemble within noise of the best, and its rivals.

    Attributes
    ----------
    roles : dict of str to Candidate
        One for each of `ROLES`.
    heads : list of Candidate
        The supervised heads that were tried; their AUC is that of leaving one row out.
    """

    def __init__(self, matrix: ScoreMatrix, rules: Rules) -> None:
        self.matrix, self.rules = _sample(matrix, rules.seed), rules
        self._frozen: dict[tuple[str, tuple[str, ...]], Frozen] = {}
        limits, names = rules.limits, self.matrix.names
        singles = {name: self._auc(column) for name, column in zip(names, self.matrix.scores.T, strict=True)}
        self.search = Search(rules.engine, self.matrix, rules.procedures, limits, rules.work, "auc", rules.seed)
        ranked = sorted(limits.fitting(names), key=lambda name: (name not in limits.include, -singles[name]))
        pool = self.matrix.take(None, [name for name in names if name in ranked[:MOST_DETECTORS]])
        self.heads = self._heads(pool) if rules.supervised else []
        plain = list(self.search.by_price.values())
        best = max(names, key=singles.__getitem__)
        recommended = tuple(name for name in names if key(name.partition(":")[0]) in PRESETS["paper"])
        self.roles = {
            CHOSEN: self._cheapest_good(plain + self.heads),
            PLAIN: self._cheapest_good(plain),
            SINGLE: Candidate("mean:zscore", (best,), singles[best]),
            MEAN: Candidate("mean:zscore", names, np.nan),
            RECIPE: Candidate("max:minmax", recommended or names, np.nan),
        }

    def frozen(self, candidate: Candidate) -> Frozen:
        """Return a candidate, frozen on these rows."""
        if (which := (candidate.procedure, candidate.members)) not in self._frozen:
            members = self.matrix.take(None, candidate.members)
            self._frozen[which] = freeze(members, candidate.procedure, self.rules.seed)
        return self._frozen[which]

    @property
    def combiner(self) -> Combiner:
        """The chosen ensemble."""
        return self.frozen(self.roles[CHOSEN]).combiner

    @cached_property
    def threshold(self) -> float:
        """The chosen ensemble calls the rows above it anomalies."""
        frozen, labels = self.frozen(self.roles[CHOSEN]), self.matrix.labels
        scores = frozen.scores
        if self.rules.false_alarms is None:
            return balanced_threshold(scores, labels)
        normal = np.r_[scores[labels == 0], frozen.reference if self.matrix.has_reference else []]
        return float(np.quantile(normal, 1 - self.rules.false_alarms, method="higher"))

    def _auc(self, scores: np.ndarray) -> float:
        return Placements.of(scores, self.matrix.labels).auc

    def _heads(self, pool: ScoreMatrix) -> list[Candidate]:
        """Try heads on ever more of the most useful members."""
        limits, useful = self.rules.limits, list[str]()
        for name in rank_members(pool, [limits.prices[name] for name in pool.names], limits.include):
            if limits.allow([*useful, name]):
                useful.append(name)
        heads, fewest = [], max(2, len(limits.include))
        for size in sorted(size for size in {*_HEAD_SIZES, fewest, len(useful)} if fewest <= size <= len(useful)):
            head = Candidate(SUPERVISED, tuple(name for name in pool.names if name in useful[:size]), np.nan)
            heads.append(head._replace(value=self._auc(self.frozen(head).scores)))
        return heads

    def _cheapest_good(self, candidates: list[Candidate]) -> Candidate:
        rising = front(candidates, self.rules.limits.price)
        error = Placements.of(self.frozen(rising[-1]).scores, self.matrix.labels).error
        return next(c for c in rising if rising[-1].value - c.value <= max(_NOISE * error, _LEAST_NOISE))


def front(candidates: Iterable[Candidate], cost: Callable[[Iterable[str]], float]) -> list[Candidate]:
    """Return, cheapest first, the candidates that beat every cheaper one. A plain subset wins a tie."""
    kept: list[Candidate] = []
    for candidate in sorted(
        candidates, key=lambda c: (cost(c.members), -round(c.value, 12), c.procedure == SUPERVISED)
    ):
        if not kept or candidate.value > kept[-1].value + 1e-12:
            kept.append(candidate)
    return kept


def _sample(matrix: ScoreMatrix, seed: int) -> ScoreMatrix:
    if np.bincount(matrix.labels).max() <= MOST_ROWS_PER_CLASS:
        return matrix
    random = np.random.default_rng(seed)
    rows = [random.permutation(np.flatnonzero(matrix.labels == label))[:MOST_ROWS_PER_CLASS] for label in (0, 1)]
    return matrix.take(np.sort(np.concatenate(rows)))
