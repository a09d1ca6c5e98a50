"""Scoring many files into a folder, unattended: one bad file costs only its own matrix."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import contextmanager
from os import PathLike as OsPathLike
from pathlib import Path
from typing import Any

import numpy as np

from gpuens.data import formats
from gpuens.data.matrix import ScoreMatrix
from gpuens.data.scores import files_to_score, load_scores, save_scores
from gpuens.data.split import Split
from gpuens.detectors.scoring import Scorer, Started, read_split
from gpuens.errors import InputError, PartialFailure
from gpuens.files import PathLike, check_output
from gpuens.notices import log, progress

_SCORER_OPTIONS = ("detectors", "timeout", "memory", "jobs", "cache", "scheduler")


def score_to_folder(
    data: PathLike | Iterable[PathLike],
    folder: PathLike,
    *,
    seed: int = 0,
    overwrite: bool = False,
    on_saved: Callable[[Path, ScoreMatrix], object] | None = None,
    **options: Any,
) -> list[Path]:
    """Score files, or folders of them, on one set of warm workers, and save each matrix as ``folder/NAME.npz``.

    Without `overwrite`, an existing file is replaced only by a matrix that holds all of its columns unchanged.
    `on_saved` is told of each matrix. Other options are those of `gpuens.score`.

    Raises
    ------
    PartialFailure
        If some files could not be scored. The others' matrices are saved.
    """
    files = files_to_score([data] if isinstance(data, str | OsPathLike) else list(data))
    targets = _targets(files, Path(folder), options.get("train"))
    saved: list[Path] = []
    failed: list[Path] = []

    @contextmanager
    def apart(file: Path) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if len(files) == 1:
                raise
            log.error(f"Skipped {file}: {error}")
            failed.append(file)

    settings = {name: options.pop(name) for name in _SCORER_OPTIONS if name in options}
    with Scorer(seed=seed, **settings) as scorer, progress("Scoring", len(files) * len(scorer.detectors)) as advance:
        running: dict[Path, tuple[Split, Started]] = {}

        def save_finished(most_pending: int) -> None:
            while True:
                pending = [job for _, jobs in running.values() for job in jobs.values() if not job.done()]
                for file in [file for file, (_, jobs) in running.items() if all(job.done() for job in jobs.values())]:
                    with apart(file):
                        matrix = scorer.finish(*running.pop(file))
                        save_scores(matrix, targets[file], overwrite or _extends(matrix, targets[file]))
                        saved.append(targets[file])
                        if on_saved:
                            on_saved(targets[file], matrix)
                if len(pending) <= most_pending:
                    return
                wait(pending, return_when=FIRST_COMPLETED)

        for file, target in targets.items():
            with apart(file):
                split = read_split(file, seed=seed, **options | {"name": target.stem})
                target.parent.mkdir(parents=True, exist_ok=True)
                check_output(target, overwrite or _may_extend(split, scorer, target))
                running[file] = split, scorer.start(split, advance)
            save_finished(2 * scorer.jobs)  # read the next file while the workers are still busy
        save_finished(0)

    if failed:
        message = f"{len(failed)} of {len(files)} files could not be scored: {', '.join(map(str, failed))}."
        raise PartialFailure(f"{message} The others are in {folder}.") if saved else InputError(message)
    return list(targets.values())


def _targets(files: list[Path], folder: Path, train: Any) -> dict[Path, Path]:
    """Name each file's matrix after it, adding its format or its folder where two would get the same name."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give a folder for the score matrices.")
    names = {file: formats.stem(file) for file in files}
    spellings: list[Callable[[Path], str]] = [
        lambda file: file.name.replace(".", "-"),
        lambda file: f"{file.resolve().parent.name}-{formats.stem(file)}",
    ]
    for spelling in spellings:
        uses = Counter(names.values())
        names = {file: spelling(file) if uses[name] > 1 else name for file, name in names.items()}
    inputs = {Path(file).resolve() for file in [*files, train] if isinstance(file, str | OsPathLike)}
    targets = {file: folder / f"{name}.npz" for file, name in names.items()}
    for target, uses_of_it in Counter(targets.values()).items():
        if uses_of_it > 1:
            raise InputError(f"Several files would be saved as {target}. Rename one.")
        if target.resolve() in inputs:
            raise InputError(f"The scores would replace the data in {target}. Choose another folder.")
    return targets


def _earlier(target: Path) -> ScoreMatrix | None:
    try:
        with formats.reading(target), np.load(target, allow_pickle=False) as parts:
            return load_scores(target) if "left_out" in parts else None
    except (InputError, TypeError):
        return None


def _may_extend(split: Split, scorer: Scorer, target: Path) -> bool:
    """Before the work: could `_extends` turn out true?"""
    old, names = _earlier(target), {detector.name for detector in scorer.detectors}
    return old is not None and names.issuperset(old.names) and np.array_equal(old.labels, split.labels)


def _extends(matrix: ScoreMatrix, target: Path) -> bool:
    """Say whether replacing `target` with `matrix` loses nothing."""
    old = _earlier(target)
    return old is not None and {*old.names} <= {*matrix.names} and matrix.take(None, old.names).digest() == old.digest()
