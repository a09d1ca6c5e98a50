"""From typed features to a matrix of numbers: missing values, categories and scaling, as plain data."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuens.data.extremes import FARTHEST, TOO_LARGE, extreme
from gpuens.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

MOST_CATEGORIES = 256

_NEAR_BOUND = 10  # standard deviations past the ordinary values, where the training rows have extreme cells too
_STAND_IN = 1e15  # without bounds, what a value becomes that is too large to compute with


@dataclass(frozen=True, eq=False)
class Oddities:
    """What is unusual about some rows. The masks have a row for each, and a column for each of `Preparation.columns`.

    Attributes
    ----------
    missing : bool ndarray
        Empty cells, except in a text column that had empty cells in training too.
    unseen : bool ndarray
        Categories that training did not have.
    far : bool ndarray
        Numbers outside the training range by more than its width. So any change of a feature that was constant.
    no_readings : bool ndarray of shape (n_rows,)
        Rows without a single number; if all the features are text, without a single filled cell.
    """

    missing: np.ndarray
    unseen: np.ndarray
    far: np.ndarray
    no_readings: np.ndarray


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
        Per output column: its mean and population std, or 1 where it did not vary. Extreme cells have no part in them.
    layouts : list of list of str
        For each width that a table without column names may have, the name of each of its columns.
    bounds : ndarray of shape (2, n_numeric), optional
        Numbers are clipped to these, so that an infinite or absurd cell is extreme but can still be computed with.
    usual : ndarray of shape (2, n_numeric), optional
        Numbers outside these count as far from the training range.
    """

    columns: list[str]
    categories: dict[str, list[str]]
    fill: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    layouts: list[list[str]] = field(default_factory=list)
    bounds: np.ndarray | None = None
    usual: np.ndarray | None = None

    @classmethod
    def fit(cls, features: "pd.DataFrame", scale: bool = True, layouts: Sequence[list[str]] = ()) -> "Preparation":
        """Learn from some rows of `Table.features`. With ``scale=False``, values keep their units."""
        text = [name for name, dtype in features.dtypes.items() if dtype != np.float64]
        categories = {name: _commonest(features[name].to_numpy()) for name in text}
        numbers = np.array(features.drop(columns=text), np.float64, order="F")
        fill, had_extremes = np.zeros(numbers.shape[1]), np.zeros(numbers.shape[1], bool)
        for at, column in enumerate(numbers.T):
            fill[at], had_extremes[at] = _fill_in(column)
        width = len(fill) + sum(map(len, categories.values()))
        unscaled = cls(list(features.columns), categories, fill, np.zeros(width), np.ones(width), list(layouts))

        values = unscaled._with_categories(numbers, features)
        lowest, highest, spread = values.min(axis=0), values.max(axis=0), values.std(axis=0)
        spread = np.where((highest > lowest) & (spread > 0), spread, 1.0)  # the std of equal values is rounding noise
        seen = np.array([lowest, highest])[:, : len(fill)]
        outwards = np.array([[-1.0], [1.0]])
        bounds = seen + outwards * np.where(had_extremes, _NEAR_BOUND, FARTHEST) * spread[: len(fill)]
        usual = seen + outwards * (seen[1] - seen[0])
        bounded = replace(unscaled, bounds=bounds, usual=usual)
        return replace(bounded, centre=values.mean(axis=0), scale=spread) if scale else bounded

    def transform(self, features: "pd.DataFrame") -> np.ndarray:
        """Return the C-ordered float64 matrix of rows from `Table.features` or `read_chunks`."""
        return self._finish(self._with_categories(self._numbers(features), features))

    def transform_plain(self, X: Any) -> np.ndarray | None:
        """Transform an array or DataFrame of numbers in the fitted order, far quicker than the reader could.

        Any other input gives None, and must go through `read_chunks`.
        """
        if self.categories:
            return None
        if not isinstance(X, np.ndarray):
            in_order = hasattr(X, "iloc") and X.ndim == 2 and X.columns.tolist() == self.columns
            X = X.to_numpy() if in_order else None
        elif self.layouts and self.columns not in self.layouts:
            return None
        if X is None or X.dtype.kind not in "iuf" or not X.size or X.shape[1:] != self.centre.shape:
            return None
        return self._finish(np.array(X, np.float64, order="C"))

    def oddities(self, features: "pd.DataFrame") -> Oddities:
        """Tell which cells of some rows, given as to `transform`, are missing or unlike the training rows."""
        missing, unseen, far = np.zeros((3, len(features), len(self.columns)), bool)
        numbers, no_text = self._numbers(features), np.ones(len(features), bool)
        is_numeric = np.array([name not in self.categories for name in self.columns])
        low, high = (-TOO_LARGE, TOO_LARGE) if self.usual is None else self.usual
        missing[:, is_numeric], far[:, is_numeric] = np.isnan(numbers), (numbers < low) | (numbers > high)
        for at in np.flatnonzero(~is_numeric):
            column = features[self.columns[at]]
            empty, known = (column == "").to_numpy(), column.isin(self.categories[self.columns[at]]).to_numpy()
            missing[:, at], unseen[:, at] = empty & ~known, ~empty & ~known
            no_text &= empty
        return Oddities(missing, unseen, far, np.isnan(numbers).all(axis=1) if is_numeric.any() else no_text)

    def to_dict(self) -> dict[str, Any]:
        """Return it as lists, strings and floats, ready for JSON."""
        parts = {part.name: getattr(self, part.name) for part in fields(self)}
        return {name: part.tolist() if isinstance(part, np.ndarray) else part for name, part in parts.items()}

    @classmethod
    def from_dict(cls, parts: dict[str, Any]) -> "Preparation":
        """Undo `to_dict`. Model files of format 1 have neither `bounds` nor `usual`."""
        try:
            fill, centre, scale = (np.array(parts[name], np.float64) for name in ("fill", "centre", "scale"))
            layouts = [list(layout) for layout in parts["layouts"]]
            bounds, usual = (
                None if parts.get(name) is None else np.array(parts[name], np.float64).reshape(2, len(fill))
                for name in ("bounds", "usual")
            )
            return cls(list(parts["columns"]), dict(parts["categories"]), fill, centre, scale, layouts, bounds, usual)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"The stored feature preparation is damaged ({error!r}).") from None

    def _numbers(self, features: "pd.DataFrame") -> np.ndarray:
        return features[[name for name in self.columns if name not in self.categories]].to_numpy(np.float64)

    def _with_categories(self, numbers: np.ndarray, features: "pd.DataFrame") -> np.ndarray:
        """Return a new matrix: the numbers, and then a 0/1 column per category."""
        values = np.zeros((len(features), len(self.centre)))
        done = numbers.shape[1]
        values[:, :done] = numbers
        for name, known in self.categories.items():
            positions = features[name].map({category: done + at for at, category in enumerate(known)})
            rows = np.flatnonzero(positions.notna())
            values[rows, positions.to_numpy()[rows].astype(int)] = 1
            done += len(known)
        return values

    def _finish(self, values: np.ndarray) -> np.ndarray:
        """Fill, clip and scale a matrix in place."""
        numbers = values[:, : len(self.fill)]
        np.copyto(numbers, self.fill, where=np.isnan(numbers))
        if self.bounds is None:
            too_large = np.abs(numbers) >= TOO_LARGE
            numbers[too_large] = np.copysign(_STAND_IN, numbers[too_large])
        else:
            np.clip(numbers, *self.bounds, out=numbers)
        values -= self.centre
        values /= self.scale
        return values


def _fill_in(column: np.ndarray) -> tuple[float, bool]:
    """Put the median in place of missing and extreme cells. Return it, and whether there were extreme ones."""
    is_extreme = extreme(column)
    unusable = is_extreme | np.isnan(column)
    median = 0.0 if unusable.all() else float(np.median(column[~unusable]))
    column[unusable] = median
    return median, bool(is_extreme.any())


def _commonest(values: np.ndarray) -> list[str]:
    counts = Counter(values)
    return sorted(sorted(counts, key=lambda value: (-counts[value], value))[:MOST_CATEGORIES])
