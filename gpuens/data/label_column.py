"""Finding the column that holds the labels, and refusing a row of totals, whose label means nothing."""

import re

import numpy as np
import pandas as pd

from gpuens.data import cells
from gpuens.data.labels import sounds_normal, usual_labels
from gpuens.data.leaks import MOST_CODES
from gpuens.data.names import LABEL_NAMES, key, listing
from gpuens.errors import InputError
from gpuens.notices import option

_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?")
_SUM_TOLERANCE = 1e-3  # totals are often rounded
_FEWEST_TERMS = 3


def label_values(column: pd.Series) -> np.ndarray:
    """Return a raw column's values as `read_labels` takes them."""
    is_plain = isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf"
    return column.to_numpy() if is_plain else cells.as_text(column)


def possible_labels(frame: pd.DataFrame) -> list[str]:
    """Return the columns with a usual name for labels that have two values, or a word for normal among theirs.

    One that is plainly called label may have more classes.
    """
    return [
        name
        for name in frame.columns
        if (key(name) in LABEL_NAMES and _may_be_labels(frame[name]))
        or (key(name) in ("label", "labels") and _holds_classes(frame[name]))
    ]


def any_labels(frame: pd.DataFrame) -> list[str]:
    """Return those, and the columns of such a name that hold text or a few whole numbers. y may be a coordinate."""
    named = [name for name in frame.columns if key(name) in LABEL_NAMES - {"y"}]
    return list(dict.fromkeys(possible_labels(frame) + [name for name in named if _holds_classes(frame[name])]))


def find_label_column(source: str, frame: pd.DataFrame, required: bool) -> str | None:
    """Find the label column by its usual names. Two that could be it, and disagree, stop the reading."""
    named = [name for name in frame.columns if key(name) in LABEL_NAMES]
    possible = possible_labels(frame)
    varying = [name for name in possible if len(_few_words(frame[name])) > 1]
    found = varying or any_labels(frame) or (named if required else [])
    if len(found) > 1 and not _agree(frame[found]):
        ways = " or ".join(option("label", name) for name in found)
        raise InputError(f"{source}: the labels could be in {' or '.join(map(repr, found))}. Choose with {ways}.")
    if found or not required:
        return found[0] if found else None
    likely = [name for name in frame.columns[::-1] if _may_be_labels(frame[name]) and len(_few_words(frame[name])) > 1]
    likely.sort(key=lambda name: not any(map(sounds_normal, _few_words(frame[name]))))
    raise InputError(
        f"{source} has no column with a usual name for labels (label, class, target, y, outlier, anomaly). "
        f"Name it with {option('label')}. {'Likely columns' if likely else 'Columns'}: {listing(likely or frame)}. "
        "To find odd rows without labels, use `gpuens detect`."
    )


def refuse_totals(source: str, frame: pd.DataFrame) -> None:
    """Refuse a first or last row that says "Total", or whose numbers are the sums of the other rows'."""
    if len(frame) <= _FEWEST_TERMS:
        return
    is_numeric = np.array([dtype.kind in "iuf" for dtype in frame.dtypes])
    numbers = frame.loc[:, is_numeric]
    with np.errstate(all="ignore"):
        halves = numbers.sum().to_numpy(np.float64) / 2  # a row of totals is half of its column's sum
    for at in (-1, 0):
        own = numbers.iloc[at].to_numpy(np.float64, na_value=np.nan)
        filled = np.isfinite(own) & (own != 0)
        matching = numbers.columns[filled & np.isclose(own, halves, rtol=_SUM_TOLERANCE, atol=0)]
        summed = sum(np.count_nonzero(numbers[name].fillna(0)) > _FEWEST_TERMS for name in matching)
        says_total = any(_alone_says_total(frame[name], at) for name in frame.columns[~is_numeric])
        if says_total or (summed > 1 and 2 * summed > filled.sum()):
            raise InputError(f"{source}, row {frame.index[at]} holds totals, not a case of its own. Remove that row.")


def _alone_says_total(column: pd.Series, at: int) -> bool:
    cell = column.iloc[at]
    return isinstance(cell, str) and bool(_TOTAL.fullmatch(cell.strip().lower())) and (column == cell).sum() == 1


def _few_words(column: pd.Series) -> set[str]:
    """Return a column's filled values as text, or nothing if it has more than labels ever do."""
    distinct = (column.astype(str) if column.dtype == object else column).drop_duplicates()
    return set() if len(distinct) > 4 * MOST_CODES else set(cells.as_text(distinct[~cells.is_missing(distinct)]))


def _may_be_labels(column: pd.Series) -> bool:
    words = _few_words(column)
    return 0 < len(words) <= 2 or any(map(sounds_normal, words))


def _holds_classes(column: pd.Series) -> bool:
    if cells.is_text(column):
        return True
    values = pd.Series(cells.as_numbers(column)[0]).dropna().unique()
    return 0 < len(values) <= MOST_CODES and bool((values == np.rint(values)).all())


def _agree(columns: pd.DataFrame) -> bool:
    """Say whether the columns all give the same labels."""
    first, *others = (usual_labels(name, label_values(columns[name])) for name in columns)
    return first is not None and all(
        other is not None and np.array_equal(first.values, other.values) and np.array_equal(first.known, other.known)
        for other in others
    )
