"""A sweep's score matrices: read once to plan, named, matched with what a study holds, and read again when needed."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from gpuens.data.matrix import ScoreMatrix
from gpuens.data.scores import load_scores, score_files
from gpuens.engine.cost import Shape
from gpuens.engine.problem import Problem
from gpuens.errors import InputError
from gpuens.files import PathLike
from gpuens.notices import log
from gpuens.study.dataset import Dataset, TableSplit, folder_key

Source = ScoreMatrix | PathLike
Sources = Source | Iterable[Source]

_MATRIX_BUDGET = 200 << 20


@dataclass(eq=False)
class Input:
    """A score matrix that has been checked. Its scores stay in memory only while there is room.

    Attributes
    ----------
    label : str
        What messages call it.
    path : Path or None
        The file, unless the matrix was given in memory.
    facts : dict
        The fields of its `Dataset` that depend on the matrix alone.
    shape : Shape
        Only the problem's numbers, which is enough to estimate costs.
    singles : ndarray
        As `Problem` has them.
    """

    label: str
    path: Path | None
    facts: dict[str, Any]
    shape: Shape
    singles: np.ndarray
    held: ScoreMatrix | None
    reading: Mapping[str, Any]

    def matrix(self) -> ScoreMatrix:
        if self.held is not None:
            return self.held
        assert self.path
        matrix = load_scores(self.path, **self.reading)
        if matrix.digest() != self.facts["digest"]:
            raise InputError(f"{self.label} changed during the sweep.")
        return matrix

    def problem(self, seed: int) -> Problem:
        problem = Problem(self.matrix(), self.shape.metric, seed)
        problem.singles = self.singles
        return problem


def listed(sources: Sources) -> list[Source]:
    """Return one source or several as a list, refusing what is not a source."""
    single = isinstance(sources, ScoreMatrix | str | os.PathLike | dict) or hasattr(sources, "shape")
    given: list[Any] = [sources] if single or not isinstance(sources, Iterable) else list(sources)
    if odd := [source for source in given if not isinstance(source, ScoreMatrix | str | os.PathLike)]:
        raise InputError(f"A sweep takes ScoreMatrix objects, files or folders, not {type(odd[0]).__name__}.")
    return given


def expand(given: Sequence[Source]) -> list[ScoreMatrix | Path]:
    """List the matrices, then the files, with each folder replaced by its score files."""
    if not given:
        raise InputError("There is no score matrix to sweep.")
    paths = [source for source in given if not isinstance(source, ScoreMatrix)]
    return [*(source for source in given if isinstance(source, ScoreMatrix)), *(score_files(paths) if paths else ())]


def read_inputs(
    sources: Sequence[ScoreMatrix | Path], metric: str, seed: int, reading: Mapping[str, Any]
) -> Iterator[tuple[str, Input | InputError]]:
    """Yield each source's label, and its description or what is wrong with it."""
    room = _MATRIX_BUDGET
    for source in sources:
        label = source.name if isinstance(source, ScoreMatrix) else str(source)
        try:
            matrix = source if isinstance(source, ScoreMatrix) else load_scores(source, **reading)
            problem = Problem(matrix, metric, seed)
        except InputError as error:
            yield label, error
            continue
        facts = {
            name: getattr(matrix, name) for name in ("has_reference", "names", "seconds", "left_out", "forms", "notes")
        }
        facts |= {name: getattr(problem, name) for name in ("rows", "anomalies", "reference_rows")}
        facts |= {"stem": matrix.name, "digest": matrix.digest(), "singles": problem.singles / problem.scale}
        facts["origin"] = matrix.origin and TableSplit.of(matrix.origin)
        path = source.resolve() if isinstance(source, Path) else None
        facts |= {"file": path and path.name, "folder": path and folder_key(path)}
        room -= matrix.scores.nbytes + matrix.reference.nbytes
        held = matrix if room >= 0 or matrix is source else None
        yield label, Input(label, path, facts, Shape.of(matrix, metric), problem.singles, held, reading)


def name_inputs(inputs: Sequence[Input], known: Sequence[Dataset]) -> tuple[dict[str, Input], list[str]]:
    """Give each distinct input a name, that of a `known` data set if it is one. Also list the inputs that changed."""
    distinct: dict[tuple[str, str], Input] = {}
    for item in inputs:
        if (first := distinct.setdefault((item.facts["stem"], item.facts["digest"]), item)) is not item:
            log.warning(f"{item.label} repeats {first.label}, and counts once.")
    names = {(dataset.stem, dataset.digest): dataset.name for dataset in known}
    unmatched: dict[str, list[Dataset]] = {}
    for dataset in known:
        if (dataset.stem, dataset.digest) not in distinct:
            unmatched.setdefault(dataset.stem, []).append(dataset)
    uses, taken = Counter(stem for stem, _ in distinct), set(names.values())
    changed = []
    for key, item in distinct.items():
        if key not in names:
            stem, namesakes = key[0], unmatched.get(key[0], [])
            names[key] = next(name for name in _spellings(item, uses[stem] > 1) if name not in taken)
            taken.add(names[key])
            if any(_replaces(item, dataset) for dataset in namesakes):
                changed.append(item.label)
            elif namesakes:
                log.warning(f"{item.label} is not the study's {namesakes[0].name}, and is added as {names[key]}.")
    return {names[key]: item for key, item in distinct.items()}, changed


def _replaces(item: Input, dataset: Dataset) -> bool:
    """Whether a matrix with a data set's name but other contents is a new version of it, not a further one."""
    origin = item.facts["origin"]
    if origin and dataset.origin and origin.table_digest == dataset.origin.table_digest:
        return not origin.is_another_split(dataset.origin)
    if item.path and dataset.file:
        return (item.facts["folder"], item.facts["file"]) == (dataset.folder, dataset.file)
    return True


def _spellings(item: Input, shared: bool) -> Iterator[str]:
    stem, path = item.facts["stem"], item.path
    if not (shared and path):
        yield stem
    if path:
        yield f"{path.parent.name}/{stem}"
        if origin := item.facts["origin"]:
            yield f"{path.parent.name}/{stem}-seed{origin.seed}"
        yield f"{path.parent.name}/{path.name}"
    yield from (f"{stem}-{number}" for number in count(2))
