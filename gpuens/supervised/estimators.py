"""Rotation Forest and the stack as scikit-learn classifiers."""

from concurrent.futures import ThreadPoolExecutor
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state, check_scalar
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from gpuens.data.names import default_names
from gpuens.data.preparation import Preparation
from gpuens.errors import InputError
from gpuens.files import PathLike
from gpuens.predictor import Source
from gpuens.supervised.learners import rotation_forest
from gpuens.supervised.model import THRESHOLD, StackModel
from gpuens.supervised.stacking import FOLDS, RIDGE, fit_stack

RandomState = int | np.random.RandomState | None

_LARGEST_VALUE = 1e150  # its square still fits a float64
_LAYOUT: dict[str, Any] = {"dtype": np.float64, "order": "C", "force_writeable": True}  # what the loops are built for


class _Classifier(ClassifierMixin, BaseEstimator):
    """What the two classifiers share: checking input, and turning probabilities into classes."""

    random_state: RandomState

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the most probable class of each row."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def _training_rows(self, X: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        values, y = validate_data(self, X, y, **_LAYOUT)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError(f"y holds one class, {self.classes_[0]}. A classifier needs at least two.")
        return _bounded(values), codes.astype(np.uint32)

    def _new_rows(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return _bounded(validate_data(self, X, reset=False, **_LAYOUT))

    def _generator(self) -> np.random.Generator:
        if isinstance(self.random_state, Integral):
            return np.random.default_rng(int(self.random_state))
        return np.random.default_rng(check_random_state(self.random_state).randint(2**32, dtype=np.int64))


class RotationForestClassifier(_Classifier):
    """Rotation Forest (Rodríguez, Kuncheva and Alonso, 2006), with Weka's defaults.

    Each C4.5 tree sees all the rows, rotated by principal components of random groups of features. Features need no
    scaling.

    Parameters
    ----------
    n_estimators : int
        Number of trees.
    group_size : int
        Features per group.
    sample_fraction : float
        Share of the rows, of a random subset of the classes, that a group's components are computed from.
    min_samples_leaf : int
        Fewest rows in a leaf.
    prune : bool
        Whether to prune the trees, at C4.5's confidence of 0.25.
    n_jobs : int, optional
        Threads; -1 for all cores. The result does not depend on it.
    random_state : int or RandomState, optional

    Attributes
    ----------
    classes_, n_features_in_, feature_names_in_
        As everywhere in scikit-learn.
    forest_ : Forest
        The trees and their axes, as plain arrays.
    """

    def __init__(
        self,
        n_estimators: int = 10,
        *,
        group_size: int = 3,
        sample_fraction: float = 0.5,
        min_samples_leaf: int = 2,
        prune: bool = True,
        n_jobs: int | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.group_size = group_size
        self.sample_fraction = sample_fraction
        self.min_samples_leaf = min_samples_leaf
        self.prune = prune
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Grow the trees on finite features of shape (n_rows, n_features) and two or more classes."""
        for name in ("n_estimators", "group_size", "min_samples_leaf"):
            check_scalar(getattr(self, name), name, Integral, min_val=1)
        check_scalar(self.sample_fraction, "sample_fraction", Real, min_val=0, max_val=1, include_boundaries="right")
        values, codes = self._training_rows(X, y)
        with ThreadPoolExecutor(effective_n_jobs(self.n_jobs)) as pool:
            self.forest_ = rotation_forest(
                values,
                codes,
                len(self.classes_),
                np.arange(len(values)),
                self._generator(),
                n_trees=self.n_estimators,
                group_size=self.group_size,
                sample_fraction=float(self.sample_fraction),
                min_leaf=self.min_samples_leaf,
                prune=self.prune,
                map=pool.map,
            )
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the trees' mean class probabilities, with shape (n_rows, n_classes)."""
        values = self._new_rows(X)
        return self.forest_.probabilities(values, np.arange(len(values)))


class StackClassifier(_Classifier):
    """The stack of Abro et al. (2020); the base learners have Weka's defaults.

    Logistic regression learns from the out-of-fold probabilities of Rotation Forest, Random Forest, Bagging and
    AdaBoost, which are then refitted on all the rows.

    Parameters
    ----------
    n_folds : int
        Stratified folds for the out-of-fold probabilities. A class may have fewer rows than this.
    ridge : float
        The meta-learner's penalty on its squared coefficients. The default is scikit-learn's; Weka's is 1e-8.
    n_jobs : int, optional
        Threads; -1 for all cores. The result does not depend on it.
    random_state : int or RandomState, optional

    Attributes
    ----------
    classes_, n_features_in_, feature_names_in_
        As everywhere in scikit-learn.
    stack_ : Stack
        The base learners and the meta-learner, as plain arrays.
    medians_ : ndarray of shape (n_features,)
        What the saved model puts in place of missing values.
    """

    def __init__(
        self, *, n_folds: int = FOLDS, ridge: float = RIDGE, n_jobs: int | None = None, random_state: RandomState = None
    ) -> None:
        self.n_folds = n_folds
        self.ridge = ridge
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit the stack on finite features of shape (n_rows, n_features) and two or more classes."""
        check_scalar(self.n_folds, "n_folds", Integral, min_val=2)
        check_scalar(self.ridge, "ridge", Real, min_val=0, include_boundaries="neither")
        values, codes = self._training_rows(X, y)
        jobs = effective_n_jobs(self.n_jobs)
        self.stack_ = fit_stack(values, codes, self._generator(), n_folds=self.n_folds, ridge=self.ridge, jobs=jobs)
        self.medians_ = np.median(values, axis=0)
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the meta-learner's class probabilities, with shape (n_rows, n_classes)."""
        values = self._new_rows(X)
        return self.stack_.combine(self.stack_.base_probabilities(values))

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write a model file for `gpuens predict` and `StackModel.load`. The classes must be 0 and 1 (outlier)."""
        check_is_fitted(self)
        if self.classes_.tolist() != [0, 1]:
            raise InputError(
                f"A saved stack needs the classes 0 (normal) and 1 (outlier), not {self.classes_.tolist()}."
            )
        width = self.n_features_in_
        columns = list(getattr(self, "feature_names_in_", default_names(width)))
        preparation = Preparation(columns, {}, self.medians_, np.zeros(width), np.ones(width))
        StackModel(preparation, Source(), THRESHOLD, self.stack_).save(path, overwrite)


def _bounded(X: np.ndarray) -> np.ndarray:
    if max(X.max(), -X.min()) >= _LARGEST_VALUE:
        row, column = np.unravel_index(np.abs(X).argmax(), X.shape)
        raise InputError(f"X[{row}, {column}] is {X[row, column]:g}, which is too large (the limit is 1e150).")
    return X
