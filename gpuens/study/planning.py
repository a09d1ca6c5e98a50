"""From a request, and the study that is already there, to the study that is to be filled in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gpuens.data.matrix import ScoreMatrix
from gpuens.data.names import listing
from gpuens.engine import cost
from gpuens.engine.subsets import Subsets, choose_subsets
from gpuens.errors import InputError
from gpuens.notices import log
from gpuens.procedures.registry import Procedure
from gpuens.study.dataset import Dataset
from gpuens.study.inputs import Input, name_inputs, read_inputs
from gpuens.study.runners import Runner
from gpuens.study.settings import Settings
from gpuens.study.study import Study
from gpuens.study.units import Task, make_tasks, shard_spans

DEFAULT_MIN_SIZE = 5
_MOST_NOTICES = 5


@dataclass(frozen=True)
class Plan:
    """A study with all of its data sets, and the inputs behind them by name. `earlier` is what it extends."""

    study: Study
    inputs: dict[str, Input]
    earlier: Study | None

    def tasks(self, procedures: Sequence[Procedure], runner: Runner) -> list[Task]:
        """Return what is left to do."""
        return [
            task
            for dataset in self.study.datasets
            if dataset.name in self.inputs
            for task in make_tasks(dataset, self.inputs[dataset.name].shape, procedures, runner.on_card, runner.seconds)
        ]


class Planner:
    """Reads the inputs. `asked.min_size` is used only if `explicit_min_size`."""

    def __init__(
        self,
        sources: Sequence[ScoreMatrix | Path],
        procedures: Sequence[Procedure],
        asked: Settings,
        explicit_min_size: bool,
        shard: tuple[int, int] | None,
        reading: Mapping[str, Any],
    ) -> None:
        self._asked, self._explicit, self._shard = asked, explicit_min_size, shard
        self._procedures = sorted(procedures, key=lambda procedure: procedure.name)
        self._alone = len(sources) == 1
        self._failed: dict[str, str] = {}
        self._inputs = []
        for label, item in read_inputs(sources, asked.metric, asked.seed, reading):
            if isinstance(item, Input):
                self._inputs.append(item)
            else:
                self._skip(label, item)

    def plan(self, earlier: Study | None, overwrite: bool) -> Plan:
        """Extend `earlier`, or say why that cannot be. With `overwrite` only the very same, unfinished, is kept."""
        if earlier and not any(dataset.done for dataset in earlier.datasets):
            earlier = None  # nothing can be lost or mixed in
        plan, conflicts = self._plan(earlier)
        if earlier and overwrite:
            finished = not any(dataset.pending for dataset in earlier.datasets)
            if conflicts or finished or plan.inputs.keys() != {dataset.name for dataset in earlier.datasets}:
                plan, _ = self._plan(None)
        elif earlier and conflicts:
            raise InputError(
                f"{earlier.path} was made from other inputs or options: {'; '.join(conflicts)}. "
                "Choose another output, or replace it with --overwrite."
            )
        if not plan.inputs:
            raise InputError(f"None of the {len(self._failed)} score matrices can be swept.")
        self._announce(plan)
        return plan

    def _plan(self, earlier: Study | None) -> tuple[Plan, list[str]]:
        known = earlier.datasets if earlier else ()
        settings = replace(self._asked, min_size=self._min_size(known))
        named, changed = name_inputs(self._inputs, known)
        conflicts = earlier.settings.differences(settings) if earlier else []
        if changed:
            conflicts.append(f"the contents of {listing(changed)} have changed")
        if earlier and conflicts:
            return Plan(earlier, named, earlier), conflicts

        base = earlier or Study(settings, shard=self._shard)
        datasets = {dataset.name: dataset for dataset in known}
        for name in [name for name in named if name not in datasets]:
            try:
                datasets[name] = self._dataset(name, named[name], base.settings)
            except InputError as error:
                self._skip(named.pop(name).label, error)
        if base.shard != self._shard:
            conflicts.append(f"--shard is {_shard_name(self._shard)}, not {_shard_name(base.shard)}")
        elif earlier and self._shard and (other := named.keys() ^ {dataset.name for dataset in known}):
            conflicts.append(f"a shard needs the same data sets each time, but {listing(sorted(other))} came or went")
        elif self._shard and not earlier:
            costs = {name: self._cost(named[name], dataset.subsets) for name, dataset in datasets.items()}
            ours = shard_spans(list(datasets.values()), costs, *self._shard)
            datasets = {name: replace(dataset, assigned=ours[name]) for name, dataset in datasets.items()}
        study = replace(base, datasets=tuple(datasets.values()), failed=dict(self._failed))
        return Plan(study, named, earlier), conflicts

    def _cost(self, item: Input, subsets: Subsets) -> float:
        """The CPU's cost on every machine, so that all shards make the same cuts."""
        return cost.seconds("cpu", item.shape, self._procedures, len(subsets), subsets.kind == "all")

    def _min_size(self, known: Sequence[Dataset]) -> int:
        if self._explicit:
            return self._asked.min_size
        widths = [*(item.shape.width for item in self._inputs), *(len(dataset.names) for dataset in known)]
        largest = min(max(widths, default=0), self._asked.max_size or DEFAULT_MIN_SIZE)
        return DEFAULT_MIN_SIZE if largest >= DEFAULT_MIN_SIZE and self._asked.masks is None else 1

    def _dataset(self, name: str, item: Input, settings: Settings) -> Dataset:
        width, least = item.shape.width, settings.min_size
        if self._explicit and width < least:
            raise InputError(f"{item.label} has {width} usable detectors, fewer than --min-size {least}.")
        # Each matrix draws a sample of its own, so that sampling errors average out over the data sets.
        seed = settings.seed ^ int(item.facts["digest"][:8], 16)
        try:
            subsets = choose_subsets(width, least, settings.max_size, settings.sample, settings.masks, seed)
        except InputError as error:
            raise InputError(f"{item.label}: {error}") from None
        if settings.masks is not None and not subsets.population:
            raise InputError("None of the masks has a size from --min-size to --max-size.")
        shared = replace(subsets, masks=settings.masks)
        return Dataset(
            name, **item.facts, subsets=shared, procedures=settings.procedures, assigned=((0, len(subsets)),)
        )

    def _skip(self, label: str, error: InputError) -> None:
        if self._alone:
            raise error
        if self._failed.get(label) != str(error):
            log.error(f"Skipped {label}: {error}")
        self._failed[label] = str(error)

    def _announce(self, plan: Plan) -> None:
        settings, datasets = plan.study.settings, [d for d in plan.study.datasets if d.name in plan.inputs]
        if not self._explicit and settings.min_size == 1 and settings.masks is None:
            limited = (settings.max_size or DEFAULT_MIN_SIZE) < DEFAULT_MIN_SIZE
            cause = (
                f"--max-size is under {DEFAULT_MIN_SIZE}" if limited else f"No matrix has {DEFAULT_MIN_SIZE} detectors"
            )
            log.warning(f"{cause}, so the averages count subsets from size 1.")
        reduced = [dataset for dataset in datasets if dataset.left_out]
        for dataset in reduced[:_MOST_NOTICES]:
            reasons = listing(f"{name} ({reason})" for name, reason in dataset.left_out.items())
            log.warning(f"{dataset.name}: left out {reasons}.")
        if others := len(reduced[_MOST_NOTICES:]):
            log.warning(f"Detectors are left out of {others} more data sets. `gpuens table --show detectors` has all.")
        if bare := [dataset.name for dataset in datasets if not dataset.has_reference]:
            log.warning(f"No reference rows in {listing(bare)}: the test rows serve as the reference.")
        if small := [dataset.name for dataset in datasets if not dataset.subsets.population]:
            log.warning(f"Left out of the averages, having fewer than {settings.min_size} detectors: {listing(small)}.")


def _shard_name(shard: tuple[int, int] | None) -> str:
    return "off" if shard is None else f"{shard[0]}/{shard[1]}"
