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
from gpuens.notices import log, option
from gpuens.procedures.registry import Procedure
from gpuens.study.dataset import Dataset, check_one_pool
from gpuens.study.inputs import Input, name_inputs, read_inputs
from gpuens.study.runners import Runner
from gpuens.study.settings import ARITHMETIC, Settings
from gpuens.study.study import Study
from gpuens.study.units import Task, make_tasks, shard_spans

DEFAULT_MIN_SIZE = 5
_MOST_NOTICES = 5


@dataclass(frozen=True)
class Plan:
    """A study with all of its data sets, and the inputs behind them by name.

    `earlier` is the saved study, if this one has its settings and extends it.
    """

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


class _Conflict(InputError):
    """A saved study cannot take the results asked for."""

    def __init__(self, study: Study, cause: str) -> None:
        super().__init__(f"{study.path} {cause} Choose another output, or replace it with {option('overwrite', True)}.")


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
        if asked.masks is not None and self._inputs:
            check_one_pool((item.label, item.facts["names"]) for item in self._inputs)

    def plan(self, earlier: Study | None, overwrite: bool) -> Plan:
        """Extend `earlier`, or say why that cannot be. With `overwrite`, only the very same sweep is carried on."""
        if earlier is None or not any(dataset.done for dataset in earlier.datasets):
            plan = self._fresh()  # nothing can be lost or mixed in
        elif overwrite:
            plan = self._carried_on(earlier) or self._fresh()
        else:
            plan = self._extended(earlier)
        if not plan.inputs:
            raise InputError(f"None of the {len(self._failed)} score matrices can be swept.")
        self._announce(plan)
        return plan

    def _fresh(self) -> Plan:
        settings = replace(self._asked, min_size=self._min_size(()))
        named, _ = name_inputs(self._inputs, ())
        study = self._with_inputs(Study(settings, shard=self._shard), named)
        if self._shard:
            costs = {d.name: self._cost(named[d.name], d.subsets) for d in study.datasets}
            ours = shard_spans(study.datasets, costs, *self._shard)
            study = replace(study, datasets=tuple(replace(d, assigned=ours[d.name]) for d in study.datasets))
        return Plan(study, named, None)

    def _carried_on(self, earlier: Study) -> Plan | None:
        """Keep what this very sweep has done, if it is unfinished or some of its procedures' code has changed."""
        stale = set(earlier.settings.changed_code(self._asked))
        base = replace(earlier, datasets=tuple(d.without(stale) for d in earlier.datasets))
        if set(base.procedures) != set(self._asked.procedures) or not any(d.pending for d in base.datasets):
            return None
        try:
            plan = self._extended(base)
        except _Conflict:
            return None
        return plan if plan.inputs.keys() == {dataset.name for dataset in earlier.datasets} else None

    def _extended(self, earlier: Study) -> Plan:
        base = self._with_procedures(earlier)
        named, changed = name_inputs(self._inputs, base.datasets)
        asked = replace(self._asked, min_size=self._min_size(base.datasets), arithmetic=base.settings.arithmetic)
        conflicts = base.settings.differences(asked)
        if changed:
            conflicts.append(f"the contents of {listing(changed)} have changed")
        if base.shard != self._shard:
            conflicts.append(f"--shard is {_shard_name(self._shard)}, not {_shard_name(base.shard)}")
        if conflicts:
            raise _Conflict(earlier, f"was made from other inputs or options: {'; '.join(conflicts)}.")

        study = self._with_inputs(base, named)
        if self._shard and (other := sorted(named.keys() ^ {dataset.name for dataset in base.datasets})):
            raise _Conflict(earlier, f"is a shard, which keeps its data sets, but {listing(other)} came or went.")
        if base.settings.arithmetic != ARITHMETIC and any(d.pending for d in study.datasets):
            raise _Conflict(
                earlier,
                f"holds results of version {base.settings.arithmetic} of the arithmetic, which can differ on tied "
                f"scores from this gpuens's version {ARITHMETIC}. It can be read, but not continued.",
            )
        if asked.masks is not None:
            try:
                check_one_pool((dataset.name, dataset.names) for dataset in study.datasets)
            except InputError as error:
                raise _Conflict(earlier, f"cannot take these matrices. {error}") from None
        return Plan(study, named, earlier if base is earlier else None)

    def _with_procedures(self, earlier: Study) -> Study:
        """Add the procedures asked for. Of the earlier ones, only those with results bind the study."""
        asked, old = self._asked, earlier.settings
        begun = {name for dataset in earlier.datasets for name in dataset.done}
        kept = [name for name in old.procedures if name in begun or name in asked.procedures]
        procedures = tuple(dict.fromkeys([*kept, *asked.procedures]))
        code = asked.code | {name: digest for name, digest in old.code.items() if name in begun}
        if (procedures, code) == (old.procedures, old.code):
            return earlier
        datasets = tuple(replace(dataset, procedures=procedures) for dataset in earlier.datasets)
        return replace(earlier, settings=replace(old, procedures=procedures, code=code), datasets=datasets)

    def _with_inputs(self, base: Study, named: dict[str, Input]) -> Study:
        """Add a data set for each new input. One that cannot be swept is taken out of `named`."""
        datasets = {dataset.name: dataset for dataset in base.datasets}
        for name in [name for name in named if name not in datasets]:
            try:
                datasets[name] = self._dataset(name, named[name], base.settings)
            except InputError as error:
                self._skip(named.pop(name).label, error)
        return replace(base, datasets=tuple(datasets.values()), failed=dict(self._failed))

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
