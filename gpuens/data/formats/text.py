"""What text files and worksheets share: decoding, and turning a block of written cells into a DataFrame."""

import io
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpuens.data.cells import PADDING, flags, plain_numbers
from gpuens.data.formats import FileOptions
from gpuens.data.formats.header import Header, numbers_in
from gpuens.notices import log

_SURVEY_BYTES = 1 << 18


class Block(NamedTuple):
    """Cells as they are written, column by column, and each row's number in the file."""

    columns: list[pa.Array]
    rows: np.ndarray

    def without(self, positions: np.ndarray) -> "Block":
        """Return the block less some of its rows."""
        if not len(positions):
            return self
        kept = np.delete(np.arange(len(self.rows)), positions)
        return Block([column.take(kept) for column in self.columns], self.rows[kept])


def open_bytes(path: Path) -> pa.NativeFile:
    """Open a file, which may be gzipped."""
    return pa.input_stream(path, compression="gzip" if path.suffix.lower() == ".gz" else None)


def open_text(path: Path, encoding: str) -> io.TextIOWrapper:
    """Open a file as text, with its line ends as they are."""
    return io.TextIOWrapper(open_bytes(path), encoding="utf-8-sig" if encoding == "utf-8" else encoding, newline="")


def encoding_of(path: Path) -> str:
    """Name the encoding of the file's first piece that is more than ASCII: UTF-8, UTF-16 or cp1252."""
    with io.BufferedReader(open_bytes(path)) as stream:
        while piece := stream.read(_SURVEY_BYTES):
            if not piece.isascii():
                from bs4.dammit import UnicodeDammit

                whole_lines = piece + stream.readline(_SURVEY_BYTES)  # so that no character is cut in two
                padded = whole_lines + b"\0" * (len(whole_lines) % 2)  # UTF-16 comes in pairs of bytes
                found = UnicodeDammit(padded, user_encodings=["utf-8", "cp1252", "latin-1"]).original_encoding
                return str(found).removesuffix("le").removesuffix("be")  # these read the byte-order mark themselves
    return "utf-8"


def to_frame(
    source: object, header: Header, block: Block, options: FileOptions, has_cells: Callable[[int], bool]
) -> pd.DataFrame:
    """Return a block without blank rows and repeats of the header. Columns of plain numbers become float64 at once.

    When streaming, a row of empty cells stays. `has_cells` tells it from a blank line, by the row's number.
    """
    blank = _rows_equal_to([""] * len(header.names), block)
    if options.streaming:
        blank = blank[[not has_cells(row) for row in block.rows[blank].tolist()]] if len(blank) else blank
        _say_skipped(source, "the blank line", block.rows[blank], ". Blank lines get no result")
    block = block.without(blank)

    columns = _numbers_where_plain(header, block, options)
    if header.written and _holds_own_name(header, columns):
        repeats = _rows_equal_to(header.names, block, PADDING + "#")
        _say_skipped(source, "a repeat of the header", block.rows[repeats])
        block = block.without(repeats)
        columns = _numbers_where_plain(header, block, options) if len(repeats) else columns
    table = pa.table(columns, names=[str(at) for at in range(len(columns))])
    return table.to_pandas().set_axis(header.names, axis=1).set_axis(block.rows)


def _numbers_where_plain(header: Header, block: Block, options: FileOptions) -> list[pa.Array]:
    columns = list(block.columns)
    for at, name in enumerate(header.names):
        if not options.verbatim(name):
            with suppress(pa.ArrowInvalid):
                columns[at] = plain_numbers(columns[at])
    return columns


def _holds_own_name(header: Header, columns: list[pa.Array]) -> bool:
    """Say whether the header can be among the rows: each column that a word names would then hold text."""
    worded = [column for name, column in zip(header.names, columns, strict=True) if name and not numbers_in([name])]
    return bool(worded) and all(column.type == pa.string() for column in worded)


def _rows_equal_to(cells: Sequence[str], block: Block, padding: str = PADDING) -> np.ndarray:
    """Return the positions of the rows that hold just these cells."""
    found = np.arange(len(block.rows))
    for cell, column in zip(cells, block.columns, strict=True):
        if len(found):
            found = found[flags(pc.equal(pc.utf8_trim(column.take(found), padding), cell.strip(padding)))]
    return found


def _say_skipped(source: object, what: str, rows: np.ndarray, advice: str = "") -> None:
    if len(rows):
        more = f" and {len(rows) - 1:,} more" if len(rows) > 1 else ""
        log.warning(f"{source}: skipped {what} at row {rows[0]}{more}{advice}.")
