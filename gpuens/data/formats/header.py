"""Finding the header among the first rows of a text file or a worksheet."""

import re
from collections.abc import Sequence
from statistics import median_high

from gpuens.data.names import LABEL_NAMES, default_names, key
from gpuens.errors import InputError
from gpuens.notices import log

SAMPLE_ROWS = 200

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")


def find_header(source: object, rows: Sequence[Sequence[str]]) -> tuple[list[str], int]:
    """Return the column names, and how many of `rows` come before the data. Cells must be stripped."""
    filled = [(number, row) for number, row in enumerate(rows) if any(row)]
    if not filled:
        raise InputError(f"{source} holds no rows.")
    numbers, cells = [number for number, _ in filled], [row for _, row in filled]
    width = median_high(map(len, cells))
    top = _top_row(cells, width)
    for number, title in filled[:top]:
        log.info(f"{source}: row {number + 1} is a title, not data: {' '.join(title).strip()[:60]!r}.")
    first, below = list(cells[top]), cells[top + 1 :]
    if below and not _is_header(first, below):
        log.info(f"{source} has no header. Its columns are called x1 to x{len(first)}.")
        return default_names(len(first)), numbers[top]
    if len(first) == width - 1:  # R leaves out the cell above its row names; other tools end rows with a separator
        first = ["", *first] if any(row[-1] for row in below) else [*first, ""]
    elif len(first) > width and not any(first[width:]):
        first = first[:width]
    return first, numbers[top] + 1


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
            if len(candidates) > 1 or 2 * len(_numbers(row)) >= usual:
                return candidates[0] if candidates else at
    return candidates[0] if candidates else 0


def _names_labels(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Words such as "outlier" name the label column unless they recur, as its values do."""
    return any(key(cell) in LABEL_NAMES and not any(cell in other for other in below) for cell in row)


def _is_header(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    numbers = _numbers(row)
    if not numbers or _names_labels(row, below):
        return True
    if numbers == [str(column) for column in range(max(len(numbers), 2))]:  # pandas' default column names
        return len(numbers) > 2 or not set(below[0]) <= {"0", "1"}
    words = (key(cell) not in ("", "na", "nan", "null") and not _NUMBER.fullmatch(cell) for cell in row)
    return any(word and _NUMBER.fullmatch(under) for word, under in zip(words, below[0], strict=False))


def _numbers(row: Sequence[str]) -> list[str]:
    return list(filter(_NUMBER.fullmatch, row))
