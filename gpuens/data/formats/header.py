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
    usual = median_high(sum(map(bool, row)) for _, row in filled)
    width = median_high(len(row) for _, row in filled)
    while len(filled) > 1 and _is_title(filled[0][1], filled[1][1], usual, width):
        number, title = filled.pop(0)
        log.info(f"{source}: row {number + 1} is a title, not data: {' '.join(title).strip()[:60]!r}.")
    (number, first), below = filled[0], [row for _, row in filled[1:]]
    if not below:
        return list(first), number + 1
    if not _is_header(first, below[0]):
        log.info(f"{source} has no header. Its columns are called x1 to x{len(first)}.")
        return default_names(len(first)), number
    if len(first) == width - 1:  # R leaves out the cell above its row names; other tools end rows with a separator
        first = ["", *first] if any(row[-1] for row in below) else [*first, ""]
    elif len(first) > width and not any(first[width:]):
        first = first[:width]
    return list(first), number + 1


def _is_title(row: Sequence[str], below: Sequence[str], usual: int, width: int) -> bool:
    cells = [cell for cell in row if cell]
    if _NUMBER.fullmatch(cells[0]) or (len(cells) > 1 and any(key(cell) in LABEL_NAMES for cell in cells)):
        return False
    if len(cells) == 1:
        return usual > 2 or (usual == 2 and bool(row[0]))
    wordy_below = not any(map(_NUMBER.fullmatch, below))
    return wordy_below and (2 * len(cells) <= usual or len(row) < width - 1 or row[0].startswith("#"))


def _is_header(row: Sequence[str], below: Sequence[str]) -> bool:
    numbers = [cell for cell in row if _NUMBER.fullmatch(cell)]
    if not numbers or any(key(cell) in LABEL_NAMES - {"y", "anomaly", "outlier"} for cell in row):
        return True
    if numbers == [str(column) for column in range(max(len(numbers), 2))]:  # pandas' default column names
        return len(numbers) > 2 or not set(below) <= {"0", "1"}
    words = (key(cell) not in ("", "na", "nan", "null") and not _NUMBER.fullmatch(cell) for cell in row)
    return any(word and _NUMBER.fullmatch(under) for word, under in zip(words, below, strict=False))
