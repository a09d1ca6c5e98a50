"""One study in one HDF5 file, written once and never changed. docs/study-format.md has the layout."""

import json
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from gpuens.engine.subsets import Subsets
from gpuens.engine.summary import Summary
from gpuens.errors import GpuensError, InputError
from gpuens.files import atomic_output
from gpuens.study.dataset import Dataset, Piece
from gpuens.study.settings import Settings
from gpuens.study.study import Study

FORMAT = "gpuens study"
FORMAT_VERSION = 1

_ARRAYS = [array.name for array in fields(Summary)]
_AUC_CHUNK = 1 << 16


def write(study: Study, path: Path) -> str:
    """Replace `path` by a study, whole or not at all, reading one data set at a time. Return the file's id."""
    token = secrets.token_hex(6)
    header = {
        "settings": _described(study.settings, "masks"),
        "datasets": [_described(d, "procedures", "read", "pieces") for d in study.datasets],
    } | _described(study, "settings", "datasets", "path")
    text = json.dumps(header, default=_jsonable).encode()
    with atomic_output(path, True) as temporary, _created(temporary) as file:
        file.attrs.update(format=np.bytes_(FORMAT), format_version=FORMAT_VERSION, id=np.bytes_(token))
        _put(file, "header", np.array([text]))
        if study.settings.masks is not None:
            _put(file, "masks", study.settings.masks)
        for number, dataset in enumerate(study.datasets):
            if dataset.done:
                _write_results(file.create_group(f"datasets/{number}"), dataset)
    return token


@contextmanager
def _created(path: Path) -> Iterator[h5py.File]:
    """Yield a new file, all of whose write errors are raised as OSError.

    There is no chunk cache, because h5py flushes that in a finaliser, where a full disk would go unnoticed.
    """
    try:
        with h5py.File(path, "w", libver="v110", locking=False, rdcc_nbytes=0) as file:
            yield file
    except (OSError, RuntimeError) as error:
        if not (found := re.search(r"errno = (\d+)", str(error))):
            raise
        path.write_bytes(b"")  # frees the space even if HDF5 could not close the file
        raise OSError(int(found[1]), os.strerror(int(found[1]))) from error


def _described(record: Any, *left_out: str) -> dict[str, Any]:
    return {name: value for name, value in vars(record).items() if name not in left_out}


def _jsonable(value: Any) -> Any:
    return _described(value, "masks") if isinstance(value, Subsets) else value.tolist()


def _put(group: h5py.Group, name: str, values: np.ndarray) -> None:
    # Counts repeat from one procedure to the next and shrink to nothing; sums of floats would repay no time spent.
    packing = {} if values.dtype.kind == "f" else {"compression": "gzip", "compression_opts": 1}
    chunks = (min(len(values), 1 << 20), *values.shape[1:])
    group.create_dataset(name, data=values, chunks=chunks, fletcher32=True, **packing)


def _write_results(group: h5py.Group, dataset: Dataset) -> None:
    summaries = dataset.summaries
    for name in _ARRAYS:
        _put(group, name, np.array([getattr(summaries[procedure], name) for procedure in dataset.done]))
    if dataset.pieces:
        rows, count = list(dataset.done), len(dataset.subsets)
        chunks = (1, min(count, _AUC_CHUNK))
        auc = group.create_dataset("auc", (len(rows), count), "f8", chunks=chunks, fillvalue=np.nan, fletcher32=True)
        for piece in dataset.pieces:
            for positions, values in piece.blocks():
                auc[rows.index(piece.procedure), positions] = values


def read(path: Path, budget: int = 0) -> tuple[Study, str]:
    """Return a study and its file's id. Up to `budget` bytes of summaries are read now, the others on use."""
    with _opened(path) as file:
        token, header = file.attrs["id"].decode(), json.loads(file["header"][0])
        masks = file["masks"][()] if "masks" in file else None
        settings = Settings(**header["settings"] | {"procedures": tuple(header["settings"]["procedures"])}, masks=masks)
        datasets = []
        for number, entry in enumerate(header["datasets"]):
            dataset, group = _dataset(entry, settings), f"datasets/{number}"
            if dataset.done:
                budget -= summary_bytes(dataset)
                later = partial(_summaries_in, path.absolute(), token, group, list(dataset.done))
                now = _summaries(file[group], list(dataset.done)).copy if budget >= 0 else None
                pieces = tuple(
                    Piece(name, start, stop, partial(_values, path.absolute(), token, group, row, start))
                    for row, (name, spans) in enumerate(dataset.done.items() if settings.keep_auc else ())
                    for start, stop in spans
                )
                dataset = replace(dataset, read=now or later, pieces=pieces)
            datasets.append(dataset)
        shard = header["shard"] and tuple(header["shard"])
        return Study(settings, tuple(datasets), header["failed"], tuple(header["runs"]), shard, path), token


def file_id(path: Path) -> str:
    with _opened(path) as file:
        return file.attrs["id"].decode()


def summary_bytes(dataset: Dataset) -> int:
    """Return about how much memory a data set's summaries take once complete."""
    width = len(dataset.names) + 1
    return len(dataset.procedures) * (8 * (4 * width**2 + 23 * width + 120) + 1500)


def _dataset(entry: dict[str, Any], settings: Settings) -> Dataset:
    typed: dict[str, Any] = {
        "names": tuple(entry["names"]),
        "singles": np.array(entry["singles"]),
        "seconds": None if entry["seconds"] is None else np.array(entry["seconds"]),
        "subsets": Subsets(**entry["subsets"] | {"sizes": tuple(entry["subsets"]["sizes"])}, masks=settings.masks),
        "done": {name: tuple(map(tuple, spans)) for name, spans in entry["done"].items()},
        "assigned": tuple(map(tuple, entry["assigned"])),
    }
    return Dataset(**entry | typed, procedures=settings.procedures)


def _summaries(group: h5py.Group, procedures: list[str]) -> dict[str, Summary]:
    rows = zip(procedures, *(group[name][()] for name in _ARRAYS), strict=True)
    return {procedure: Summary(*arrays) for procedure, *arrays in rows}


def _summaries_in(path: Path, token: str, group: str, procedures: list[str]) -> dict[str, Summary]:
    with _opened(path, token) as file:
        return _summaries(file[group], procedures)


def _values(path: Path, token: str, group: str, row: int, start: int, part: slice) -> np.ndarray:
    with _opened(path, token) as file:
        return file[group]["auc"][row, start + part.start : start + part.stop]


@contextmanager
def _opened(path: Path, token: str | None = None) -> Iterator[h5py.File]:
    if not path.is_file():
        raise InputError(f"{path} is a folder, not a study." if path.is_dir() else f"{path} does not exist.")
    try:
        if not h5py.is_hdf5(path):
            raise InputError(f"{path} is not a gpuens study.")
        with h5py.File(path, "r") as file:
            if not np.array_equal(file.attrs.get("format"), FORMAT.encode()):
                raise InputError(f"{path} is not a gpuens study.")
            if (version := file.attrs["format_version"]) > FORMAT_VERSION:
                raise InputError(f"{path} has format version {version}, newer than this gpuens reads. Upgrade gpuens.")
            if token and file.attrs["id"].decode() != token:
                raise InputError(f"{path} has changed since it was loaded. Load it again.")
            yield file
    except (GpuensError, PermissionError):
        raise
    except (OSError, RuntimeError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path} is damaged: {error}") from error
