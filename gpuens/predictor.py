"""What `predict` asks of a model, be it an ensemble or a stack."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpuens.data.constants import Constants
from gpuens.data.preparation import Preparation
from gpuens.storable import storable

if TYPE_CHECKING:
    import pandas as pd

    from gpuens.data.table import Table


@storable
class Source:
    """What a model remembers of its table, besides the preparation.

    Attributes
    ----------
    constants : Constants
    carried : tuple of str
        The id and time columns, which `predict` copies to its output.
    notes : tuple of str
        Which columns were left out and why, and what else a reader of the results should know.
    """

    constants: Constants = field(default_factory=Constants.none)
    carried: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, table: "Table", constants: Constants) -> "Source":
        return cls(constants, (*table.ids.columns, *table.times.columns), table.notes)


class Verdict(NamedTuple):
    """The scores of some rows, their (rows, members) scores, and for each reason to flag a row anyway, which rows."""

    scores: np.ndarray
    values: np.ndarray
    alarms: dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Predictor(ABC):
    """A preparation, then some members, then a way to combine them. A row above `threshold` is an anomaly."""

    preparation: Preparation
    source: Source
    threshold: float

    @property
    def notes(self) -> tuple[str, ...]:
        """What the reader said about the table that the model was made from."""
        return self.source.notes

    @property
    @abstractmethod
    def names(self) -> tuple[str, ...]:
        """The members' names."""

    @property
    @abstractmethod
    def typical(self) -> np.ndarray:
        """The members' scores of an ordinary row."""

    @property
    @abstractmethod
    def alarm(self) -> float:
        """The least score of a row that is an anomaly whatever the members say."""

    @abstractmethod
    def combine(self, values: np.ndarray) -> np.ndarray:
        """Turn (rows, members) into one score per row."""

    @abstractmethod
    def _judge(self, rows: np.ndarray) -> Verdict:
        """Score prepared rows."""

    def prepare(self, features: "pd.DataFrame") -> np.ndarray:
        """Return the matrix of rows from `read_chunks`."""
        return self.preparation.transform(features)

    def judge(self, rows: np.ndarray) -> Verdict:
        """Score prepared rows. One in which a constant feature has moved is an anomaly."""
        verdict = self._judge(rows)
        if len(self.source.constants.columns) and (moved := self.source.constants.moved(rows)).any():
            np.maximum(verdict.scores, self.alarm, out=verdict.scores, where=moved)
            verdict.alarms["a feature that was constant has changed"] = moved
        return verdict
