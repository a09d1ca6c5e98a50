"""Files of arrays that hold detectors' scores, which `select` and `predict` take in place of features."""

from os import PathLike
from pathlib import Path
from typing import Any

from gpuens.data import formats
from gpuens.data.formats.arrays import open_arrays
from gpuens.data.names import key
from gpuens.errors import InputError


def holds_scores(data: Any, sheet: str | None) -> bool:
    """Say whether `data` is a file with an array called ``scores``."""
    if not (isinstance(data, str | PathLike) and formats.holds_arrays(Path(data))):
        return False
    with open_arrays(Path(data), sheet) as arrays:
        return "scores" in map(key, arrays)


def score_table(path: Path, sheet: str | None) -> Any:
    """Return such a file's scores as a DataFrame. Unlike `load_scores`, it needs no labels and keeps every column."""
    import pandas as pd

    with open_arrays(path, sheet) as arrays:
        load = {key(name): loader for name, loader in arrays.items()}
        if (scores := load["scores"]()).ndim != 2:
            raise InputError(f"{path}: scores must be rows × detectors, but its shape is {scores.shape}.")
        names = load["names"]().astype(str).ravel() if "names" in load else [f"d{j}" for j in range(scores.shape[1])]
        return pd.DataFrame(scores, columns=list(names), copy=False)
