"""Normalisers: constants from the reference columns, computed once on the host for both backends."""

import numpy as np

from gpuens.storable import storable

PAPER_NORMALISERS = ("minmax", "zscore", "simple", "clip1", "clip2")
BUILT_IN_NORMALISERS = (*PAPER_NORMALISERS, "rank")


@storable
class Affine:
    """(x − shift) / scale, limited to ±limit."""

    shift: np.ndarray
    scale: np.ndarray
    limit: float = np.inf

    def __call__(self, columns: np.ndarray) -> np.ndarray:
        values = columns - self.shift[:, None]
        values /= self.scale[:, None]
        return values if self.limit == np.inf else values.clip(-self.limit, self.limit, out=values)


@storable
class Rank:
    """The share of reference scores below x, ties counting half."""

    ascending: np.ndarray

    def __call__(self, columns: np.ndarray) -> np.ndarray:
        pairs = zip(self.ascending, columns, strict=True)
        twice = [known.searchsorted(x, "left") + known.searchsorted(x, "right") for known, x in pairs]
        return np.array(twice) / (2.0 * self.ascending.shape[1])


def fit_sorted(name: str, ascending: np.ndarray) -> dict[str, Affine | Rank]:
    """Fit a built-in normaliser, and those that share its constants, on sorted (detectors, rows) of reference scores.

    Sums of sorted values do not depend on the order of the rows, so columns of equal values get equal constants.
    """
    if name == "rank":
        return {name: Rank(ascending)}
    if name == "minmax":
        return {name: fit_minmax(ascending[:, [0, -1]])}
    mean = ascending.mean(axis=1)
    if name == "simple":
        magnitude = np.abs(ascending).mean(axis=1)
        return {name: Affine(np.zeros_like(mean), np.where(np.abs(mean) > 1e-12 * magnitude, np.abs(mean), magnitude))}
    std = ascending.std(axis=1)
    return {name: Affine(mean, std, limit) for name, limit in (("zscore", np.inf), ("clip1", 1.0), ("clip2", 2.0))}


def fit_minmax(columns: np.ndarray) -> Affine:
    """Fit ``minmax`` on (detectors, rows) in any order."""
    return Affine(columns.min(axis=1), np.ptp(columns, axis=1))


def fit_zscore(columns: np.ndarray) -> Affine:
    """Fit ``zscore`` on (detectors, rows) in any order."""
    zscore = fit_sorted("zscore", np.sort(np.ascontiguousarray(columns)))["zscore"]
    assert isinstance(zscore, Affine)
    return zscore
