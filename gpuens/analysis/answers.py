"""`gpuens.analyse`: a study's answers as DataFrames."""

import difflib
import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from gpuens.analysis import effects
from gpuens.analysis.bootstrap import FEWEST_DATASETS, Bootstrap
from gpuens.analysis.ranks import RankTest, rank_test, ranks
from gpuens.data.names import listing
from gpuens.engine.summary import TOP, Summary
from gpuens.errors import InputError
from gpuens.files import PathLike
from gpuens.notices import log
from gpuens.study.dataset import Dataset
from gpuens.study.store import load_study
from gpuens.study.study import Study

FEWEST_DRAWN = 20

Effect = Callable[[Dataset, Summary], effects.Columns]


class Unsupported(InputError):
    """The study's subsets or data sets cannot support the figure asked for."""


def analyse(
    study: Study | PathLike,
    *,
    baseline: str = "members",
    weighting: str = "dataset",
    datasets: str | Iterable[str] = (),
    seed: int = 0,
) -> "Analysis":
    """Return the analysis of a study, and log a warning for each thing that limits it.

    Parameters
    ----------
    study : Study or path
    baseline : {"members", "pool"}
        Compare a subset with its own members, or with all the detectors of its data set.
    weighting : {"dataset", "subset"}
        Count each data set once, or each subset. A sample weighs as the subsets it stands for.
    datasets : str or list of str, optional
        Only these data sets.
    seed : int
        Seed of the bootstrap.
    """
    if not isinstance(study, Study | str | os.PathLike):
        raise InputError(f"study must be a Study or its path, not a {type(study).__name__}. gpuens.sweep makes one.")
    study = study if isinstance(study, Study) else load_study(study)
    if names := dict.fromkeys([datasets] if isinstance(datasets, str) else datasets):
        study = replace(study, datasets=tuple(study[name] for name in names), failed={})
    analysis = Analysis(study, baseline, weighting, seed)
    for caveat in analysis.caveats():
        log.warning(caveat)
    return analysis


class Analysis:
    """Which procedure and which detectors to use, and how sure that is. Get one from `gpuens.analyse`.

    "AUC" stands for the study's metric. ``low`` and ``high`` bound the 95% bootstrap interval over data sets; they are
    NaN under five data sets. A `procedure` left out means the `leader`. A figure that the study cannot support is NaN
    or has no row; if none is left, the method raises an `InputError` that says why.
    """

    def __init__(self, study: Study, baseline: str = "members", weighting: str = "dataset", seed: int = 0) -> None:
        self.study, self.baseline, self.weighting, self.seed = study, baseline, weighting, seed
        self.metric, self.datasets = study.metric, study.counted
        if not (self.datasets and self.datasets[0].complete):
            advice = "" if study.complete else " Finish the sweep, or merge its shards."
            raise InputError(f"{study.path or 'The study'} cannot be analysed. {' '.join(study.caveats())}{advice}")
        self.weights = pd.Series(study.weights(weighting), pd.Index([d.name for d in self.datasets], name="dataset"))
        self.bootstrap = Bootstrap(self.weights, seed)
        index = pd.MultiIndex.from_product([self.weights.index, study.procedures], names=["dataset", "procedure"])
        self._means = pd.DataFrame(study.means(baseline).reshape(len(index), -1), index, study.measures)

    def __repr__(self) -> str:
        return f"<Analysis of {self.study!r}, baseline {self.baseline}, weighting {self.weighting}>"

    @property
    def estimated(self) -> bool:
        """Whether some data set has only a sample or a list of its subsets."""
        return any(map(effects.is_drawn, self.datasets))

    @cached_property
    def scores(self) -> pd.DataFrame:
        """Each data set's mean AUC (rows) under each procedure (columns)."""
        values = self._means[self.metric].to_numpy().reshape(len(self.datasets), -1)
        return pd.DataFrame(values, self.weights.index, pd.Index(self.study.procedures, name="procedure"))

    @cached_property
    def leader(self) -> str:
        """The procedure with the highest mean AUC."""
        return (self.weights @ self.scores).idxmax()

    @cached_property
    def rank_test(self) -> RankTest:
        """Mean ranks, Friedman's test, adjusted p-values, and the groups that cannot be told apart."""
        if min(self.scores.shape) < 2:
            raise Unsupported("Testing procedures against each other takes at least two data sets and two procedures.")
        return rank_test(self.scores)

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
        if 1 < len(self.datasets) < FEWEST_DATASETS:
            found.append(f"There are no intervals: those take at least {FEWEST_DATASETS} data sets.")
        return found

    def table(self) -> pd.DataFrame:
        """Return Table I: each procedure's ten measures, its ``mean_rank``, then each measure's interval."""
        return self._table.copy()

    @cached_property
    def _table(self) -> pd.DataFrame:
        parts = {measure: self.bootstrap.average(values) for measure, values in self._means.items()}
        columns = {measure: part[measure] for measure, part in parts.items()} | {"mean_rank": ranks(self.scores).mean()}
        bounds = {f"{measure}_{end}": part[end] for measure, part in parts.items() for end in ("low", "high")}
        return pd.DataFrame(columns | bounds)

    def ranking(self, procedure: str | None = None) -> pd.DataFrame:
        """Return the procedures by falling AUC, each compared with `procedure`.

        ``gap`` is the difference in AUC. Its interval is paired, so it is far narrower than the AUCs' own. ``p_holm``
        and ``differs`` come from `rank_test`, and are missing where there is none.
        """
        against = self.procedure(procedure)
        frame = self.bootstrap.average(self._means[self.metric]).drop(columns="datasets")
        gaps = self.bootstrap.average(self.scores.sub(self.scores[against], axis=0).stack().rename("gap"))
        frame = frame.assign(
            gap=gaps["gap"], gap_low=gaps["low"], gap_high=gaps["high"], mean_rank=ranks(self.scores).mean()
        )
        if min(self.scores.shape) > 1:
            frame = frame.assign(p_holm=self.rank_test.p_values[against], differs=self.rank_test.differ[against])
        return frame.sort_values(self.metric, ascending=False, kind="stable")

    def pairwise(self) -> pd.DataFrame:
        """Return each pair of procedures, the better mean rank first: the adjusted p-value, and whether they differ."""
        test = self.rank_test
        pairs = pd.DataFrame({"p_holm": test.p_values.stack(), "differs": test.differ.stack()})
        return pairs[~np.tri(len(test.p_values), dtype=bool).ravel()]

    def contributions(self, procedure: str | None = None, by_dataset: bool = False) -> pd.DataFrame:
        """Return figure 2: the mean AUC of the subsets that hold a detector, minus the mean of all.

        The difference is taken within each data set, and averaged over those that have the detector.
        """
        cells = self._cells(effects.contributions, procedure, ["detector"])
        return self._averaged(cells, "contribution", by_dataset, "with and without a detector")

    def contributions_by_procedure(self) -> pd.DataFrame:
        """Return each detector's contribution (rows) under every procedure (columns), without intervals."""
        names = self.contributions().index
        sums, weights = np.zeros((len(names), len(self.study.procedures))), np.zeros((len(names), 1))
        for dataset, weight in zip(self.datasets, self.weights, strict=True):
            summaries = dataset.summaries
            values = np.transpose([effects.contributions(dataset, summaries[p])["contribution"] for p in self.scores])
            rows = names.get_indexer(dataset.names)
            known = (rows >= 0) & ~np.isnan(values[:, 0])
            sums[rows[known]] += weight * values[known]
            weights[rows[known]] += weight
        return pd.DataFrame(sums / weights, names, self.scores.columns)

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
            return cells
        excess = self.bootstrap.average(cells["excess"]).rename(columns={"low": "excess_low", "high": "excess_high"})
        frame = self.bootstrap.average(cells["shapley"]).drop(columns="datasets").join(excess)
        return frame.sort_values("excess", ascending=False, kind="stable")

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
        return frame.assign(datasets=cells["reached"].groupby("size").sum())

    def best_subsets(self, procedure: str | None = None, top: int | None = None) -> pd.DataFrame:
        """Return each data set's best ensembles of the counted sizes, under one procedure or else under all.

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
        return pd.DataFrame(rows, columns=columns).set_index(["dataset", "place"])

    def _cells(self, effect: Effect, procedure: str | None, keys: list[str]) -> pd.DataFrame:
        name = self.procedure(procedure)
        parts = [effect(dataset, dataset.summaries[name]) for dataset in self.datasets]
        frame = pd.DataFrame({column: np.concatenate([part[column] for part in parts]) for column in parts[0]})
        frame["dataset"] = self.weights.index.repeat([len(part[keys[0]]) for part in parts])
        return frame.set_index(["dataset", *keys])

    def _averaged(self, cells: pd.DataFrame, column: str, by_dataset: bool, needed: str) -> pd.DataFrame:
        cells = cells[~(cells["drawn"] < FEWEST_DRAWN)] if by_dataset else _well_drawn(cells, column)
        if cells[column].isna().all():
            raise Unsupported(self._too_few(needed))
        if by_dataset:
            return cells[[column]].dropna()
        return self.bootstrap.average(cells[column]).sort_values(column, ascending=False, kind="stable")

    def _too_few(self, needed: str) -> str:
        advice = f"An estimate takes {FEWEST_DRAWN}; sweep more." if self.estimated else "Sweep a wider range of sizes."
        return f"The study has too few subsets {needed}. {advice}"


def _well_drawn(cells: pd.DataFrame, column: str) -> pd.DataFrame:
    """Drop the keys whose estimates rest on too few subsets, over all data sets together."""
    cells = cells.dropna(subset=column)
    drawn = cells["drawn"].groupby(cells.index.names[1:]).transform("sum")
    return cells[(drawn == 0) | (drawn >= FEWEST_DRAWN)]
