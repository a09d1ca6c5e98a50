"""`Ensemble`: any detectors under any procedure, as one PyOD detector."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pyod.models.base import BaseDetector
from sklearn.utils import ClassifierTags
from sklearn.utils.validation import check_is_fitted

from gpuens.combining.combiner import SUPERVISED
from gpuens.combining.procedure import one_procedure
from gpuens.data.frames import as_frame
from gpuens.data.split import FEWEST_ROWS, checked_seed
from gpuens.data.table import read_features, read_table
from gpuens.detectors.runner import Runner
from gpuens.errors import InputError
from gpuens.files import PathLike
from gpuens.model_file import ModelFile
from gpuens.models.fitting import fit_with_labels, fit_without_labels, recipe_of
from gpuens.models.loading import ensemble_in
from gpuens.models.model import KIND, Calibration, Model
from gpuens.models.prediction import predict, read_for


def _calibrated(method: Callable[..., Any]) -> Callable[..., Any]:
    """Let a method of PyOD's that reads the training scores work on a loaded ensemble, which has them only sorted."""

    @wraps(method)
    def call(self: "Ensemble", *arguments: Any, **options: Any) -> Any:
        if not hasattr(self, "decision_scores_") and hasattr(self, "model_"):
            self = copy.copy(self)
            self.decision_scores_ = self.model_.calibration.ascending
            self.labels_ = (self.decision_scores_ > self.threshold_).astype(int)
        return method(self, *arguments, **options)

    return call


class Ensemble(BaseDetector):
    """An ensemble of anomaly detectors; by default the preset for rows that may hold anomalies.

    `fit` standardises the features, fits the detectors on 80% of the rows in worker processes, and takes the
    normalisers from the other 20%. Detectors that are fair to their own training rows, as the default's are, need no
    rows held back. Everything is then frozen, so a row's score does not depend on its batch.

    Parameters
    ----------
    detectors : str, object, list, dict or Recommendation
        As in `gpuens.score`, or what `gpuens.recommend` returned, or its text ``"gmm+kde@max:zscore"``. The preset
        ``"clean"`` is for rows that are known to be normal. Objects are copied, never fitted themselves.
    procedure : str, optional
        One procedure, such as ``"max:minmax"``, or ``"supervised"``, which needs labels. By default it is the one that
        was recommended with the detectors, or else ``"mean:zscore"``.
    contamination : float
        The share of the rows given to `fit` that lie above the threshold.
    time_budget : float, optional
        Seconds for `fit`. Detectors are started in order, and stopped when the time is spent. One is always fitted.
    random_state : int, optional
        Decides the split, and seeds the detectors that have no seed of their own. None draws a seed.
    timeout, memory : float
        Seconds and GB allowed to each detector.
    n_jobs : int, optional
        Worker processes; by default one per core.
    no_rows : bool
        Leave out the detectors that are made of training rows, so that a saved model holds none. The presets
        ``contaminated`` and ``clean`` have no others, so ``classical`` stands in for them.

    Attributes
    ----------
    members_ : tuple of str
        The detectors in use.
    left_out_ : dict of str to str
        The others, with the reason.
    notes_ : tuple of str
        Which columns were left out, and why.
    decision_scores_, threshold_, labels_
        As in PyOD. A loaded ensemble has only the threshold, since its file holds nothing about single rows.
    """

    def __init__(
        self,
        detectors: Any = "contaminated",
        procedure: str | None = None,
        contamination: float = 0.1,
        time_budget: float | None = None,
        random_state: int | None = 0,
        *,
        timeout: float = 60,
        memory: float = 4,
        n_jobs: int | None = None,
        no_rows: bool = False,
    ) -> None:
        self.detectors, self.procedure, self.contamination = detectors, procedure, contamination
        self.time_budget, self.random_state, self.no_rows = time_budget, random_state, no_rows
        self.timeout, self.memory, self.n_jobs = timeout, memory, n_jobs

    def fit(self, X: Any, y: ArrayLike | None = None) -> "Ensemble":
        """Fit on an array or DataFrame, whose columns are read as by every command. Only ``supervised`` uses `y`."""
        started, X = time.monotonic(), as_frame(X)
        detectors, procedure = recipe_of(self.detectors, self.procedure, self.no_rows)
        self._check_settings(procedure, y)
        if len(shape := _shape(X)) != 2 or not shape[1]:
            raise InputError(
                f"X must be rows × features, but it has 0 feature(s) (shape={shape}) while a minimum of 1 is required."
            )
        if shape[0] < FEWEST_ROWS:
            raise InputError(f"X must have at least {FEWEST_ROWS} rows, but it has {shape[0]} sample(s).")
        if getattr(getattr(X, "dtype", None), "kind", "") == "c":
            raise InputError("Complex data not supported: X must hold real numbers.")
        supervised = procedure == SUPERVISED
        table = read_table(X, y, name="X") if supervised else read_features(X, y, name="X")
        if supervised and isinstance(X, pd.DataFrame):
            table = replace(table, layouts=[[str(name) for name in X.columns]])

        seed = np.random.default_rng().integers(2**32) if self.random_state is None else self.random_state
        with Runner(
            detectors,
            seed=checked_seed(seed, "random_state"),
            timeout=self.timeout,
            memory=self.memory,
            jobs=None if self.n_jobs == -1 else self.n_jobs,
            cache=False,
        ) as runner:
            budget = (self.time_budget or math.inf) - (time.monotonic() - started)
            fit = (fit_with_labels if supervised else fit_without_labels)(table, runner, procedure, budget)

        self.decision_scores_ = fit.scores
        self._set_n_classes(None)._process_decision_scores()
        calibration = Calibration(np.sort(fit.scores), float(self.labels_.mean()))
        self._adopt(replace(fit.model, threshold=float(self.threshold_), calibration=calibration), fit.left_out)
        self.n_features_in_ = shape[1]
        self.__dict__.pop("feature_names_in_", None)
        if isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in X.columns):
            self.feature_names_in_ = X.columns.to_numpy(object)
        return self

    def fit_predict(self, X: Any, y: ArrayLike | None = None) -> np.ndarray:
        """Fit, and return `labels_`."""
        return self.fit(X, y).labels_

    def decision_function(self, X: Any) -> np.ndarray:
        """Return each row's score; higher is more anomalous. A DataFrame's columns are matched by name.

        A row without any reading scores above the threshold.
        """
        model = self.model
        self._check_width(X)
        if (rows := model.preparation.transform_plain(X)) is not None and not np.isnan(np.asarray(X)[:, 0]).any():
            return model.judge(rows).scores
        parts = []
        for chunk in read_for(model, X):
            scores = model.judge(model.prepare(chunk.features)).scores
            parts.append(np.where(model.preparation.oddities(chunk.features).no_readings, model.alarm, scores))
        return np.concatenate(parts)

    predict = _calibrated(BaseDetector.predict)
    predict_proba = _calibrated(BaseDetector.predict_proba)
    predict_confidence = _calibrated(BaseDetector.predict_confidence)
    predict_with_rejection = _calibrated(BaseDetector.predict_with_rejection)
    compute_rejection_stats = _calibrated(BaseDetector.compute_rejection_stats)

    def shares(self, X: Any) -> pd.DataFrame:
        """Return each member's share in raising each row's score."""
        self._check_width(X)
        found = predict(self.model, X, shares=True)
        return found.iloc[:, -len(self.members_) :].set_axis(list(self.members_), axis=1)

    def recipe(self) -> dict[str, Any]:
        """Return how the members' scores are combined, ready for JSON."""
        return self.model.recipe()

    def save(self, path: PathLike, overwrite: bool = False, *, with_rows: bool = False) -> None:
        """Write a model file for `Ensemble.load` and `gpuens predict`.

        It holds training rows only for members that are made of them, such as knn, and says so. A member that cannot
        be frozen is saved, with all its training rows, only `with_rows`.
        """
        self.model.save(path, overwrite, with_rows=with_rows)

    @classmethod
    def load(cls, path: PathLike) -> "Ensemble":
        """Read a model file, without running any code from it."""
        return cls.from_model(ensemble_in(ModelFile.load(path, KIND), path))

    @classmethod
    def from_model(cls, model: Model) -> "Ensemble":
        """Return the fitted detector of a model that has members."""
        if model.members is None:
            raise InputError("This model was chosen from scores, so it holds no detectors. Use gpuens.predict.")
        members, scores = model.members.members, model.calibration.ascending
        contamination = float(np.clip(model.calibration.contamination, 1 / len(scores), 0.5))
        self = cls([m.detector for m in members], model.combiner.procedure, contamination, random_state=members[0].seed)
        self._set_n_classes(None)._adopt(model, {})
        self.threshold_, self._mu, self._sigma = model.threshold, scores.mean(), scores.std()
        self.n_features_in_ = min(map(len, model.preparation.layouts or [model.preparation.columns]))
        return self

    @property
    def model(self) -> Model:
        """The fitted model, with the present `threshold_`."""
        if not hasattr(self, "model_"):
            check_is_fitted(self, "model_")
        same = self.model_.threshold == self.threshold_
        return self.model_ if same else replace(self.model_, threshold=float(self.threshold_))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = None  # scikit-learn's outlier detectors predict −1 and 1, and PyOD's 1 and 0
        tags.classifier_tags = ClassifierTags(multi_class=False)  # predict_proba has two columns
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags

    def _adopt(self, model: Model, left_out: dict[str, str]) -> None:
        self.model_, self.members_, self.left_out_, self.notes_ = model, model.names, left_out, model.notes

    def _check_settings(self, procedure: str, y: ArrayLike | None) -> None:
        if procedure != SUPERVISED:
            one_procedure(procedure)
        elif y is None:
            raise InputError("The supervised head needs labels: call fit(X, y).")
        if self.time_budget is not None and not self.time_budget > 0:
            raise InputError(f"time_budget must be above 0 seconds, not {self.time_budget}.")
        is_share = isinstance(self.contamination, float) and 0 < self.contamination <= 0.5
        if not (is_share or hasattr(self.contamination, "eval")):  # PyOD also takes PyThresh's thresholders
            raise InputError(f"contamination must be a float above 0 and at most 0.5, not {self.contamination!r}.")

    def _check_width(self, X: Any) -> None:
        if hasattr(X, "columns"):
            return
        shape, width = _shape(X), self.n_features_in_
        if len(shape) != 2:
            raise InputError(f"X must be rows × features, but its shape is {shape}. Reshape your data.")
        if shape[1] != width and shape[1] not in map(len, self.model_.preparation.layouts):
            raise InputError(f"X has {shape[1]} features, but Ensemble is expecting {width} features as input.")


def _shape(X: Any) -> tuple[int, ...]:
    try:
        return X.shape if hasattr(X, "shape") else np.asarray(X).shape
    except ValueError as error:
        raise InputError(f"X must be rows × features ({error}).") from None
