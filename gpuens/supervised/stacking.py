"""The stack: logistic regression on the four base learners' out-of-fold probabilities."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from threadpoolctl import ThreadpoolController

from gpuens.data.dependence import Dependence
from gpuens.data.folds import make_folds
from gpuens.supervised.forest import Forest
from gpuens.supervised.growing import rank
from gpuens.supervised.learners import BASE_LEARNERS, Training
from gpuens.supervised.logistic import Logistic

FOLDS = 10
# scikit-learn's C = 1. Weka's 1e-8 lets a handful of outliers, which the base learners separate, set huge weights.
RIDGE = 0.5

_ONE_BLAS_THREAD = ThreadpoolController().wrap(limits=1, user_api="blas")


class Stack(NamedTuple):
    """A fitted stack: the base learners by name, what each cost in CPU seconds, and the meta-learner."""

    forests: dict[str, Forest]
    seconds: np.ndarray
    meta: Logistic

    def base_probabilities(self, X: np.ndarray) -> list[np.ndarray]:
        """Return each base learner's class probabilities for a C-contiguous float64 `X`."""
        return [forest.probabilities(X, np.arange(len(X))) for forest in self.forests.values()]

    def combine(self, base: Iterable[np.ndarray]) -> np.ndarray:
        """Return the stack's class probabilities, given `base_probabilities`."""
        return self.meta.probabilities(_meta_features(base))


@_ONE_BLAS_THREAD
def fit_stack(
    X: np.ndarray,
    y: np.ndarray,
    rng: Generator,
    *,
    n_folds: int = FOLDS,
    ridge: float = RIDGE,
    jobs: int = 1,
    dependence: Dependence | None = None,
    advance: Callable[[float], object] = lambda share: None,
) -> Stack:
    """Fit each base learner once per stratified fold, for the meta-learner, and once on all rows.

    The result does not depend on `jobs`.

    Parameters
    ----------
    X : C-contiguous float64 ndarray of shape (n_rows, n_features)
    y : ndarray of shape (n_rows,)
        Classes 0, 1, ...; at least two, and each must occur.
    dependence : Dependence, optional
        Which rows stay together in the folds.
    advance : callable
        Told each share of the work that is done; the shares add up to 1.
    """
    data = Training(X, rank(X.T), y.astype(np.uint32), int(y.max()) + 1)
    folds = make_folds(y, n_folds, rng, dependence)
    refit = max(folds.numbers) + 1  # a fold without rows, so its training set is everything
    tasks = list(product(BASE_LEARNERS, [*folds.numbers, refit]))
    out_of_fold = {name: np.empty((len(X), data.n_classes)) for name in BASE_LEARNERS}

    def run(task: tuple[str, int], rng: Generator) -> tuple[Forest, float] | None:
        name, fold = task
        held, started = folds.held(fold), time.thread_time()
        forest = BASE_LEARNERS[name](data, folds.training(fold), rng)
        if fold == refit:
            return forest, time.thread_time() - started
        out_of_fold[name][held] = forest.probabilities(X, held)
        return None

    forests, seconds = {}, []
    with ThreadPoolExecutor(jobs) as pool:
        for (name, _), refitted in zip(tasks, pool.map(run, tasks, rng.spawn(len(tasks))), strict=True):
            advance(1 / len(tasks))
            if refitted:
                forests[name] = refitted[0]
                seconds.append(refitted[1])
    return Stack(forests, np.array(seconds), Logistic.fit(_meta_features(out_of_fold.values()), y, ridge))


def _meta_features(base: Iterable[np.ndarray]) -> np.ndarray:
    return np.hstack([probabilities[:, 1:] for probabilities in base])  # the first class's follows from the others
