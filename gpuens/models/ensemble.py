"""`Ensemble`: any detectors under any procedure, as one PyOD detector."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pyod.models.base import BaseDetector
from sklearn.utils.validation import check_is_fitted

from gpuens.combining.combiner import SUPERVISED
from gpuens.combining.score_arrays import freeze, one_procedure, warn_of_left_out
from gpuens.data.preparation import Preparation
from gpuens.data.split import split_table
from gpuens.data.table import read_features, read_table
from gpuens.detectors.specs import resolve_detectors
from gpuens.errors import InputError
from gpuens.files import PathLike
from gpuens.model_file import ModelFile
from gpuens.models.members import Sample, fit_members
from gpuens.models.model import KIND, Model
from gpuens.models.prediction import predict

_FEWEST_ROWS = 6  # fewer leave a reference of one row, which has no spread


class Ensemble(BaseDetector):
    """An ensemble of anomaly detectors; by default the first paper's best practice.

    `fit` standardises the features, fits the detectors on 80% of the rows, and takes the normalisers from the other
    20%. Everything is then frozen, so a row's score does not depend on its batch.

    Parameters
    ----------
    detectors : str, object, list or dict
        As in `gpuens.score`. Objects are copied, never fitted themselves.
    procedure : str
        One procedure, such as ``"max:minmax"``, or ``"supervised"``, which needs labels.
    contamination : float
        The share of the rows given to `fit` that lie above the threshold.
    time_budget : float, optional
        Seconds for `fit`. Detectors are taken in order, and those that would take too long are skipped.
    random_state : int, optional
        Decides the split, and seeds the detectors that have no seed of their own. None draws a seed.

    Attributes
    ----------
    members_ : tuple of str
        The detectors in use.
    left_out_ : dict of str to str
        The others, with the reason.
    decision_scores_, threshold_, labels_
        As in PyOD.
    """

    def __init__(
        self,
        detectors: Any = "paper",
        procedure: str = "mean:zscore",
        contamination: float = 0.1,
        time_budget: float | None = None,
        random_state: int | None = 0,
    ) -> None:
        super().__init__(contamination=contamination)
        self.detectors, self.procedure = detectors, procedure
        self.time_budget, self.random_state = time_budget, random_state

    def fit(self, X: Any, y: ArrayLike | None = None) -> "Ensemble":
        """Fit on an array or DataFrame, without any copy of `y`. Only ``supervised`` learns from `y`."""
        detectors, seed, supervised = resolve_detectors(self.detectors), self._seed(), self.procedure == SUPERVISED
        if not supervised:
            one_procedure(self.procedure)
        elif y is None:
            raise InputError("The supervised head needs labels: call fit(X, y).")
        if self.time_budget is not None and not self.time_budget > 0:
            raise InputError(f"time_budget must be above 0 seconds, not {self.time_budget}.")
        if isinstance(self.contamination, float | int) and not 0 < self.contamination <= 0.5:
            raise InputError(f"contamination must be above 0 and at most 0.5, not {self.contamination}.")
        if len(shape := np.shape(X)) != 2 or shape[0] < _FEWEST_ROWS or not shape[1]:
            raise InputError(f"X must be at least {_FEWEST_ROWS} rows × features, but its shape is {shape}.")
        table = read_features(X, y, name="X")
        features, given = table.features, table.layouts[0]
        if supervised:
            split = split_table(replace(read_table(features, y, name="X"), layouts=[given]), seed=seed)
            preparation, sample = split.preparation, Sample(split.train, split.reference, split.test, split.labels)
        else:
            preparation = Preparation.fit(features, layouts=[given])
            order = np.random.default_rng(seed).permutation(len(features))
            sample = Sample(*np.split(preparation.transform(features)[order], [4 * len(order) // 5]))

        members, matrix = fit_members(detectors, sample, seed, self.time_budget)
        warn_of_left_out(matrix)
        combiner = freeze(matrix, self.procedure, seed)
        if supervised:
            self.decision_scores_ = combiner.of_members(members.scores(preparation.transform(features)))
        else:
            trained = combiner.of_members(matrix.scores[: len(sample.train)])
            self.decision_scores_ = np.r_[trained, combiner.reference_scores()][order.argsort()]
        self._set_n_classes(None)._process_decision_scores()
        self.model_ = Model(preparation, combiner, float(self.threshold_), members)
        self.members_, self.left_out_, self.n_features_in_ = matrix.names, matrix.left_out, len(given)
        self.__dict__.pop("feature_names_in_", None)
        if isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in X.columns):
            self.feature_names_in_ = X.columns.to_numpy(object)
        return self

    def fit_predict(self, X: Any, y: ArrayLike | None = None) -> np.ndarray:
        """Fit, and return `labels_`."""
        return self.fit(X, y).labels_

    def decision_function(self, X: Any) -> np.ndarray:
        """Return each row's score; higher is more anomalous. A DataFrame's columns are matched by name."""
        model = self._model()
        self._check_width(X)
        if (rows := model.preparation.transform_plain(X)) is None:
            return predict(model, X)["score"].to_numpy(copy=True)
        return model.combine(model.scores_of_rows(rows))

    def shares(self, X: Any) -> pd.DataFrame:
        """Return each member's share in raising each row's score."""
        self._check_width(X)
        return predict(self._model(), X, shares=True).iloc[:, 2:].set_axis(list(self.members_), axis=1)

    def recipe(self) -> dict[str, Any]:
        """Return how the members' scores are combined, ready for JSON."""
        return self._model().recipe()

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write a model file for `Ensemble.load` and `gpuens predict`. It contains the rows given to `fit`."""
        self._model().save(path, overwrite)

    @classmethod
    def load(cls, path: PathLike) -> "Ensemble":
        """Read a model file, without running any code from it. The members are fitted again, which takes as long."""
        return cls.from_model(Model.from_file(ModelFile.load(path, KIND), path))

    @classmethod
    def from_model(cls, model: Model) -> "Ensemble":
        """Return the fitted detector of a model that has members."""
        if model.members is None:
            raise InputError("This model was chosen from scores, so it holds no detectors. Use gpuens.predict.")
        combiner = model.combiner
        scores = combiner.fitted_scores()
        flagged = float(np.clip(np.mean(scores[combiner.matrix.labels == 0] > model.threshold), 1 / len(scores), 0.5))
        self = cls(model.members.detectors, combiner.procedure, flagged, random_state=combiner.seed)
        self.decision_scores_ = scores
        self._set_n_classes(None)._process_decision_scores()
        self.threshold_, self.labels_ = model.threshold, (scores > model.threshold).astype(int)
        self.model_, self.members_, self.left_out_ = model, model.names, combiner.matrix.left_out
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _model(self) -> Model:
        check_is_fitted(self, "model_")
        model = self.model_
        return Model(model.preparation, model.combiner, float(self.threshold_), model.members)

    def _check_width(self, X: Any) -> None:
        shape, width = np.shape(X), getattr(self, "n_features_in_", None)
        if width and not isinstance(X, pd.DataFrame) and len(shape) == 2 and shape[1] != width:
            raise InputError(f"X has {shape[1]} features, but Ensemble is expecting {width} features as input.")

    def _seed(self) -> int:
        seed = np.random.default_rng().integers(2**32) if self.random_state is None else self.random_state
        if not (isinstance(seed, int | np.integer) and 0 <= seed < 2**32):
            raise InputError(f"random_state must be None or a whole number from 0 to 2**32 - 1, not {seed!r}.")
        return int(seed)
