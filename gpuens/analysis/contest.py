"""Procedures or ensembles set against each other over the same data sets: gaps, ranks, wins and tests."""

from functools import cached_property

import numpy as np
import pandas as pd

from gpuens.analysis.bootstrap import Bootstrap
from gpuens.analysis.ranks import ALPHA, DECIMALS, RankTest, planned_tests, rank_test, ranks
from gpuens.errors import InputError


class Unsupported(InputError):
    """The subsets or data sets at hand cannot support the figure asked for."""


class Contest:
    """Compares the columns of `values`, whose rows are matrices. Ranks, wins and tests count each source once.

    A rival that the user names is tested against each other one, and Holm's correction covers just those comparisons.
    One that is picked for its results could have been any, so it is judged by the test of all pairs.
    """

    def __init__(self, values: pd.DataFrame, bootstrap: Bootstrap) -> None:
        self._bootstrap, self.unit = bootstrap, bootstrap.grouping.unit
        self.by_dataset, self.by_source = bootstrap.grouping.by_dataset(values), bootstrap.grouping.by_source(values)
        self.mean_ranks = ranks(self.by_source).mean()
        self.can_test = min(self.by_source.shape) > 1

    @cached_property
    def leader(self) -> str:
        """The rival with the highest mean."""
        return self._bootstrap.average(self.by_dataset.stack().rename("mean"), intervals=False)["mean"].idxmax()

    @cached_property
    def rank_test(self) -> RankTest:
        self._check_testable()
        return rank_test(self.by_source)

    def gaps(self, named: str | None = None) -> pd.DataFrame:
        """Compare each rival with the `named` one, or with the `leader`."""
        against = named or self.leader
        frame = self._bootstrap.estimate(self.by_dataset.sub(self.by_dataset[against], axis=0).stack().rename("gap"))
        frame["mean_rank"] = self.mean_ranks
        if self.can_test:
            frame = frame.join(self._tests(against, is_planned=named is not None))
        margins = self.by_source.sub(self.by_source[against], axis=0).round(DECIMALS)
        return frame.assign(wins=(margins > 0).sum(), ties=(margins == 0).sum(), losses=(margins < 0).sum())

    def pairwise(self, named: str | None = None) -> pd.DataFrame:
        """Return the test of every pair, the better mean rank first, or of the pairs that hold the `named` rival."""
        if named is not None:
            tests = self._tests(named, is_planned=True).drop(named)
            return pd.concat({named: tests}, names=[tests.index.name, "other"])
        test = self.rank_test
        pairs = pd.DataFrame({"p_holm": test.p_values.stack(), "differs": test.differ.stack()})
        return pairs[~np.tri(len(test.p_values), dtype=bool).ravel()]

    def alike(self, named: str | None = None) -> tuple[str, list[str]]:
        """Return the `named` rival, or that of the best mean rank, and those that cannot be told apart from it."""
        order = self.mean_ranks.sort_values(kind="stable").index
        focus = named or order[0]
        differs = self._tests(focus, is_planned=named is not None)["differs"]
        return focus, [name for name in order if name != focus and not differs[name]]

    def _tests(self, against: str, is_planned: bool) -> pd.DataFrame:
        self._check_testable()
        if not is_planned:
            return pd.DataFrame({"p_holm": self.rank_test.p_values[against], "differs": self.rank_test.differ[against]})
        p_values = planned_tests(self.by_source, against)
        return pd.DataFrame({"p_holm": p_values, "differs": p_values < ALPHA})

    def _check_testable(self) -> None:
        if not self.can_test:
            rivals = self.by_source.columns.name
            raise Unsupported(
                f"Testing {rivals}s against each other takes at least two {self.unit}s and two {rivals}s."
            )
