"""`gpuens.compare`: named ensembles and single detectors side by side, across data sets."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpuens.analysis import added_value
from gpuens.analysis.bootstrap import Bootstrap
from gpuens.analysis.contest import Contest, Unsupported
from gpuens.analysis.ensembles import NamedEnsemble, parse_ensembles
from gpuens.analysis.matrices import Matrices, read_matrices
from gpuens.analysis.metrics import METRIC_NAMES, measure
from gpuens.analysis.wording import counted, estimate, evidence, evidence_caveats, printable
from gpuens.data.grouping import Member, Sources, group
from gpuens.data.matrix import ScoreMatrix
from gpuens.data.names import listing
from gpuens.engine.cpu.scorers import make_scorer
from gpuens.engine.problem import METRICS, Problem
from gpuens.errors import InputError
from gpuens.files import PathLike, atomic_output
from gpuens.notices import log, progress
from gpuens.procedures.registry import load_plugin
from gpuens.tabulate import render


def compare(
    matrices: Matrices,
    ensembles: str | Iterable[str],
    *,
    metric: str = "auc",
    sources: Sources = None,
    seed: int = 0,
    plugins: PathLike | Sequence[PathLike] = (),
    reading: Mapping[str, Any] | None = None,
) -> "Comparison":
    """Evaluate ensembles and single detectors on score matrices, matching detectors by name.

    Where a matrix lacks some of an ensemble's members the others stand in, and with none of them the value is chance.

    Parameters
    ----------
    matrices : ScoreMatrix, path, or a list of them
        A folder stands for its score files.
    ensembles : str or list of str
        Each is a detector (``"knn"``), members and a procedure (``"gmm+knn@mean:zscore"``), or ``"paper"``, and may
        end in ``as LABEL``. The others are compared with the first.
    metric : {"auc", "ap", "precision_at_n"}
        The one that ranks, gaps and tests use.
    sources : path or dict, optional
        Which data sets are variants of one source: a table with the columns ``dataset`` and ``source``.
    seed : int
        For the bootstrap, and for procedures that draw at random.
    plugins : list of paths
        Python files to run first, which register procedures.
    reading : dict, optional
        Options for `gpuens.load_scores`.
    """
    if metric not in METRIC_NAMES:
        raise InputError(f"Unknown metric {metric!r}. Choose from {', '.join(METRIC_NAMES)}.")
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"The seed must be a whole number of 0 or more, not {seed!r}.")
    plugins = [plugins] if isinstance(plugins, str | os.PathLike) else plugins
    for plugin in plugins:
        load_plugin(plugin)
    reading = reading or {}
    named, files = read_matrices(matrices, reading)
    usable = dict.fromkeys(name for matrix in named.values() for name in matrix.names)
    unusable = {name: why for matrix in named.values() for name, why in matrix.left_out.items() if name not in usable}
    chosen = parse_ensembles(ensembles, [*usable, *unusable])
    for ensemble in chosen:
        if not ensemble.within(usable):
            name = ensemble.within(unusable)[0]
            raise InputError(f"No score matrix has usable scores for {ensemble.label}. {name}: {unusable[name]}.")
    inputs = [*files, *plugins, sources, reading.get("reference")]
    comparison = Comparison(named, chosen, metric, sources, seed, inputs)
    for caveat in comparison.caveats():
        log.warning(caveat)
    return comparison


class Comparison:
    """Ensembles and detectors on the same data sets. Get one from `gpuens.compare`.

    Repeats are averaged first, then the data sets of a source. ``_low`` and ``_high`` bound the 95% bootstrap interval
    over sources; they are NaN under five sources. ``anomaly_rate`` is that of the test rows, which is what a random
    guess gets in average precision and in precision at n.
    """

    def __init__(
        self,
        matrices: dict[str, ScoreMatrix],
        ensembles: list[NamedEnsemble],
        metric: str,
        sources: Sources,
        seed: int,
        inputs: Sequence[object],
    ) -> None:
        self.matrices, self.ensembles, self.metric, self.seed, self._inputs = matrices, ensembles, metric, seed, inputs
        self.grouping = group([Member(name, matrix.name, matrix.origin) for name, matrix in matrices.items()], sources)
        self.bootstrap = Bootstrap(self.grouping, seed)
        rows = []
        with progress("Comparing", len(matrices)) as advance:
            for matrix in matrices.values():
                rows += [_evaluated(ensemble, matrix, seed) for ensemble in ensembles]
                advance(1)
        names = pd.Index(matrices, name="dataset")
        self._labels = pd.Index([ensemble.label for ensemble in ensembles], name="ensemble")
        self._values = pd.DataFrame(rows, pd.MultiIndex.from_product([names, self._labels]))
        wide = self._values[metric].to_numpy().reshape(len(names), -1)
        self.contest = Contest(pd.DataFrame(wide, names, self._labels), self.bootstrap)

    def __repr__(self) -> str:
        datasets = counted(len(self.grouping.sources), "data set")
        return f"<Comparison of {counted(len(self.ensembles), 'ensemble')} on {datasets}>"

    def __str__(self) -> str:
        """Lay out `table` for a terminal."""
        frame, metric = self.table(), METRIC_NAMES[self.metric]

        def shown(column: str, style: str) -> list[str]:
            return [estimate(*row, style=style) for row in frame[[column, f"{column}_low", f"{column}_high"]].values]

        means = pd.DataFrame({heading: shown(name, ".3f") for name, heading in METRIC_NAMES.items()}, frame.index)
        means["mean rank"] = frame["mean_rank"]
        intervals = (
            f" Brackets hold 95% intervals over {self.grouping.unit}s." if frame["auc_low"].notna().any() else ""
        )
        lines = [
            printable(f"Means on {evidence(self.grouping)}.{intervals}"),
            f"{frame['anomaly_rate'].iloc[0]:.1%} of the test rows are anomalies: a random guess's AP and P@n.",
        ]
        if self.grouping.has_repeats:
            spread = self.values()[f"{self.metric}_std"].groupby("ensemble").median()
            means["spread"] = spread.map("{:.3f}".format)
            lines.append(f"The spread is the standard deviation of {metric} between repeats, on the median data set.")
        lines += ["", render(means, digits=2)]
        if len(frame) > 1:
            gaps = frame.filter(["wins", "ties", "losses", "p_holm", "differs"])
            gaps.insert(0, f"{metric} gap", shown("gap", "+z.3f"))
            title = f"Against {self._labels[0]}, counting {self.grouping.unit}s:"
            lines += ["", printable(title), "", render(gaps.iloc[1:])]
        return "\n".join(lines)

    def caveats(self) -> list[str]:
        """Return, in sentences, what limits the comparison."""
        found = []
        for ensemble in self.ensembles:
            present = self._values["members"].xs(ensemble.label, level="ensemble")
            if len(none := present.index[present == 0]):
                found.append(f"{ensemble.label} counts as a random guess where it has no scores: {listing(none, 5)}.")
            partly = [self.matrices[name] for name in present.index[present.between(1, len(ensemble.members) - 1)]]
            if partly:
                lacking = [name for name in ensemble.members if any(name not in matrix.names for matrix in partly)]
                found.append(
                    f"{ensemble.label} lacks members ({listing(lacking)}) in {len(partly)} of {len(present)} score "
                    "matrices. The other members stand in."
                )
        namesakes = [matrix.name for matrix in self.matrices.values() if matrix.origin is None]
        return found + evidence_caveats(self.grouping, namesakes)

    def table(self) -> pd.DataFrame:
        """Return each ensemble's three metrics, and how it fares against the first.

        ``gap`` is its `metric` minus the first's, with a paired interval. ``wins``, ``ties`` and ``losses`` count
        sources. ``p_holm`` is Wilcoxon's test against the first, corrected for the comparisons in this table.
        """
        frame = pd.concat([self.bootstrap.estimate(self._values[metric]) for metric in METRIC_NAMES], axis=1)
        frame["anomaly_rate"] = self.bootstrap.average(self._values["anomaly_rate"], intervals=False)["anomaly_rate"]
        return frame.join(self.contest.gaps(self._labels[0]))

    def by_dataset(self) -> pd.DataFrame:
        """Return the `metric` of each data set (rows) and ensemble (columns). ``_std`` is the spread of repeats."""
        values, columns = self.values(), {}
        for label in self._labels:
            own = values.xs(label, level="ensemble")
            columns[label] = own[self.metric]
            if self.grouping.has_repeats:
                columns[f"{label}_std"] = own[f"{self.metric}_std"]
        if self.metric != "auc":
            columns["anomaly_rate"] = own["anomaly_rate"]
        frame = pd.DataFrame(columns).rename_axis(columns="ensemble")
        return frame.sort_index(key=lambda names: names.str.casefold())

    def values(self) -> pd.DataFrame:
        """Return all three metrics of each data set and ensemble, and how many of its ``members`` had scores."""
        frame = self.grouping.by_dataset(self._values).copy()
        if self.grouping.has_repeats:
            for metric in METRIC_NAMES:
                spread = self.grouping.spread(self._values[metric])
                frame.insert(frame.columns.get_loc(metric) + 1, f"{metric}_std", spread["std"])
            frame["repeats"] = spread["repeats"]
        frame["source"] = frame.index.get_level_values("dataset").map(self.grouping.sources)
        return frame

    def pairwise(self) -> pd.DataFrame:
        """Return the test of every pair of ensembles, corrected for all pairs."""
        return self.contest.pairwise()

    def added_value(self) -> pd.DataFrame:
        """Return what each member adds to the first ensemble that has a procedure, which serves as the pool.

        ``pool_`` columns are of all its members, with and without the detector. ``small_`` columns are of its best
        subset of up to three, picked for each source on the other sources. ``adds`` is true where a gain's interval
        lies above zero, unless the detector has a ``twin`` with the same value on every matrix.
        """
        pool = next((ensemble for ensemble in self.ensembles if ensemble.procedure), None)
        if pool is None:
            raise Unsupported("Added value needs an ensemble as its pool, such as 'all@max:minmax'.")
        if self.metric not in METRICS:
            raise Unsupported(f"Added value is measured in {' or '.join(METRICS)}, not in {self.metric}.")
        log.info(f"The pool is {pool.label}.")
        cells = added_value.from_scores(self.matrices, pool, self.grouping, self.metric, self.seed)
        frame = added_value.summarise(cells, self.bootstrap)
        if self.metric == "ap":
            rates = self._values["anomaly_rate"].groupby("dataset").first()
            rates = pd.Series(cells.index.get_level_values("dataset").map(rates), cells.index, name="anomaly_rate")
            frame["anomaly_rate"] = self.bootstrap.average(rates, intervals=False)["anomaly_rate"]
        return frame

    def save_figure(self, path: PathLike, overwrite: bool = False) -> Path:
        """Save the critical-difference diagram as .pdf, .png or .svg, and return its path."""
        from gpuens.analysis import drawing

        path = drawing.check_figure(path, overwrite, self._inputs)
        with drawing.style():
            figure = drawing.rank_diagram(self.contest, self._labels[0], METRIC_NAMES[self.metric])
            content = drawing.encode(figure, path.suffix[1:].lower())
        with atomic_output(path, overwrite) as temporary:
            temporary.write_bytes(content)
        return path


def _evaluated(ensemble: NamedEnsemble, matrix: ScoreMatrix, seed: int) -> dict[str, float]:
    members = ensemble.within(matrix.names)
    scores = np.zeros(len(matrix.labels))  # where all rows tie, each metric is that of a random guess
    if members and ensemble.procedure:
        problem = Problem(matrix.take(detectors=members), seed=seed)
        combined = np.empty((1, 1, problem.rows))
        make_scorer(problem, [ensemble.procedure])(np.array([(1 << len(members)) - 1], np.uint64), combined)
        scores[problem.row_order] = combined[0, 0]
    elif members:
        scores = matrix.scores[:, matrix.names.index(members[0])]
    return measure(scores, matrix.labels) | {"anomaly_rate": matrix.labels.mean(), "members": len(members)}
