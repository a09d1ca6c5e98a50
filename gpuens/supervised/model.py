"""A stack for outlier detection that takes tables as they are read, and its model file."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gpuens.cores import core_count
from gpuens.data.chunks import read_chunks
from gpuens.data.preparation import Preparation
from gpuens.data.table import Table, read_table
from gpuens.errors import InputError
from gpuens.files import PathLike
from gpuens.model_file import ModelFile
from gpuens.notices import progress
from gpuens.supervised.forest import Forest
from gpuens.supervised.learners import BASE_LEARNERS
from gpuens.supervised.logistic import Logistic
from gpuens.supervised.stacking import Stack, fit_stack

KIND = "stack"
THRESHOLD = 0.5  # a row whose probability is above it is called an outlier


@dataclass(frozen=True, eq=False)
class StackModel:
    """A fitted stack, with the names of its features and their preparation."""

    preparation: Preparation
    stack: Stack

    @classmethod
    def fit(cls, data: Any, y: ArrayLike | None = None, *, seed: int = 0, jobs: int | None = None) -> "StackModel":
        """Fit on all the rows of anything that `gpuens.read_table` takes, on `jobs` cores (by default all)."""
        table = read_table(data, y)
        require_rows(table, 2, "Fitting the stack")
        with progress("Fitting on all rows", 1) as advance:
            return cls.fit_table(table, np.random.default_rng(seed), core_count(jobs), advance)

    @classmethod
    def fit_table(
        cls, table: Table, rng: np.random.Generator, jobs: int, advance: Callable[[float], object]
    ) -> "StackModel":
        """Learn both the preparation and the stack from `table` alone; the other arguments are `fit_stack`'s."""
        preparation = Preparation.fit(table.features, scale=False, layouts=table.layouts)
        X = preparation.transform(table.features)
        return cls(preparation, fit_stack(X, table.labels, rng, jobs=jobs, advance=advance))

    def probabilities(self, features: pd.DataFrame) -> pd.DataFrame:
        """Return the outlier probability under each base learner and the ``stack``, for rows from `read_chunks`."""
        base = self.stack.base_probabilities(self.preparation.transform(features))
        columns = zip([*self.stack.forests, KIND], [*base, self.stack.combine(base)], strict=True)
        return pd.DataFrame({name: classes[:, 1] for name, classes in columns}, index=features.index)

    def score(self, data: Any, *, sheet: str | None = None) -> np.ndarray:
        """Return the outlier probability of each row of a file, DataFrame or array. Columns are matched by name."""
        preparation = self.preparation
        chunks = read_chunks(
            data, preparation.columns, preparation.categories, preparation.layouts, strict=True, sheet=sheet
        )
        return np.concatenate([self.probabilities(chunk.features)[KIND] for chunk in chunks])

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write a model file."""
        parts: dict[str, Forest | Logistic] = {**self.stack.forests, "meta": self.stack.meta}
        arrays = {f"{name}/{field}": array for name, part in parts.items() for field, array in part._asdict().items()}
        ModelFile(KIND, self.preparation, {}, arrays | {"seconds": self.stack.seconds}).save(path, overwrite)

    @classmethod
    def load(cls, path: PathLike) -> "StackModel":
        """Read a model file, without running any code from it."""
        return cls.from_file(ModelFile.load(path, KIND), path)

    @classmethod
    def from_file(cls, file: ModelFile, path: PathLike) -> "StackModel":
        """Rebuild the model from the `file` that was read from `path`."""
        try:
            forests = {name: Forest(*(file.arrays[f"{name}/{f}"] for f in Forest._fields)) for name in BASE_LEARNERS}
            meta = Logistic(*(file.arrays[f"meta/{field}"] for field in Logistic._fields))
            for forest in forests.values():
                forest.check(len(file.preparation.centre), n_classes=2)
            if [part.shape for part in meta] != [(len(forests),), (2, len(forests)), (2,)]:
                raise ValueError("the meta-learner does not fit the base learners")
            return cls(file.preparation, Stack(forests, file.arrays["seconds"], meta))
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is a damaged stack ({error!r}).") from None


def require_rows(table: Table, fewest: int, purpose: str) -> None:
    """Refuse a table with fewer than `fewest` rows of either class."""
    normals, outliers = np.bincount(table.labels, minlength=2)
    if min(normals, outliers) < fewest:
        raise InputError(
            f"{table.name} has {outliers:,} outlier and {normals:,} normal rows. "
            f"{purpose} needs at least {fewest} of each."
        )
