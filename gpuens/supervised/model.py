"""A stack for outlier detection that takes tables as they are read, and its model file."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gpuens.cores import core_count
from gpuens.data.chunks import read_chunks
from gpuens.data.constants import Constants
from gpuens.data.dependence import Dependence, column_named, find_dependence
from gpuens.data.preparation import Preparation
from gpuens.data.table import Table, read_table
from gpuens.errors import InputError
from gpuens.files import PathLike
from gpuens.model_file import ModelFile, damage_in
from gpuens.notices import progress
from gpuens.predictor import Predictor, Source, Verdict
from gpuens.storable import pack, require, unpack
from gpuens.supervised.forest import Forest
from gpuens.supervised.learners import BASE_LEARNERS
from gpuens.supervised.logistic import Logistic
from gpuens.supervised.stacking import Stack, fit_stack

KIND = "stack"
THRESHOLD = 0.5  # a row whose probability is above it is called an outlier


@dataclass(frozen=True, eq=False)
class StackModel(Predictor):
    """A fitted stack, with the names of its features and their preparation. Its members are the base learners."""

    stack: Stack

    @classmethod
    def fit(
        cls,
        data: Any,
        y: ArrayLike | None = None,
        *,
        group: str | None = None,
        time: str | None = None,
        seed: int = 0,
        jobs: int | None = None,
    ) -> "StackModel":
        """Fit on all the rows of anything that `gpuens.read_table` takes. The options are those of `evaluate_stack`."""
        table = read_table(data, y, group=column_named(group), time=column_named(time))
        require_rows(table, 2, "Fitting the stack")
        with progress("Fitting on all rows", 1) as advance:
            return cls.fit_table(
                table, find_dependence(table, group, time), np.random.default_rng(seed), core_count(jobs), advance
            )

    @classmethod
    def fit_table(
        cls,
        table: Table,
        dependence: Dependence,
        rng: np.random.Generator,
        jobs: int,
        advance: Callable[[float], object],
    ) -> "StackModel":
        """Learn both the preparation and the stack from `table` alone; the other arguments are `fit_stack`'s."""
        preparation = Preparation.fit(table.features, scale=False, layouts=table.layouts)
        X = preparation.transform(table.features)
        source = Source.of(table, Constants.of(preparation, X))
        stack = fit_stack(X, table.labels, rng, jobs=jobs, dependence=dependence, advance=advance)
        return cls(preparation, source, THRESHOLD, stack)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.stack.forests)

    @property
    def typical(self) -> np.ndarray:
        return np.zeros(len(self.names))

    @property
    def alarm(self) -> float:
        return 1.0

    def combine(self, values: np.ndarray) -> np.ndarray:
        return self.stack.combine(np.stack([1 - values.T, values.T], axis=2))[:, 1]

    def _judge(self, rows: np.ndarray) -> Verdict:
        values = np.asarray(self.stack.base_probabilities(rows))[:, :, 1].T
        return Verdict(self.combine(values), values, {})

    def probabilities(self, features: pd.DataFrame) -> pd.DataFrame:
        """Return the outlier probability under each base learner and the ``stack``, for rows from `read_chunks`."""
        verdict = self._judge(self.prepare(features))
        return pd.DataFrame(np.c_[verdict.values, verdict.scores], features.index, [*self.names, KIND])

    def score(self, data: Any, **file_options: Any) -> np.ndarray:
        """Return the outlier probability of each row of a file, DataFrame or array. Columns are matched by name."""
        wanted = self.preparation.columns, self.preparation.categories, self.preparation.layouts
        chunks = read_chunks(data, *wanted, strict=True, **file_options)
        return np.concatenate([self.judge(self.prepare(chunk.features)).scores for chunk in chunks])

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write a model file."""
        parts: dict[str, Forest | Logistic] = {**self.stack.forests, "meta": self.stack.meta}
        arrays = {f"{name}/{field}": array for name, part in parts.items() for field, array in part._asdict().items()}
        settings = {"source": pack(self.source, arrays)}
        ModelFile(KIND, self.preparation, settings, arrays | {"seconds": self.stack.seconds}).save(path, overwrite)

    @classmethod
    def load(cls, path: PathLike) -> "StackModel":
        """Read a model file, without running any code from it."""
        return cls.from_file(ModelFile.load(path, KIND), path)

    @classmethod
    def from_file(cls, file: ModelFile, path: PathLike) -> "StackModel":
        """Rebuild the model from the `file` that was read from `path`. Format 1 lacks only the source."""
        with damage_in(path, KIND):
            forests = {name: Forest(*(file.arrays[f"{name}/{f}"] for f in Forest._fields)) for name in BASE_LEARNERS}
            meta = Logistic(*(file.arrays[f"meta/{field}"] for field in Logistic._fields))
            for forest in forests.values():
                forest.check(len(file.preparation.centre), n_classes=2)
            shapes = [(len(forests),), (2, len(forests)), (2,)]
            require([part.shape for part in meta] == shapes, "the meta-learner does not fit the base learners")
            source = unpack(file.settings["source"], file.arrays) if file.format_version > 1 else Source()
            return cls(file.preparation, source, THRESHOLD, Stack(forests, file.arrays["seconds"], meta))


def require_rows(table: Table, fewest: int, purpose: str) -> None:
    """Refuse a table with fewer than `fewest` rows of either class."""
    normals, outliers = np.bincount(table.labels, minlength=2)
    if min(normals, outliers) < fewest:
        raise InputError(
            f"{table.name} has {outliers:,} outlier and {normals:,} normal rows. "
            f"{purpose} needs at least {fewest} of each."
        )
