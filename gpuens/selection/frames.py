"""Subsets of a pool of any width, cut into frames that the engine can take.

The engine names a subset by a mask of 64 bits. A *frame* is at most 64 of the pool's columns, with masks over them.
A pool of up to 64 is one frame. Outside frames, a subset is a Python integer whose bit j is the pool's column j.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from math import comb
from typing import NamedTuple

import numpy as np

from gpuens.engine.problem import MOST_DETECTORS
from gpuens.engine.subsets import Masks, as_array
from gpuens.engine.unranking import masks_at

_MOST_PARENT_COLUMNS = MOST_DETECTORS // 2  # the rest of a frame is for the members that they may gain


class Frame(NamedTuple):
    """Some columns of the pool, rising, and subsets of them: bit j of a mask selects ``columns[j]``."""

    columns: tuple[int, ...]
    masks: Masks

    def subset(self, at: int) -> int:
        """Return the subset of the pool that the mask at a position stands for."""
        mask = int(self.masks[at])
        return subset_of(column for bit, column in enumerate(self.columns) if mask >> bit & 1)


def subset_of(columns: Iterable[int]) -> int:
    return sum(1 << column for column in columns)


def columns_of(subset: int) -> list[int]:
    columns = []
    while subset:
        lowest = subset & -subset
        columns.append(lowest.bit_length() - 1)
        subset ^= lowest
    return columns


def masks_of(subsets: Iterable[int], columns: Sequence[int]) -> np.ndarray:
    """Return subsets of the pool as masks over some columns that hold them all."""
    bits = {column: 1 << bit for bit, column in enumerate(columns)}
    return np.array([sum(bits[column] for column in columns_of(subset)) for subset in subsets], np.uint64)


def member_sums(values: np.ndarray, masks: Masks) -> np.ndarray:
    """Return, for each mask, the sum of the `values` that it selects. Each byte of a mask is looked up in a table."""
    by_byte = np.pad(values, (0, -len(values) % 8)).reshape(-1, 8, 1)
    is_set = np.arange(256) >> np.arange(8)[:, None] & 1 == 1
    mask_bytes = np.ascontiguousarray(as_array(masks), "<u8").view(np.uint8).reshape(-1, 8)
    sums = np.zeros(len(masks), values.dtype)
    for byte, table in enumerate((by_byte * is_set).sum(axis=1)):
        sums += table.take(mask_bytes[:, byte])
    return sums


def in_order(width: int, block: int) -> Iterator[Frame]:
    """Yield every mask of a narrow pool, the empty one included, in ranges of `block`, which is a power of two."""
    for start in range(0, 1 << width, block):
        yield Frame(tuple(range(width)), range(start, min(start + block, 1 << width)))


def of_size(width: int, forced: int, added: int, block: int) -> Iterator[Frame]:
    """Yield, once each, the subsets that have `added` members besides the `forced` ones.

    A wide pool is cut into groups, so small that any `added` of them fit in a frame. Each choice of groups is one
    frame, with the subsets that have a member in every one of those groups.
    """
    if not added:
        yield from holding([forced], width)
        return
    groups = _groups(width, forced, added)
    for count in range(1, added + 1):
        for chosen in combinations(groups, count):
            free = columns_of(sum(chosen))
            columns = tuple(columns_of(sum(chosen) | forced))
            bits, total = masks_of((1 << column for column in free), columns), comb(len(free), added)
            for start in range(0, total, block):
                masks = member_sums(bits, masks_at(start, min(start + block, total), len(free), (added, added), None))
                for group in masks_of(chosen, columns):
                    masks = masks[masks & group != 0]
                yield Frame(columns, masks | masks_of([forced], columns))


def frames_of_size(width: int, forced: int, added: int) -> int:
    """Return how many different sets of columns `of_size` uses."""
    groups = len(_groups(width, forced, added)) if added else 0
    return max(1, sum(comb(groups, count) for count in range(1, added + 1)))


def _groups(width: int, forced: int, added: int) -> list[int]:
    free = [column for column in range(width) if not forced >> column & 1]
    size = width if width <= MOST_DETECTORS else (MOST_DETECTORS - forced.bit_count()) // added
    return [subset_of(free[start : start + size]) for start in range(0, len(free), size)]


def holding(subsets: Iterable[int], width: int) -> Iterator[Frame]:
    """Yield frames that hold the given subsets, in their order."""
    for together, union in _packs(subsets, width, MOST_DETECTORS):
        columns = tuple(columns_of(union))
        yield Frame(columns, masks_of(together, columns))


def grown(parents: Mapping[int, int], width: int) -> Iterator[tuple[Frame, np.ndarray]]:
    """Yield the subsets that are a parent and one more member.

    Each parent has some flags, and each child comes with the union of its parents' flags.
    """
    for together, union in _packs(parents, width, _MOST_PARENT_COLUMNS):
        flags = np.array([parents[parent] for parent in together], np.uint64)
        others, room = columns_of((1 << width) - 1 - union), max(1, MOST_DETECTORS - union.bit_count())
        for start in range(0, max(len(others), 1), room):
            newcomers = subset_of(others[start : start + room])
            columns = tuple(columns_of(union | newcomers))
            additions = columns_of(newcomers if start else newcomers | union)
            bits, masks = masks_of((1 << column for column in additions), columns), masks_of(together, columns)
            parent, bit = np.nonzero(masks[:, None] & bits == 0)
            children, child = np.unique(masks[parent] | bits[bit], return_inverse=True)
            inherited = np.zeros(len(children), np.uint64)
            np.bitwise_or.at(inherited, child, flags[parent])
            yield Frame(columns, children), inherited


def _packs(subsets: Iterable[int], width: int, most_columns: int) -> Iterator[tuple[list[int], int]]:
    """Yield runs of subsets, each with columns that hold them: few enough, unless it is a single subset."""
    if width <= MOST_DETECTORS:
        yield list(subsets), (1 << width) - 1
        return
    together, union = list[int](), 0
    for subset in subsets:
        if together and (union | subset).bit_count() > most_columns:
            yield together, union
            together, union = [], 0
        together.append(subset)
        union |= subset
    if together:
        yield together, union
