"""`gpuens.merge`."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path

from gpuens.data.names import listing
from gpuens.engine.summary import Summary
from gpuens.errors import InputError
from gpuens.files import PathLike, check_output
from gpuens.study import spans, store
from gpuens.study.dataset import Dataset, add_summaries
from gpuens.study.study import Study


def merge(
    parts: PathLike | Iterable[PathLike], output: PathLike, *, allow_partial: bool = False, overwrite: bool = False
) -> Study:
    """Join the shards of a sweep, or studies of different data sets, into one study. The parts stay as they are.

    Parts that overlap, or differ in their options or inputs, are refused.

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
    """Do `merge`, with one data set's results in memory at a time."""
    paths = [Path(part) for part in ([parts] if isinstance(parts, str | os.PathLike) else parts)]
    target = check_output(output, overwrite)
    if not paths:
        raise InputError("There are no parts to merge.")
    if target.resolve() in [path.resolve() for path in paths]:
        raise InputError(f"{target} is both a part and the output. Choose another output.")
    first, studies = store.read(paths[0]), list[Study]()
    for path in paths:
        study = store.read(path) if studies else first
        _check_alike(first, study)
        studies.append(replace(study, datasets=tuple(d for d in study.datasets if d.assigned)))
    _check_distinct(studies)

    holders = {dataset.name: [(first, dataset.blank())] for dataset in first.datasets}
    for study in studies:
        for dataset in study.datasets:
            holders.setdefault(dataset.name, []).append((study, dataset))
    datasets = tuple(_joined(shares, first.procedures) for shares in holders.values())
    failed = {label: reason for study in studies for label, reason in study.failed.items()}
    runs = tuple(run for study in studies for run in study.runs)
    merged = Study(first.settings, datasets, failed, runs)
    if not allow_partial and (gaps := _gaps(studies, merged)):
        raise InputError(f"{' '.join(gaps)} To merge what there is, add --allow-partial.")
    with store.locked(target):
        store.save(merged, check_output(target, overwrite))
    return merged


def _check_alike(first: Study, study: Study) -> None:
    differences = first.settings.differences(study.settings)
    counts = [f"one of {part.shard[1]} shards" if part.shard else "not a shard" for part in (study, first)]
    if counts[0] != counts[1]:
        differences.append("it is {} and the other is {}".format(*counts))
    elif study.shard:
        ours, theirs = ({(dataset.name, dataset.digest) for dataset in part.datasets} for part in (first, study))
        if odd := sorted({name for name, _ in ours ^ theirs}):
            differences.append(f"its inputs differ in {listing(odd)}")
    if differences:
        raise InputError(f"{study.path} does not go with {first.path}: {'; '.join(differences)}.")


def _check_distinct(studies: Sequence[Study]) -> None:
    """Refuse a shard that comes twice, and a matrix that two studies hold under different names."""
    shards: dict[object, Study] = {}
    matrices: dict[object, tuple[Study, str]] = {}
    for study in studies:
        if study.shard and (other := shards.setdefault(study.shard, study)) is not study:
            raise InputError("{} and {} overlap: both are shard {}/{}.".format(other.path, study.path, *study.shard))
        for dataset in study.datasets:
            other, name = matrices.setdefault((dataset.stem, dataset.digest), (study, dataset.name))
            if name != dataset.name:
                raise InputError(f"{other.path} and {study.path} overlap: {name} is the same as {dataset.name}.")


def _joined(shares: Sequence[tuple[Study, Dataset]], procedures: tuple[str, ...]) -> Dataset:
    first, joined = shares[0]
    joined = replace(joined.blank(), procedures=procedures, assigned=((0, len(joined.subsets)),))
    for study, dataset in shares:
        if dataset.digest != joined.digest:
            raise InputError(f"{first.path} and {study.path} hold different matrices named {dataset.name}.")
        try:
            joined = replace(joined, done=joined.covering(dataset.done), pieces=joined.pieces + dataset.pieces)
        except InputError as error:
            raise InputError(f"{study.path} overlaps an earlier part: {error}") from None
    return replace(joined, read=partial(_added, [dataset for _, dataset in shares]))


def _added(datasets: Sequence[Dataset]) -> dict[str, Summary]:
    return reduce(add_summaries, (dataset.summaries for dataset in datasets))


def _gaps(studies: Sequence[Study], merged: Study) -> list[str]:
    gaps = []
    if shard := studies[0].shard:
        present = {study.shard[0] for study in studies if study.shard}
        if missing := [number for number in range(1, shard[1] + 1) if number not in present]:
            gaps.append(f"Missing shards, of {shard[1]}: {_ranges(missing)}.")
    if unfinished := [study.path for study in studies if study.shard and any(d.pending for d in study.datasets)]:
        gaps.append(f"Unfinished shards: {listing(unfinished, 50)}.")
    if not gaps and (partial_sets := [dataset.name for dataset in merged.datasets if not dataset.complete]):
        gaps.append(f"The parts leave gaps in {listing(partial_sets)}.")
    return gaps


def _ranges(numbers: Sequence[int]) -> str:
    """Spell numbers as a job array takes them: 2,5-7."""
    runs = spans.union((number, number + 1) for number in numbers)
    return ",".join(str(start) if stop - start == 1 else f"{start}-{stop - 1}" for start, stop in runs)
