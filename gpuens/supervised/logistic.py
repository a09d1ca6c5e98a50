"""Ridge logistic regression: fitted by scikit-learn, kept as plain arrays."""

import warnings
from typing import NamedTuple

import numpy as np
from scipy.linalg import LinAlgWarning
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

_MOST_NEWTON_COEFFICIENTS = 200  # a Newton step costs their square per row


class Logistic(NamedTuple):
    """The log-odds of class k are ``(x - centre) @ coefficients[k] + intercepts[k]``."""

    centre: np.ndarray
    coefficients: np.ndarray
    intercepts: np.ndarray

    @classmethod
    def fit(cls, X: np.ndarray, y: np.ndarray, ridge: float) -> "Logistic":
        """Minimise the summed log-loss plus `ridge` × the squared coefficients of the standardised features."""
        scaler = StandardScaler().fit(X)
        solver = "newton-cholesky" if X.shape[1] * int(y.max()) <= _MOST_NEWTON_COEFFICIENTS else "lbfgs"
        model = LogisticRegression(C=1 / (2 * ridge), solver=solver, tol=1e-8, max_iter=1000)
        with warnings.catch_warnings():  # classes that can be separated, as they often can here, have no sharp optimum
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.simplefilter("ignore", LinAlgWarning)
            model.fit(scaler.transform(X), y)
        coefficients, intercepts = model.coef_ / scaler.scale_, model.intercept_
        if len(intercepts) == 1:
            coefficients, intercepts = np.pad(coefficients, ((1, 0), (0, 0))), np.pad(intercepts, (1, 0))
        return cls(scaler.mean_, coefficients, intercepts)

    def probabilities(self, X: np.ndarray) -> np.ndarray:
        """Return class probabilities of shape (n_rows, n_classes), rounded the same in every batch."""
        return softmax(np.einsum("ij,kj->ik", X - self.centre, self.coefficients) + self.intercepts, axis=1)
