"""Finished columns on disk, one file each, named by everything that they depend on."""

import hashlib
import json
import pickle
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np

from gpuens.data.split import Sample
from gpuens.detectors.column import Column, Job
from gpuens.detectors.specs import Detector
from gpuens.errors import InputError
from gpuens.files import atomic_output
from gpuens.notices import log
from gpuens.version import __version__

MOST_BYTES = 2 * 2**30

_FORMAT_VERSION = 2  # part of the name, so each version sees only its own files


class ColumnCache:
    """The columns under `folder`; with None, nothing is kept."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder and folder / "columns"
        self._writable, self._grew = True, False

    def path(self, job: Job, sample: Sample) -> Path | None:
        """Return the column's file, or None if it is not to be cached."""
        detector = job.detector
        if self._folder is None or job.as_member or (identity := _identity(detector)) is None:
            return None
        libraries = ["pyod", "scikit-learn", "scipy", "numpy", "numba", *filter(None, [detector.entry.needs])]
        form = detector.algorithm, detector.training_rows(*sample.train.shape)
        facts = [_FORMAT_VERSION, __version__, list(map(_version, libraries)), sample.digest, job.seed, identity, form]
        name = hashlib.sha256(repr(facts).encode()).hexdigest()
        return self._folder / name[:2] / f"{name[2:]}.npz"

    def load(self, path: Path, sample: Sample, timeout: float) -> Column | None:
        """Return a finished column, or the news that `timeout` is too short for it. A damaged file counts as none."""
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as parts:
                seconds, scores = float(parts["seconds"]), parts["scores"]
        except Exception:  # a damaged zip file raises almost anything
            return None
        with suppress(OSError):
            path.touch()  # it has been used, so it is the last to be trimmed
        ends = np.cumsum([len(rows) for rows in sample.scored])
        if scores.shape == (ends[-1],):
            return Column(tuple(np.split(scores, ends[:-1])), seconds, cached=True)
        too_slow = not scores.size and timeout <= seconds
        return replace(Column.timed_out(seconds, too_slow=True), cached=True) if too_slow else None

    def store(self, path: Path, column: Column) -> None:
        """Keep a finished column, or the time that was not enough. Other failures are tried again."""
        if (column.failure and not column.too_slow) or not self._writable:
            return
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with atomic_output(path, overwrite=True) as temporary:
                np.savez(temporary, seconds=column.seconds, scores=np.concatenate([[], *column.scores]))
            self._grew = True
        except (OSError, InputError) as error:
            self._writable = False
            log.warning(f"Scores are not being cached: {error}")

    def trim(self) -> None:
        """Delete the columns that have gone unused longest, until the rest fit in `MOST_BYTES`."""
        if not (self._folder and self._grew):
            return
        files = []
        for path in self._folder.glob("??/*.npz"):
            with suppress(OSError):  # another run has just deleted it
                files.append((path.stat(), path))
        kept = 0
        for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
            if (kept := kept + status.st_size) > MOST_BYTES:
                with suppress(OSError):
                    path.unlink()


_version = cache(version)


def _identity(detector: Detector) -> object:
    """Describe a detector completely, or return None: a user's code can change without any sign of it."""
    if detector.model is None:
        return detector.kind, sorted(detector.params.items())
    if not detector.kind:
        return None
    try:
        json.dumps(detector.model.get_params(deep=False))  # fails if a parameter is code or another estimator
        return hashlib.sha256(pickle.dumps(detector.model)).hexdigest(), sorted(detector.params.items())
    except (TypeError, ValueError, AttributeError, pickle.PicklingError):
        return None
