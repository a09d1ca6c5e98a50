"""`gpuens.sweep`."""

import logging
import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpuens.data.matrix import ScoreMatrix
from gpuens.engine.problem import METRICS, MOST_DETECTORS
from gpuens.engine.subsets import check_masks, choose_subsets
from gpuens.errors import InputError
from gpuens.files import PathLike, check_output
from gpuens.notices import log, option
from gpuens.procedures.registry import PROCEDURES, Procedure, load_plugin, resolve
from gpuens.study import store
from gpuens.study.forecast import Forecast, duration, forecast, size
from gpuens.study.inputs import Sources, expand, listed
from gpuens.study.lock import locked
from gpuens.study.planning import Plan, Planner
from gpuens.study.runners import LocalRunner, Runner
from gpuens.study.running import carry_out
from gpuens.study.settings import Settings, code_digests
from gpuens.study.study import Study

_MOST_KEPT_IN_MEMORY = 1 << 30
_MOST_SHARDS = 100_000


def sweep(matrices: Sources, output: PathLike | None = None, **options: Any) -> Study:
    """Evaluate subsets of each matrix's detectors under some procedures, and return the summaries.

    Parameters
    ----------
    matrices : ScoreMatrix, path, or a list of them
        A folder stands for its score files. Of several, one that cannot be used is named in `Study.failed`.
    output : path, optional
        The study file. If it holds a study with the same options, only what is missing is computed, such as further
        matrices or procedures.
    procedures : str or list of str, optional
        Names or globs, such as ``"mean:*,irt"``; by default the paper's 50 and those that `plugins` register.
    min_size : int, optional
        The smallest subset that averages count: 5, or 1 if there is no subset of 5 or if `masks` is given.
    max_size : int, optional
        The largest subset to evaluate.
    sample : int, optional
        Evaluate this many subsets of each matrix, drawn uniformly from those that count.
    masks : list of int, optional
        Evaluate just these subsets; bit j selects detector j. All matrices must have the same detectors.
    metric : {"auc", "ap"}
    seed : int
    keep_auc : bool
        Keep every subset's value, for `Dataset.auc`. That takes 8 bytes each.
    plugins : list of paths
        Python files to run first, which register procedures.
    backend : {"auto", "cuda", "cpu"}
    jobs : int, optional
        CPU cores to use; by default all. With `scheduler`, cores per worker thread; by default 1.
    device_memory : float, optional
        The most memory to use on a card, in GB; by default 4.
    devices : "all" or list of int, optional
        Start one Dask worker for each of these cards.
    scheduler : str or distributed.Client, optional
        An existing Dask cluster.
    shard : (int, int) or "I/N", optional
        Do only part I of N, from 1. `gpuens.merge` joins the parts.
    checkpoint : float
        Seconds between saves.
    overwrite : bool
        Replace `output`. If it is this very sweep, unfinished or with some code changed, what is valid is kept.
    reading : dict, optional
        Options for `gpuens.load_scores`.
    """
    if not isinstance(output, str | os.PathLike | None) or _names_procedures(output):
        raise InputError(f"The second argument is the output file, not {output!r}. Name procedures with procedures=.")
    study = Sweep(matrices, output, **options).run()
    return study if output is None else store.load_study(output)


def _names_procedures(output: PathLike | None) -> bool:
    """Catch ``sweep(matrix, "mean:*")``, written after the pattern of `gpuens.evaluate`."""
    try:
        return isinstance(output, str) and bool(resolve(output))
    except InputError:
        return False


@dataclass
class Sweep:
    """A request for a sweep, with the options of `sweep`."""

    matrices: Sources
    output: PathLike | None = None
    procedures: str | Iterable[str] | None = None
    min_size: int | None = None
    max_size: int | None = None
    sample: int | None = None
    masks: ArrayLike | None = None
    metric: str = "auc"
    seed: int = 0
    keep_auc: bool = False
    plugins: PathLike | Sequence[PathLike] = ()
    backend: str = "auto"
    jobs: int | None = None
    device_memory: float | None = None
    devices: str | Sequence[int] | None = None
    scheduler: Any = None
    shard: str | tuple[int, int] | None = None
    checkpoint: float = 15
    overwrite: bool = False
    reading: Mapping[str, Any] = field(default_factory=dict)

    def forecast(self) -> Forecast:
        """Check everything and estimate the work, without computing or writing."""
        with ExitStack() as stack:
            plan, procedures, runner = self._prepare(stack, writing=False)
            return forecast(plan.study, plan.tasks(procedures, runner), runner)

    def run(self) -> Study:
        """Do the sweep. With an output, read the results from there: the study returned only describes them."""
        with ExitStack() as stack:
            if self.output is not None:
                check_lock = stack.enter_context(locked(self._checked_output()))
            plan, procedures, runner = self._prepare(stack, writing=True)
            tasks = plan.tasks(procedures, runner)
            expected = forecast(plan.study, tasks, runner)
            self._check_room(expected)
            if tasks:
                log.info(f"{expected.work} Estimated time: {duration(expected.seconds)}.")
            if self.output is None:
                collector = store.Collector(plan.study)
            else:
                collector = store.Store(plan.study, Path(self.output), plan.earlier, self.checkpoint, check_lock)
            carry_out(plan, tasks, runner, collector, self.checkpoint)
            return collector.study

    @property
    def _plugins(self) -> Sequence[PathLike]:
        return [self.plugins] if isinstance(self.plugins, str | os.PathLike) else self.plugins

    def _checked_output(self, sources: Sequence[object] = ()) -> Path:
        assert self.output is not None
        return check_output(self.output, True, [*sources, *self._plugins, self.reading.get("reference")], ".h5")

    def _procedures(self) -> list[Procedure]:
        registered: dict[str, PathLike] = {}
        for plugin in self._plugins:
            for name in load_plugin(plugin):
                if not os.path.samefile(first := registered.setdefault(name, plugin), plugin):
                    raise InputError(f"The plugins {first} and {plugin} both register {name}. Rename one.")
        return list(dict.fromkeys(resolve([*PROCEDURES, *registered] if self.procedures is None else self.procedures)))

    def _prepare(self, stack: ExitStack, writing: bool) -> tuple[Plan, list[Procedure], Runner]:
        procedures = self._procedures()
        asked, shard = self._settings(procedures), _shard(self.shard)
        given, earlier = listed(self.matrices), None
        if self.output is not None:
            path = self._checked_output()
            if earlier := self._earlier(path, thorough=writing):  # a shell's * may match the study too, the second time
                given = [s for s in given if isinstance(s, ScoreMatrix) or not store.belongs_to(s, path)]
        sources = expand(given)
        if self.output is not None:
            self._checked_output(sources)
        if len(sources) > 1 and self.reading.get("reference") is not None:
            raise InputError(f"--reference goes with one score file, but there are {len(sources)}.")
        planner = Planner(sources, procedures, asked, self.min_size is not None, shard, self.reading)
        plan = planner.plan(earlier, self.overwrite)
        runner = stack.enter_context(self._runner(procedures))
        log.log(logging.WARNING if self.backend == "auto" else logging.INFO, runner.announcement)
        return plan, procedures, runner

    def _settings(self, procedures: Sequence[Procedure]) -> Settings:
        if self.metric not in METRICS:
            raise InputError(f"Unknown metric {self.metric!r}. Choose from {', '.join(METRICS)}.")
        if not self.checkpoint > 0:
            raise InputError(f"checkpoint must be a positive number of seconds, not {self.checkpoint}.")
        numbers = {name: _whole(name, getattr(self, name)) for name in ("min_size", "max_size", "sample", "seed")}
        masks = None if self.masks is None else np.unique(check_masks(self.masks, MOST_DETECTORS))
        settings = Settings(tuple(procedure.name for procedure in procedures), self.metric, **numbers, masks=masks)
        least = 1 if self.min_size is None else self.min_size
        choose_subsets(1 if masks is None else MOST_DETECTORS, least, self.max_size, self.sample, masks)  # checks them
        return replace(settings, min_size=least, keep_auc=bool(self.keep_auc), code=code_digests(procedures))

    def _earlier(self, path: Path, thorough: bool) -> Study | None:
        try:
            return store.read(path, store.SUMMARY_BUDGET // 4, thorough) if path.exists() else None
        except InputError as error:
            if self.overwrite:
                return None
            raise InputError(
                f"{error} Choose another output, or replace it with {option('overwrite', True)}."
            ) from None

    def _runner(self, procedures: Sequence[Procedure]) -> AbstractContextManager[Runner]:
        engine = self.backend, self.jobs, self.device_memory
        if self.devices is None and self.scheduler is None:
            return nullcontext(LocalRunner(procedures, *engine))
        from gpuens.study.cluster import cluster_runner

        return cluster_runner(procedures, *engine, self.devices, self.scheduler)

    def _check_room(self, expected: Forecast) -> None:
        if self.output is None:
            if expected.kept > _MOST_KEPT_IN_MEMORY:
                raise InputError(f"keep_auc would hold {size(expected.kept)} in memory. Give an output file.")
        elif expected.kept and expected.ensembles:
            needed, free = expected.kept + 8 * expected.ensembles, shutil.disk_usage(Path(self.output).parent).free
            if needed > free:
                raise InputError(
                    f"--keep-auc needs {size(needed)} while {self.output} is written; {size(free)} is free."
                )


def _whole(name: str, value: Any) -> Any:
    if value is None and name != "seed":
        return None
    if not isinstance(value, int | np.integer) or value < 0:
        raise InputError(f"{name} must be a whole number, not {value!r}.")
    return int(value)


def _shard(shard: str | tuple[int, int] | None) -> tuple[int, int] | None:
    if shard is None:
        return None
    try:
        number, count = map(int, shard.split("/") if isinstance(shard, str) else shard)
    except (TypeError, ValueError):
        number = count = 0
    if not 1 <= number <= count <= _MOST_SHARDS:
        raise InputError(f"--shard must be I/N, with I from 1 to N and N at most {_MOST_SHARDS:,}, not {shard}.")
    return number, count
