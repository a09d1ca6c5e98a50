"""What each column is: a feature, an id, a time, or something to leave out.

1. A column that cannot be a measurement is left out. Ids and times among these are kept aside.
2. So is the label in disguise (see `leaks`).
3. Everything else is a feature. No real-valued column goes for its name or its order.
4. What cannot be told stops the reading: a strictly sorted column beside classes in solid blocks.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from gpuens.data import cells, leaks
from gpuens.data.labels import Labels
from gpuens.data.names import is_id, is_saved_index, key
from gpuens.errors import InputError
from gpuens.notices import option

EMPTY = "it is empty"

_ID, _COUNTER, _TIME = "it is an id", "it numbers the rows", "it is a date or time"
_INDEX, _FREE_TEXT = "it is a saved index", "it is text that differs in most rows"
_FEWEST_ROWS = 12  # in fewer, a measurement can look like a row number or a clock by chance
_FIRST_ROWS = 100
_FEWEST_IDS = 11  # a column with an id's name and fewer values is a code for a kind
_FEWEST_IN_A_BLOCK = 3
_LONGEST_ID = 64  # characters
_ROWS_PER_REPEAT = 40  # a row number may repeat this rarely, where rows were copied
_TIME_NAME = re.compile(r"(?i:(^|[^a-z])(date|time|day|ts|epoch|unix)|stamp)|[a-z](Date|Time)")
_SMALLEST_STAMP = 19_000_101  # dates written as 20240101, and seconds since 1970, lie above it
_SPREADSHEET_DAYS = (25_569, 73_051)  # 1970 and 2100
_NO = ["", "0", "no", "n", "false"]


@dataclass(frozen=True)
class Choices:
    """What the user said about columns, by their names in the table."""

    keep: list[str] = field(default_factory=list)
    categorical: list[str] = field(default_factory=list)
    scores: bool = False

    def insist_on(self, name: str) -> bool:
        """Say whether a column is to be used, whatever it looks like."""
        return name in self.keep or name in self.categorical


@dataclass(eq=False)
class Roles:
    """The typed features, and the other columns with the reason. `ids` and `times` name some of those."""

    features: pd.DataFrame
    left_out: dict[str, str]
    ids: list[str] = field(default_factory=list)
    times: list[str] = field(default_factory=list)
    near_perfect: list[str] = field(default_factory=list)

    def leave_out(self, reasons: dict[str, str]) -> None:
        """Move features to `left_out`."""
        if reasons:
            self.features = self.features.drop(columns=list(reasons))
            self.left_out |= reasons


def measurements(source: str, frame: pd.DataFrame, choices: Choices) -> Roles:
    """Type the raw columns, and leave out those that cannot be measurements."""
    unsure = [name for name, dtype in frame.dtypes.items() if dtype.kind not in "biuf"]
    times = [name for name in unsure if cells.is_time(frame[name])]
    text = {*times, *choices.categorical} | {name for name in unsure if cells.is_text(frame[name])}
    text |= {name for name in unsure if _has_id_name(name) and not _fit_floats(frame[name])}
    features, unreadable = cells.typed(frame, text)
    cells.refuse_unreadable(source, frame, unreadable)

    found = {}
    for name, column in features.items():
        if not choices.insist_on(name):
            found[name] = _TIME if name in times else _no_measurement(name, column.to_numpy(), choices.scores)
    reasons = {name: reason for name, reason in found.items() if reason}
    for name in _ranks(features, [name for name in reasons if reasons[name] == _COUNTER]):
        del reasons[name]

    roles = Roles(features, {})
    roles.times = [name for name in reasons if reasons[name] == _TIME]
    for name, reason in reasons.items():
        if reason in (_ID, _COUNTER, _INDEX) or (reason == _FREE_TEXT and _may_identify(features[name])):
            roles.ids.append(name)
    roles.leave_out(reasons)
    return roles


def leave_out_disguises(roles: Roles, labels: Labels, choices: Choices) -> None:
    """Leave out the features that are the label in disguise, and note those that separate the classes alone."""
    features = roles.features if labels.known.all() else roles.features[labels.known]
    verdict = leaks.judge(_for_judging(features), labels.values[labels.known], features.shape[1])
    kept = [name for name in verdict.disguises if choices.insist_on(name)]
    roles.leave_out({name: reason for name, reason in verdict.disguises.items() if name not in kept})
    roles.near_perfect = kept + verdict.near_perfect


def leave_out_copies(roles: Roles, values: np.ndarray, choices: Choices) -> None:
    """Leave out the features that divide the rows just as `values` do, which may be any number of classes."""
    classes, distinct = pd.factorize(values, use_na_sentinel=False)
    if len(values) < _FEWEST_ROWS or len(distinct) < 2 or 2 * len(distinct) > len(values):
        return

    def is_copy(column: np.ndarray) -> bool:
        return np.array_equal(pd.factorize(column, use_na_sentinel=False)[0], classes[: len(column)])

    columns = ((name, column.to_numpy()) for name, column in roles.features.items() if not choices.insist_on(name))
    copies = [name for name, column in columns if is_copy(column[:_FIRST_ROWS]) and is_copy(column)]
    roles.leave_out(dict.fromkeys(copies, "it repeats the labels"))


def refuse_sorted(source: str, roles: Roles, labels: Labels, choices: Choices) -> None:
    """Stop at a strictly sorted column beside classes in solid blocks: it is a clock, or a perfect measurement."""
    classes = labels.values[labels.known]
    smaller = np.bincount(classes, minlength=2).min()
    if smaller < _FEWEST_IN_A_BLOCK or np.count_nonzero(np.diff(classes)) > 2:
        return
    for name, column in roles.features.items():
        if column.dtype != np.float64 or choices.insist_on(name):
            continue
        values = column.to_numpy()
        values = values[np.isfinite(values)]
        if len(values) >= max(_FEWEST_ROWS, len(column) / 2) and _is_strictly_sorted(values):
            raise InputError(
                f"{source}: column {name!r} is strictly sorted and the classes lie in solid blocks, so it gives the "
                f"labels away. If it is a clock or a counter, leave it out with {option('ignore', name)}. "
                f"If it is a measurement, say {option('keep', name)}."
            )


def _has_id_name(name: str) -> bool:
    return is_id(name) or is_saved_index(name)


def _fit_floats(ids: pd.Series) -> bool:
    """Say whether written ids are all numbers, unlike 17 and A18, and short enough for float64 to tell apart."""
    numbers, unreadable = cells.as_numbers(ids)
    return not (unreadable.any() or (np.abs(numbers[np.isfinite(numbers)]) > 2**53).all())


def _no_measurement(name: str, values: np.ndarray, scores: bool) -> str:
    """Say why a typed column cannot be a measurement; empty if it can."""
    is_text = values.dtype != np.float64
    if is_saved_index(name):
        return EMPTY if (values == "" if is_text else np.isnan(values)).all() else _INDEX
    if not is_text and _starts_as_measurement(name, values[:_FIRST_ROWS]):
        return ""
    filled = values[values != ""] if is_text else values[~np.isnan(values)]
    if not len(filled):
        return EMPTY
    if not is_text and not (np.isfinite(filled).all() and (filled == np.rint(filled)).all()):
        return ""
    if is_id(name) and len(pd.unique(filled)) >= min(_FEWEST_IDS, len(filled) // 2 + 1):
        return _ID
    if is_text:
        return _FREE_TEXT if len(filled) >= _FEWEST_ROWS and 2 * len(pd.unique(filled)) > len(filled) else ""
    if _TIME_NAME.search(name) and (_are_dates(name, filled) or _counts_rows(filled)):
        return _TIME
    return _COUNTER if _counts_rows(filled) and not (scores and "rank" in key(name)) else ""


def _starts_as_measurement(name: str, first: np.ndarray) -> bool:
    """Settle most columns by their first numbers: real-valued, or often repeated under an ordinary name."""
    first = first[~np.isnan(first)]
    if (first != np.rint(first)).any():
        return True
    return 2 * len(set(first.tolist())) < len(first) and not (is_id(name) or _TIME_NAME.search(name))


def _are_dates(name: str, values: np.ndarray) -> bool:
    """Say whether whole numbers under a name for times are dates: 20240131, Unix time, or a spreadsheet's days."""
    first, last = _SPREADSHEET_DAYS
    are_days = "date" in key(name) and first <= values.min() and values.max() <= last
    return bool(are_days or values.min() >= max(_SMALLEST_STAMP, np.ptp(values)))


def _counts_rows(values: np.ndarray) -> bool:
    """Say whether whole numbers all but never repeat, and are mostly one apart. Their order does not matter."""
    most_repeats = len(values) // _ROWS_PER_REPEAT
    if len(values) < _FEWEST_ROWS or np.ptp(values) < len(values) - 1 - most_repeats:
        return False
    steps = np.diff(np.sort(values))
    return bool((steps == 0).sum() <= most_repeats and (steps == 1).mean() > 0.5)


def _ranks(features: pd.DataFrame, counters: list[str]) -> list[str]:
    """Return the counters that are measurements after all: several in differing orders, or all that the table has."""
    shuffled = [name for name in counters if not _is_mostly_in_order(features[name].to_numpy())]
    if len(counters) == features.shape[1]:
        return counters
    orders = {np.argsort(features[name].to_numpy(), kind="stable").tobytes() for name in shuffled}
    return shuffled if len(orders) > 1 else []


def _is_mostly_in_order(values: np.ndarray) -> bool:
    return bool((np.abs(np.diff(values)) == 1).mean() > 0.5)


def _is_strictly_sorted(values: np.ndarray) -> bool:
    return bool((values[1:] > values[:-1]).all() or (values[1:] < values[:-1]).all())


def _may_identify(column: pd.Series) -> bool:
    return bool(column.str.len().between(1, _LONGEST_ID).all())


def _for_judging(features: pd.DataFrame) -> Iterator[tuple[str, np.ndarray | leaks.Categories]]:
    for name, column in features.items():
        if column.dtype == np.float64:
            yield name, column.to_numpy()
        else:
            codes = pd.factorize(column.where(column != ""))[0] + 1
            yield name, leaks.Categories(codes, ~column.isin(_NO).to_numpy())
