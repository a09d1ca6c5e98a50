"""From a labelled table to a score matrix."""

from typing import Any

from numpy.typing import ArrayLike

from gpuens.data.formats import FILE_OPTIONS
from gpuens.data.matrix import ScoreMatrix
from gpuens.data.origin import Form
from gpuens.data.split import Split, split_table
from gpuens.data.table import Table, read_table
from gpuens.detectors.runner import Runner, Started, finished, side_by_side
from gpuens.detectors.specs import NEEDS_TORCH
from gpuens.files import PathLike
from gpuens.notices import log, progress


def score(
    data: Any,
    y: ArrayLike | None = None,
    *,
    detectors: Any = "default",
    as_published: bool = False,
    protocol: str = "paper",
    train: Any = None,
    seed: int = 0,
    timeout: float = 60,
    memory: float = 4,
    jobs: int | None = None,
    cache: bool | PathLike = True,
    scheduler: Any = None,
    **reading: Any,
) -> ScoreMatrix:
    """Split a labelled table, run each detector in a worker process, and return their scores.

    A detector that fails costs only its own column; the matrix's `left_out` says why.

    Parameters
    ----------
    data : path, DataFrame or array
    y : array, optional
        The labels, if they are not a column of `data`.
    detectors : str, object, list or dict
        Presets (such as "default", "all" or "quick"), PyOD detectors such as "knn:n_neighbors=5/10/20", or objects with
        ``fit`` and ``decision_function``. A dict gives the columns its keys as names.
    as_published : bool
        Run stock PyOD on all training rows, as the paper did. Some scores then depend on the other test rows.
    protocol : {"paper", "natural", "contaminated", "transductive"}
        The first two train on normal rows, and test as many normal rows as anomalies, or the table's own anomaly rate.
        "contaminated" trains on 70% of the rows, anomalies included. "transductive" fits and scores all rows.
    train : path, DataFrame or array, optional
        Training rows. All of `data` is then the test set.
    seed : int
        Decides the split and every detector's randomness.
    timeout, memory : float
        Seconds and GB allowed to each detector.
    jobs : int, optional
        Worker processes; by default one per core.
    cache : bool or path
        Whether, or where, to keep finished columns.
    scheduler : str or distributed.Client, optional
        A Dask cluster to run the detectors on, `jobs` at a time; by default one per worker thread.
    **reading
        Options of `gpuens.read_table`, such as `label`, `anomaly_label` and `name`.
    """
    limits: dict[str, Any] = {"timeout": timeout, "memory": memory, "jobs": jobs}
    with Scorer(detectors, as_published=as_published, seed=seed, cache=cache, scheduler=scheduler, **limits) as scorer:
        return scorer.score(read_split(data, y, protocol=protocol, train=train, seed=seed, **reading))


def read_split(
    data: Any, y: ArrayLike | None = None, *, protocol: str = "paper", train: Any = None, seed: int = 0, **reading: Any
) -> Split:
    """Read a table and split it exactly as `score` does with the same arguments."""
    table = read_table(data, y, **reading)
    return split_table(table, protocol, seed, train=read_companion(train, table, reading))


def read_companion(train: Any, table: Table, reading: dict[str, Any]) -> Table | None:
    """Read the training rows that go with `table`, if there are any, with those of its options that apply."""
    shared = reading.keys() & {"anomaly_label", "normal_label", *FILE_OPTIONS}
    return None if train is None else read_table(train, like=table, **{option: reading[option] for option in shared})


class Scorer(Runner):
    """Detectors and their warm workers, for scoring several splits. Use it in a ``with`` block.

    The arguments are those of `score`.
    """

    def score(self, split: Split) -> ScoreMatrix:
        """Return the score matrix of one split."""
        with progress(f"Scoring {split.name}", len(self.detectors)) as advance:
            started = self.start(split.sample, advance)
            finished(started)
        return self.finish(split, started)

    def finish(self, split: Split, started: Started) -> ScoreMatrix:
        """Wait for the columns, say which are missing and why, and return the matrix."""
        columns = finished(started)
        found = side_by_side(split.name, columns)
        rows, features = split.train.shape
        forms = {d.name: Form(d.algorithm, d.training_rows(rows, features)) for d in self.detectors}
        matrix = ScoreMatrix(
            found.scores[0],
            split.labels,
            None if split.reference is None else found.scores[1],
            found.names,
            found.seconds,
            name=split.name,
            origin=split.origin,
            left_out=found.left_out,
            forms=forms,
            notes=split.notes,
        )
        if cached := sum(column.cached for column in columns.values()):
            log.info(f"{split.name}: {cached} of {len(columns)} results came from the cache.")
        if sampled := [f"{name} ({size:,})" for name, (_, size) in matrix.forms.items() if size < rows]:
            log.info(f"{split.name}: a sample of the training rows served {', '.join(sampled)}.")
        for name, reason in matrix.left_out.items():
            if reason != NEEDS_TORCH:
                log.warning(f"{split.name}: left out {name}: {reason.rstrip('.')}.")
        return matrix
