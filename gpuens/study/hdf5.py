"""One study in one HDF5 file, written once and never changed. docs/study-format.md has the layout.

An HDF5 array costs far more time and space than a small summary does. So the summaries of all data sets with the same
number of detectors are rows of the same few compressed arrays.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields, replace
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from gpuens.engine.summary import Summary
from gpuens.study import header
from gpuens.study.container import created, id_of, opened
from gpuens.study.dataset import Dataset, Piece
from gpuens.study.study import Study

_ARRAYS = [array.name for array in fields(Summary)]
_SYMMETRIC = ("pair_auc", "pair_subsets")  # only their upper triangles are stored
_CHUNK_BYTES = 1 << 20  # of all arrays together
_AUC_CHUNK = 1 << 16


class _Place(NamedTuple):
    """Where a data set's summaries are: some rows of a group's arrays."""

    group: str
    start: int
    stop: int


def write(study: Study, path: Path) -> str:
    """Replace `path` by a study, whole or not at all, reading one data set at a time. Return the file's id."""
    begun = [dataset for dataset in study.datasets if dataset.done]
    with created(path) as file:
        put(file, "header", np.array([header.dump(study)]))
        if study.settings.masks is not None:
            put(file, "masks", study.settings.masks)
        for width in sorted({len(dataset.names) for dataset in begun}):
            _write_summaries(file.create_group(f"widths/{width}"), [d for d in begun if len(d.names) == width])
        for number, dataset in enumerate(study.datasets):
            if dataset.pieces:
                _write_values(file, f"datasets/{number}/auc", dataset)
        return id_of(file)


def put(file: h5py.File, name: str, values: np.ndarray) -> None:
    """Store a one-dimensional array, compressed and with a checksum."""
    file.create_dataset(name, data=values, chunks=(min(len(values), 1 << 20),), compression=1, fletcher32=True)


def _write_summaries(group: h5py.Group, datasets: Sequence[Dataset]) -> None:
    """Write one whole chunk at a time, since a compressed chunk cannot be extended where it lies."""
    width, total = len(datasets[0].names), sum(len(dataset.done) for dataset in datasets)
    step, summaries = min(_CHUNK_BYTES // _row_bytes(width), total), _in_order(datasets)
    upper, arrays = np.triu_indices(width), dict[str, h5py.Dataset]()
    for start in range(0, total, step):
        chunk = list(islice(summaries, step))
        for name in _ARRAYS:
            values = np.array([getattr(summary, name) for summary in chunk])
            if name in _SYMMETRIC:
                values = values[:, *upper]
            if name not in arrays:
                # Shuffling bytes suits small integers, but hides the repeats among floats.
                packing = {"compression": 1, "shuffle": values.dtype.kind != "f", "fletcher32": True}
                shape = (total, *values.shape[1:])
                arrays[name] = group.create_dataset(name, shape, values.dtype, chunks=values.shape, **packing)
            arrays[name][start : start + len(chunk)] = values


def _in_order(datasets: Sequence[Dataset]) -> Iterator[Summary]:
    for dataset in datasets:
        summaries = dataset.summaries
        yield from (summaries[procedure] for procedure in dataset.done)


def create_values(file: h5py.File, name: str, procedures: int, count: int) -> h5py.Dataset:
    """Make an array for the single AUCs of `count` subsets."""
    chunks = (1, min(count, _AUC_CHUNK))
    return file.create_dataset(name, (procedures, count), "f8", chunks=chunks, fillvalue=np.nan, fletcher32=True)


def _write_values(file: h5py.File, name: str, dataset: Dataset) -> None:
    rows = list(dataset.done)
    auc = create_values(file, name, len(rows), len(dataset.subsets))
    for piece in dataset.pieces:
        for positions, values in piece.blocks():
            auc[rows.index(piece.procedure), positions] = values


def read(path: Path, budget: int = 0) -> tuple[Study, str]:
    """Return a study and its file's id. Up to `budget` bytes of summaries are read now, the others on use."""
    with opened(path) as file:
        token, version = id_of(file), file.attrs["format_version"]
        study = header.parse(file["header"][0], version, file["masks"][()] if "masks" in file else None)
        places = list(_places(study.datasets, version))
        wanted: dict[str, int] = {}  # how many rows of each group fit the budget
        for dataset, place in zip(study.datasets, places, strict=True):
            if dataset.done and (budget := budget - summary_bytes(dataset)) >= 0:
                wanted[place.group] = place.stop
        loaded = {group: _arrays(file, _Place(group, 0, stop)) for group, stop in wanted.items()}

    datasets, lasting = list(study.datasets), path.absolute()
    for number, (dataset, place) in enumerate(zip(study.datasets, places, strict=True)):
        if not dataset.done:
            continue
        reader: Callable[[], dict[str, Summary]]
        if place.stop <= wanted.get(place.group, 0):
            rows = {name: values[place.start : place.stop] for name, values in loaded[place.group].items()}
            reader = cache(partial(_summaries, dataset, rows))
        else:
            reader = partial(_summaries_in, lasting, token, dataset, place)
        pieces = tuple(_pieces(lasting, token, number, dataset)) if study.settings.keep_auc else ()
        datasets[number] = replace(dataset, read=reader, pieces=pieces)
    return replace(study, datasets=tuple(datasets), path=path), token


def file_id(path: Path) -> str:
    with opened(path) as file:
        return id_of(file)


def summary_bytes(dataset: Dataset) -> int:
    """Return about how much memory a data set's summaries take once complete."""
    return len(dataset.procedures) * (_row_bytes(len(dataset.names)) + 1500)


def _row_bytes(width: int) -> int:
    return 8 * (4 * (width + 1) ** 2 + 23 * (width + 1) + 120)


def _places(datasets: Sequence[Dataset], version: int) -> Iterator[_Place]:
    used: Counter[str] = Counter()
    for number, dataset in enumerate(datasets):
        group = f"datasets/{number}" if version == 1 else f"widths/{len(dataset.names)}"
        yield _Place(group, used[group], used[group] + len(dataset.done))
        used[group] += len(dataset.done)


def _arrays(file: h5py.File, place: _Place) -> dict[str, np.ndarray]:
    group = file[place.group]
    return {name: group[name][place.start : place.stop] for name in _ARRAYS}


def _summaries(dataset: Dataset, arrays: dict[str, np.ndarray]) -> dict[str, Summary]:
    cells = _triangle_cells(len(dataset.names))
    squares = {name: arrays[name].take(cells, axis=1) for name in _SYMMETRIC if arrays[name].ndim == 2}
    rows = zip(dataset.done, *(arrays | squares).values(), strict=True)
    return {procedure: Summary(*parts) for procedure, *parts in rows}


@cache
def _triangle_cells(width: int) -> np.ndarray:
    """Return where each cell of a symmetric matrix lies in its upper triangle, taken row by row."""
    rows, columns = np.triu_indices(width)
    cells = np.empty((width, width), np.intp)
    cells[rows, columns] = cells[columns, rows] = np.arange(len(rows))
    return cells


def _summaries_in(path: Path, token: str, dataset: Dataset, place: _Place) -> dict[str, Summary]:
    with opened(path, token) as file:
        return _summaries(dataset, _arrays(file, place))


def _pieces(path: Path, token: str, number: int, dataset: Dataset) -> Iterator[Piece]:
    for row, (procedure, done) in enumerate(dataset.done.items()):
        for start, stop in done:
            yield Piece(procedure, start, stop, partial(read_values, path, token, f"datasets/{number}/auc", row, start))


def read_values(path: Path, token: str, array: str, row: int, start: int, part: slice) -> np.ndarray:
    """Return a `part` of a row of single AUCs, counted from the column `start`."""
    with opened(path, token) as file:
        return file[array][row, start + part.start : start + part.stop]
