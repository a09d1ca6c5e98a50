"""A study's results, and its tables. pandas is imported only when a table is asked for."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuens.data.names import listing
from gpuens.engine.summary import MEASURES
from gpuens.errors import InputError
from gpuens.notices import log
from gpuens.study.dataset import Dataset
from gpuens.study.settings import Settings

if TYPE_CHECKING:
    import pandas as pd

    from gpuens.data.grouping import Sources

WEIGHTINGS = ("dataset", "subset")


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """Summaries of many subsets of some score matrices. Get one from `gpuens.sweep` or `gpuens.load_study`.

    Attributes
    ----------
    settings : Settings
        The procedures, metric, seed and choice of subsets.
    datasets : tuple of Dataset
        ``study[name]`` finds one by name.
    failed : dict of str to str
        The inputs that the latest sweep could not use, with the reason.
    runs : tuple of dict
        For each sweep that added results: ``started``, ``seconds``, ``devices``, ``versions`` and ``platform``.
    shard : (int, int) or None
        I and N, if this is shard I of N.
    path : Path or None
    """

    settings: Settings
    datasets: tuple[Dataset, ...] = ()
    failed: dict[str, str] = field(default_factory=dict)
    runs: tuple[dict[str, Any], ...] = ()
    shard: tuple[int, int] | None = None
    path: Path | None = None

    def __repr__(self) -> str:
        state = "" if self.complete else f", partial ({_percent(self.finished)})"
        return f"<Study: {len(self.datasets)} {self._noun}, {len(self.procedures)} procedures{state}>"

    def __getitem__(self, name: str) -> Dataset:
        for dataset in self.datasets:
            if dataset.name == name:
                return dataset
        raise InputError(f"The study has no data set {name!r}. It has {listing(d.name for d in self.datasets)}.")

    @property
    def _noun(self) -> str:
        """What to call the members of `datasets`, of which several may be repeats of one data set."""
        splits = [(d.origin.table_digest, d.origin.protocol) for d in self.datasets if d.origin]
        return "matrices" if len(set(splits)) < len(splits) else "data sets"

    @property
    def procedures(self) -> tuple[str, ...]:
        return self.settings.procedures

    @property
    def metric(self) -> str:
        """``auc`` or ``ap``."""
        return self.settings.metric

    @property
    def measures(self) -> tuple[str, ...]:
        """The names of the ten measures. The first is the metric."""
        return (self.metric, *MEASURES[1:])

    @property
    def complete(self) -> bool:
        return all(dataset.complete for dataset in self.datasets)

    @property
    def finished(self) -> float:
        """The share of all ensembles that are evaluated."""
        return sum(d.evaluated for d in self.datasets) / sum(d.ensembles for d in self.datasets)

    @property
    def counted(self) -> tuple[Dataset, ...]:
        """The data sets that averages cover: the complete ones with a subset of a counted size.

        While there is none, the ones that have begun stand in.
        """
        begun = [dataset for dataset in self.datasets if dataset.subsets.population and dataset.done]
        return tuple([dataset for dataset in begun if dataset.complete] or begun)

    def weights(self, weighting: str = "dataset", sources: Sources = None) -> np.ndarray:
        """Return the weight of each `counted` matrix in `table`."""
        from gpuens.data.grouping import Member, group

        if weighting not in WEIGHTINGS:
            raise InputError(f"Unknown weighting {weighting!r}. Choose from {', '.join(WEIGHTINGS)}.")
        counted = self.counted
        if not counted:
            return np.empty(0)
        grouping = group([Member(d.name, d.stem, d.origin) for d in counted], sources)
        return grouping.weights([d.subsets.population for d in counted] if weighting == "subset" else None)

    def means(self, baseline: str = "members") -> np.ndarray:
        """Return the ten measures of each `counted` data set, as (data sets, procedures, 10)."""
        return np.reshape([dataset.means(baseline) for dataset in self.counted], (-1, len(self.procedures), 10))

    def caveats(self) -> list[str]:
        """Return, in sentences, what limits the averages: unfinished work, samples, and data sets left out."""
        found = [] if self.complete else [self._partial()]
        if sampled := sum(dataset.subsets.kind == "sample" for dataset in self.counted):
            where = f" in {sampled} of {len(self.counted)} {self._noun}" * (len(self.counted) > 1)
            found.append(f"The averages are estimates from a sample of {self.settings.sample:,} subsets{where}.")
        if small := [dataset.name for dataset in self.datasets if not dataset.subsets.population]:
            found.append(
                f"Not in the averages, having no subset of {self.settings.min_size} or more: {listing(small)}."
            )
        if self.failed:
            found.append(f"Could not be swept: {listing(self.failed)}.")
        return found

    def missing(self) -> str:
        """Name the procedures and the data sets that are unfinished."""
        unfinished = [dataset for dataset in self.datasets if not dataset.complete]
        procedures = [
            name for name in self.procedures if any(d.done.get(name) != ((0, len(d.subsets)),) for d in unfinished)
        ]
        return f"{listing(procedures)} on {listing(dataset.name for dataset in unfinished)}"

    def _partial(self) -> str:
        whole = sum(dataset.complete for dataset in self.counted)
        shard = "" if self.shard is None else " (shard {} of {})".format(*self.shard)
        effect = (
            f"Averages cover only the {whole} of {len(self.datasets)} {self._noun} that are complete."
            if whole
            else "No data set is complete, so procedures are averaged over different subsets and cannot be compared."
        )
        return f"The study is partial{shard}: {_percent(self.finished)} of its ensembles are evaluated. {effect}"

    def table(self, baseline: str = "members", weighting: str = "dataset", sources: Sources = None) -> pd.DataFrame:
        """Return the ten measures of each procedure, averaged over subsets, repeats and data sets.

        Parameters
        ----------
        baseline : {"members", "pool"}
            Compare a subset with its own members, or with all the detectors of its data set.
        weighting : {"dataset", "subset"}
            Count each data set once, or each subset. A sample weighs as the subsets it stands for.
        sources : path or dict, optional
            The source of each data set, as a table with the columns ``dataset`` and ``source`` or as a mapping. Under
            the weighting ``dataset``, each source then counts once.

        Returns
        -------
        DataFrame indexed by procedure. Under average precision it has the further column ``anomaly_rate``, of the test
        rows, and for a partial study ``partial``.
        """
        import pandas as pd

        means, columns = self._shown_means(baseline)
        weights = self.weights(weighting, sources)[:, None, None] * ~np.isnan(means)
        with np.errstate(invalid="ignore"):
            average = np.nansum(means * weights, axis=0) / weights.sum(axis=0)
        return self._marked(pd.DataFrame(average, pd.Index(self.procedures, name="procedure"), columns))

    def by_dataset(self, baseline: str = "members") -> pd.DataFrame:
        """Return the ten measures of each `counted` data set and procedure."""
        import pandas as pd

        levels = [[dataset.name for dataset in self.counted], self.procedures]
        index = pd.MultiIndex.from_product(levels, names=["dataset", "procedure"])
        means, columns = self._shown_means(baseline)
        return self._marked(pd.DataFrame(means.reshape(-1, len(columns)), index, columns))

    def _shown_means(self, baseline: str) -> tuple[np.ndarray, tuple[str, ...]]:
        """Return `means` and their names. Average precision says little without the anomaly rate, so that is added."""
        means = self.means(baseline)
        if self.metric != "ap":
            return means, self.measures
        rates = np.reshape([dataset.anomaly_rate for dataset in self.counted], (-1, 1, 1))
        return np.dstack([means, np.where(np.isnan(means[..., :1]), np.nan, rates)]), (*self.measures, "anomaly_rate")

    def _marked(self, frame: pd.DataFrame) -> pd.DataFrame:
        if self.complete:
            return frame
        log.warning(self._partial())
        return frame.assign(partial=True)

    def overview(self) -> pd.DataFrame:
        """Return each data set's size, its choice of subsets, and the share of them that is finished."""
        import pandas as pd

        columns = ["dataset", "rows", "anomalies", "detectors", "left_out", "choice", "subsets", "finished"]
        rows = [
            (d.name, d.rows, d.anomalies, len(d.names), len(d.left_out), d.subsets.kind, len(d.subsets), share)
            for d in self.datasets
            for share in [d.evaluated / d.ensembles]
        ]
        return pd.DataFrame(rows, columns=columns).set_index("dataset")

    def detectors(self) -> pd.DataFrame:
        """Return each data set's detectors, with their own AUC or the reason why they were left out."""
        import pandas as pd

        rows: list[tuple] = []
        for d in self.datasets:
            rows += [(d.name, name, value, None) for name, value in zip(d.names, d.singles, strict=True)]
            rows += [(d.name, name, np.nan, reason) for name, reason in d.left_out.items()]
        frame = pd.DataFrame(rows, columns=["dataset", "detector", self.metric, "left_out"])
        if self.metric == "ap":
            frame["anomaly_rate"] = frame["dataset"].map({d.name: d.anomaly_rate for d in self.datasets})
        return frame.set_index(["dataset", "detector"])


def _percent(share: float) -> str:
    return f"{min(share, 0.999):.1%}"
