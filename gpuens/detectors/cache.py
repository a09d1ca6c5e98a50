"""Finished columns on disk, one file each, named by everything that they depend on."""

import hashlib
import json
import pickle
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from gpuens.data.split import Split
from gpuens.detectors.column import Column
from gpuens.detectors.specs import Detector
from gpuens.errors import InputError
from gpuens.files import atomic_output
from gpuens.notices import log
from gpuens.version import __version__

_FORMAT_VERSION = 1  # part of the name, so each version sees only its own files


class ColumnCache:
    """The columns under `folder`; with None, nothing is kept."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._writable = True

    def path(self, detector: Detector, split: Split, seed: int) -> Path | None:
        """Return the column's file, or None if it is not to be cached."""
        if self._folder is None or (identity := _identity(detector)) is None:
            return None
        libraries = ["pyod", "scikit-learn", "scipy", "numpy", "numba"]
        libraries += ["torch"] * (detector.needs_torch or hasattr(detector.model, "batch_size"))
        facts = [_FORMAT_VERSION, __version__, list(map(_version, libraries)), split.digest, seed, identity]
        name = hashlib.sha256(repr(facts).encode()).hexdigest()
        return self._folder / "columns" / name[:2] / f"{name[2:]}.npz"

    def load(self, path: Path, timeout: float) -> Column | None:
        """Return a finished column, or the news that `timeout` is too short for it. A damaged file counts as none."""
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as parts:
                seconds = float(parts["seconds"])
                if "test" in parts:
                    return Column(parts["test"], parts["reference"], seconds, cached=True)
        except (OSError, ValueError, KeyError, EOFError, BadZipFile):
            return None
        return replace(Column.timed_out(seconds, too_slow=True), cached=True) if timeout <= seconds else None

    def store(self, path: Path, column: Column) -> None:
        """Keep a finished column, or the time that was not enough. Other failures are tried again."""
        if (column.failure and not column.too_slow) or not self._writable:
            return
        scores: dict = {} if column.failure else {"test": column.test, "reference": column.reference}
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with atomic_output(path, overwrite=True) as temporary:
                np.savez(temporary, seconds=column.seconds, **scores)
        except (OSError, InputError) as error:
            self._writable = False
            log.warning(f"Scores are not being cached: {error}")


_version = cache(version)


def _identity(detector: Detector) -> object:
    """Describe a detector completely, or return None: a user's code can change without any sign of it."""
    if detector.kind:
        return detector.kind, sorted(detector.params.items())
    if not type(detector.model).__module__.startswith("pyod."):
        return None
    try:
        json.dumps(detector.model.get_params(deep=False))  # fails if a parameter is code or another estimator
        return hashlib.sha256(pickle.dumps(detector.model)).hexdigest()
    except (TypeError, ValueError, AttributeError, pickle.PicklingError):
        return None
