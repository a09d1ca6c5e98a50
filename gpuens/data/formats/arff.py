"""Weka's ARFF. SciPy's reader has neither string attributes nor sparse rows."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from gpuens.data.cells import text_frame
from gpuens.data.formats import check_size
from gpuens.errors import InputError

_WORD = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_WORD}|[^\s{{]+)\s*(.*)", re.IGNORECASE)


def frames(path: Path, sheet: str | None) -> Iterator[pd.DataFrame]:
    """Yield the whole file."""
    names: list[str] = []
    zeros: list[str] = []  # what a sparse row means by leaving a cell out
    rows: dict[int, list[str]] = {}
    in_data = False
    with path.open(encoding="utf-8-sig") as text:
        for number, line in enumerate(map(str.strip, text), 1):
            if not line or line.startswith("%"):
                continue
            if in_data:
                rows[number] = _sparse(line, zeros) if line.startswith("{") else _cells(line)
                check_size(path, len(rows) * len(names))
                if (found := len(rows[number])) != len(names):
                    raise InputError(f"{path}, row {number}: expected {len(names)} values, but found {found}.")
            elif attribute := _ATTRIBUTE.match(line):
                name, kind = attribute.groups()
                names.append(name.strip("'\""))
                zeros.append(_cells(kind.strip("{} "))[0] if kind.startswith("{") else "0")
            else:
                in_data = line.lower().startswith("@data")
    if not (names and in_data):
        raise InputError(f"{path} is no ARFF file: it needs @attribute lines and then @data.")
    columns = [pa.array([row[at] for row in rows.values()], pa.string()) for at in range(len(names))]
    yield text_frame(names, columns, np.array(list(rows), int))


def _cells(line: str) -> list[str]:
    quote = '"' if '"' in line and "'" not in line else "'"
    separator = "," if "," in line else "\t"
    cells = next(csv.reader([line], delimiter=separator, quotechar=quote, escapechar="\\", skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _sparse(line: str, zeros: list[str]) -> list[str]:
    cells = list(zeros)
    for column, value in re.findall(rf"(\d+)\s+({_WORD}|[^,}}]+)", line):
        cells[int(column)] = value.strip().strip("'\"")
    return cells
