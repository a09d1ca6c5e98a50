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
        values = (columns - self.shift[:, None]) / self.scale[:, None]
        return np.clip(values, -self.limit, self.limit, out=values)


@storable
class Rank:
    """The share of reference scores below x, ties counting half."""

    ascending: np.ndarray

    def __call__(self, columns: np.ndarray) -> np.ndarray:
        pairs = zip(self.ascending, columns, strict=True)
        twice = [known.searchsorted(x, "left") + known.searchsorted(x, "right") for known, x in pairs]
        return np.array(twice) / (2.0 * self.ascending.shape[1])


def fit_normaliser(name: str, reference: np.ndarray) -> Affine | Rank:
    """Fit a built-in normaliser. `reference`, and what the result is called on, are (detectors, rows)."""
    if name == "rank":
        return Rank(np.sort(reference, axis=1))
    if name == "minmax":
        return Affine(reference.min(axis=1), np.ptp(reference, axis=1))
    # Summing row after row, as NumPy does down the columns of a table, gives the constants that users would compute.
    table = np.ascontiguousarray(reference.T)
    mean = table.cumsum(axis=0)[-1] / len(table)
    if name == "simple":
        magnitude = np.abs(reference).mean(axis=1)
        return Affine(np.zeros_like(mean), np.where(np.abs(mean) > 1e-12 * magnitude, np.abs(mean), magnitude))
    deviation = np.sqrt(np.square(table - mean).cumsum(axis=0)[-1] / len(table))
    return Affine(mean, deviation, {"zscore": np.inf, "clip1": 1.0, "clip2": 2.0}[name])


def fit_zscore(reference: np.ndarray) -> Affine:
    """`fit_normaliser` for ``zscore``."""
    zscore = fit_normaliser("zscore", reference)
    assert isinstance(zscore, Affine)
    return zscore
