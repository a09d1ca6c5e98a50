"""`select`: from a score matrix or a labelled table to a chosen ensemble and its honest estimate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpuens.combining.freezing import warn_of_left_out
from gpuens.cores import core_count
from gpuens.data.matrix import ScoreMatrix
from gpuens.data.names import Names, listing, named_columns
from gpuens.data.split import checked_seed
from gpuens.detectors.runner import Runner
from gpuens.detectors.specs import Detector, resolve_detectors, without_rows
from gpuens.engine.engine import Engine
from gpuens.engine.problem import METRICS
from gpuens.errors import InputError
from gpuens.files import PathLike
from gpuens.models.model import Calibration, Model, score_columns
from gpuens.models.score_files import holds_scores
from gpuens.notices import log, option, progress
from gpuens.predictor import Source
from gpuens.procedures.registry import resolve
from gpuens.selection import inputs, material
from gpuens.selection.choice import CHOSEN, DEFAULT_PROCEDURES, FEW_ANOMALIES, Choice, Rules
from gpuens.selection.estimate import choose, cross_validate, with_classifiers
from gpuens.selection.learners import Learners
from gpuens.selection.limits import Limits
from gpuens.selection.material import Material
from gpuens.selection.metrics import Evidence
from gpuens.selection.result import Selection
from gpuens.selection.search import WORK
from gpuens.supervised.classifier_fitting import input_detectors
from gpuens.supervised.classifiers import CLASSIFIERS

# Two more detectors would make the search four times as long, so gp replaces the near twins of lof and ecod.
DEFAULT_DETECTORS = "classical,-cof,-copod,gp:view=robust-whitened/minmax"

_RARE = 0.2  # up to this share of anomalies, the choice goes by average precision
_CLASSIFIER_PRICE = 4
_MOST_OCSVM_ROWS = 2_000  # each fold fits it anew, at a cost that grows with their square


def select(
    data: Any,
    y: ArrayLike | None = None,
    *,
    procedures: str | Sequence[str] | None = None,
    supervised: bool = True,
    metric: str | None = None,
    group: str | None = None,
    time: str | None = None,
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
    """Choose an ensemble and a threshold, and measure the whole choice on rows that took no part in it.

    Parameters
    ----------
    data : ScoreMatrix, path, DataFrame or array
        A score matrix or its file, or a labelled table, on which the detectors are then run. In a table, a blank label
        means unknown.
    y : array, optional
        The labels, if they are not a column of the table.
    procedures : str or sequence of str, optional
        Those under which subsets are searched; by default ``mean:zscore`` and ``max:minmax``.
    supervised : bool
        False leaves out the classifiers and supervised heads, so that labels only pick among label-free ensembles.
    metric : {"auc", "ap"}, optional
        What to choose by. By default it is average precision where at most a fifth of the rows are anomalies.
    group, time : str, optional
        The column whose equal values keep rows in one fold, and the one that orders them in time. By default they are
        found. ``"none"`` switches a rule off.
    max_size, max_seconds : optional
        Limits on the number of members, and on the sum of their seconds.
    include, exclude : str or list of str
        Members to force in, and to keep out.
    false_alarms : float, optional
        The share of new normal rows that may get the label 1. By default the threshold maximises F1.
    effort : float
        Scales the fixed amount of work that the search may take.
    seed : int
    backend : {"auto", "cuda", "cpu"}
    jobs : int, optional
        CPU cores to use; by default all.
    scores : bool
        The table's columns are detectors' scores, not features.
    **options
        For scores, those of `gpuens.load_scores`. For a table of features, those of `gpuens.read_table`; ``detectors``,
        ``train``, ``timeout``, ``memory`` and ``cache`` as in `gpuens.score`; and ``no_rows=True``, which leaves out
        the detectors that are made of training rows.
    """
    if not (effort > 0 and (max_size is None or max_size >= 1) and (max_seconds is None or max_seconds > 0)):
        raise InputError("effort and max_seconds must be above 0, and max_size at least 1.")
    if false_alarms is not None and not 0 <= false_alarms < 1:
        raise InputError(f"false_alarms must be a share from 0 to below 1, not {false_alarms}.")
    if metric not in (None, *METRICS):
        raise InputError(f"Unknown metric {metric!r}. Choose from {', '.join(METRICS)}.")
    engine, searched = Engine(backend, jobs), resolve(procedures or DEFAULT_PROCEDURES)
    engine.check(searched)
    rules = Rules(engine, Limits({}, {}), searched, WORK * effort, false_alarms=false_alarms, seed=checked_seed(seed))
    wishes = _Wishes(rules, supervised, metric, include, exclude, max_size, max_seconds, jobs)
    scores = scores or isinstance(data, ScoreMatrix) or "reference" in options or "invert" in options
    if scores or holds_scores(data, options.get("sheet")):
        return _select(material.of_scores(*inputs.read_scores(data, y, group, time, options), rules.seed), wishes)
    return _from_features(data, y, group, time, wishes, **options)


@dataclass(frozen=True)
class _Wishes:
    """What the user asked for that can be settled only once the rows and the pool are known."""

    rules: Rules
    supervised: bool
    metric: str | None
    include: Names
    exclude: Names
    max_size: int | None
    max_seconds: float | None
    jobs: int | None

    def forced(self, source: str, names: Sequence[str]) -> tuple[list[str], list[str]]:
        """Return those of `names` that are forced in, and those that are not kept out."""
        include, exclude = (named_columns(source, names, given) for given in (self.include, self.exclude))
        if both := [name for name in include if name in exclude]:
            raise InputError(f"{listing(both)} cannot be both included and excluded.")
        return include, [name for name in names if name not in exclude]


def _from_features(
    data: Any,
    y: ArrayLike | None,
    group: str | None,
    time: str | None,
    wishes: _Wishes,
    *,
    detectors: Any = DEFAULT_DETECTORS,
    no_rows: bool = False,
    train: Any = None,
    timeout: float = 60,
    memory: float = 4,
    cache: bool | PathLike = True,
    protocol: str | None = None,
    **reading: Any,
) -> Selection:
    if protocol:
        log.warning(f"{option('protocol')} has no effect here: the choice uses every labelled row.")
    pool = list(map(_affordable, resolve_detectors(detectors)))
    if taken := [detector.name for detector in pool if detector.name in CLASSIFIERS]:
        raise InputError(f"{taken[0]} is the name of a built-in classifier. Give the detector another.")
    include, allowed = wishes.forced("The pool", [*(detector.name for detector in pool), *CLASSIFIERS])
    if not (pool := [detector for detector in pool if detector.name in allowed]):
        raise InputError("Every detector is excluded.")
    table, companion, labels_suffice = inputs.read_features(data, y, group, time, train, reading)
    limits: dict[str, Any] = {"timeout": timeout, "memory": memory, "jobs": wishes.jobs, "cache": cache}
    with Runner(without_rows(pool) if no_rows else pool, seed=wishes.rules.seed, **limits) as runner:
        if companion is None:
            found = material.of_table(table, runner, group, time)
        else:
            found = material.of_two_tables(table, companion, runner, group, time)
        exclude = [name for name in CLASSIFIERS if name not in allowed]
        supervised = wishes.supervised and labels_suffice and len(exclude) < len(CLASSIFIERS)
        return _select(found, replace(wishes, include=include, exclude=exclude * supervised, supervised=supervised))


def _affordable(detector: Detector) -> Detector:
    if detector.kind == "ocsvm" and detector.train_rows is None:
        return replace(detector, train_rows=_MOST_OCSVM_ROWS)
    return detector


def _select(whole: Material, wishes: _Wishes) -> Selection:
    matrix, seed = whole.matrix, wishes.rules.seed
    warn_of_left_out(matrix)
    classifiers = CLASSIFIERS if whole.features and wishes.supervised else ()
    include, allowed = wishes.forced(matrix.name, [*matrix.names, *matrix.left_out, *classifiers])
    if unusable := [name for name in include if name in matrix.left_out]:
        raise InputError(f"{unusable[0]} cannot be included: {matrix.left_out[unusable[0]].rstrip('.')}.")
    if not (names := [name for name in matrix.names if name in allowed]):
        raise InputError("Every detector is excluded.")
    pool, seen = whole.only(names), input_detectors(names) if classifiers else ()
    Limits.of(
        pool.matrix, [name for name in include if name in names], wishes.max_size, wishes.max_seconds
    )  # fails early

    log.info(wishes.rules.engine.announcement)
    with progress("Choosing", 2 * (len(pool.folds.numbers) + 1)) as advance:
        half = len(pool.folds.numbers) + 1
        learners = Learners(pool, seen, seed, core_count(wishes.jobs), lambda share: advance(share * half))
        final = with_classifiers(pool, learners)
        evidence = Evidence(matrix.labels, whole.folds.dependence, whole.anomaly_rate)
        few = evidence.anomalies < FEW_ANOMALIES
        rules = replace(
            wishes.rules,
            limits=_limits(pool, final, seen, include, wishes),
            metric=wishes.metric or ("ap" if matrix.labels.mean() <= _RARE else "auc"),
            inputs=seen,
            classifiers=tuple(name for name in classifiers if name in allowed),
            heads=wishes.supervised and not whole.features and not few,
            few=few,
            anomaly_rate=whole.anomaly_rate,
        )
        held_out = cross_validate(pool, learners, rules, advance)
        choice = choose(pool, final, np.arange(len(matrix.labels)), rules)
    model = _model(whole, choice, learners)
    return Selection(final if whole.features else matrix, model, choice, whole.folds, evidence, held_out)


def _limits(pool: Material, matrix: ScoreMatrix, seen: Sequence[str], include: list[str], wishes: _Wishes) -> Limits:
    limits = Limits.of(matrix, include, wishes.max_size, wishes.max_seconds)
    if not pool.features:
        return limits
    # Measured seconds differ from run to run, and a choice that followed them would not repeat.
    prices = {detector.name: detector.entry.price for detector in pool.features.runner.detectors}
    prices |= dict.fromkeys(CLASSIFIERS, _CLASSIFIER_PRICE)
    with_inputs = {name: limits.cost([name, *seen]) for name in CLASSIFIERS if name in matrix.names}
    return replace(limits, prices=prices, seconds={**limits.seconds, **with_inputs})


def _model(whole: Material, choice: Choice, learners: Learners) -> Model:
    combiner, guard, threshold, scores = choice.ready(choice.roles[CHOSEN])
    calibration = Calibration(np.sort(scores), float(np.mean(scores > threshold)))
    if not (features := whole.features):
        inputs.warn_if_unsteady(whole.matrix, combiner.members)
        preparation, source = score_columns(combiner.members, whole.matrix), Source(notes=whole.matrix.notes)
        return Model(preparation, source, threshold, combiner, calibration, guard=guard)
    classifiers = learners.final if set(combiner.members) & set(CLASSIFIERS) else None
    needed = [*combiner.members, *(choice.rules.inputs if classifiers else ())]
    members = features.fit([name for name in whole.matrix.names if name in needed], whole.matrix.name)
    return Model(features.preparation, features.source, threshold, combiner, calibration, members, classifiers, guard)
