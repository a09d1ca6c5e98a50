"""The folder in which a running sweep saves its results, and what to make of damaged pieces.

The folder is named after the id of the study's file. Its index lists the data sets. Each numbered checkpoint holds
all results so far of the data sets that changed since the one before, so it supersedes and never adds. Single AUCs
lie in a file per unit. Whatever is missing or fails its checksum counts as not done, so the next sweep redoes it.
"""

import json
import secrets
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from gpuens.errors import InputError
from gpuens.study import hdf5, spans
from gpuens.study.container import created, id_of, opened
from gpuens.study.dataset import Dataset, Piece
from gpuens.study.study import Study

INDEX = "index.h5"


def folder_of(path: Path, token: str) -> Path:
    return path.resolve().with_name(f"{path.resolve().name}.checkpoints-{token}")


def numbered(folder: Path) -> list[Path]:
    """List the checkpoints, oldest first."""
    return sorted((file for file in folder.glob("*.h5") if file.stem.isdecimal()), key=lambda file: int(file.stem))


def write_values(folder: Path, dataset: Dataset, start: int, auc: Mapping[str, np.ndarray]) -> tuple[Piece, ...]:
    """Save the single AUCs of one unit, which begins at the position `start`."""
    path, rows = folder / f"auc-{secrets.token_hex(8)}.h5", list(auc.values())
    facts = {"name": dataset.name, "digest": dataset.digest, "procedures": list(auc), "start": start}
    with created(path) as file:
        hdf5.put(file, "header", np.array([json.dumps(facts).encode()]))
        hdf5.create_values(file, "auc", len(rows), len(rows[0]))[:] = rows
        token = id_of(file)
    return _pieces(path, token, list(auc), start, len(rows[0]))


def _pieces(path: Path, token: str, procedures: list[str], start: int, count: int) -> tuple[Piece, ...]:
    return tuple(
        Piece(procedure, start, start + count, partial(hdf5.read_values, path, token, "auc", row, 0))
        for row, procedure in enumerate(procedures)
    )


def apply(study: Study, folder: Path, budget: int) -> tuple[Study, list[Path]]:
    """Return the study with the results in `folder`, and the files that could not be read."""
    datasets, unreadable = {dataset.name: dataset for dataset in study.datasets}, []
    files = numbered(folder)
    try:
        index, _ = hdf5.read(folder / INDEX)
    except InputError:
        unreadable += [folder / INDEX] if files else []  # it is written before the first checkpoint
    else:
        study = replace(study, failed=index.failed, runs=index.runs)
        for added in index.datasets[len(datasets) :]:
            datasets[added.name] = replace(added, subsets=replace(added.subsets, masks=study.settings.masks))

    for file in files:
        try:
            checkpoint, _ = hdf5.read(file, budget)
        except InputError:
            unreadable.append(file)
            continue
        for saved in checkpoint.datasets:
            budget -= hdf5.summary_bytes(saved)
            if saved.name in datasets and datasets[saved.name].digest == saved.digest:
                datasets[saved.name] = replace(datasets[saved.name], done=saved.done, read=saved.read)

    found: dict[tuple[str, str], list[Piece]] = {}
    for name, digest, pieces in _saved_values(folder):
        found.setdefault((name, digest), []).extend(pieces)
    for name, dataset in datasets.items():
        # A killed sweep may have saved values after its last checkpoint. They are not counted yet.
        counted = [piece for piece in found.get((name, dataset.digest), ()) if _is_counted(piece, dataset)]
        datasets[name] = replace(dataset, pieces=(*dataset.pieces, *counted))
    return replace(study, datasets=tuple(datasets.values())), unreadable


def _saved_values(folder: Path) -> Iterator[tuple[str, str, tuple[Piece, ...]]]:
    for path in folder.glob("auc-*.h5"):
        try:
            with opened(path) as file:
                facts = json.loads(file["header"][0])
                pieces = _pieces(path, id_of(file), facts["procedures"], facts["start"], file["auc"].shape[1])
        except InputError:
            continue  # `without_damage` notices the gap
        yield facts["name"], facts["digest"], pieces


def _is_counted(piece: Piece, dataset: Dataset) -> bool:
    return not spans.without(((piece.start, piece.stop),), dataset.done.get(piece.procedure, ()))


def without_damage(dataset: Dataset, keep_auc: bool, thorough: bool) -> Dataset:
    """Drop each procedure whose single AUCs have a gap, since a sum cannot be taken apart again.

    With `thorough`, read everything now, and treat what fails its checksum as missing.
    """
    if thorough and not _is_readable(dataset.read):
        return dataset.blank()
    if not keep_auc:
        return dataset
    sound = tuple(piece for piece in dataset.pieces if not thorough or _is_readable(partial(_read_through, piece)))
    covered: dict[str, list[tuple[int, int]]] = {name: [] for name in dataset.done}
    for piece in sound:
        covered[piece.procedure].append((piece.start, piece.stop))
    lost = {name for name, done in dataset.done.items() if spans.without(done, spans.union(covered[name]))}
    return replace(dataset, pieces=sound).without(lost)


def _read_through(piece: Piece) -> None:
    for _ in piece.blocks():
        pass


def _is_readable(read: Callable[[], object]) -> bool:
    try:
        read()
    except InputError:
        return False
    return True
