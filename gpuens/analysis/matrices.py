"""Reading the score matrices of many data sets into memory, each under a name of its own."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import chain, count
from pathlib import Path
from typing import Any

from gpuens.data.matrix import ScoreMatrix
from gpuens.data.scores import load_scores, score_files
from gpuens.errors import InputError
from gpuens.files import PathLike
from gpuens.notices import log

Matrices = ScoreMatrix | PathLike | Iterable[ScoreMatrix | PathLike]


def read_matrices(given: Matrices, reading: Mapping[str, Any]) -> tuple[dict[str, ScoreMatrix], list[Path]]:
    """Return the distinct matrices, each under a name of its own, and the files that were read."""
    is_one = isinstance(given, str) or hasattr(given, "shape") or not isinstance(given, Iterable)
    items: list[Any] = [given] if is_one else list(given)  # type: ignore[arg-type]
    if odd := [item for item in items if not isinstance(item, ScoreMatrix | str | os.PathLike)]:
        raise InputError(f"Give ScoreMatrix objects, files or folders, not {type(odd[0]).__name__}.")
    if not items:
        raise InputError("There is no score matrix to work on.")
    paths = [item for item in items if not isinstance(item, ScoreMatrix)]
    files = score_files(paths) if paths else []
    if len(files) > 1 and reading.get("reference") is not None:
        raise InputError(f"A reference goes with one score file, but there are {len(files)}.")
    found = [(item, "") for item in items if isinstance(item, ScoreMatrix)]
    found += [(load_scores(file, **reading), f"{file.resolve().parent.name}/") for file in files]
    distinct = {(matrix.name, matrix.digest()): (matrix, folder) for matrix, folder in found}
    if len(distinct) < len(found):
        log.warning("Some score matrices were given twice. Each counts once.")
    uses = Counter(stem for stem, _ in distinct)
    named: dict[str, ScoreMatrix] = {}
    for matrix, folder in distinct.values():
        best = folder + matrix.name if uses[matrix.name] > 1 else matrix.name
        spellings = chain([best], (f"{best}-{number}" for number in count(2)))
        named[next(name for name in spellings if name not in named)] = matrix
    return named, files
