"""Averages over data sets, with intervals. Data sets are resampled, never subsets: those overlap."""

import numpy as np
import pandas as pd
from threadpoolctl import ThreadpoolController

RESAMPLES = 4000
FEWEST_DATASETS = 5
_KEYS_AT_ONCE = 500


class Bootstrap:
    """Seeded resamples of weighted data sets. Every average uses the same ones, so differences are paired."""

    def __init__(self, weights: pd.Series, seed: int) -> None:
        self._names, self._weights = weights.index, weights.to_numpy(float)
        self._threads = ThreadpoolController()
        shares = np.full(len(weights), 1 / len(weights))
        self._resampled = np.random.default_rng(seed).multinomial(len(weights), shares, RESAMPLES) * self._weights

    def average(self, values: pd.Series) -> pd.DataFrame:
        """Average each key over the data sets that have a value for it.

        Parameters
        ----------
        values : Series
            Indexed by ``dataset`` and then by the key, of one level or more.

        Returns
        -------
        DataFrame by key, in order of appearance: the mean, under the name of `values`; ``low`` and ``high``, its 95%
        percentile interval (NaN under `FEWEST_DATASETS`); and the number of ``datasets``.
        """
        values = values.dropna()
        rows = self._names.get_indexer(values.index.get_level_values("dataset"))
        index = values.index.droplevel("dataset")
        codes, keys = index.factorize()
        numbers, weights, counts = values.to_numpy(float), self._weights[rows], np.bincount(codes)
        mean = np.bincount(codes, weights * numbers) / np.bincount(codes, weights)
        bounds = np.full((2, len(keys)), np.nan)
        common = np.flatnonzero(counts >= FEWEST_DATASETS)
        for start in range(0, len(common), _KEYS_AT_ONCE):
            block = common[start : start + _KEYS_AT_ONCE]
            inside = np.isin(codes, block)
            dense = np.full((len(block), len(self._names)), np.nan)
            dense[block.searchsorted(codes[inside]), rows[inside]] = numbers[inside]
            bounds[:, block] = self._interval(dense)
        columns = {values.name: mean, "low": bounds[0], "high": bounds[1], "datasets": counts}
        return pd.DataFrame(columns, keys.set_names(index.names))

    def _interval(self, values: np.ndarray) -> np.ndarray:
        # The products are too small for threads to pay. A resample may miss every data set that has a key.
        with self._threads.limit(limits=1), np.errstate(invalid="ignore"):
            means = (np.nan_to_num(values) @ self._resampled.T) / (~np.isnan(values) @ self._resampled.T)
        return (np.nanquantile if np.isnan(means).any() else np.quantile)(means, [0.025, 0.975], axis=1)
