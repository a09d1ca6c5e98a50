"""The supervised learners' scores of rows that they have not seen, for the choice and for the test of the choice.

The choice that is tested on one fold must not have seen that fold in any way. So the classifiers' columns that it is
made from come from fits without two folds: that one, and the row's own.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import combinations
from time import thread_time

import numpy as np
from threadpoolctl import threadpool_limits

from gpuens.detectors.frozen.arithmetic import plain
from gpuens.selection.material import Material
from gpuens.supervised.classifier_fitting import fit_classifiers
from gpuens.supervised.classifiers import CLASSIFIERS, Classifiers
from gpuens.supervised.growing import rank
from gpuens.supervised.learners import Training, random_forest

MOST_ROWS_PER_CLASS = 50_000


def sample_per_class(labels: np.ndarray, most: int, seed: int) -> np.ndarray:
    """Return all rows of a class that has at most `most`, and a random sample of one that has more; ascending."""
    random = np.random.default_rng(seed)
    return np.sort(np.concatenate([random.permutation(np.flatnonzero(labels == label))[:most] for label in (0, 1)]))


class Learners:
    """Fits everything at once, on `jobs` threads. Without `inputs` there are no classifiers, only their rival.

    Attributes
    ----------
    forest : ndarray
        The random forest's score of each row, from the fit without the row's fold.
    final : Classifiers or None
        Fitted on all rows.
    seconds : float
        What that fit took.
    """

    def __init__(
        self, material: Material, inputs: tuple[str, ...], seed: int, jobs: int, advance: Callable[[float], object]
    ) -> None:
        matrix, self._folds, self._inputs, self._seed = material.matrix, material.folds, inputs, seed
        self._labels, self._sampled = matrix.labels, sample_per_class(matrix.labels, MOST_ROWS_PER_CLASS, seed)
        self._rows = material.features.rows if material.features else matrix.scores
        self._scores = matrix.scores[:, [matrix.names.index(name) for name in inputs]]
        self._without: dict[frozenset[int], np.ndarray] = {}
        self.forest, self.seconds = np.empty(len(self._labels)), 0.0
        self.final: Classifiers | None = None

        numbers = self._folds.numbers
        tasks = [partial(self._fit_forest, fold) for fold in numbers]
        if inputs:
            tasks += [partial(self._fit, *folds) for count in (0, 1, 2) for folds in combinations(numbers, count)]
        with threadpool_limits(1), ThreadPoolExecutor(jobs) as threads:
            for _ in threads.map(lambda task: task(), tasks):
                advance(1 / len(tasks))

    def columns(self, tested: int | None = None) -> np.ndarray:
        """Return (rows, `CLASSIFIERS`), each row's from a fit that saw neither its fold nor the `tested` one."""
        found = np.empty((len(self._labels), len(CLASSIFIERS)))
        for fold in self._folds.numbers:
            without = [fold] if tested in (None, fold) else [fold, tested]
            held = self._folds.held(*without)
            found[self._folds.held(fold)] = self._without[frozenset(without)][self._folds.assigned[held] == fold]
        return found

    def _training(self, *folds: int) -> np.ndarray:
        """Return the rows to fit on. A rare class may have too few of them outside the gaps, which are then used."""
        rows = np.intersect1d(self._folds.training(*folds), self._sampled)
        return rows if np.ptp(self._labels[rows]) else np.setdiff1d(self._sampled, self._folds.held(*folds))

    def _fit(self, *folds: int) -> None:
        rows, held, started = self._training(*folds), self._folds.held(*folds), thread_time()
        fitted = fit_classifiers(self._rows[rows], self._scores[rows], self._inputs, self._labels[rows], self._seed)
        if folds:
            self._without[frozenset(folds)] = fitted.probabilities(self._rows[held], self._scores[held])
        else:
            self.final, self.seconds = fitted, thread_time() - started

    def _fit_forest(self, fold: int) -> None:
        rows, held = self._training(fold), self._folds.held(fold)
        known = plain(self._rows[rows])
        training = Training(known, rank(known.T), self._labels[rows].astype(np.uint32), n_classes=2)
        forest = random_forest(training, np.arange(len(rows)), np.random.default_rng(self._seed))
        self.forest[held] = forest.probabilities(plain(self._rows), held)[:, 1]
