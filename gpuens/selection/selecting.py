"""`select`: from a score matrix or a labelled table to a chosen ensemble and its honest estimate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

from numpy.typing import ArrayLike

from gpuens.combining.freezing import warn_of_left_out
from gpuens.data.formats import FILE_OPTIONS
from gpuens.data.matrix import ScoreMatrix
from gpuens.data.names import Names, key, listing, named_columns
from gpuens.data.scores import load_scores
from gpuens.detectors.catalogue import CATALOGUE
from gpuens.detectors.specs import resolve_detectors
from gpuens.engine.engine import Engine
from gpuens.errors import InputError
from gpuens.models.model import Calibration, Model, score_columns
from gpuens.models.score_files import holds_scores
from gpuens.notices import log, progress
from gpuens.predictor import Source
from gpuens.procedures.registry import resolve
from gpuens.selection.choice import DEFAULT_PROCEDURES, Choice, Rules
from gpuens.selection.estimate import FOLDS, HeldOut, cross_validate, require_rows
from gpuens.selection.limits import Limits
from gpuens.selection.result import Selection
from gpuens.selection.search import WORK

DEFAULT_DETECTORS = "all,-lmdd,-anogan"

_FOR_SCORE_FILES = ("reference", "label", "anomaly_label", "normal_label", "invert", "ignore", "keep", *FILE_OPTIONS)
_UNSTEADY_IN_PYOD = ("cof", "copod", "ecod", "lmdd", "sod", "vae")
_DEARER = ("abod", "cof", "kde", "ocsvm", "sod")


def select(
    data: Any,
    y: ArrayLike | None = None,
    *,
    procedures: str | Sequence[str] | None = None,
    supervised: bool = True,
    max_size: int | None = None,
    max_seconds: float | None = None,
    include: Names = (),
    exclude: Names = (),
    false_alarms: float | None = None,
    effort: float = 1,
    seed: int = 0,
    backend: str = "auto",
    jobs: int | None = None,
    scores: bool = False,
    **options: Any,
) -> Selection:
    """Choose the smallest, cheapest ensemble within noise of the best, and measure it on held-out rows.

    Parameters
    ----------
    data : ScoreMatrix, path, DataFrame or array
        A score matrix or its file, or a labelled table, on which the detectors are then run.
    y : array, optional
        The labels, if they are not a column of the table.
    procedures : str or sequence of str, optional
        Those under which plain subsets are searched; by default ``mean:zscore`` and ``max:minmax``.
    supervised : bool
        False restricts the choice to plain subsets.
    max_size, max_seconds : optional
        Limits on the number of members, and on the sum of their seconds.
    include, exclude : str or list of str
        Detectors to force in, and to keep out.
    false_alarms : float, optional
        The share of normal rows that the 0/1 label may flag. By default it maximises balanced accuracy.
    effort : float
        Scales the fixed amount of work that the search may take.
    seed : int
    backend : {"auto", "cuda", "cpu"}
    jobs : int, optional
        CPU cores to use; by default all.
    scores : bool
        The table's columns are detectors' scores, not features.
    **options
        Those of `gpuens.load_scores` for scores, and of `gpuens.score` for a table of features.
    """
    if not (effort > 0 and (max_size is None or max_size >= 1) and (max_seconds is None or max_seconds > 0)):
        raise InputError("effort and max_seconds must be above 0, and max_size at least 1.")
    if false_alarms is not None and not 0 <= false_alarms < 1:
        raise InputError(f"false_alarms must be a share from 0 to below 1, not {false_alarms}.")
    if not (isinstance(seed, Integral) and 0 <= seed < 2**32):
        raise InputError(f"seed must be a whole number from 0 to 2**32 - 1, not {seed!r}.")
    engine, searched = Engine(backend, jobs), resolve(procedures or DEFAULT_PROCEDURES)
    engine.check(searched)
    rules = Rules(engine, Limits({}, {}), searched, supervised, WORK * effort, false_alarms, int(seed))
    wishes = _Wishes(rules, include, exclude, max_size, max_seconds)
    scores = scores or isinstance(data, ScoreMatrix) or "reference" in options or "invert" in options
    if scores or holds_scores(data, options.get("sheet")):
        return _from_scores(data, y, wishes, options)
    return _from_features(data, y, wishes, jobs, options)


@dataclass(frozen=True)
class _Wishes:
    """The user's limits, which can be checked only against a pool."""

    rules: Rules
    include: Names
    exclude: Names
    max_size: int | None
    max_seconds: float | None

    def forced(self, source: str, names: Sequence[str]) -> tuple[list[str], list[str]]:
        """Return those of `names` that are forced in, and those that are not kept out."""
        include, exclude = (named_columns(source, names, given) for given in (self.include, self.exclude))
        if both := [name for name in include if name in exclude]:
            raise InputError(f"{listing(both)} cannot be both included and excluded.")
        if len(exclude) == len(names):
            raise InputError("Every detector is excluded.")
        return include, [name for name in names if name not in exclude]

    def on(self, matrix: ScoreMatrix) -> tuple[ScoreMatrix, Rules]:
        """Return the pool to choose from, and the rules for it."""
        include, allowed = self.forced(matrix.name, [*matrix.names, *matrix.left_out])
        if unusable := [name for name in include if name in matrix.left_out]:
            raise InputError(f"{unusable[0]} cannot be included: {matrix.left_out[unusable[0]].rstrip('.')}.")
        if not (names := [name for name in allowed if name in matrix.names]):
            raise InputError(f"{matrix.name}: every usable detector is excluded.")
        pool = matrix.take(None, names)
        return pool, replace(self.rules, limits=Limits.of(pool, include, self.max_size, self.max_seconds))


def _from_scores(data: Any, y: ArrayLike | None, wishes: _Wishes, options: dict[str, Any]) -> Selection:
    is_matrix = isinstance(data, ScoreMatrix)
    known = () if is_matrix else _FOR_SCORE_FILES if y is None else ("reference",)
    if unused := [name for name in options if name not in known] + ["y"] * (is_matrix and y is not None):
        raise InputError(f"The option {unused[0]!r} does not apply to these scores.")
    matrix = data if is_matrix else load_scores(data, **options) if y is None else ScoreMatrix(data, y, **options)
    require_rows(matrix.name, matrix.labels)
    warn_of_left_out(matrix)
    if not matrix.has_reference:
        log.warning(f"{matrix.name} has no reference rows, so the rows that make a choice also normalise it.")
    choice, held_out = _choose(*wishes.on(matrix))
    if risky := [name for name in choice.combiner.members if key(name.partition(":")[0]) in _UNSTEADY_IN_PYOD]:
        log.warning(
            f"PyOD's scores from {listing(risky)} change with the batch or the call, so this choice may not carry over "
            "to other batches. Choose from the table of features, where they are made safe, or use --exclude."
        )
    model = Model(
        score_columns(choice.combiner.members, matrix),
        Source(),
        choice.threshold,
        choice.combiner,
        Calibration(matrix.scores[:, 0], 0.1),
    )
    return Selection(matrix, model, choice, held_out)


def _from_features(
    data: Any, y: ArrayLike | None, wishes: _Wishes, jobs: int | None, options: dict[str, Any]
) -> Selection:
    from gpuens.detectors.members import fit_members
    from gpuens.detectors.scoring import Scorer, read_split

    seed, detectors = wishes.rules.seed, resolve_detectors(options.pop("detectors", DEFAULT_DETECTORS))
    running = {name: options.pop(name) for name in ("timeout", "memory", "cache") if name in options}
    _, allowed = wishes.forced("The pool", [detector.name for detector in detectors])
    split = read_split(data, y, seed=seed, **options)
    require_rows(split.name, split.labels)
    if all(key(name) in CATALOGUE for name in split.preparation.columns):
        raise InputError(f"{split.name}: its columns are named after detectors. If they are scores, add --scores.")

    detectors = [detector for detector in detectors if detector.name in allowed and not detector.entry.set_based]
    with Scorer(detectors, seed=seed, jobs=jobs, **running) as scorer:
        matrix = scorer.score(split)
        prices = {detector.name: detector.entry.price for detector in detectors}
        pool, rules = replace(wishes, exclude=()).on(matrix)
        choice, held_out = _choose(pool, replace(rules, limits=replace(rules.limits, prices=prices)))
        members, _ = fit_members(scorer, split.sample, split.name, choice.combiner.members)
    calibration = Calibration(choice.frozen(choice.roles["chosen"]).scores, 0.1)
    model = Model(split.preparation, Source(split.constants), choice.threshold, choice.combiner, calibration, members)
    return Selection(matrix, model, choice, held_out)


def _choose(pool: ScoreMatrix, rules: Rules) -> tuple[Choice, HeldOut]:
    log.info(rules.engine.announcement)
    with progress("Choosing", FOLDS + 1) as advance:
        held_out = cross_validate(pool, rules, advance)
        return Choice(pool, rules), held_out
