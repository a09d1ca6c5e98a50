"""Which rows are not independent: equal rows, rows of one id, and rows close in time or in the file.

A model that has seen one such row knows the others, so an honest test keeps them on one side.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from gpuens.data.table import Table
from gpuens.data.times import time_numbers
from gpuens.errors import InputError
from gpuens.notices import option

OFF = "none"  # as the group or the time column, it switches that rule off

_FEWEST_BLOCKS, _MOST_BLOCKS = 5, 40
_ALIKE = 0.2  # the mean correlation between neighbours from which the file's order counts as a time
_FORGOTTEN = 0.1  # the correlation below which two rows count as unrelated
_MOST_VALUES = 1 << 22  # for measuring correlations


@dataclass(frozen=True, eq=False)
class Dependence:
    """How the rows of a table hang together.

    Attributes
    ----------
    units : int ndarray
        Rows with the same number stay in one fold.
    episodes : int ndarray
        Rows with the same number are one piece of evidence. These are the units, except that a block of time holds
        several episodes.
    position : ndarray or None
        Each row's place in time, counted in rows.
    gap : int
        A training row must be more than this many places from every held-out row.
    rule : str
        What was done, as a sentence for the report.
    noun : str
        What the episodes are called.
    """

    units: np.ndarray
    episodes: np.ndarray
    position: np.ndarray | None = None
    gap: int = 0
    rule: str = "Rows are taken as independent."
    noun: str = "rows"

    @classmethod
    def none(cls, rows: int) -> "Dependence":
        return cls(np.arange(rows), np.arange(rows))

    @property
    def is_none(self) -> bool:
        return self.position is None and len(np.unique(self.units)) == len(self.units)

    def take(self, rows: np.ndarray) -> "Dependence":
        position = None if self.position is None else self.position[rows]
        return replace(self, units=self.units[rows], episodes=self.episodes[rows], position=position)


def column_named(name: str | None) -> str | None:
    """Return what the reader should set aside for a ``group`` or ``time`` option."""
    return None if _is_off(name) else name


def _is_off(name: str | None) -> bool:
    return name is not None and str(name).lower() == OFF


def find_dependence(table: Table, group: str | None = None, time: str | None = None) -> Dependence:
    """Take the first rule that applies: an id that repeats, a time column, or neighbours that are alike.

    Equal rows are joined under each of them. A column that the table was read with as its group or time comes first.
    `OFF` as the `group` switches off ids and equal rows, and as the `time` both rules of order.
    """
    found = None
    if not _is_off(group) and (table.group or not table.time):
        found = _by_id(table)
    if found is None and not _is_off(time):
        found = _by_time(table) or _by_file_order(table)
    found = found or Dependence.none(len(table))
    return found if _is_off(group) else _with_equal_rows(found, table.features)


def _by_id(table: Table) -> Dependence | None:
    """Of several ids that repeat, the one with the fewest values usually holds the others."""
    numbered = {str(name): _numbered(table.ids[name]) for name in ([table.group] if table.group else table.ids)}
    counts = {name: int(units.max()) + 1 for name, units in numbered.items()}
    if table.group and counts[table.group] < 3:
        raise InputError(
            f"{table.name}: {table.group!r} has {counts[table.group]} values, and testing on other groups takes 3. "
            f"Name another column, or say {option('group', OFF)}."
        )
    repeating = [name for name, count in counts.items() if 3 <= count < len(table)]
    if not repeating:
        return None
    name = min(repeating, key=counts.__getitem__)
    rule = f"Rows with the same {name!r} stay together ({counts[name]:,} groups), so the figures are for new groups."
    return Dependence(numbered[name], numbered[name], rule=rule, noun="groups")


def _numbered(ids: pd.Series) -> np.ndarray:
    """Number the ids from 0. Each blank one gets a number of its own."""
    numbers = pd.factorize(ids.mask(ids.astype(str).str.strip() == ""))[0]
    numbers[numbers < 0] = numbers.max() + 1 + np.arange(np.count_nonzero(numbers < 0))
    return numbers


def _by_time(table: Table) -> Dependence | None:
    """Of several dates, take the one along which rows are most alike, since the others may be birthdays."""
    orders = {}
    for name in [table.time] if table.time else table.times:
        times = pd.Series(time_numbers(table.times[name])).ffill().bfill().to_numpy()
        if len(np.unique(times)) >= _FEWEST_BLOCKS:
            orders[name] = np.argsort(times, kind="stable")
        elif table.time:
            raise InputError(f"{table.name}: {name!r} has under {_FEWEST_BLOCKS} different times to cut it by.")
    if not orders:
        return None
    memories = {name: _memory(table, order) for name, order in orders.items()}
    name = max(memories, key=memories.__getitem__)
    found = _blocks(np.argsort(orders[name]), memories[name])
    return replace(found, rule=f"Rows are ordered by {name!r} and {found.rule}")


def _by_file_order(table: Table) -> Dependence | None:
    """Many files are sorted by class, which says nothing about time. Each class is then cut into blocks of its own."""
    labels, rows = table.labels, np.arange(len(table))
    by_class = np.argsort(labels, kind="stable")
    if _correlations(table.features, by_class, labels)[1] < max(_ALIKE, 4 / np.sqrt(len(rows))):
        return None
    if np.count_nonzero(np.diff(labels)) > 2:
        found = _blocks(rows, _memory(table, rows))
    else:
        memory = _first_below(_correlations(table.features, by_class, labels))
        normal, anomalous = (_blocks(np.arange(count), memory) for count in np.bincount(labels, minlength=2).clip(1))
        # The anomalies' numbers start far enough on to lie outside any gap.
        joined = [np.r_[getattr(normal, part), 2 * len(rows) + getattr(anomalous, part)] for part in _PER_ROW]
        units, episodes, position = (part[np.argsort(by_class)] for part in joined)
        found = replace(normal, units=units, episodes=episodes, position=position, gap=min(normal.gap, anomalous.gap))
    return replace(found, rule=f"Neighbouring rows of the file are alike, so they are {found.rule}")


_PER_ROW = ("units", "episodes", "position")


def _blocks(position: np.ndarray, memory: int) -> Dependence:
    """Cut a series into blocks that are long against its `memory`, with gaps that leave most of each to train on."""
    rows = len(position)
    blocks = int(np.clip(rows // (6 * memory), _FEWEST_BLOCKS, _MOST_BLOCKS))
    gap = min(memory, rows // (4 * blocks))
    rule = f"tested in {blocks} contiguous blocks, with a gap of {gap:,} rows that is not trained on."
    return Dependence(position * blocks // rows, position // memory, position, gap, rule, "episodes")


def _memory(table: Table, order: np.ndarray) -> int:
    """Return how many rows apart both the features and the labels have become unrelated."""
    parts = table.features, pd.DataFrame(table.labels, dtype=float)
    return max(_first_below(_correlations(part, order)) for part in parts)


def _first_below(correlations: np.ndarray) -> int:
    return max(1, int(np.argmax(np.r_[correlations, 0] < _FORGOTTEN)))


def _correlations(features: pd.DataFrame, order: np.ndarray, classes: np.ndarray | None = None) -> np.ndarray:
    """Return the numeric features' mean rank correlation between rows 0, 1, 2, ... places apart in `order`.

    With `classes`, each class's mean is taken out first. A column that the rows are sorted by does not count.
    """
    order = order[: _MOST_VALUES // 8]
    numbers = features.select_dtypes(np.float64)
    curves = []
    for name in numbers.columns[:: max(1, numbers.shape[1] * len(order) // _MOST_VALUES)]:
        ranks = np.array(numbers[name].iloc[order].rank().fillna(len(order) / 2))
        steps = np.diff(ranks)
        is_sorted = min(np.mean(steps < 0), np.mean(steps > 0)) < 0.02 < np.mean(steps != 0) / 2
        which = np.zeros(len(order), int) if classes is None else classes[order]
        ranks -= (np.bincount(which, ranks) / np.bincount(which).clip(1))[which]
        if np.abs(ranks).max() > 1e-6 and not is_sorted:
            spectrum = np.fft.rfft(ranks, 1 << (2 * len(ranks)).bit_length())
            curve = np.fft.irfft(np.square(np.abs(spectrum)))[: len(ranks)]
            curves.append(curve / curve[0])
    return np.mean(curves, axis=0) if curves else np.zeros(2)


def _with_equal_rows(found: Dependence, features: pd.DataFrame) -> Dependence:
    equal, distinct = _equal_rows(features)
    if distinct == len(features) or _equal_by_chance(features, distinct):
        return found
    units, episodes = (_joined(numbers, equal) for numbers in (found.units, found.episodes))
    copies = f"{len(features) - distinct:,} rows repeat another"
    if found.is_none:
        return Dependence(units, episodes, rule=f"Equal rows stay together ({copies}).", noun="distinct rows")
    # A reading that turns up everywhere, such as that of an idle machine, would join all the groups into one.
    if 2 * len(np.unique(units)) < len(np.unique(found.units)) or len(np.unique(units)) < _FEWEST_BLOCKS:
        return replace(found, rule=f"{found.rule} {copies}, too widely spread to stay together.")
    return replace(found, units=units, episodes=episodes, rule=f"{found.rule} Equal rows stay together too.")


def _equal_rows(features: pd.DataFrame) -> tuple[np.ndarray, int]:
    numbers, distinct = pd.factorize(pd.util.hash_pandas_object(features, index=False))
    return numbers, len(distinct)


def _equal_by_chance(features: pd.DataFrame, distinct: int) -> bool:
    """A few flags have few combinations, so that unrelated rows are equal. Shuffling each column keeps it so."""
    if 10 * distinct > len(features):
        return False
    random = np.random.default_rng(0)
    shuffled = pd.DataFrame({name: random.permutation(column.to_numpy()) for name, column in features.items()})
    return _equal_rows(shuffled)[1] <= 4 * distinct


def _joined(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Number the rows alike wherever either numbering does."""
    size = int(one.max() + other.max()) + 2
    links = coo_array((np.ones(len(one), bool), (one, one.max() + 1 + other)), shape=(size, size))
    return connected_components(links, directed=False)[1][one]
