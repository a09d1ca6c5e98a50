"""File formats. Each reader yields DataFrames of raw cells, indexed by the row numbers a user would look for."""

import csv
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

from gpuens.errors import InputError
from gpuens.files import PathLike
from gpuens.notices import option

if TYPE_CHECKING:
    import pandas as pd

MOST_CELLS = 250_000_000
CHUNK_CELLS = 2_000_000

#: The keyword arguments that say how a file is laid out. Every function that reads a table takes them.
FILE_OPTIONS = ("sheet", "separator", "decimal", "skip_rows")
SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}

_READERS = {
    **dict.fromkeys([".csv", ".tsv", ".txt", ".data", ".csv.gz", ".tsv.gz", ".txt.gz", ".data.gz"], "delimited"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    ".xlsx": "workbook",
    **dict.fromkeys([".arff", ".arff.gz"], "arff"),
    **dict.fromkeys([".npz", ".npy", ".mat", ".h5", ".hdf5"], "arrays"),
}
_DAMAGE = (ValueError, OSError, EOFError, KeyError, IndexError, BadZipFile, ParseError, zlib.error, csv.Error)


@dataclass(frozen=True)
class FileOptions:
    """How to read a file. A format passes over what does not apply to it.

    Attributes
    ----------
    sheet, separator, decimal, skip_rows
        The user's, as in `gpuens.read_table`.
    verbatim : callable
        Says of a column's name whether its cells stay as they are written, so that the id 007 does not become 7.0.
    streaming : bool
        The rows are to be predicted, a piece at a time: rows of empty cells stay, and the size is not limited.
    """

    sheet: str | None = None
    separator: str | None = None
    decimal: str | None = None
    skip_rows: int | None = None
    verbatim: Callable[[str], bool] = lambda name: False
    streaming: bool = False

    def __post_init__(self) -> None:
        separator = SEPARATOR_NAMES.get(self.separator or "", self.separator)
        if separator is not None and (len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0'):
            raise InputError(f"{option('separator', separator)}: give one character such as ';', or 'tab' or 'space'.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"{option('decimal', self.decimal)}: give '.' or ','.")
        if self.skip_rows is not None and not (isinstance(self.skip_rows, Integral) and self.skip_rows >= 0):
            raise InputError(f"{option('skip_rows', self.skip_rows)}: give a whole number, 0 or more.")


def suffix(path: Path) -> str:
    """Return the ending that names the file's format, in lower case; empty if there is no reader for it."""
    return next((ending for ending in _READERS if path.name.lower().endswith(ending)), "")


def stem(path: Path) -> str:
    """Return the file's name without its format's ending: the data set's name."""
    return path.name[: len(path.name) - len(suffix(path))]


def holds_arrays(path: Path) -> bool:
    """Say whether the format stores named arrays, not one table."""
    return _READERS.get(suffix(path)) == "arrays"


def data_files(paths: "list[PathLike]") -> list[Path]:
    """Expand folders into the readable files directly inside them, sorted by name, each file once."""
    files: dict[Path, Path] = {}
    for path in map(Path, paths):
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        found = [path]
        if path.is_dir():
            visible = (file for file in path.iterdir() if file.is_file() and not file.name.startswith((".", "~$")))
            found = [file for file in visible if suffix(file) not in ("", ".txt", ".txt.gz")]
            if not found:
                raise InputError(f"The folder {path} holds no data file ({', '.join(_READERS)}).")
        for file in found:
            files.setdefault(file.resolve(), file)
    return sorted(files.values(), key=lambda file: (file.name, file))


def check_size(source: object, cells: int) -> None:
    """Refuse a table that is too large to hold in memory."""
    if cells > MOST_CELLS:
        raise InputError(f"{source} holds more than the limit of {MOST_CELLS:,} values. Use a sample of its rows.")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Check that `path` can be a data file, and turn the libraries' complaints about it into an `InputError`."""
    if not path.is_file():
        raise InputError(f"{path} is a folder, not a file." if path.is_dir() else f"{path} does not exist.")
    if not suffix(path):
        raise InputError(f"{path}: cannot tell the format from the name. It should end in {', '.join(_READERS)}.")
    if not path.stat().st_size:
        raise InputError(f"{path} is empty.")
    try:
        yield
    except InputError:
        raise
    except _DAMAGE as error:
        if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
            raise InputError(
                f"{path} is not text in one known encoding. Save it as UTF-8 (in Excel: CSV UTF-8)."
            ) from None
        raise InputError(f"Cannot read {path} as a {suffix(path)} file: {error}") from None


def read_frames(path: Path, options: FileOptions | None = None) -> "Iterator[pd.DataFrame]":
    """Yield a file's rows in order. Text and Parquet files come in pieces of bounded size, other formats whole."""
    with reading(path):
        yield from import_module(f"{__name__}.{_READERS[suffix(path)]}").frames(path, options or FileOptions())
