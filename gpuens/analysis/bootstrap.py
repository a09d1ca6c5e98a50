"""Averages over sources, with intervals. Sources are resampled; never subsets or repeats, which overlap."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from threadpoolctl import ThreadpoolController

from gpuens.data.grouping import Grouping

RESAMPLES = 4000
FEWEST_SOURCES = 5
_KEYS_AT_ONCE = 500


class Bootstrap:
    """Seeded resamples of the sources. Every average uses the same ones, so differences are paired.

    Each source counts once. Given each matrix's `sizes`, a data set weighs as much as its size instead.
    """

    def __init__(self, grouping: Grouping, seed: int, sizes: Iterable[float] | None = None) -> None:
        self.grouping, self._datasets = grouping, pd.Index(grouping.sources)
        self._source_of, sources = pd.Series(grouping.sources).factorize()
        self._sizes = None
        if sizes is not None:
            self._sizes = np.bincount(self._datasets.get_indexer(grouping.datasets.values()), grouping.weights(sizes))
        self._threads = ThreadpoolController()
        shares = np.full(len(sources), 1 / len(sources))
        self._draws = np.random.default_rng(seed).multinomial(len(sources), shares, RESAMPLES).T.astype(float)

    def average(self, values: pd.Series, intervals: bool = True) -> pd.DataFrame:
        """Average each key over the repeats, data sets and sources that have a value for it.

        Parameters
        ----------
        values : Series
            Indexed by ``dataset``, which names matrices or data sets, and then by the key, of one level or more.
        intervals : bool
            False saves their time, and leaves them NaN.

        Returns
        -------
        DataFrame by key, in order of appearance: the mean, under the name of `values`; ``low`` and ``high``, its 95%
        percentile interval (NaN under `FEWEST_SOURCES`); and the number of ``datasets``.
        """
        values = self.grouping.by_dataset(values.dropna())
        rows = self._datasets.get_indexer(values.index.get_level_values("dataset"))
        index = values.index.droplevel("dataset")
        codes, keys = index.factorize()

        # A cell is one key on one source.
        sources = len(self._draws)
        places = codes * sources + self._source_of[rows]
        cells, cell_of, variants = np.unique(places, return_inverse=True, return_counts=True)
        shares = 1 / variants[cell_of] if self._sizes is None else self._sizes[rows]
        sums, weights = np.bincount(cell_of, shares * values.to_numpy(float)), np.bincount(cell_of, shares)
        key_of, source_of = np.divmod(cells, sources)

        bounds = np.full((2, len(keys)), np.nan)
        common = np.flatnonzero(np.bincount(key_of) >= FEWEST_SOURCES) if intervals else np.zeros(0, int)
        for start in range(0, len(common), _KEYS_AT_ONCE):
            block = common[start : start + _KEYS_AT_ONCE]
            inside = np.isin(key_of, block)
            dense = np.zeros((2, len(block), sources))
            dense[:, block.searchsorted(key_of[inside]), source_of[inside]] = sums[inside], weights[inside]
            bounds[:, block] = self._interval(*dense)
        mean = np.bincount(key_of, sums) / np.bincount(key_of, weights)
        columns = {values.name: mean, "low": bounds[0], "high": bounds[1], "datasets": np.bincount(codes)}
        return pd.DataFrame(columns, keys.set_names(index.names))

    def estimate(self, values: pd.Series) -> pd.DataFrame:
        """Return `average`'s mean and interval as the columns ``NAME``, ``NAME_low`` and ``NAME_high``."""
        frame = self.average(values).drop(columns="datasets")
        return frame.rename(columns={end: f"{values.name}_{end}" for end in ("low", "high")})

    def mean(self, values: Iterable[float]) -> float:
        """Return the overall mean of one value for each matrix."""
        index = pd.MultiIndex.from_product([self.grouping.datasets, [0]], names=["dataset", "key"])
        return float(self.average(pd.Series(list(values), index, name="mean"), intervals=False)["mean"].iloc[0])

    def _interval(self, sums: np.ndarray, weights: np.ndarray) -> np.ndarray:
        # The products are too small for threads to pay. A resample may miss every source that has a key.
        with self._threads.limit(limits=1), np.errstate(invalid="ignore"):
            means = (sums @ self._draws) / (weights @ self._draws)
        return (np.nanquantile if np.isnan(means).any() else np.quantile)(means, [0.025, 0.975], axis=1)
