"""Which column holds the labels, and which columns would give them away."""

import re

import numpy as np
import pandas as pd

from gpuens.data.names import LABEL_NAMES, key, listing
from gpuens.errors import InputError

_ROW_NAMES = re.compile(
    r"|(row|record|line|sample|case|obs)?(index|idx|number|num|no|nr)|rows?|rownames?"
    r"|level0|(indexlevel|unnamed)\d+"
)
_ID_NAMES = re.compile(r"(?i:(^|[^a-z]|^row|^record|^sample)(id|uuid|guid)$|^id[^a-z]|^unnamed: 0)|[a-z](Id|ID)$")
_FEWEST_ROWS = 12  # in fewer, a measurement can look like a row number or the labels by chance
_MOST_CLASSES = 32
_SMALLEST_STAMP = 19_000_101  # dates written as 20240101, and seconds since 1970, lie above it


def label_column(source: str, frame: pd.DataFrame, required: bool) -> str | None:
    """Find the label column by its usual names. Of several, the only one with at most two values is taken."""
    named = [name for name in frame.columns if key(name) in LABEL_NAMES]
    if len(named) > 1 or not required:
        binary = [name for name in named if frame[name].nunique() <= 2]
        named = binary or [name for name in named if key(name) != "y"]  # y may be a coordinate
    if len(named) > 1:
        raise InputError(f"{source}: the labels could be in {' or '.join(map(repr, named))}. Choose with --label.")
    if named or not required:
        return named[0] if named else None
    binary = [name for name in frame.columns[::-1] if frame[name].nunique() == 2]
    raise InputError(
        f"{source} has no column with a usual name for labels (label, class, target, y, outlier, anomaly). "
        f"Name it with --label. {'Columns with two values' if binary else 'Columns'}: {listing(binary or frame)}."
    )


def is_id(name: str) -> bool:
    """Say whether a column's name alone marks it as an id or a saved index."""
    return bool(_ID_NAMES.search(name))


def giveaways(features: pd.DataFrame) -> dict[str, str]:
    """Return the typed columns that number, identify or label the rows, each with what it is."""
    found, shuffled = {}, []
    for name, column in features.items():
        text = column.dtype != np.float64
        values = column.to_numpy()
        values = values[values != ""] if text else values[np.isfinite(values)]
        whole = text or (values == np.rint(values)).all()
        if not len(values) and (text or column.isna().all()):
            found[name] = "empty"
        elif is_id(name) or (whole and _ROW_NAMES.fullmatch(key(name)) and 4 * column.nunique() > len(values)):
            found[name] = "a row number or id"
        elif whole and key(name) in LABEL_NAMES - {"y"} and column.nunique() <= _MOST_CLASSES:
            found[name] = "another label"
        elif len(values) < _FEWEST_ROWS or not whole:
            continue
        elif text:
            if 2 * column.nunique() > len(values):
                found[name] = "text that differs in most rows, like an id"
        elif "rank" not in key(name) and np.ptp(values) >= len(values) - 1:
            steps = np.diff(values)
            if (steps > 0).all() or (steps < 0).all():
                found[name] = "a row number or id"
            elif (np.diff(np.sort(values)) == 1).all():
                shuffled.append(name)
    if len(shuffled) == 1:  # several such columns are ranks
        found[shuffled[0]] = "a row number or id"
    return found


def copies(features: pd.DataFrame, labels: np.ndarray) -> list[str]:
    """Return the typed columns that are the labels in another spelling, perhaps with some cells missing."""
    classes, distinct = pd.factorize(labels)
    if len(distinct) < 2 or len(labels) < _FEWEST_ROWS:
        return []

    def same(values: np.ndarray, classes: np.ndarray) -> bool:
        return np.array_equal(pd.factorize(values, use_na_sentinel=False)[0], pd.factorize(classes)[0])

    found = []
    for name, column in features.items():
        values = column.to_numpy()
        if len(pd.unique(values[:100])) > len(distinct) + 1:  # settles most columns at once
            continue
        filled = ~np.isnan(values) if values.dtype == np.float64 else values != ""
        mostly = len(values) > filled.sum() > len(values) / 2 and np.ptp(classes[filled]) > 0
        if same(values, classes) or (mostly and same(values[filled], classes[filled])):
            found.append(name)
    return found


def following_the_rows(features: pd.DataFrame, labels: np.ndarray, scores: bool) -> list[str]:
    """Return the sorted columns that give the labels away because those are grouped in the file.

    Sorting by a good measurement also groups the labels. So a column that does not look like a counter or a clock
    is returned only if the classes lie in solid blocks, and never if it holds `scores`.
    """
    changes, by_chance = np.count_nonzero(np.diff(labels)), 2 * len(labels) * labels.var()
    if 2 * changes >= by_chance:
        return []
    blocks = not scores and changes <= max(2, by_chance / 20)
    found = []
    for name, column in features.items():
        if column.dtype != np.float64 or (scores and "rank" in key(name)):
            continue
        values = column.to_numpy()
        values = values[np.isfinite(values)]
        rising, falling = values[1:] > values[:-1], values[1:] < values[:-1]
        one_way = rising.any() != falling.any()
        if one_way and (rising | falling).sum() + 1 >= _FEWEST_ROWS and (blocks or _is_clock(values)):
            found.append(name)
    return found


def _is_clock(values: np.ndarray) -> bool:
    """Say whether sorted values are time stamps, or advance evenly with the rows."""
    if values.min() >= max(_SMALLEST_STAMP, np.ptp(values)):
        return True
    steps = np.diff(np.unique(values))
    even = np.isclose(steps, np.median(steps), rtol=0.01, atol=0).mean() > 0.5
    return bool(even and np.ptp(values) > 1 and abs(np.corrcoef(values, np.arange(len(values)))[0, 1]) > 0.99)
