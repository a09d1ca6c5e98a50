"""Splitting a table into training, reference and test rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuens.data.constants import Constants
from gpuens.data.origin import Origin
from gpuens.data.preparation import Preparation
from gpuens.data.table import Table
from gpuens.errors import InputError
from gpuens.notices import log, option
from gpuens.storable import digest

PROTOCOLS = ("paper", "natural", "contaminated", "transductive")
FEWEST_ROWS = 6  # to learn from; fewer leave a reference of one row, which has no spread


@dataclass(frozen=True, eq=False)
class Sample:
    """Prepared rows for detectors: those to fit on, in random order, and the parts to score.

    A part may be the very array `train`. No row of it is then its own neighbour.
    """

    train: np.ndarray
    scored: tuple[np.ndarray, ...]

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of everything a detector sees."""
        return digest(self.train, *(np.zeros(0) if rows is self.train else rows for rows in self.scored))


class Prepared(NamedTuple):
    """Tables as matrices of numbers without their constant features, and what it takes to prepare new rows alike."""

    preparation: Preparation
    constants: Constants
    matrices: list[np.ndarray]


@dataclass(frozen=True, eq=False)
class Split:
    """What detectors are fitted on and score.

    Attributes
    ----------
    name : str
        The data set's name.
    train, reference, test : float64 ndarray
        Prepared rows. Under the transductive protocol there is no reference.
    labels : uint8 ndarray
        Of the test rows.
    train_rows, reference_rows, test_rows : int ndarray
        Each row's position in its table.
    preparation : Preparation
        Fitted on the training and reference rows.
    constants : Constants
        The prepared columns that were dropped.
    origin : Origin
    notes : tuple of str
        The table's.
    """

    name: str
    train: np.ndarray
    reference: np.ndarray | None
    test: np.ndarray
    labels: np.ndarray
    train_rows: np.ndarray
    reference_rows: np.ndarray
    test_rows: np.ndarray
    preparation: Preparation
    constants: Constants
    origin: Origin
    notes: tuple[str, ...]

    @cached_property
    def sample(self) -> Sample:
        """Its parts to score are the test rows, and then the reference rows."""
        return _sample(self.train, self.reference, self.test)

    @property
    def digest(self) -> str:
        """The SHA-256 of everything a detector sees."""
        return self.origin.split_digest


class _Rows(NamedTuple):
    """Positions. The reference or the test rows may be the very array `train`."""

    train: np.ndarray
    reference: np.ndarray
    test: np.ndarray


def checked_seed(seed: object, name: str = "seed") -> int:
    """Return a seed that every library accepts, or refuse it."""
    if not (isinstance(seed, int | np.integer) and 0 <= seed < 2**32):
        raise InputError(f"{name} must be a whole number from 0 to 2**32 - 1, not {seed!r}.")
    return int(seed)


def hold_back(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Divide shuffled rows 80/20 into those to train on and the reference."""
    cut = 4 * len(rows) // 5
    return rows[:cut], rows[cut:]


def prepare(known: pd.DataFrame, *tables: Table) -> Prepared:
    """Learn the preparation from some `known` rows, and apply it to whole tables."""
    preparation = Preparation.fit(known, layouts=tables[0].layouts)
    matrices = [preparation.transform(table.features) for table in tables]
    constants = Constants.of(preparation, *matrices)
    if (count := len(constants.columns)) == len(preparation.centre):
        raise InputError(f"{tables[0].name}: every feature is constant.")
    if count:
        log.info(f"{tables[0].name}: left out {count:,} constant feature{'s' * (count > 1)}.")
    return Prepared(preparation, constants, list(map(constants.without, matrices)))


def split_table(
    table: Table, protocol: str = "paper", seed: int = 0, *, train: Table | None = None, repeat: int = 0
) -> Split:
    """Draw the test rows, and the training and reference rows.

    Parameters
    ----------
    protocol : {"paper", "natural", "contaminated", "transductive"}
        "paper" tests t anomalies and t normal rows, t = min(anomalies, 30% of the normal rows). "natural" tests 30% of
        each class. Both divide the other normal rows 80/20 into training and reference rows. "contaminated" tests as
        "natural" does, and all other rows are both training and reference rows. "transductive" trains on and tests
        all rows.
    train : Table, optional
        Read with ``like=table``. It gives the training and reference rows, and the whole of `table`, in its order, is
        the test set.
    repeat : int
        Which of several splits this is. It is drawn with the seed ``seed + repeat``.
    """
    if protocol not in PROTOCOLS:
        raise InputError(f"Unknown protocol {protocol!r}. Choose from {', '.join(PROTOCOLS)}.")
    if table.labels.min() == table.labels.max():
        raise InputError(f"{table.name}: the test set needs both anomalies and normal rows.")
    seed = (checked_seed(seed) + repeat) % 2**32
    random = np.random.default_rng(seed)
    rows = _draw(table, protocol, random) if train is None else _draw_apart(table, train, protocol, random)
    source = table if train is None else train
    known = rows.train if rows.reference is rows.train else np.r_[rows.train, rows.reference]
    if len(known) < FEWEST_ROWS:
        kind = "normal rows" if protocol in ("paper", "natural") else "rows"
        raise InputError(
            f"{source.name}: too few {kind}. {len(known)} are left to learn from, which takes {FEWEST_ROWS}."
        )

    tables = [table] if train is None else [table, train]
    preparation, constants, matrices = prepare(source.features.iloc[known], *tables)
    training = matrices[-1][rows.train]
    test = training if rows.test is rows.train else matrices[0][rows.test]
    reference = (
        training if rows.reference is rows.train else matrices[-1][rows.reference] if len(rows.reference) else None
    )
    labels = table.labels[rows.test]
    unused = int(source.labels.sum() - source.labels[np.union1d(known, rows.test) if train is None else known].sum())
    log.info(
        f"{table.name}: {len(rows.train):,} training, {len(rows.reference):,} reference and {len(test):,} test rows "
        f"({labels.sum():,} anomalies), {training.shape[1]:,} features."
        + (f" {unused:,} other anomalies are not used." if unused else "")
    )
    origin = Origin(
        table.name,
        digest(*(part for each in tables for part in (_row_hashes(each).to_numpy(), each.labels))),
        _sample(training, reference, test).digest,
        protocol,
        seed,
        repeat,
        training.shape[1],
        float(table.labels.mean()),
        rows.test,
        rows.reference,
    )
    return Split(table.name, training, reference, test, labels, *rows, preparation, constants, origin, table.notes)


def _sample(train: np.ndarray, reference: np.ndarray | None, test: np.ndarray) -> Sample:
    return Sample(train, (test,) if reference is None else (test, reference))


def _draw(table: Table, protocol: str, random: np.random.Generator) -> _Rows:
    """All rows come out shuffled, because some detectors and procedures break ties by row order."""
    if protocol == "transductive":
        everything = random.permutation(len(table))
        return _Rows(everything, everything[:0], everything)
    normal, anomalies = (random.permutation(np.flatnonzero(table.labels == label)) for label in (0, 1))
    test_normals = 3 * len(normal) // 10
    if protocol == "paper":
        test_normals = test_anomalies = min(len(anomalies), test_normals)
    else:
        test_anomalies = max(1, round(len(anomalies) * test_normals / len(normal)))
    test = random.permutation(np.r_[normal[:test_normals], anomalies[:test_anomalies]])
    if protocol == "contaminated":
        others = random.permutation(np.r_[normal[test_normals:], anomalies[test_anomalies:]])
        return _Rows(others, others, test)
    return _Rows(*hold_back(normal[test_normals:]), test)


def _draw_apart(test: Table, train: Table, protocol: str, random: np.random.Generator) -> _Rows:
    if protocol == "transductive":
        raise InputError(f"The transductive protocol fits the rows that it scores, so it takes no {option('train')}.")
    check_apart(test, train)
    if protocol == "contaminated":
        everything = random.permutation(len(train))
        return _Rows(everything, everything, np.arange(len(test)))
    if train.rule is None:
        log.warning(f"{train.name} has no labels, so all of its rows are taken as normal.")
    return _Rows(*hold_back(random.permutation(np.flatnonzero(train.labels == 0))), np.arange(len(test)))


def _row_hashes(table: Table) -> pd.Series:
    return pd.util.hash_pandas_object(table.features, index=False)


def check_apart(test: Table, train: Table) -> None:
    """Refuse training rows that are the test rows, and say if some of them are."""
    tested, trained = _row_hashes(test), _row_hashes(train)
    if np.array_equal(np.sort(tested), np.sort(trained)):
        raise InputError(
            f"{test.name}: the training and test rows are the same. Without {option('train')}, gpuens splits them."
        )
    if shared := tested.isin(trained[train.labels == 0]).sum():
        log.warning(f"{test.name}: {shared:,} of {len(test):,} test rows equal a training row, which may inflate AUCs.")
