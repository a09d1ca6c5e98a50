"""File formats. Each reader yields DataFrames of raw cells, indexed by the row numbers a user would look for."""

import csv
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

from gpuens.errors import InputError
from gpuens.files import PathLike

if TYPE_CHECKING:
    import pandas as pd

MOST_CELLS = 250_000_000
CHUNK_CELLS = 2_000_000

_READERS = {
    **dict.fromkeys([".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz"], "delimited"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    ".xlsx": "workbook",
    ".arff": "arff",
    **dict.fromkeys([".npz", ".npy", ".mat", ".h5", ".hdf5"], "arrays"),
}
_DAMAGE = (ValueError, OSError, EOFError, KeyError, IndexError, BadZipFile, ParseError, zlib.error, csv.Error)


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
            found = [file for file in visible if suffix(file) not in ("", ".txt")]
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
            raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 (in Excel: CSV UTF-8).") from None
        raise InputError(f"Cannot read {path} as a {suffix(path)} file: {error}") from None


def read_frames(path: Path, sheet: str | None = None, empty_rows: bool = False) -> "Iterator[pd.DataFrame]":
    """Yield a file's rows in order. CSV and Parquet come in pieces of bounded size, other formats whole.

    Text files and workbooks lose their rows of empty cells, unless `empty_rows` asks for those above the last data.
    """
    with reading(path):
        reader = _READERS[suffix(path)]
        options = {"empty_rows": empty_rows} if reader in ("delimited", "workbook") else {}
        yield from import_module(f"{__name__}.{reader}").frames(path, sheet, **options)
