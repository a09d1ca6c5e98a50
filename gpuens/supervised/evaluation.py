"""The paper's experiment: the five single learners and the stack under stratified cross-validation."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.metrics import average_precision_score, precision_recall_fscore_support, roc_auc_score
from threadpoolctl import threadpool_limits

from gpuens.cores import core_count
from gpuens.data.dependence import column_named, find_dependence
from gpuens.data.folds import divided, make_folds
from gpuens.data.matrix import ScoreMatrix
from gpuens.data.table import read_table
from gpuens.errors import InputError
from gpuens.notices import log, progress
from gpuens.supervised.learners import BASE_LEARNERS
from gpuens.supervised.logistic import Logistic
from gpuens.supervised.model import THRESHOLD, StackModel, require_rows
from gpuens.supervised.stacking import FOLDS

SINGLE_LEARNERS = (*BASE_LEARNERS, "logistic")
LEARNERS = (*SINGLE_LEARNERS, "stack")
BASELINE = "always_normal"

_WEKA_RIDGE = 1e-8
_FEWEST_ROWS = 3  # of a class: one to test, one for the inner fold, one to learn from


@dataclass(frozen=True, eq=False)
class StackEvaluation:
    """Out-of-fold outlier probabilities, and the measures that follow from them.

    Attributes
    ----------
    name : str
        The data set's name.
    labels : uint8 ndarray of shape (n_rows,)
    folds : int
    seeds : range
    probabilities : ndarray of shape (n_seeds, n_rows, 6)
        For the `LEARNERS`: rotation_forest, random_forest, bagging, adaboost, logistic and stack.
    seconds : ndarray of shape (4,)
        Mean CPU seconds of one fit of each base learner.
    notes : tuple of str
        Which rows stayed together in the folds, and what the reader said about the table.
    """

    name: str
    labels: np.ndarray
    folds: int
    seeds: range
    probabilities: np.ndarray
    seconds: np.ndarray
    notes: tuple[str, ...] = ()

    @cached_property
    def per_seed(self) -> pd.DataFrame:
        """The columns of `table`, with a row for each seed and learner."""
        rows = {
            (seed, name): measure(self.labels, column)
            for seed, columns in zip(self.seeds, self.probabilities, strict=True)
            for name, column in zip([*LEARNERS, BASELINE], [*columns.T, np.zeros(len(columns))], strict=True)
        }
        frame = pd.DataFrame.from_dict(rows, orient="index").rename_axis(["seed", "learner"])
        best = frame["accuracy"].xs(_best_single(frame), level="learner")
        frame.insert(1, "improvement", frame["accuracy"].sub(best, level="seed"))
        return frame

    @property
    def best_single(self) -> str:
        """The single learner of the highest mean accuracy."""
        return _best_single(self.per_seed)

    def table(self) -> pd.DataFrame:
        """Return a row per learner, and one for always saying "normal": the mean over seeds of each measure.

        ``accuracy`` is in percent, and ``improvement`` in percentage points over `best_single`. ``precision``,
        ``recall`` and ``f`` are weighted by class. With several seeds, each measure's sample standard deviation
        follows, as ``accuracy_std`` and so on.
        """
        learners = self.per_seed.groupby("learner", sort=False)
        return learners.mean() if len(self.seeds) == 1 else learners.mean().join(learners.std().add_suffix("_std"))

    def score_matrix(self) -> ScoreMatrix:
        """Return the four base learners' out-of-fold probabilities under the first seed, ready for a sweep."""
        scores = self.probabilities[0, :, : len(BASE_LEARNERS)]
        return ScoreMatrix(
            scores, self.labels, names=BASE_LEARNERS, seconds=self.seconds, name=self.name, notes=self.notes
        )


def evaluate_stack(
    data: Any,
    y: ArrayLike | None = None,
    *,
    folds: int = FOLDS,
    repeats: int = 1,
    group: str | None = None,
    time: str | None = None,
    seed: int = 0,
    jobs: int | None = None,
) -> StackEvaluation:
    """Cross-validate the five single learners and the stack. Nothing is fitted on a test fold.

    Parameters
    ----------
    data, y
        As in `gpuens.read_table`; for its other options, pass the Table that it returns.
    folds : int
        Stratified outer folds. There may be fewer outliers than folds.
    repeats : int
        Run with the seeds ``seed``, ``seed + 1``, ...; each draws its own folds and learners.
    group, time : str, optional
        The column whose equal values keep rows in one fold, and the one that orders them in time. By default they
        are found. ``"none"`` switches a rule off.
    jobs : int, optional
        CPU cores; by default all. The result does not depend on it.
    """
    table, jobs = read_table(data, y, group=column_named(group), time=column_named(time)), core_count(jobs)
    require_rows(table, _FEWEST_ROWS, "Cross-validating the stack")
    if repeats < 1 or folds < 2:
        raise InputError(f"It takes at least 2 folds and 1 repeat, not {folds} and {repeats}.")
    folds, seeds = min(folds, len(table)), range(seed, seed + repeats)
    if (outliers := int(table.labels.sum())) < folds:
        log.warning(f"{table.name} has only {outliers} outliers for {folds} folds; measures are pooled over all folds.")

    dependence, honest = find_dependence(table, group, time), True
    probabilities, seconds = np.empty((repeats, len(table), len(LEARNERS))), []
    with progress(f"Cross-validating {table.name}", repeats * folds) as advance, threadpool_limits(1, "blas"):
        for out, rng in zip(probabilities, map(np.random.default_rng, seeds), strict=True):
            made = make_folds(table.labels, folds, rng, dependence)
            honest, count = honest and made.honest, len(made.numbers)
            for training, held in made.pairs():
                train, test = table.take(training), table.take(held).features
                model = StackModel.fit_table(train, dependence.take(training), rng, jobs, advance)
                prepare = model.preparation.transform
                logistic = Logistic.fit(prepare(train.features), train.labels, _WEKA_RIDGE).probabilities(prepare(test))
                out[held] = model.probabilities(test).assign(logistic=logistic[:, 1])[list(LEARNERS)]
                seconds.append(model.stack.seconds)
    notes = (dependence.rule if honest else divided(dependence), *table.notes)
    return StackEvaluation(table.name, table.labels, count, seeds, probabilities, np.mean(seconds, axis=0), notes)


def measure(labels: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
    """Return the measures of outlier probabilities pooled over folds. A class never predicted has precision 0."""
    called = (probabilities > THRESHOLD).astype(labels.dtype)
    *by_class, sizes = precision_recall_fscore_support(labels, called, labels=[0, 1], zero_division=0)
    named = dict(zip(("precision", "recall", "f"), by_class, strict=True))
    return {
        "accuracy": 100 * np.mean(called == labels),
        "auc": roc_auc_score(labels, probabilities),
        **{name: np.average(values, weights=sizes) for name, values in named.items()},
        **{f"outlier_{name}": values[1] for name, values in named.items()},
        "average_precision": average_precision_score(labels, probabilities),
    }


def _best_single(per_seed: pd.DataFrame) -> str:
    return str(per_seed["accuracy"].groupby("learner").mean()[list(SINGLE_LEARNERS)].idxmax())
