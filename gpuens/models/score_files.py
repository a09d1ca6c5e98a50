"""Files of arrays that hold detectors' scores, which `select` and `predict` take in place of features."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpuens.data import formats
from gpuens.data.formats.arrays import open_arrays
from gpuens.data.names import key
from gpuens.errors import InputError


def holds_scores(data: Any, sheet: str | None) -> bool:
    """Say whether `data` is a file with an array called ``scores``."""
    return "scores" in array_names(data, sheet)


def array_names(data: Any, sheet: str | None) -> set[str]:
    """Return the keys of the arrays in `data`, if it is a file of arrays."""
    if not (isinstance(data, str | PathLike) and formats.holds_arrays(Path(data))):
        return set()
    with open_arrays(Path(data), sheet) as arrays:
        return set(map(key, arrays))


def score_table(path: Path, sheet: str | None) -> Any:
    """Return such a file's scores as a DataFrame. Unlike `load_scores`, it needs no labels and keeps every column."""
    with open_arrays(path, sheet) as arrays:
        load = {key(name): loader for name, loader in arrays.items()}
        if (scores := load["scores"]()).ndim != 2:
            raise InputError(f"{path}: scores must be rows × detectors, but its shape is {scores.shape}.")
        names = load["names"]().astype(str).ravel() if "names" in load else [f"d{j}" for j in range(scores.shape[1])]
        return as_given(scores, list(names), load["negated"]().astype(str).ravel() if "negated" in load else [])


def as_given(scores: np.ndarray, names: Sequence[str], negated: ArrayLike) -> Any:
    """Return a matrix's scores as a DataFrame, with the signs that the detectors gave them."""
    import pandas as pd

    return pd.DataFrame(scores * np.where(np.isin(names, negated), -1, 1), columns=list(names), copy=False)
