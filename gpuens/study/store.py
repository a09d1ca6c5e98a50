"""A study on disk, safe against a kill at any moment.

No file is changed in place. While a sweep runs, it adds small files to a folder of checkpoints. At the end everything
is folded into a new study file. That has a new id, which retires the folder.
"""

import glob
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from gpuens.data.names import listing
from gpuens.engine.summary import Summary
from gpuens.errors import GpuensError
from gpuens.files import PathLike, remove_temporaries, sync
from gpuens.notices import log
from gpuens.study import checkpoints, hdf5
from gpuens.study.dataset import Dataset, Piece
from gpuens.study.header import without_folders
from gpuens.study.study import Study

SUMMARY_BUDGET = 400 << 20


def load_study(path: PathLike) -> Study:
    """Read a study, finished or not. A sweep may be writing to it meanwhile."""
    return read(Path(path), SUMMARY_BUDGET)


def read(path: Path, budget: int = 0, thorough: bool = False) -> Study:
    """Read a study's file and its checkpoints, leaving out what is damaged in those.

    Summaries beyond `budget` bytes, and single AUCs, are read on use. `thorough` checks them now.
    """
    study, unreadable = _with_checkpoints(path, budget)
    sound = tuple(checkpoints.without_damage(d, study.settings.keep_auc, thorough) for d in study.datasets)
    if unreadable:
        log.warning(f"Cannot read {listing(unreadable, 3)}. The work saved there counts as not done.")
    if hurt := [old.name for old, new in zip(study.datasets, sound, strict=True) if old.done != new.done]:
        log.warning(f"{path}: some saved results of {listing(hurt)} are damaged or missing, and count as not done.")
    return replace(study, datasets=sound)


def _with_checkpoints(path: Path, budget: int) -> tuple[Study, list[Path]]:
    while True:
        study, token = hdf5.read(path, budget)
        if not (folder := checkpoints.folder_of(path, token)).is_dir() and hdf5.file_id(path) == token:
            return study, []
        study, unreadable = checkpoints.apply(study, folder, budget)
        superseded = any(file.name != checkpoints.INDEX and not file.exists() for file in unreadable)
        if not superseded and hdf5.file_id(path) == token:  # otherwise a running sweep has moved on meanwhile
            return study, unreadable


def belongs_to(file: PathLike, path: Path) -> bool:
    """Whether a file or folder is the study at `path` or its checkpoints."""
    file = Path(file).resolve()
    return file == path.resolve() or str(file).startswith(str(checkpoints.folder_of(path, "")))


def save(study: Study, path: Path) -> None:
    """Write a whole study over whatever is at `path`. Hold its lock."""
    _tidy(path.resolve(), hdf5.write(study, path.resolve()))


def _tidy(path: Path, token: str) -> None:
    """Remove retired checkpoints, and the half-written files of a killed writer."""
    remove_temporaries(path)
    folders = set(path.parent.glob(f"{glob.escape(path.name)}.checkpoints-{'[0-9a-f]' * len(token)}"))
    for folder in folders - {checkpoints.folder_of(path, token)}:
        sync(path.parent)  # after a power cut, the study's new name must not be lost while the removal stays
        shutil.rmtree(folder, ignore_errors=True)  # NFS keeps a file that a reader has open; the next sweep tries again


class Collector:
    """Adds up results in memory. An interrupt leaves each data set as it was before a unit or after it."""

    def __init__(self, study: Study) -> None:
        self.header = study
        self.datasets = {dataset.name: dataset for dataset in study.datasets}

    @property
    def study(self) -> Study:
        return replace(self.header, datasets=tuple(self.datasets.values()))

    def add(self, name: str, start: int, stop: int, summaries: dict[str, Summary], auc: dict[str, np.ndarray]) -> None:
        dataset = self.datasets[name]
        pieces = self._keep(dataset, start, auc) if auc else ()
        self.datasets[name] = dataset.extended(dict.fromkeys(summaries, ((start, stop),)), summaries, pieces)

    def _keep(self, dataset: Dataset, start: int, auc: dict[str, np.ndarray]) -> tuple[Piece, ...]:
        return tuple(Piece(name, start, start + len(values), values.__getitem__) for name, values in auc.items())

    def tick(self) -> None:
        """Save a checkpoint if one is due."""

    def close(self, orderly: bool) -> None:
        """Save everything. If the sweep was stopped, the quick way comes first."""


class Store(Collector):
    """Adds up results and saves them.

    `earlier` is the study at `path`, if `study` has its settings and extends it. Otherwise the file is written anew
    first, so that all checkpoints of one folder share their settings. `check_lock` comes from `lock.locked`.
    """

    def __init__(
        self, study: Study, path: Path, earlier: Study | None, interval: float, check_lock: Callable[[], None]
    ) -> None:
        self._path, self._interval, self._check_lock = path, interval, check_lock
        with self._writing():
            token = hdf5.file_id(path) if earlier else hdf5.write(study, path.resolve())
            _tidy(path.resolve(), token)
        if not earlier and any(dataset.done for dataset in study.datasets):  # its results lay in the old file
            study = replace(study, datasets=hdf5.read(path, SUMMARY_BUDGET // 4)[0].datasets)
        super().__init__(study)
        self._earlier, self._folder = earlier or study, checkpoints.folder_of(path, token)
        self._number = max((int(file.stem) for file in checkpoints.numbered(self._folder)), default=0)
        self._saved = dict(self.datasets)
        self._latest: dict[str, Path] = {}  # each data set's newest checkpoint of this run
        self._held: set[str] = set()  # the data sets whose summaries this run has put in memory
        self._held_bytes, self._last = 0, time.monotonic()

    def add(self, name: str, start: int, stop: int, summaries: dict[str, Summary], auc: dict[str, np.ndarray]) -> None:
        super().add(name, start, stop, summaries, auc)
        if name not in self._held:
            self._held.add(name)
            self._held_bytes += hdf5.summary_bytes(self.datasets[name])

    def _keep(self, dataset: Dataset, start: int, auc: dict[str, np.ndarray]) -> tuple[Piece, ...]:
        with self._writing():
            self._folder.mkdir(exist_ok=True)
            return checkpoints.write_values(self._folder, dataset, start, auc)

    def tick(self) -> None:
        crowded = self._held_bytes > SUMMARY_BUDGET
        if crowded or time.monotonic() - self._last >= self._interval:
            self._checkpoint()
        if crowded:
            self._leave_on_disk()

    def _leave_on_disk(self) -> None:
        for file in {self._latest[name] for name in self._held}:
            for saved in hdf5.read(file)[0].datasets:
                if self._latest[name := saved.name] == file:
                    self.datasets[name] = self._saved[name] = replace(self.datasets[name], read=saved.read)
        self._held, self._held_bytes = set(), 0

    def close(self, orderly: bool) -> None:
        study, earlier = self.study, self._earlier
        same = study.datasets == earlier.datasets and without_folders(study.failed) == without_folders(earlier.failed)
        if same and not self._folder.exists():
            return
        if not orderly:
            self._checkpoint()
            log.warning(f"The finished work is saved in {self._path}. The same command carries on.")
        try:
            with self._writing():
                save(study, self._path)
        except BaseException:
            if checkpoints.folder_of(self._path, hdf5.file_id(self._path)) == self._folder:
                self._checkpoint()  # there may be room, or time, for that much
            raise

    def _checkpoint(self) -> None:
        if changed := [dataset for name, dataset in self.datasets.items() if dataset is not self._saved[name]]:
            self._number += 1
            file, before = self._folder / f"{self._number}.h5", set(self._latest.values())
            with self._writing():
                self._folder.mkdir(exist_ok=True)
                self._write(self._folder / checkpoints.INDEX, [d.blank() for d in self.datasets.values()])
                self._write(file, [replace(dataset, pieces=()) for dataset in changed])
                for dataset in changed:
                    self._latest[dataset.name], self._saved[dataset.name] = file, dataset
                for superseded in before - set(self._latest.values()):
                    superseded.unlink(missing_ok=True)
        self._last = time.monotonic()

    def _write(self, file: Path, datasets: list[Dataset]) -> None:
        settings = replace(self.header.settings, masks=None)
        hdf5.write(replace(self.header, settings=settings, datasets=tuple(datasets)), file)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            self._check_lock()
            yield
        except OSError as error:
            cause = error.strerror or error
            raise GpuensError(
                f"Cannot write {self._path}: {cause}. What was saved is intact, and the same command carries on."
            ) from error
