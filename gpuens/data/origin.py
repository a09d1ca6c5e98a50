"""Where a score matrix came from: its table and split, and the form in which each detector ran."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

ROW_WISE, AS_PUBLISHED, OWN = "row-wise", "as published", "own code"


class Form(NamedTuple):
    """How one column was made.

    Attributes
    ----------
    algorithm : str
        `ROW_WISE` for the form that models use, `AS_PUBLISHED` for stock PyOD, `OWN` for a user's detector.
    training_rows : int
        How many rows it was fitted on. Fewer than the split has means a seeded sample.
    """

    algorithm: str
    training_rows: int


@dataclass(frozen=True, eq=False)
class Origin:
    """The table and the split behind a score matrix.

    Attributes
    ----------
    source : str
        The table's name, which all its repeats share.
    table_digest : str
        The SHA-256 of the table's features and labels. Matrices that share it and the protocol are repeats.
    split_digest : str
        The SHA-256 of the prepared rows. Only columns that share it may stand side by side.
    protocol : str
    seed : int
        The seed that drew this split.
    repeat : int
        Its number among the splits of one run, from 0.
    features : int
        How many features the detectors saw.
    anomaly_rate : float
        The share of anomalies in the whole table; the test rows' may differ.
    test_rows, reference_rows : int ndarray
        Each row's position in its table.
    """

    source: str
    table_digest: str
    split_digest: str
    protocol: str
    seed: int
    repeat: int
    features: int
    anomaly_rate: float
    test_rows: np.ndarray
    reference_rows: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Origin":
        """Return the origin of some of the test rows."""
        return replace(self, test_rows=self.test_rows[rows])
