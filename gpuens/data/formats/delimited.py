"""Text tables, as people save them: any usual separator, aligned columns, blank rows, title lines.

The first lines tell the separator and the header. Arrow then reads the rest in blocks. Every row is either read,
skipped as blank, as a title or as a repeat of the header, or refused by its number.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from operator import length_hint
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gpuens.data import formats
from gpuens.data.cells import PADDING, flags
from gpuens.data.formats import SEPARATOR_NAMES, FileOptions
from gpuens.data.formats.decimals import Decimals
from gpuens.data.formats.header import SAMPLE_ROWS, Header, find_header, numbers_in
from gpuens.data.formats.text import Block, encoding_of, open_bytes, open_text, to_frame
from gpuens.errors import InputError
from gpuens.notices import option

_BLOCK_BYTES = 2 << 20  # also the longest row
_MOST_RAGGED = 100
_ALIGNED = "spaces"  # stands for any run of spaces and tabs
_SEPARATORS = ("\t", ";", "|", ",", " ", _ALIGNED)  # of two that fit equally well, the earlier one wins
_ALIGNED_CELL = re.compile(r'"(?:[^"]|"")*"(?!\S)|\S+')
_LINE_END = re.compile(r"\r\n|\r|\n")

csv.field_size_limit(max(csv.field_size_limit(), _BLOCK_BYTES))


@dataclass(frozen=True)
class _Layout:
    """What the first lines showed. `skip` lines come before the data, whose first cells are in `sample`."""

    path: Path
    encoding: str
    separator: str
    header: Header
    skip: int
    sample: list[str]

    @property
    def width(self) -> int:
        return len(self.header.names)

    def is_commented_header(self, line: str) -> bool:
        """Say whether a line is the header as `numpy.savetxt` repeats it when it appends to a file."""
        return line.startswith("# ") and line[2:].split() == self.header.names


def frames(path: Path, options: FileOptions) -> Iterator[pd.DataFrame]:
    """Yield blocks of rows."""
    layout = _layout(path, options)
    if layout.skip and not layout.sample:
        return
    if not options.streaming:
        _check_size(layout)
    decimals = Decimals(path, options.decimal, layout.separator, layout.sample)
    with open_text(path, layout.encoding) as text:
        # Arrow reads a blank line as it does ",,,", so a second reader follows to tell them apart, on demand.
        records = enumerate(_split(islice(text, layout.skip, None), layout.separator), layout.skip + 1)

        def has_cells(wanted: int) -> bool:
            return layout.width == 1 or len(next((row for number, row in records if number == wanted), [])) > 1

        for block in _aligned_blocks(layout) if layout.separator == _ALIGNED else _blocks(layout):
            named = zip(layout.header.names, block.columns, strict=True)
            columns = [decimals.with_points(name, column, block.rows) for name, column in named]
            yield to_frame(path, layout.header, Block(columns, block.rows), options, has_cells)


def _layout(path: Path, options: FileOptions) -> _Layout:
    encoding, skipped = encoding_of(path), options.skip_rows or 0
    with open_text(path, encoding) as text:
        lines = list(islice(iter(lambda: text.readline(_BLOCK_BYTES), ""), skipped, skipped + SAMPLE_ROWS))
    if any("\0" in line for line in lines):
        raise UnicodeError
    separator = _separator(lines, SEPARATOR_NAMES.get(options.separator or "", options.separator))
    lines = _with_header_uncommented(lines, separator)

    remaining = iter(lines)
    rows, ends = [], [0]  # a quoted cell may span lines, so each row's last line is noted
    for row in _split(remaining, separator):
        rows.append([cell.strip(PADDING) for cell in row])
        ends.append(len(lines) - length_hint(remaining))
    header = find_header(path, rows, skipped)
    for at, row in enumerate(rows[: header.start]):
        _refuse_swallowed_rows(path, skipped + at + 1, row, separator, len(header.names))
    sample = [cell for row in rows[header.start :] for cell in row or [""]]
    more_follows = [""] if len(lines) == SAMPLE_ROWS else []
    return _Layout(path, encoding, separator, header, skipped + ends[header.start], sample + more_follows)


def _split(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    return map(_ALIGNED_CELL.findall, lines) if separator == _ALIGNED else csv.reader(lines, delimiter=separator)


def _separator(lines: list[str], given: str | None) -> str:
    """Return the separator that cuts the most lines into one number of cells."""
    if given not in (None, " "):
        return str(given)
    lines = [line for line in lines if line.strip() and not line.startswith("# ")]
    fits = {}
    for separator in _SEPARATORS[-2:] if given else _SEPARATORS:
        widths = Counter(len(row) for row in _split(lines, separator) if "".join(row).strip())
        width, count = max(widths.items(), key=lambda item: item[::-1], default=(1, 0))
        fits[separator] = count / widths.total() if width > 1 else 0
    if fits[" "] < 1 or all("  " in f" {line}" for line in lines):  # single spaces would leave cells empty
        fits[" "] = 0
    if fits[_ALIGNED] < 1:  # words have spaces between them too, so a partial fit is the last resort, for numbers
        has_numbers = any(numbers_in(line.split()) for line in lines[-1:])
        fits[_ALIGNED] = fits[_ALIGNED] / SAMPLE_ROWS if has_numbers else 0
    best = max(fits, key=fits.__getitem__)
    return best if fits[best] else ","


def _with_header_uncommented(lines: list[str], separator: str) -> list[str]:
    """Undo the "# " that `numpy.savetxt` puts before a header: the last comment, as wide as the numbers below it."""
    first = next((at for at, line in enumerate(lines) if not line.startswith("# ")), 0)
    if not first:
        return lines
    bare = lines[first - 1].removeprefix("# ")
    names, cells = (next(_split([line], separator), []) for line in (bare, lines[first]))
    is_header = len(names) == len(cells) and 2 * len(numbers_in([cell.strip() for cell in cells])) >= len(cells)
    return [*lines[: first - 1], bare, *lines[first:]] if is_header else lines


def _check_size(layout: _Layout) -> None:
    """Count the lines of a file that may be past the size limit, which is far quicker than reading them."""
    if layout.path.suffix.lower() != ".gz" and layout.path.stat().st_size <= formats.MOST_CELLS:
        return
    lines = -layout.skip
    with open_bytes(layout.path) as stream:
        while piece := stream.read(_BLOCK_BYTES):
            lines += piece.count(b"\n")
            formats.check_size(layout.path, lines * layout.width)


def _blocks(layout: _Layout) -> Iterator[Block]:
    """Yield the rows of a file with one character between its cells."""
    blank: list[int] = []
    ragged: list[pyarrow.csv.InvalidRow] = []

    def judge(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(layout.separator + " \t\x1a") and not layout.is_commented_header(row.text):
            ragged.append(row)
            return "skip" if len(ragged) < _MOST_RAGGED else "error"  # a stray quote above it may be the cause
        blank.append(row.number)
        return "skip"

    names = [str(column) for column in range(layout.width)]
    done = layout.skip
    try:
        for batch in pyarrow.csv.open_csv(
            open_bytes(layout.path),
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=_BLOCK_BYTES,
                skip_rows=layout.skip,
                column_names=names,
                encoding=layout.encoding,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=layout.separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=judge
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        ):
            numbers = np.setdiff1d(np.arange(done + 1, done + 1 + len(batch) + len(blank)), blank)[: len(batch)]
            done = numbers.max(initial=done)
            blank[:] = [number for number in blank if number > done]
            for at in _rows_with_line_breaks(batch.columns):
                if not ragged or numbers[at] < ragged[0].number:
                    cells = [column[at].as_py() for column in batch.columns]
                    _refuse_swallowed_rows(layout.path, numbers[at], cells, layout.separator, layout.width)
            if ragged and ragged[0].number <= done + 1:
                break
            yield Block(batch.columns, numbers)
    except pa.ArrowInvalid as error:
        if not ragged and "straddl" in str(error):
            raise InputError(
                f'{layout.path}, row {max([done, *blank]) + 1}: a quote (") is never closed, '
                f"or the row is longer than the limit of {_BLOCK_BYTES >> 20} MB."
            ) from None
        if not ragged:
            raise
    if ragged:
        raise _ragged(layout, ragged[0].number, ragged[0].actual_columns, ragged[0].text)


def _aligned_blocks(layout: _Layout) -> Iterator[Block]:
    """Yield the rows of a file with runs of spaces between its cells. Each line is a row."""
    done = layout.skip
    with open_text(layout.path, layout.encoding) as text:
        for _ in range(layout.skip):
            text.readline()
        while lines := text.readlines(_BLOCK_BYTES):
            lines = ["" if layout.is_commented_header(line) else line for line in lines]
            trimmed = pc.utf8_trim(pa.array(lines, pa.string()), " \t\r\n\x1a\ufeff")
            if pc.any(pc.match_substring(trimmed, '"')).as_py():
                rows = pa.array(_split(trimmed.to_pylist(), _ALIGNED), pa.list_(pa.string()))
            else:
                rows = pc.ascii_split_whitespace(trimmed)
            filled = np.flatnonzero(flags(pc.not_equal(trimmed, "")))
            widths = pc.list_value_length(rows).to_numpy()
            if len(ragged := filled[widths[filled] != layout.width]):
                raise _ragged(layout, done + 1 + ragged[0], widths[ragged[0]], lines[ragged[0]].strip())
            cells = rows.take(filled).flatten()
            columns = [cells.take(np.arange(at, len(cells), layout.width)) for at in range(layout.width)]
            yield Block(columns, done + 1 + filled)
            done += len(lines)


def _ragged(layout: _Layout, row: int, found: int, text: str) -> InputError:
    between = "spaces" if layout.separator == _ALIGNED else repr(layout.separator)
    advice = f"Correct the row, or say how the file is laid out with {option('separator')} or {option('skip_rows')}."
    if '"' in text and len(text.strip().splitlines()) > 1:
        advice = 'A quote (") in that row may not be closed.'
    return InputError(
        f"{layout.path}, row {row}: expected {layout.width} cells separated by {between}, "
        f"but found {found} in {text[:60]!r}. {advice}"
    )


def _rows_with_line_breaks(columns: list[pa.Array]) -> list[int]:
    rows: set[int] = set()
    for column in columns:
        written = np.frombuffer(column.buffers()[2], np.uint8)  # all its cells, end to end
        if written.min(initial=255) <= ord("\r"):  # a quick look for control characters
            rows.update(np.flatnonzero(flags(pc.match_substring_regex(column, r"[\r\n]"))).tolist())
    return sorted(rows)


def _refuse_swallowed_rows(path: Path, row: int, cells: list[str], separator: str, width: int) -> None:
    """Refuse a row that a stray quote has run together with later ones: two of its lines would be rows alone."""
    lines = _LINE_END.split(separator.join(cells))
    rows = sum(line.count(separator) >= width - 1 for line in lines)
    is_prose = width > 1 and all(_is_prose(cell, separator) for cell in cells if _LINE_END.search(cell))
    if rows > 1 and not is_prose:
        raise InputError(
            f'{path}, row {row}: a quote (") opens a cell and is not closed in that row, so the rows after it '
            "would vanish into the cell. Remove the quote, or close it."
        )


def _is_prose(cell: str, separator: str) -> bool:
    """Say whether a cell holds sentences: it has a space after each separator, and no bare number between them."""
    parts = [part.strip() for line in _LINE_END.split(cell) for part in line.split(separator)]
    return cell.count(separator) == cell.count(separator + " ") and not numbers_in(parts)
