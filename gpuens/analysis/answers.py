"""`gpuens.analyse`: a study's answers as DataFrames."""

import difflib
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from gpuens.analysis import added_value, effects
from gpuens.analysis.bootstrap import Bootstrap
from gpuens.analysis.contest import Contest, Unsupported
from gpuens.analysis.omissions import omissions
from gpuens.analysis.ranks import RankTest
from gpuens.analysis.wording import evidence_caveats
from gpuens.data.grouping import Grouping, Member, Sources, group
from gpuens.data.names import listing
from gpuens.engine.summary import TOP, Summary
from gpuens.errors import InputError
from gpuens.files import PathLike
from gpuens.notices import log
from gpuens.study.dataset import Dataset
from gpuens.study.store import load_study
from gpuens.study.study import WEIGHTINGS, Study

FEWEST_DRAWN = 20

Effect = Callable[[Dataset, Summary], effects.Columns]


def analyse(
    study: Study | PathLike,
    *,
    baseline: str = "members",
    weighting: str = "dataset",
    datasets: str | Iterable[str] = (),
    sources: Sources = None,
    seed: int = 0,
) -> "Analysis":
    """Return the analysis of a study, and log a warning for each thing that limits it.

    Parameters
    ----------
    study : Study or path
    baseline : {"members", "pool"}
        Compare a subset with its own members, or with all the detectors of its data set.
    weighting : {"dataset", "subset"}
        Count each source once, or each subset. A sample weighs as the subsets it stands for.
    datasets : str or list of str, optional
        Only these data sets, with all their repeats.
    sources : path or dict, optional
        Which data sets are variants of one source: a table with the columns ``dataset`` and ``source``.
    seed : int
        Seed of the bootstrap.
    """
    if not isinstance(study, Study | str | os.PathLike):
        raise InputError(f"study must be a Study or its path, not a {type(study).__name__}. gpuens.sweep makes one.")
    study = study if isinstance(study, Study) else load_study(study)
    if names := dict.fromkeys([datasets] if isinstance(datasets, str) else datasets):
        study = _restricted(study, names)
    analysis = Analysis(study, baseline, weighting, seed, sources)
    for caveat in analysis.caveats():
        log.warning(caveat)
    return analysis


def _restricted(study: Study, names: Iterable[str]) -> Study:
    dataset_of = _grouped(study.datasets).datasets
    chosen = []
    for name in names:
        chosen += [repeat for repeat in study.datasets if dataset_of[repeat.name] == name] or [study[name]]
    return replace(study, datasets=tuple(dict.fromkeys(chosen)), failed={})


def _grouped(datasets: Sequence[Dataset], sources: Sources = None) -> Grouping:
    return group([Member(dataset.name, dataset.stem, dataset.origin) for dataset in datasets], sources)


class Analysis:
    """Which procedure and which detectors to use, and how sure that is. Get one from `gpuens.analyse`.

    "AUC" stands for the study's metric; under average precision, tables also have the test rows' ``anomaly_rate``.
    Repeats are averaged first, then the data sets of a source. ``low`` and ``high`` bound the 95% bootstrap interval
    over sources; they are NaN under five sources. A `procedure` left out means the `leader`. A figure that the study
    cannot support is NaN or has no row; if none is left, the method raises an `InputError` that says why.
    """

    def __init__(
        self,
        study: Study,
        baseline: str = "members",
        weighting: str = "dataset",
        seed: int = 0,
        sources: Sources = None,
    ) -> None:
        self.study, self.baseline, self.weighting, self.seed = study, baseline, weighting, seed
        self.metric, self.datasets = study.metric, study.counted
        if not (self.datasets and self.datasets[0].complete):
            advice = "" if study.complete else " Finish the sweep, or merge its shards."
            raise InputError(f"{study.path or 'The study'} cannot be analysed. {' '.join(study.caveats())}{advice}")
        if weighting not in WEIGHTINGS:
            raise InputError(f"Unknown weighting {weighting!r}. Choose from {', '.join(WEIGHTINGS)}.")
        self.grouping = _grouped(self.datasets, sources)
        sizes = [dataset.subsets.population for dataset in self.datasets] if weighting == "subset" else None
        self.bootstrap = Bootstrap(self.grouping, seed, sizes)
        self._names = pd.Index(self.grouping.datasets, name="dataset")
        procedures = pd.Index(study.procedures, name="procedure")
        index = pd.MultiIndex.from_product([self._names, procedures])
        self._means = pd.DataFrame(study.means(baseline).reshape(len(index), -1), index, study.measures)
        values = self._means[self.metric].to_numpy().reshape(len(self._names), -1)
        self.contest = Contest(pd.DataFrame(values, self._names, procedures), self.bootstrap)

    def __repr__(self) -> str:
        return f"<Analysis of {self.study!r}, baseline {self.baseline}, weighting {self.weighting}>"

    @property
    def estimated(self) -> bool:
        """Whether some data set has only a sample or a list of its subsets."""
        return any(map(effects.is_drawn, self.datasets))

    @property
    def scores(self) -> pd.DataFrame:
        """Each data set's mean AUC (rows) under each procedure (columns)."""
        return self.contest.by_dataset

    @property
    def leader(self) -> str:
        """The procedure with the highest mean AUC."""
        return self.contest.leader

    @property
    def rank_test(self) -> RankTest:
        """Mean ranks, Friedman's test, adjusted p-values, and the groups that cannot be told apart."""
        return self.contest.rank_test

    @cached_property
    def anomaly_rate(self) -> float:
        """The mean share of anomalies among the test rows, which is a random guess's average precision."""
        return self.bootstrap.mean(dataset.anomaly_rate for dataset in self.datasets)

    def procedure(self, name: str | None = None) -> str:
        """Return the study's procedure of that name, or the `leader`."""
        if name is None:
            return self.leader
        if (wanted := name.strip().lower()) in self.study.procedures:
            return wanted
        close = difflib.get_close_matches(wanted, self.study.procedures, n=1)
        hint = f"Did you mean {close[0]!r}?" if close else f"It has {listing(self.study.procedures)}."
        raise InputError(f"The study has no procedure {name!r}. {hint}")

    def caveats(self) -> list[str]:
        """Return, in sentences, what limits the answers."""
        found, settings = self.study.caveats(), self.study.settings
        if settings.masks is not None:
            found.append("The subsets were given as masks, so every figure describes those subsets and no others.")
        if any(dataset.subsets.sizes[1] < len(dataset.names) for dataset in self.datasets):
            found.append(f"The study is limited to subsets of at most {settings.max_size} detectors.")
        return found + evidence_caveats(self.grouping, [d.stem for d in self.datasets if d.origin is None])

    def table(self) -> pd.DataFrame:
        """Return Table I: each procedure's ten measures, its ``mean_rank``, then each measure's interval."""
        return self._with_rate(self._table.copy())

    @cached_property
    def _table(self) -> pd.DataFrame:
        parts = {measure: self.bootstrap.average(values) for measure, values in self._means.items()}
        columns = {measure: part[measure] for measure, part in parts.items()} | {"mean_rank": self.contest.mean_ranks}
        bounds = {f"{measure}_{end}": part[end] for measure, part in parts.items() for end in ("low", "high")}
        return pd.DataFrame(columns | bounds)

    def ranking(self, procedure: str | None = None) -> pd.DataFrame:
        """Return the procedures by falling AUC, each compared with `procedure`.

        ``gap`` is the difference in AUC. Its interval is paired, so it is far narrower than the AUCs' own. ``wins``,
        ``ties`` and ``losses`` count sources. ``p_holm`` is corrected for the comparisons with `procedure`; without
        one it is corrected for all pairs, since any procedure might have been the leader.
        """
        frame = self.bootstrap.average(self._means[self.metric]).drop(columns="datasets")
        frame = frame.join(self.contest.gaps(procedure and self.procedure(procedure)))
        return self._with_rate(frame.sort_values(self.metric, ascending=False, kind="stable"))

    def pairwise(self, procedure: str | None = None) -> pd.DataFrame:
        """Return all pairs of procedures, or those with `procedure`: whether they differ, corrected for those pairs."""
        return self.contest.pairwise(procedure and self.procedure(procedure))

    def repeats(self, procedure: str | None = None) -> pd.DataFrame:
        """Return each data set's mean AUC over its repeats, their standard deviation and range, and its source."""
        frame = self.grouping.spread(self._means[self.metric].xs(self.procedure(procedure), level="procedure"))
        return self._with_rate(frame.assign(source=frame.index.map(self.grouping.sources)))

    def left_out(self) -> pd.DataFrame:
        """Return what each data set lacks and why, with the notes on its table, such as the columns not used."""
        rows = omissions(self.study)
        rows["dataset"] = [self.grouping.datasets.get(name, name) for name in rows["dataset"]]
        return rows.drop_duplicates(ignore_index=True)

    def contributions(self, procedure: str | None = None, by_dataset: bool = False) -> pd.DataFrame:
        """Return figure 2: the mean AUC of the subsets that hold a detector, minus the mean of all.

        The difference is taken within each data set, and averaged over those that have the detector. It says
        whether a detector is better than the average member, not whether it adds to the others: see `added_value`.
        """
        cells = self._cells(effects.contributions, procedure, ["detector"])
        return self._averaged(cells, "contribution", by_dataset, "with and without a detector")

    def contributions_by_procedure(self) -> pd.DataFrame:
        """Return each detector's contribution (rows) under every procedure (columns), without intervals."""
        names = self.contributions().index
        values = self._all_contributions["contribution"]
        grid = self.bootstrap.average(values, intervals=False)["contribution"].unstack("procedure")
        return grid.reindex(index=names, columns=self.scores.columns)

    def detectors(self) -> pd.DataFrame:
        """Return each detector's contribution, Shapley excess and added value under every procedure, with intervals."""
        alone = self._under_all(partial(effects.pool_without, metric=self.metric))
        frame = self.bootstrap.average(alone["alone"], intervals=False)[["alone", "datasets"]]
        contributions = _well_drawn(self._all_contributions, "contribution")["contribution"]
        excess = self._under_all(partial(effects.shapley, metric=self.metric))["excess"]
        if len(contributions):
            frame = frame.join(self.bootstrap.estimate(contributions))
        if excess.notna().all():
            frame = frame.join(self.bootstrap.estimate(excess))
        with suppress(Unsupported):
            frame = frame.join(self._added(alone).drop(columns=["alone", "datasets"]))
        return self._with_rate(frame.swaplevel())

    def added_value(self, procedure: str | None = None) -> pd.DataFrame:
        """Return the AUC of the whole pool with and without each detector, and whether the detector ``adds``.

        It does if the gain's interval lies above zero, unless it has a ``twin`` with the same AUC on every matrix.
        A study keeps too little to do the same for the best small subset; `gpuens.compare` gives both.
        """
        cells = self._cells(partial(effects.pool_without, metric=self.metric), procedure, ["detector"])
        return self._with_rate(self._added(cells))

    def _added(self, cells: pd.DataFrame) -> pd.DataFrame:
        if len(lacking := cells.index[cells.isna().any(axis=1)].unique("dataset")):
            raise Unsupported(
                f"Added value needs the whole pool with and without each detector, which the study lacks for "
                f"{listing(lacking, 3)}. Get it from the scores: gpuens compare -e all@PROCEDURE --show added-value."
            )
        return added_value.summarise(cells, self.bootstrap)

    def interactions(self, procedure: str | None = None, by_dataset: bool = False) -> pd.DataFrame:
        """Return figure 3: the mean AUC of the subsets that hold a pair, minus the average of that for either one."""
        cells = self._cells(effects.interactions, procedure, ["detector", "other"])
        return self._averaged(cells, "interaction", by_dataset, "with and without a pair of detectors")

    def shapley(self, procedure: str | None = None, by_dataset: bool = False) -> pd.DataFrame:
        """Return exact Shapley values. On a data set they add up to the whole pool's AUC minus a random guess's.

        Easy data sets and small pools give every detector more, so compare by ``excess``, the value minus an equal
        share on the same data set.
        """
        cells = self._cells(partial(effects.shapley, metric=self.metric), procedure, ["detector"])
        if len(lacking := cells.index[cells["shapley"].isna()].unique("dataset")):
            raise Unsupported(
                f"Shapley values need every subset of every size, which the study lacks for {listing(lacking, 3)}. "
                "Sweep without --sample, --max-size and --masks."
            )
        if by_dataset:
            return self._with_rate(self.grouping.by_dataset(cells))
        frame = self.bootstrap.average(cells["shapley"]).join(self.bootstrap.estimate(cells["excess"]))
        frame["datasets"] = frame.pop("datasets")
        return self._with_rate(frame.sort_values("excess", ascending=False, kind="stable"))

    def sizes(self, procedure: str | None = None) -> pd.DataFrame:
        """Return the mean AUC by ensemble size, and the mean of each data set's best, which is optimistic.

        Every size averages over the same data sets: one with fewer detectors counts with all that it has.
        ``datasets`` says how many reach the size.
        """
        largest = max(len(dataset.names) for dataset in self.datasets)
        cells = self._cells(partial(effects.sizes, largest=largest), procedure, ["size"])
        cells = _well_drawn(cells[cells["mean"].notna().groupby("size").transform("all")], "mean")
        if cells.empty:
            raise Unsupported(self._too_few("of any one size on every data set"))
        frame = self.bootstrap.average(cells["mean"].rename(self.metric))
        frame.insert(3, "best_optimistic", self.bootstrap.average(cells["best"])["best"])
        reached = self.grouping.by_dataset(cells["reached"]) > 0
        return self._with_rate(frame.assign(datasets=reached.groupby("size").sum()))

    def best_subsets(self, procedure: str | None = None, top: int | None = None) -> pd.DataFrame:
        """Return each matrix's best ensembles of the counted sizes, under one procedure or else under all.

        Their AUC is optimistic: they were picked on the labels that measure them. `top` is at most 10; by default 10
        for one data set, and 1 each for several.
        """
        top = (TOP if len(self.datasets) == 1 else 1) if top is None else top
        if not 1 <= top <= TOP:
            raise InputError(f"A study keeps the {TOP} best subsets, so top runs from 1 to {TOP}, not {top}.")
        names = self.study.procedures if procedure is None else [self.procedure(procedure)]
        rows = []
        for dataset in self.datasets:
            summaries = dataset.summaries
            values = np.concatenate([summaries[name].top_auc for name in names])
            masks = np.concatenate([summaries[name].top_mask for name in names])
            order = np.lexsort((masks, np.bitwise_count(masks), -values))[:top]
            for place, at in enumerate(order[masks[order] > 0], 1):
                members = dataset.members(masks[at])
                rows.append((dataset.name, place, names[at // TOP], values[at], len(members), ", ".join(members)))
        columns = ["dataset", "place", "procedure", f"{self.metric}_optimistic", "size", "detectors"]
        return self._with_rate(pd.DataFrame(rows, columns=columns).set_index(["dataset", "place"]))

    def _cells(self, effect: Effect, procedure: str | None, keys: list[str]) -> pd.DataFrame:
        return self._collected(effect, [self.procedure(procedure)], keys).droplevel("procedure")

    @cached_property
    def _all_contributions(self) -> pd.DataFrame:
        return self._under_all(effects.contributions)

    def _under_all(self, effect: Effect) -> pd.DataFrame:
        return self._collected(effect, self.study.procedures, ["detector"])

    def _collected(self, effect: Effect, procedures: Sequence[str], keys: list[str]) -> pd.DataFrame:
        """Return an effect on every matrix, indexed by ``dataset``, the `keys` and ``procedure``."""
        parts = []
        for dataset in self.datasets:
            summaries = dataset.summaries  # a very large study reads them from its file
            parts += [effect(dataset, summaries[name]) for name in procedures]
        frame = pd.DataFrame({column: np.concatenate([part[column] for part in parts]) for column in parts[0]})
        places = pd.MultiIndex.from_product([self._names, procedures]).repeat([len(part[keys[0]]) for part in parts])
        frame["dataset"], frame["procedure"] = places.get_level_values(0), places.get_level_values(1)
        return frame.set_index(["dataset", *keys, "procedure"])

    def _with_rate(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Under average precision, add the anomaly rate of each row's data set, or of all."""
        if self.metric != "ap":
            return frame
        if "dataset" not in frame.index.names:
            return frame.assign(anomaly_rate=self.anomaly_rate)
        rates = pd.Series([dataset.anomaly_rate for dataset in self.datasets], self._names)
        rate_of = rates.to_dict() | self.grouping.by_dataset(rates).to_dict()
        return frame.assign(anomaly_rate=frame.index.get_level_values("dataset").map(rate_of))

    def _averaged(self, cells: pd.DataFrame, column: str, by_dataset: bool, needed: str) -> pd.DataFrame:
        cells = cells[~(cells["drawn"] < FEWEST_DRAWN)] if by_dataset else _well_drawn(cells, column)
        if cells[column].isna().all():
            raise Unsupported(self._too_few(needed))
        if by_dataset:
            return self._with_rate(self.grouping.by_dataset(cells[[column]].dropna()))
        frame = self.bootstrap.average(cells[column])
        return self._with_rate(frame.sort_values(column, ascending=False, kind="stable"))

    def _too_few(self, needed: str) -> str:
        advice = f"An estimate takes {FEWEST_DRAWN}; sweep more." if self.estimated else "Sweep a wider range of sizes."
        return f"The study has too few subsets {needed}. {advice}"


def _well_drawn(cells: pd.DataFrame, column: str) -> pd.DataFrame:
    """Drop the keys whose estimates rest on too few subsets, over all data sets together."""
    cells = cells.dropna(subset=column)
    drawn = cells["drawn"].groupby(cells.index.names[1:]).transform("sum")
    return cells[(drawn == 0) | (drawn >= FEWEST_DRAWN)]
