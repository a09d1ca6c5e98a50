"""Finding the header among the first rows of a text file or a worksheet."""

import re
from collections.abc import Sequence
from statistics import median_high
from typing import NamedTuple

from gpuens.data.names import LABEL_NAMES, default_names, key
from gpuens.errors import InputError
from gpuens.notices import log

SAMPLE_ROWS = 200

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_NO_NAMES = ("", "na", "nan", "null", "inf", "infinity")


class Header(NamedTuple):
    """The column names, how many of the sampled rows come before the data, and whether the names are the file's."""

    names: list[str]
    start: int
    written: bool


def find_header(source: object, rows: Sequence[Sequence[str]], skipped: int = 0) -> Header:
    """Find the header among `rows`, whose cells must be stripped. They follow `skipped` rows of the file."""
    filled = [(number, row) for number, row in enumerate(rows) if any(row)]
    if not filled:
        raise InputError(f"{source} holds no rows.")
    numbers, cells = [number for number, _ in filled], [row for _, row in filled]
    width = median_high(map(len, cells))
    top = _top_row(cells, width)
    for number, title in filled[:top]:
        log.info(f"{source}: row {skipped + number + 1} is a title, not data: {' '.join(title).strip()[:60]!r}.")
    first, below = list(cells[top]), cells[top + 1 :]
    if not _is_header(first, below):
        log.info(f"{source} has no header. Its columns are called x1 to x{len(first)}.")
        return Header(default_names(len(first)), numbers[top - 1] + 1 if top else 0, False)
    if len(first) == width - 1:  # R leaves out the cell above its row names; other tools end rows with a separator
        first = ["", *first] if any(row[-1] for row in below) else [*first, ""]
    elif len(first) > width and not any(first[width:]):
        first = first[:width]
    return Header(first, numbers[top] + 1, True)


def _top_row(rows: Sequence[Sequence[str]], width: int) -> int:
    """Return how many rows are titles. A row that could be data never is one."""
    usual = median_high(sum(map(bool, row)) for row in rows)
    candidates = []
    for at, row in enumerate(rows):
        filled = sum(map(bool, row))
        if len(row) >= width - 1 and (filled > 1 or usual == 1 or (usual == 2 and not row[0])):
            if _names_labels(row, rows[at + 1 :]):
                return at
            if 2 * filled > usual and not row[0].startswith("#"):
                candidates.append(at)
            if len(candidates) > 1 or 2 * len(numbers_in(row)) >= usual:
                return candidates[0] if candidates else at
    return candidates[0] if candidates else 0


def _names_labels(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Words such as "outlier" name the label column unless they recur, as its values do."""
    return any(key(cell) in LABEL_NAMES and not any(cell in other for other in below) for cell in row)


def _is_header(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    numbers = numbers_in(row)
    if not numbers or _names_labels(row, below):
        return True
    if not below:
        return len(numbers) < sum(map(bool, row))
    if numbers == [str(column) for column in range(max(len(numbers), 2))]:  # pandas' default column names
        return len(numbers) > 2 or not set(below[0]) <= {"0", "1"}
    words = (key(cell) not in _NO_NAMES and not _NUMBER.fullmatch(cell) for cell in row)
    return any(word and _NUMBER.fullmatch(under) for word, under in zip(words, below[0], strict=False))


def numbers_in(row: Sequence[str]) -> list[str]:
    """Return the cells that are numbers."""
    return list(filter(_NUMBER.fullmatch, row))
