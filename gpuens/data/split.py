"""Splitting a table into training, reference and test rows."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from gpuens.data.preparation import Preparation
from gpuens.data.table import Table
from gpuens.errors import InputError
from gpuens.notices import log

PROTOCOLS = ("paper", "natural")

_FEWEST_NORMALS = 6  # outside the test set; fewer leave a reference of one row, which has no spread


@dataclass(frozen=True, eq=False)
class Split:
    """What detectors are fitted on and score.

    Attributes
    ----------
    name : str
        The data set's name.
    train, reference, test : float64 ndarray
        Prepared rows. The first two hold only normal rows.
    labels : uint8 ndarray
        Of the test rows.
    train_rows, reference_rows, test_rows : int ndarray
        Each row's position in its table.
    preparation : Preparation
        Fitted on the training and reference rows.
    """

    name: str
    train: np.ndarray
    reference: np.ndarray
    test: np.ndarray
    labels: np.ndarray
    train_rows: np.ndarray
    reference_rows: np.ndarray
    test_rows: np.ndarray
    preparation: Preparation

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of everything a detector sees."""
        digest = hashlib.sha256()
        for part in (self.train, self.reference, self.test):
            digest.update(repr(part.shape).encode())
            digest.update(np.ascontiguousarray(part).data)
        return digest.hexdigest()


def split_table(table: Table, protocol: str = "paper", seed: int = 0, *, train: Table | None = None) -> Split:
    """Draw the test rows, then divide the other normal rows 80/20 into training and reference rows.

    Parameters
    ----------
    protocol : {"paper", "natural"}
        "paper" tests t anomalies and t normal rows, t = min(anomalies, 30% of the normal rows).
        "natural" tests 30% of each class, which keeps the anomaly rate.
    train : Table, optional
        Read with ``like=table``. Its normal rows are the training and reference rows, and the whole of `table`,
        in its order, is the test set.
    """
    if protocol not in PROTOCOLS:
        raise InputError(f"Unknown protocol {protocol!r}. Choose {' or '.join(PROTOCOLS)}.")
    if table.labels.min() == table.labels.max():
        raise InputError(f"{table.name}: the test set needs both anomalies and normal rows.")
    random = np.random.default_rng(seed)
    source = table if train is None else train
    normal = random.permutation(np.flatnonzero(source.labels == 0))
    if train is None:
        anomalies = random.permutation(np.flatnonzero(table.labels))
        test_normals, test_anomalies = _test_sizes(protocol, len(normal), len(anomalies))
        # Shuffled, because some detectors and procedures break ties by row order.
        test_rows = random.permutation(np.concatenate([normal[:test_normals], anomalies[:test_anomalies]]))
        normal = normal[test_normals:]
    else:
        _check_apart(table, train)
        if train.rule is None:
            log.warning(f"{train.name} has no labels, so all of its rows are taken as normal.")
        test_rows = np.arange(len(table))
    if len(normal) < _FEWEST_NORMALS:
        raise InputError(
            f"{source.name}: too few normal rows. {len(normal)} are outside the test set, "
            f"and training and reference need {_FEWEST_NORMALS}."
        )

    varying = _varying(table.features if train is None else pd.concat([table.features, train.features]), table.name)
    known = source.features.iloc[normal][varying]
    preparation = Preparation.fit(known, layouts=table.layouts)
    values, cut = preparation.transform(known), 4 * len(normal) // 5
    test, labels = preparation.transform(table.features.iloc[test_rows]), table.labels[test_rows]
    unused = int(source.labels.sum()) - (int(labels.sum()) if train is None else 0)
    log.info(
        f"{table.name}: {cut:,} training, {len(normal) - cut:,} reference and {len(test):,} test rows "
        f"({labels.sum():,} anomalies), {values.shape[1]:,} features."
        + f" {unused:,} other anomalies are not used."
        * bool(unused)
    )
    rows = normal[:cut], normal[cut:], test_rows
    return Split(table.name, values[:cut], values[cut:], test, labels, *rows, preparation)


def _test_sizes(protocol: str, normals: int, anomalies: int) -> tuple[int, int]:
    share = 3 * normals // 10
    if protocol == "paper":
        return min(anomalies, share), min(anomalies, share)
    return share, max(1, round(anomalies * share / normals))


def _varying(features: pd.DataFrame, name: str) -> list[str]:
    numbers = features.select_dtypes(np.float64)
    varies = (numbers.max() > numbers.min()).to_dict()
    varying = [
        column for column in features if (varies[column] if column in varies else features[column].nunique() > 1)
    ]
    if not varying:
        raise InputError(f"{name}: every feature is constant.")
    if constant := features.shape[1] - len(varying):
        log.info(f"{name}: left out {constant:,} constant feature{'s' * (constant > 1)}.")
    return varying


def _check_apart(test: Table, train: Table) -> None:
    tested, trained = (pd.util.hash_pandas_object(table.features, index=False) for table in (test, train))
    if np.array_equal(np.sort(tested), np.sort(trained)):
        raise InputError(f"{test.name}: the training and test rows are the same. Without --train, gpuens splits them.")
    if shared := tested.isin(trained[train.labels == 0]).sum():
        log.warning(f"{test.name}: {shared:,} of {len(test):,} test rows equal a training row, which may inflate AUCs.")
