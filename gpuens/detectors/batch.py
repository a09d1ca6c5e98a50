"""Scoring many files into a folder, unattended: one bad file costs only its own matrices."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import contextmanager
from os import PathLike as OsPathLike
from pathlib import Path
from typing import Any, NamedTuple

from gpuens.data import formats
from gpuens.data.matrix import ScoreMatrix
from gpuens.data.scores import files_to_score, save_scores
from gpuens.data.split import Split, split_table
from gpuens.data.table import read_table
from gpuens.detectors import existing
from gpuens.detectors.runner import Started
from gpuens.detectors.scoring import Scorer, read_companion
from gpuens.errors import InputError, PartialFailure
from gpuens.files import PathLike, check_output
from gpuens.notices import log, option, progress


class _Work(NamedTuple):
    """One matrix that is being scored, and the saved one that it will be added to."""

    file: Path
    split: Split
    started: Started
    earlier: ScoreMatrix | None

    @property
    def pending(self) -> set[Any]:
        return {future for future in self.started.values() if not future.done()}


def score_to_folder(
    data: PathLike | Iterable[PathLike],
    folder: PathLike,
    *,
    detectors: Any = "default",
    as_published: bool = False,
    protocol: str = "paper",
    train: Any = None,
    repeats: int = 1,
    add: bool = False,
    seed: int = 0,
    timeout: float = 60,
    memory: float = 4,
    jobs: int | None = None,
    cache: bool | PathLike = True,
    scheduler: Any = None,
    overwrite: bool = False,
    on_saved: Callable[[Path, ScoreMatrix], object] | None = None,
    **reading: Any,
) -> list[Path]:
    """Score files, or folders of them, on one set of warm workers, and save each matrix as ``folder/NAME.npz``.

    Parameters
    ----------
    repeats : int
        How many splits to make of each file, with the seeds from `seed` up. Further ones are saved as ``NAME-r1.npz``,
        ``NAME-r2.npz`` and so on.
    add : bool
        Append the detectors' columns to the matrices that are there, which must come from the same splits.
    overwrite : bool
        Without it, no saved column is replaced by one with other values, and none is lost.
    on_saved : callable, optional
        Told the path and the matrix of each that is saved.

    The other arguments are those of `gpuens.score`.

    Raises
    ------
    PartialFailure
        If some files could not be scored. The others' matrices are saved.
    """
    if not (isinstance(repeats, int) and repeats >= 1):
        raise InputError(f"{option('repeats')} must be a whole number of 1 or more, not {repeats!r}.")
    files = files_to_score([data] if isinstance(data, str | OsPathLike) else list(data))
    targets = _targets(files, Path(folder), train, repeats)
    saved: list[Path] = []
    failed: dict[Path, None] = {}
    running: dict[Path, _Work] = {}

    @contextmanager
    def apart(file: Path) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if len(files) == 1:
                raise
            log.error(f"Skipped {file}: {error}")
            failed[file] = None

    def start(file: Path) -> None:
        table = read_table(file, name=targets[file][0].stem, **reading)
        companion = read_companion(train, table, reading)
        saved_before = [existing.to_add_to(target) if add else None for target in targets[file]]
        for repeat, (target, earlier) in enumerate(zip(targets[file], saved_before, strict=True)):
            split = split_table(table, protocol, seed, train=companion, repeat=repeat)
            if earlier:
                existing.check_same_split(target, earlier, split)
            target.parent.mkdir(parents=True, exist_ok=True)
            check_output(target, overwrite or add or existing.may_extend(target, split, scorer.detectors))
            running[target] = _Work(file, split, scorer.start(split.sample, advance, seed=split.origin.seed), earlier)
            save_finished(2 * scorer.jobs)  # make the next split while the workers are still busy

    def save(target: Path, work: _Work) -> None:
        matrix = scorer.finish(work.split, work.started)
        if work.earlier:
            matrix = existing.joined(target, work.earlier, matrix, overwrite)
        save_scores(matrix, target, overwrite or add or existing.extends(target, matrix))
        saved.append(target)
        if on_saved:
            on_saved(target, matrix)

    def save_finished(most_pending: int) -> None:
        while True:
            pending = set().union(*(work.pending for work in running.values()))
            for target in [target for target, work in running.items() if not work.pending]:
                with apart(running[target].file):
                    save(target, running.pop(target))
            if len(pending) <= most_pending:
                return
            wait(pending, return_when=FIRST_COMPLETED)

    limits: dict[str, Any] = {"timeout": timeout, "memory": memory, "jobs": jobs, "scheduler": scheduler}
    with (
        Scorer(detectors, as_published=as_published, seed=seed, cache=cache, **limits) as scorer,
        progress("Scoring", len(files) * repeats * len(scorer.detectors)) as advance,
    ):
        for file in files:
            with apart(file):
                start(file)
        save_finished(0)

    if failed:
        message = f"{len(failed)} of {len(files)} files could not be scored: {', '.join(map(str, failed))}."
        raise PartialFailure(f"{message} The others are in {folder}.") if saved else InputError(message)
    return [target for file in files for target in targets[file]]


def _targets(files: list[Path], folder: Path, train: Any, repeats: int) -> dict[Path, list[Path]]:
    """Name each file's matrices after it, adding its format or its folder where two would get the same name."""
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
    endings = ["", *(f"-r{repeat}" for repeat in range(1, repeats))]
    targets = {file: [folder / f"{name}{ending}.npz" for ending in endings] for file, name in names.items()}
    for target, uses_of_it in Counter(target for group in targets.values() for target in group).items():
        if uses_of_it > 1:
            raise InputError(f"Several files would be saved as {target}. Rename one.")
        if target.resolve() in inputs:
            raise InputError(f"The scores would replace the data in {target}. Choose another folder.")
    return targets
