"""What may happen to a score matrix that is already saved: it is replaced without loss, or columns are added to it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gpuens.data import formats
from gpuens.data.matrix import ScoreMatrix
from gpuens.data.scores import load_scores
from gpuens.data.split import Split
from gpuens.detectors.specs import Detector
from gpuens.errors import InputError
from gpuens.notices import option


def _ours(target: Path) -> ScoreMatrix | None:
    """Return the matrix in `target` if gpuens wrote it. Anybody else's file may hold more than we would read."""
    try:
        with formats.reading(target), np.load(target, allow_pickle=False) as parts:
            return load_scores(target) if "left_out" in parts else None
    except (InputError, TypeError):
        return None


def may_extend(target: Path, split: Split, detectors: Sequence[Detector]) -> bool:
    """Before the work: could `extends` turn out true?"""
    old, names = _ours(target), {detector.name for detector in detectors}
    return old is not None and names.issuperset(old.names) and np.array_equal(old.labels, split.labels)


def extends(target: Path, matrix: ScoreMatrix) -> bool:
    """Say whether replacing `target` with `matrix` loses nothing."""
    old = _ours(target)
    return old is not None and {*old.names} <= {*matrix.names} and matrix.take(None, old.names).digest() == old.digest()


def to_add_to(target: Path) -> ScoreMatrix:
    """Return the matrix in `target`, which must be there."""
    if not target.exists():
        raise InputError(f"There is no matrix {target} to add to. Give the data, folder and repeats that made them.")
    return load_scores(target)


def check_same_split(target: Path, old: ScoreMatrix, split: Split) -> None:
    """Refuse to add to a matrix unless it comes from this very split."""
    new = split.origin
    if old.origin is None:
        raise InputError(
            f"{target} does not record its split, so a new column might not line up with it. Score all its detectors "
            "again, into another folder."
        )
    if old.origin.split_digest == new.split_digest and old.origin.table_digest == new.table_digest:
        return
    if old.origin.table_digest != new.table_digest:
        cause = "from other rows, columns or labels"
    elif old.origin.protocol != new.protocol:
        cause = f"with {option('protocol', old.origin.protocol)}"
    elif old.origin.seed != new.seed:
        cause = f"with {option('seed', old.origin.seed - old.origin.repeat)}"
    else:
        cause = "with other libraries, which split the table differently"
    raise InputError(f"{target} comes from another split, so no column can be added to it: it was made {cause}.")


def joined(target: Path, old: ScoreMatrix, new: ScoreMatrix, overwrite: bool) -> ScoreMatrix:
    """Append the columns of `new` to the saved matrix of the same split. With `overwrite` they replace namesakes."""
    for name in set(old.names) & set(new.names):
        if not overwrite and old.take(None, [name]).digest() != new.take(None, [name]).digest():
            raise InputError(
                f"{target} already has other scores for {name}. Replace them with {option('overwrite', True)}."
            )
    homes = dict.fromkeys(old.names, old) | dict.fromkeys(new.names, new)
    columns = [matrix.take(None, [name]) for name, matrix in homes.items()]
    return ScoreMatrix(
        np.hstack([column.scores for column in columns]),
        old.labels,
        np.hstack([column.reference for column in columns]) if old.has_reference else None,
        homes,
        [np.nan if column.seconds is None else column.seconds[0] for column in columns],
        name=new.name,
        origin=old.origin,
        left_out={name: reason for name, reason in (old.left_out | new.left_out).items() if name not in homes},
        negated=[name for name in old.negated if name not in new.names],
        forms=old.forms | new.forms,
        notes=old.notes,
    )
