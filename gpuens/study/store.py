"""A study on disk, safe against a kill at any moment.

No file is changed in place. While a sweep runs, it replaces small checkpoint files, one per data set, in a folder
named after the id of the study's file. A checkpoint holds all results of its data set so far, so it supersedes and
never adds. At the end everything is folded into a new study file. That has a new id, which retires the folder.
"""

import glob
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from gpuens.engine.summary import Summary
from gpuens.errors import GpuensError, InputError
from gpuens.files import PathLike, atomic_output
from gpuens.notices import log
from gpuens.study import hdf5
from gpuens.study.dataset import Dataset, Piece
from gpuens.study.study import Study

SUMMARY_BUDGET = 400 << 20
_INDEX = "index.h5"


def load_study(path: PathLike) -> Study:
    """Read a study, finished or not. A sweep may be writing to it meanwhile."""
    return read(Path(path), SUMMARY_BUDGET)


def read(path: Path, budget: int = 0) -> Study:
    """Read a study's file and its checkpoints. Summaries beyond `budget` bytes are read on use."""
    while True:
        study, token = hdf5.read(path, budget)
        if not (folder := _folder(path, token)).is_dir():
            return study
        try:
            study = _with_checkpoints(study, folder, budget)
        except (InputError, OSError):
            if hdf5.file_id(path) == token:
                raise
        if hdf5.file_id(path) == token:  # otherwise a sweep has just folded the checkpoints in
            return study


def _folder(path: Path, token: str) -> Path:
    return path.resolve().with_name(f"{path.resolve().name}.checkpoints-{token}")


def _with_checkpoints(study: Study, folder: Path, budget: int) -> Study:
    if not (folder / _INDEX).exists():
        return study
    index, _ = hdf5.read(folder / _INDEX)
    spilled: dict[int, list[Piece]] = {}
    for file in folder.glob("[0-9]*.npy"):
        number, piece = _spilled(file, study)
        spilled.setdefault(number, []).append(piece)
    datasets = list(study.datasets)
    for added in index.datasets[len(datasets) :]:
        datasets.append(replace(added, subsets=replace(added.subsets, masks=study.settings.masks)))
    for number, dataset in enumerate(datasets):
        if (file := folder / f"{number}.h5").exists():
            saved = hdf5.read(file, budget)[0].datasets[0]
            budget -= hdf5.summary_bytes(saved)
            # Values that a killed sweep wrote after its last checkpoint are right too, so pieces may overlap.
            pieces = dataset.pieces + tuple(p for p in spilled.get(number, ()) if p.procedure in saved.done)
            datasets[number] = replace(dataset, done=saved.done, read=saved.read, pieces=pieces)
    return replace(study, datasets=tuple(datasets), failed=index.failed, runs=index.runs)


def _spilled(file: Path, study: Study) -> tuple[int, Piece]:
    number, procedure, start, stop = map(int, file.stem.split("-"))
    return number, Piece(study.procedures[procedure], start, stop, partial(_read_spilled, file))


def _read_spilled(file: Path, part: slice) -> np.ndarray:
    return np.array(np.load(file, mmap_mode="r")[part])


def belongs_to(file: PathLike, path: Path) -> bool:
    """Whether a file or folder is the study at `path` or its checkpoints."""
    file = Path(file).resolve()
    return file == path.resolve() or str(file).startswith(str(_folder(path, "")))


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold the right to write a study. The system frees it when the process ends, however that happens."""
    lock = FileLock(path.resolve().with_name(f".{path.resolve().name}.lock"), blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise GpuensError(f"Another process is writing {path}. Give each job its own output; see --shard.") from None
    try:
        yield
    finally:
        lock.release()


def save(study: Study, path: Path) -> None:
    """Write a whole study over whatever is at `path`."""
    _tidy(path.resolve(), hdf5.write(study, path.resolve()))


def _tidy(path: Path, token: str) -> None:
    """Remove retired checkpoints."""
    digit = "[0-9a-f]"
    folders = set(path.parent.glob(f"{glob.escape(path.name)}.checkpoints-{digit * len(token)}"))
    for folder in folders - {_folder(path, token)}:
        if os.name == "posix":  # after a power cut, the study's new name must not be lost while the removal stays
            descriptor = os.open(path.parent, os.O_RDONLY)
            os.fsync(descriptor)
            os.close(descriptor)
        shutil.rmtree(folder)


class Collector:
    """Adds up results in memory. An interrupt leaves each data set as it was before a unit or after it."""

    def __init__(self, study: Study) -> None:
        self.header = study
        self.datasets = {dataset.name: dataset for dataset in study.datasets}

    @property
    def study(self) -> Study:
        return replace(self.header, datasets=tuple(self.datasets.values()))

    def add(self, name: str, start: int, stop: int, summaries: dict[str, Summary], auc: dict[str, np.ndarray]) -> None:
        pieces = tuple(self._piece(name, procedure, start, values) for procedure, values in auc.items())
        self.datasets[name] = self.datasets[name].extended(
            dict.fromkeys(summaries, ((start, stop),)), summaries, pieces
        )

    def _piece(self, name: str, procedure: str, start: int, values: np.ndarray) -> Piece:
        return Piece(procedure, start, start + len(values), values.__getitem__)

    def tick(self) -> None:
        """Save a checkpoint if one is due."""

    def close(self, orderly: bool) -> None:
        """Save everything. If the sweep was stopped, the quick way comes first."""


class Store(Collector):
    """Adds up results and saves them. Hold `locked(path)`. `earlier` is the study there that `study` extends."""

    def __init__(self, study: Study, path: Path, earlier: Study | None, interval: float) -> None:
        super().__init__(study)
        self._path, self._interval, self._earlier = path, interval, earlier or study
        with self._writing():
            token = hdf5.file_id(path) if earlier else hdf5.write(study, path.resolve())
            _tidy(path.resolve(), token)
        self._folder = _folder(path, token)
        self._numbers = {name: number for number, name in enumerate(self.datasets)}
        self._saved = dict(self.datasets)
        self._held: dict[str, int] = {}
        self._indexed, self._last = False, time.monotonic()

    def add(self, name: str, start: int, stop: int, summaries: dict[str, Summary], auc: dict[str, np.ndarray]) -> None:
        super().add(name, start, stop, summaries, auc)
        self._held[name] = hdf5.summary_bytes(self.datasets[name])

    def _piece(self, name: str, procedure: str, start: int, values: np.ndarray) -> Piece:
        row = self.header.procedures.index(procedure)
        file = self._folder / f"{self._numbers[name]}-{row}-{start}-{start + len(values)}.npy"
        with self._writing():
            if not self._indexed:  # the index says which data set has this number
                self._write_index()
            with atomic_output(file, overwrite=True) as temporary:
                np.save(temporary, values)
        return _spilled(file, self.header)[1]

    def tick(self) -> None:
        crowded = sum(self._held.values()) > SUMMARY_BUDGET
        if crowded or time.monotonic() - self._last >= self._interval:
            self._checkpoint()
        if crowded:
            for name in self._held:
                saved = hdf5.read(self._folder / f"{self._numbers[name]}.h5")[0].datasets[0]
                self.datasets[name] = self._saved[name] = replace(self.datasets[name], read=saved.read)
            self._held.clear()

    def close(self, orderly: bool) -> None:
        study = self.study
        if (study.datasets, study.failed) == (
            self._earlier.datasets,
            self._earlier.failed,
        ) and not self._folder.exists():
            return
        if not orderly:
            self._checkpoint()
            log.warning(f"The finished work is saved in {self._path}. The same command carries on.")
        try:
            with self._writing():
                save(study, self._path)
        except BaseException:
            if _folder(self._path, hdf5.file_id(self._path)) == self._folder:
                self._checkpoint()  # there may be room, or time, for that much
            raise

    def _checkpoint(self) -> None:
        with self._writing():
            if changed := [dataset for name, dataset in self.datasets.items() if dataset is not self._saved[name]]:
                self._write_index()
            for dataset in changed:
                self._write(f"{self._numbers[dataset.name]}.h5", [replace(dataset, pieces=())], runs=(), failed={})
                self._saved[dataset.name] = dataset
        self._last = time.monotonic()

    def _write_index(self) -> None:
        self._folder.mkdir(exist_ok=True)
        self._write(_INDEX, [dataset.blank() for dataset in self.datasets.values()])
        self._indexed = True

    def _write(self, name: str, datasets: list[Dataset], **header: Any) -> None:
        settings = replace(self.header.settings, masks=None)
        hdf5.write(replace(self.header, settings=settings, datasets=tuple(datasets), **header), self._folder / name)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = error.strerror or error
            raise GpuensError(
                f"Cannot write {self._path}: {cause}. What was saved is intact, and the same command carries on."
            ) from error
