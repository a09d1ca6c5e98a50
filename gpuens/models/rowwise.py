"""PyOD detectors whose scores depend on the batch or on chance, remade to compare a row with the training rows only."""

from dataclasses import replace
from typing import Any

import numpy as np
from pyod.models.cof import COF
from pyod.models.copod import COPOD
from pyod.models.ecod import ECOD
from pyod.models.inne import INNE
from pyod.models.sod import SOD
from scipy.stats import skew
from sklearn.neighbors import NearestNeighbors

from gpuens.data.names import key
from gpuens.detectors.models import build
from gpuens.detectors.specs import Detector

_VALUES_PER_BLOCK = 1 << 21
_MOST_LEVELS = 16  # where no feature has more values, equal distances are common


def rowwise(detector: Detector, train: np.ndarray, seed: int) -> Detector:
    """Return the detector, or its row-wise form for these training rows if it needs one."""
    kind, forms = (
        pyod_kind(detector),
        {"ecod": RowECOD, "copod": RowCOPOD, "inne": RowINNE, "sod": RowSOD, "cof": RowCOF},
    )
    ties = kind in ("abod", "lof", "sod", "cof") and all(len(np.unique(x)) <= _MOST_LEVELS for x in train.T)
    if detector.unavailable or not (ties or kind in forms or kind == "vae"):
        return detector
    model = build(detector, train.shape[1], seed)
    if kind == "vae":
        from gpuens.models.rowwise_vae import MeanVAE

        model.__class__ = MeanVAE
    elif kind in forms:
        model.__class__ = forms[kind]
    if ties and getattr(model, "algorithm", "auto") == "auto" and getattr(model, "metric", "minkowski") == "minkowski":
        model.algorithm = "ball_tree"  # brute force picks among equally near rows by rounding that follows the batch
    return replace(detector, kind="", params={}, model=model)


def pyod_kind(detector: Detector) -> str:
    """Return which of PyOD's detectors this is, however it was given; empty for any other object."""
    made = type(detector.model)
    return detector.kind or (key(made.__name__) if made.__module__.startswith("pyod.models.") else "")


class RowECOD(ECOD):
    """What ECOD gives a batch of one row, but with the training rows' skewness."""

    def fit(self, X: np.ndarray, y: None = None) -> "RowECOD":
        self.ascending_ = np.sort(X.T, axis=1)
        self.skew_ = np.sign(np.nan_to_num(skew(X, axis=0)))
        return self

    def decision_function(self, X: np.ndarray) -> np.ndarray:
        rows, total = self.ascending_.shape[1], np.zeros(len(X))
        surprise = -np.log(np.arange(1, rows + 2) / (rows + 1))
        for known, sign, x in zip(self.ascending_, self.skew_, X.T, strict=True):
            left, right = surprise[known.searchsorted(x, "right")], surprise[rows - known.searchsorted(x, "left")]
            total += np.maximum(left * (sign <= 0) + right * (sign >= 0), self._both_tails(left, right))
        return total

    def _both_tails(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.maximum(left, right)


class RowCOPOD(COPOD):
    """The same for COPOD, which averages the two tails."""

    fit, decision_function = RowECOD.fit, RowECOD.decision_function

    def _both_tails(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return (left + right) / 2


class RowINNE(INNE):
    """A row on the surface of a sphere is inside it, where PyOD leaves that to rounding that follows the batch."""

    def _fit(self, X: np.ndarray) -> "RowINNE":
        super()._fit(X)
        self._centroids_radius += 1e-11 * (self._centroids_radius + np.square(self._centroids).sum(axis=2))
        return self


class _Neighbours:
    """A detector that scores a row by its nearest training rows, a block of rows at a time."""

    n_neighbors: int

    def fit(self, X: np.ndarray, y: None = None) -> Any:
        search = {name: getattr(self, name) for name in NearestNeighbors().get_params() if hasattr(self, name)}
        self.index_ = NearestNeighbors(**search | {"n_neighbors": min(self.n_neighbors, len(X) - 1)}).fit(X)
        self.train_, self.near_ = X, self.index_.kneighbors(return_distance=False)
        self.decision_scores_ = self._scores(X, self.near_)
        return self

    def decision_function(self, X: np.ndarray) -> np.ndarray:
        return self._scores(X, self.index_.kneighbors(X, return_distance=False))

    def _scores(self, X: np.ndarray, near: np.ndarray) -> np.ndarray:
        step = max(1, _VALUES_PER_BLOCK // (near.shape[1] * max(near.shape[1], X.shape[1])))
        return np.concatenate([self._block(X[at : at + step], near[at : at + step]) for at in range(0, len(X), step)])

    def _block(self, X: np.ndarray, near: np.ndarray) -> np.ndarray:
        raise NotImplementedError


class RowSOD(_Neighbours, SOD):
    """A row's reference set is those of its nearest training rows that share the most neighbours with it."""

    def _block(self, X: np.ndarray, near: np.ndarray) -> np.ndarray:
        theirs = self.near_[near]
        shared = np.sum([(theirs == own[:, None, None]).sum(axis=2) for own in near.T], axis=0)
        closest = np.argsort(-shared, axis=1, kind="stable")[:, : self.ref_set]
        reference = self.train_[np.take_along_axis(near, closest, axis=1)]
        variance = reference.var(axis=1)
        relevant = variance < self.alpha * variance.mean(axis=1, keepdims=True)
        squares = (np.square(X - reference.mean(axis=1)) * relevant).sum(axis=1)
        return np.sqrt(squares / np.maximum(relevant.sum(axis=1), 1))


class RowCOF(_Neighbours, COF):
    """A row's chaining distance through its nearest training rows, over the mean of theirs."""

    def _scores(self, X: np.ndarray, near: np.ndarray) -> np.ndarray:
        own = super()._scores(X, near)
        if near is self.near_:
            self.chaining_ = own
        return own / (self.chaining_[near].mean(axis=1) + 1e-10)  # as in LOF, where neighbours coincide

    def _block(self, X: np.ndarray, near: np.ndarray) -> np.ndarray:
        path, steps = np.concatenate([X[:, None], self.train_[near]], axis=1), near.shape[1]
        total = np.zeros(len(X))
        for step in range(1, steps + 1):
            offsets = path[:, :step] - path[:, [step]]
            total += (steps + 1 - step) * np.sqrt(np.einsum("rpf,rpf->rp", offsets, offsets).min(axis=1))
        return 2 * total / (steps * (steps + 1))
