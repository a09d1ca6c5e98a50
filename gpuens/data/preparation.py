"""From typed features to a matrix of numbers: missing values, categories and scaling, as plain data."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuens.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

MOST_CATEGORIES = 32


@dataclass(frozen=True, eq=False)
class Preparation:
    """What was learned from the training rows. A row's result never depends on the other rows of its batch.

    The matrix has the numeric columns first, then one 0/1 column per category.

    Attributes
    ----------
    columns : list of str
        The features it needs, numeric and text.
    categories : dict of str to list of str
        The commonest values of each text column. Any other value is 0 in all of that column's outputs.
    fill : ndarray
        Each numeric column's median, which stands in for missing values.
    centre, scale : ndarray
        Per output column: its mean and population std, or 1 where it did not vary.
    layouts : list of list of str
        For each width that a table without column names may have, the name of each of its columns.
    """

    columns: list[str]
    categories: dict[str, list[str]]
    fill: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    layouts: list[list[str]] = field(default_factory=list)

    @classmethod
    def fit(cls, features: "pd.DataFrame", scale: bool = True, layouts: Sequence[list[str]] = ()) -> "Preparation":
        """Learn from some rows of `Table.features`. With ``scale=False``, values keep their units."""
        text = [name for name, dtype in features.dtypes.items() if dtype != np.float64]
        categories = {name: _commonest(features[name].to_numpy()) for name in text}
        fill = features.drop(columns=text).median().fillna(0).to_numpy(np.float64)
        width = len(fill) + sum(map(len, categories.values()))
        unscaled = cls(list(features.columns), categories, fill, np.zeros(width), np.ones(width), list(layouts))
        if not scale:
            return unscaled
        values = unscaled.transform(features)
        spread = values.std(axis=0)
        varies = (np.ptp(values, axis=0) > 0) & (spread > 0)  # the std of equal values is rounding noise
        return replace(unscaled, centre=values.mean(axis=0), scale=np.where(varies, spread, 1.0))

    def transform(self, features: "pd.DataFrame") -> np.ndarray:
        """Return the C-ordered float64 matrix of rows from `Table.features` or `read_chunks`."""
        numeric = [name for name in self.columns if name not in self.categories]
        values = np.empty((len(features), len(self.centre)))
        done = len(numeric)
        values[:, :done] = features[numeric].to_numpy(np.float64)
        np.copyto(values[:, :done], self.fill, where=np.isnan(values[:, :done]))
        for name, known in self.categories.items():
            for category in known:
                values[:, done] = features[name] == category
                done += 1
        values -= self.centre
        values /= self.scale
        return values

    def to_dict(self) -> dict[str, Any]:
        """Return it as lists, strings and floats, ready for JSON."""
        parts = {part.name: getattr(self, part.name) for part in fields(self)}
        return {name: part.tolist() if isinstance(part, np.ndarray) else part for name, part in parts.items()}

    @classmethod
    def from_dict(cls, parts: dict[str, Any]) -> "Preparation":
        """Undo `to_dict`."""
        try:
            fill, centre, scale = (np.array(parts[name], np.float64) for name in ("fill", "centre", "scale"))
            layouts = [list(layout) for layout in parts["layouts"]]
            return cls(list(parts["columns"]), dict(parts["categories"]), fill, centre, scale, layouts)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"The stored feature preparation is damaged ({error!r}).") from None


def _commonest(values: np.ndarray) -> list[str]:
    counts = Counter(values)
    return sorted(sorted(counts, key=lambda value: (-counts[value], value))[:MOST_CATEGORIES])
