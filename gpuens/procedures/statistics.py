"""Everything the procedures learn that does not depend on the subset. No label is used.

It is computed once on the host and serves both backends. Tables are (detectors, rows).
"""

import hashlib
import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpuens.data.matrix import Scores
from gpuens.errors import InputError
from gpuens.procedures.forest import Forest, draw_samples, prepare_forest
from gpuens.procedures.normalisers import PAPER_NORMALISERS, Affine, Rank, fit_minmax, fit_sorted
from gpuens.procedures.registry import NEIGHBOURS, Procedure
from gpuens.user_code import in_users_code

_ROWS_PER_PIECE = 1024
_RIDGE = 1e-6
_GREEDY_TOP = 5
_LOGIT_MARGIN = 1e-4
_LARGEST_CUSTOM_VALUE = 1e70  # its fourth power, summed over 64 members, is still finite


class Targets(NamedTuple):
    """What `greedy` needs: the rows that are in any detector's top five, and moments of the centred columns."""

    owners: np.ndarray  # (candidates,) mask of the detectors that have the row in their top five
    values: np.ndarray  # (candidates, detectors)
    gram: np.ndarray  # (detectors, detectors) over all rows
    rows: int


class Statistics:
    """Lazily fitted statistics of test scores and reference scores."""

    def __init__(self, scores: np.ndarray, reference: np.ndarray, names: Sequence[str], seed: int) -> None:
        self.scores, self.reference, self.names, self.seed = scores, reference, names, seed
        self._normalisers: dict[str, Affine | Rank] = {}

    @classmethod
    def of(cls, known: Scores, columns: np.ndarray, seed: int) -> "Statistics":
        """Take some columns. Without reference rows, the test rows serve as them."""
        scores = _transposed(known.scores, columns)
        reference = _transposed(known.reference, columns) if known.has_reference else scores
        return cls(scores, reference, [known.names[at] for at in columns], seed)

    def normaliser(self, name: str) -> Affine | Rank:
        """Return a fitted built-in normaliser."""
        if name not in self._normalisers:
            self._normalisers |= fit_sorted(name, self._ascending)
        return self._normalisers[name]

    @cached_property
    def _ascending(self) -> np.ndarray:
        return np.sort(self.reference)

    def normalise(self, procedure: Procedure, columns: np.ndarray) -> np.ndarray:
        """Apply a procedure's normaliser to raw scores."""
        if procedure.normalise:
            return custom_normalise(procedure, columns, self.reference)
        if procedure.normaliser == "logit":
            return self.logit(columns)
        return self.normaliser(procedure.normaliser)(columns)

    def affine(self, procedure: Procedure) -> Affine | None:
        """Return the constants of a procedure's normaliser, if it needs no more than those."""
        fitted = self.normaliser(procedure.normaliser) if procedure.normaliser in PAPER_NORMALISERS else None
        return fitted if isinstance(fitted, Affine) else None

    def logit(self, columns: np.ndarray) -> np.ndarray:
        """Return the responses of `irt`."""
        return responses(fit_minmax(self.scores)(columns))

    def neighbour_ranks(self, rows_are_reference: bool) -> np.ndarray:
        return neighbour_ranks(self.reference.shape[1], rows_are_reference)

    def weight_inputs(self, procedure: Procedure) -> tuple:
        """Return the arguments from which a backend learns the weights of `affinity`, `greedy` or `irt`."""
        if procedure.combiner == "affinity":
            return (self.similarity,)
        if procedure.combiner == "greedy":
            return self.targets
        # EM stops when n/2 × |change of Σ ln ψ| < 0.01. As a bound on a product this needs no logarithm.
        return self.response_covariance, math.exp(0.02 / self.scores.shape[1])

    @cached_property
    def reference_zscores(self) -> np.ndarray:
        return self.normaliser("zscore")(self.reference)

    @cached_property
    def covariance(self) -> np.ndarray:
        """Of the reference z-scores, with the ridge of `gaussian`."""
        return _covariance(self.reference_zscores) + _RIDGE * np.eye(len(self.scores))

    @cached_property
    def response_covariance(self) -> np.ndarray:
        return _covariance(self.logit(self.scores))

    @cached_property
    def similarity(self) -> np.ndarray:
        """Negative squared distances between the detectors' test z-scores."""
        z = self.normaliser("zscore")(self.scores)
        return -np.array([np.square(z - column).sum(axis=1) for column in z])

    @cached_property
    def targets(self) -> Targets:
        x = self.normaliser("minmax")(self.scores)
        owners = np.zeros(x.shape[1], np.uint64)
        for detector, column in enumerate(x):
            owners[np.argsort(-column, kind="stable")[:_GREEDY_TOP]] |= np.uint64(1 << detector)
        x -= x.mean(axis=1, keepdims=True)
        candidates = np.flatnonzero(owners)
        return Targets(owners[candidates], x[:, candidates].T.copy(), _gram(x), x.shape[1])

    @cached_property
    def forest(self) -> Forest:
        return prepare_forest(self.reference_zscores, draw_samples(self.reference.shape[1], self.seed))

    @cached_property
    def keys(self) -> np.ndarray:
        return detector_keys(self.names, self.seed)

    @cached_property
    def group_order(self) -> np.ndarray:
        """The seeded order in which `aom` and `moa` deal detectors into groups."""
        return self.keys.argsort().astype(np.int32)


def responses(share: np.ndarray) -> np.ndarray:
    """Return the logit of min-max scaled scores. Beyond 0 and 1, where the logit ends, it follows its tangent."""
    inside = share.clip(0, 1)
    p = _LOGIT_MARGIN + (1 - 2 * _LOGIT_MARGIN) * inside
    return np.log(p / (1 - p)) + (share - inside) / _LOGIT_MARGIN


def neighbour_ranks(reference_rows: int, rows_are_reference: bool) -> np.ndarray:
    """Return the 1-based rank of each k's distance. A reference row is its own nearest, which is skipped."""
    return np.minimum(np.array(NEIGHBOURS) + rows_are_reference, reference_rows).astype(np.int32)


def detector_keys(names: Sequence[str], seed: int) -> np.ndarray:
    """Return a random uint64 per detector. It follows the name, so a subset draws alike in any pool."""
    digests = (hashlib.blake2b(repr((seed, name)).encode(), digest_size=8).digest() for name in names)
    return np.array([int.from_bytes(digest) for digest in digests], np.uint64)


def _transposed(table: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return some columns as rows. A few thousand rows at a time stay in the cache, which is several times as quick."""
    out = np.empty((len(columns), len(table)))
    for start in range(0, len(table), _ROWS_PER_PIECE):
        out[:, start : start + _ROWS_PER_PIECE] = table[start : start + _ROWS_PER_PIECE].T[columns]
    return out


def _gram(columns: np.ndarray) -> np.ndarray:
    # Not BLAS, whose rounding changes with the thread count: shards of one study must agree.
    return np.einsum("ar,br->ab", columns, columns)


def _covariance(columns: np.ndarray) -> np.ndarray:
    return _gram(columns - columns.mean(axis=1, keepdims=True)) / columns.shape[1]


def custom_normalise(procedure: Procedure, columns: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Apply a user's normaliser to each detector."""
    assert procedure.normalise
    what = f"The normaliser {procedure.normaliser!r}"
    try:
        pairs = zip(columns, reference, strict=True)
        values = np.array([procedure.normalise(x.copy(), known.copy()) for x, known in pairs], dtype=np.float64)
    except Exception as error:
        raise InputError(f"{what} failed: {in_users_code(error)}") from error
    if values.shape != columns.shape or not (np.abs(values) < _LARGEST_CUSTOM_VALUE).all():
        raise InputError(f"{what} must return one finite value, under 1e70 in size, per score.")
    return values
