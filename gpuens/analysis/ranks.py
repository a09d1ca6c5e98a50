"""Which procedures can be told apart: Friedman's test, then Wilcoxon's on every pair, with Holm's correction."""

from dataclasses import dataclass
from math import comb

import numpy as np
import pandas as pd
from scipy import stats

ALPHA = 0.05
DECIMALS = 12  # means that differ only by the order of summation must tie
_MOST_FOR_EXACT_TEST = 50


@dataclass(frozen=True)
class RankTest:
    """A comparison of procedures in which every source counts once.

    Attributes
    ----------
    mean_ranks : Series
        By procedure, best first. On each source the best has rank 1, and ties share their ranks.
    friedman : float
        The p-value of Friedman's test; NaN for two procedures, which need none.
    p_values : DataFrame
        Two-sided Wilcoxon signed-rank tests, adjusted for all pairs; in the order of `mean_ranks` both ways.
    datasets : int
        How many sources there are.
    """

    mean_ranks: pd.Series
    friedman: float
    p_values: pd.DataFrame
    datasets: int

    @property
    def differ(self) -> pd.DataFrame:
        """Whether two procedures differ at the 5% level. None do unless Friedman's test finds a difference."""
        return (self.p_values < ALPHA) & (not self.friedman >= ALPHA)

    @property
    def datasets_needed(self) -> int:
        """The fewest sources with which a pair could differ."""
        return sources_needed(comb(len(self.mean_ranks), 2))

    def groups(self) -> list[list[str]]:
        """Return the longest runs of procedures, next to each other in rank, of which no two differ."""
        differ, names = self.differ.to_numpy(), list(self.mean_ranks.index)
        runs, stop = [], 0
        for start in range(len(names)):
            reached = stop
            while stop < len(names) and not differ[start:stop, stop].any():
                stop += 1
            if stop > max(reached, start + 1):
                runs.append(names[start:stop])
        return runs


def ranks(scores: pd.DataFrame) -> pd.DataFrame:
    """Rank each row's values, the highest first."""
    return scores.round(DECIMALS).rank(axis=1, ascending=False)


def rank_test(scores: pd.DataFrame) -> RankTest:
    """Compare two or more columns (procedures; higher is better) over two or more rows (sources)."""
    mean_ranks = ranks(scores).mean().sort_values(kind="stable").rename("mean_rank")
    names = mean_ranks.index
    if len(names) < 3:
        friedman = np.nan
    elif mean_ranks.nunique() == 1:
        friedman = 1.0
    else:
        friedman = float(stats.friedmanchisquare(*ranks(scores).to_numpy().T).pvalue)
    first, second = np.triu_indices(len(names), 1)
    values = scores[names].to_numpy().T
    p_values = np.ones((len(names), len(names)))
    p_values[first, second] = p_values[second, first] = holm(_wilcoxon(values[first] - values[second]))
    return RankTest(mean_ranks, friedman, pd.DataFrame(p_values, names, names.rename("other")), len(scores))


def planned_tests(scores: pd.DataFrame, against: str) -> pd.Series:
    """Test every column against one that was named beforehand, adjusting for those comparisons alone."""
    gaps = scores.drop(columns=against).sub(scores[against], axis=0)
    return pd.Series(holm(_wilcoxon(gaps.to_numpy().T)), gaps.columns).reindex(scores.columns, fill_value=1.0)


def sources_needed(comparisons: int) -> int:
    """Return the fewest sources with which anything could differ: 2^(1 − n) is the least p-value that n give."""
    return int(np.log2(comparisons / ALPHA)) + 2


def holm(p_values: np.ndarray) -> np.ndarray:
    """Adjust p-values by Holm's step-down method."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)


def _wilcoxon(differences: np.ndarray) -> np.ndarray:
    """Test each row. Zeros are dropped here, since one in any row would change SciPy's method for all."""
    differences = differences.round(DECIMALS)
    counts = np.count_nonzero(differences, axis=1)
    p_values = np.ones(len(differences))
    for count in np.unique(counts[counts > 0]):
        rows = differences[counts == count]
        method = "exact" if count <= _MOST_FOR_EXACT_TEST else "auto"
        p_values[counts == count] = stats.wilcoxon(rows[rows != 0].reshape(-1, count), method=method, axis=1).pvalue
    return p_values
