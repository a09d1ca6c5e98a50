"""`gpuens.merge`."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import count
from pathlib import Path

from gpuens.data.names import listing
from gpuens.engine.summary import Summary
from gpuens.errors import InputError
from gpuens.files import PathLike, check_output
from gpuens.notices import option
from gpuens.study import spans, store
from gpuens.study.dataset import Dataset, add_summaries, check_one_pool
from gpuens.study.lock import locked
from gpuens.study.settings import Settings
from gpuens.study.study import Study


def merge(
    parts: PathLike | Iterable[PathLike], output: PathLike, *, allow_partial: bool = False, overwrite: bool = False
) -> Study:
    """Join the shards of a sweep, or studies of different data sets or procedures, into one study.

    The parts stay as they are. Parts that overlap, or differ in their other options, are refused.

    Parameters
    ----------
    parts : paths
    output : path
    allow_partial : bool
        Accept missing or unfinished parts. `gpuens.sweep` can then finish the output.
    overwrite : bool
    """
    write_merged(parts, output, allow_partial, overwrite)
    return store.load_study(output)


def write_merged(parts: PathLike | Iterable[PathLike], output: PathLike, allow_partial: bool, overwrite: bool) -> Study:
    """Do `merge` in bounded memory."""
    paths = [Path(part) for part in ([parts] if isinstance(parts, str | os.PathLike) else parts)]
    target = check_output(output, overwrite, paths, ".h5")
    if not paths:
        raise InputError("There are no parts to merge.")
    studies = [store.read(path, store.SUMMARY_BUDGET // 4 // len(paths), thorough=True) for path in paths]
    settings = _joint_settings(studies)
    sweeps: dict[frozenset[str], list[Study]] = {}  # the parts, by their procedures
    for study in studies:
        sweeps.setdefault(frozenset(study.procedures), []).append(study)
    for alike in sweeps.values():
        _check_shards(alike)

    datasets = tuple(_joined(name, shares, settings.procedures) for name, shares in _holders(studies).items())
    if settings.masks is not None:
        check_one_pool((dataset.name, dataset.names) for dataset in datasets)
    failed = {label: reason for study in studies for label, reason in study.failed.items()}
    runs = tuple(run for study in studies for run in study.runs)
    merged = Study(settings, datasets, failed, runs)
    if not (allow_partial or merged.complete):
        gaps = " ".join(_gaps(list(sweeps.values()), merged))
        raise InputError(f"{gaps} To merge what there is, add {option('allow_partial', True)}.")
    with locked(target):
        store.save(merged, check_output(target, overwrite))
    return merged


def _joint_settings(studies: Sequence[Study]) -> Settings:
    joint = studies[0].settings
    for study in studies[1:]:
        if differences := joint.differences(study.settings):
            raise InputError(f"{study.path} does not go with the parts before it: {'; '.join(differences)}.")
        procedures = tuple(dict.fromkeys(joint.procedures + study.procedures))
        joint = replace(joint, procedures=procedures, code=joint.code | study.settings.code)
    return joint


def _check_shards(studies: Sequence[Study]) -> None:
    """Of parts with the same procedures, either none is a shard, or all are distinct shards of one sweep."""
    first, seen = studies[0], dict[tuple[int, int], Study]()
    inputs = {(dataset.name, dataset.digest) for dataset in first.datasets}
    for study in studies:
        misfit = f"{study.path} does not go with {first.path}"
        kinds = [f"one of {part.shard[1]} shards" if part.shard else "not a shard" for part in (study, first)]
        if kinds[0] != kinds[1]:
            raise InputError(f"{misfit}: it is {kinds[0]} and the other is {kinds[1]}.")
        if not study.shard:
            continue
        if odd := inputs ^ {(dataset.name, dataset.digest) for dataset in study.datasets}:
            raise InputError(f"{misfit}: its inputs differ in {listing(sorted({name for name, _ in odd}))}.")
        if (other := seen.setdefault(study.shard, study)) is not study:
            raise InputError("{} and {} overlap: both are shard {}/{}.".format(other.path, study.path, *study.shard))


def _holders(studies: Sequence[Study]) -> dict[str, list[tuple[Study, Dataset]]]:
    """Give each distinct matrix a name, and list the parts that hold it. Repeats that share a name are numbered."""
    names: dict[tuple[str, str], str] = {}
    holders: dict[str, list[tuple[Study, Dataset]]] = {}
    for study in studies:
        for dataset in study.datasets:
            if (key := (dataset.stem, dataset.digest)) not in names:
                names[key] = dataset.name
                if dataset.name in holders:
                    other, namesake = holders[dataset.name][0]
                    if not (dataset.origin and dataset.origin.is_another_split(namesake.origin)):
                        raise InputError(f"{other.path} and {study.path} hold different matrices named {dataset.name}.")
                    spellings = (f"{dataset.name}-{number}" for number in count(2))
                    names[key] = next(name for name in spellings if name not in holders)
            holders.setdefault(names[key], []).append((study, dataset))
    return holders


def _joined(name: str, shares: Sequence[tuple[Study, Dataset]], procedures: tuple[str, ...]) -> Dataset:
    first = shares[0][1]
    joined = replace(first.blank(), name=name, procedures=procedures, assigned=((0, len(first.subsets)),))
    progress: dict[frozenset[str], float] = defaultdict(float)  # of each sweep, which its procedures identify
    for study, dataset in shares:
        progress[frozenset(study.procedures)] += dataset.evaluated / dataset.ensembles
    owners: dict[str, frozenset[str]] = {}  # the first sweep to supply each procedure
    taken = []
    for study, dataset in sorted(shares, key=lambda share: -progress[frozenset(share[0].procedures)]):
        # Sweeps of different procedures may have some in common. The more finished sweep supplies those.
        sweep = frozenset(study.procedures)
        common = [procedure for procedure in dataset.done if owners.setdefault(procedure, sweep) != sweep]
        share = dataset.without({p for p in common if spans.overlap(joined.done[p], dataset.done[p])})
        try:
            joined = replace(joined, done=joined.covering(share.done), pieces=joined.pieces + share.pieces)
        except InputError as error:
            raise InputError(f"{study.path} overlaps another part: {error}") from None
        taken.append(share)
    return replace(joined, read=partial(_added, taken))


def _added(datasets: Sequence[Dataset]) -> dict[str, Summary]:
    return reduce(add_summaries, (dataset.summaries for dataset in datasets))


def _gaps(sweeps: Sequence[Sequence[Study]], merged: Study) -> list[str]:
    gaps = []
    for studies in sweeps:
        if not (shard := studies[0].shard):
            continue
        present = {study.shard[0] for study in studies if study.shard}
        if missing := [number for number in range(1, shard[1] + 1) if number not in present]:
            which = f" with the procedures of {studies[0].path}" if len(sweeps) > 1 else ""
            gaps.append(f"Missing shards{which}, of {shard[1]}: {_ranges(missing)}.")
        if unfinished := [study.path for study in studies if any(d.pending for d in study.datasets)]:
            gaps.append(f"Unfinished shards: {listing(unfinished, 50)}.")
    return gaps or [f"The parts leave gaps: {merged.missing()}."]


def _ranges(numbers: Sequence[int]) -> str:
    """Spell numbers as a job array takes them: 2,5-7."""
    runs = spans.union((number, number + 1) for number in numbers)
    return ",".join(str(start) if stop - start == 1 else f"{start}-{stop - 1}" for start, stop in runs)
