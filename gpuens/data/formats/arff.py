"""Weka's ARFF. The readers of SciPy and liac-arff lack parts of it, such as weights and comments after a row."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from gpuens.data.formats import FileOptions, check_size
from gpuens.data.formats.header import Header
from gpuens.data.formats.text import Block, encoding_of, open_text, to_frame
from gpuens.errors import InputError
from gpuens.notices import log

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_TOKEN = re.compile(rf"""{_QUOTED}|%.*|[{{}},]|[^\s{{}},%]+""")
_MARKED = re.compile(r"""['"%{\s]""")  # a line without these is just values between commas
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


class _Attribute(NamedTuple):
    name: str
    is_text: bool
    default: str  # what a sparse row means by leaving the value out


def frames(path: Path, options: FileOptions) -> Iterator[pd.DataFrame]:
    """Yield the whole file. Nominal and string attributes are categories, even where they hold numbers."""
    with open_text(path, encoding_of(path)) as text:
        stripped = enumerate(map(str.strip, text), 1)
        lines = ((number, line) for number, line in stripped if line and not line.startswith("%"))
        attributes = _attributes(path, lines)
        data: dict[int, str] = {}
        for number, line in lines:
            data[number] = line
            check_size(path, len(data) * len(attributes))

    rows, weighted = [], False
    for number, line in data.items():
        values, has_weight = _row(f"{path}, row {number}", line, attributes)
        rows.append(values)
        weighted |= has_weight
    if weighted:
        log.warning(f"{path}: the rows' weights are not used. Every row counts once.")
    header = Header([attribute.name for attribute in attributes], 0, written=False)
    columns = [pa.array([row[at] for row in rows], pa.string()) for at in range(len(attributes))]
    frame = to_frame(path, header, Block(columns, np.array(list(data), int)), options, has_cells=lambda row: True)
    for at, attribute in enumerate(attributes):
        if attribute.is_text:
            frame.isetitem(at, frame.iloc[:, at].astype("category"))
    yield frame


def _attributes(path: Path, lines: Iterator[tuple[int, str]]) -> list[_Attribute]:
    """Read the lines up to @data."""
    attributes: list[_Attribute] = []
    for number, line in lines:
        keyword, *rest = _tokens(line)
        if keyword.lower() == "@data" and attributes:
            return attributes
        if keyword.lower() == "@attribute":
            kind = rest[1].lower() if len(rest) > 1 else ""
            if kind not in ("numeric", "real", "integer", "string", "date", "{"):
                raise InputError(f"{path}, row {number}: an attribute must be numeric, nominal, string or date.")
            default = _values(rest[2:])[0] if kind == "{" else "0"
            attributes.append(_Attribute(_unquoted(rest[0]), kind in ("{", "string", "date"), default))
    raise InputError(f"{path} is no ARFF file: it needs @attribute lines and then @data.")


def _row(place: str, line: str, attributes: list[_Attribute]) -> tuple[list[str], bool]:
    """Return a row's values, and whether a weight follows them."""
    has_weight = False
    if not _MARKED.search(line):
        values = line.split(",")
    else:
        tokens = _tokens(line)
        if has_weight := len(tokens) > 3 and (tokens[-3], tokens[-1]) == ("{", "}"):
            tokens = tokens[: -4 if tokens[-4] == "," else -3]
        values = _sparse(place, tokens, attributes) if tokens[0] == "{" else _values(tokens)
    if len(values) != len(attributes):
        raise InputError(f"{place}: expected {len(attributes)} values, but found {len(values)}.")
    return values, has_weight


def _sparse(place: str, tokens: list[str], attributes: list[_Attribute]) -> list[str]:
    values = [attribute.default for attribute in attributes]
    words = [token for token in tokens[1:-1] if token != ","]
    positions = words[::2]
    if tokens[-1] != "}" or len(words) % 2 or not all(at.isdigit() and int(at) < len(values) for at in positions):
        raise InputError(f"{place}: a sparse row is {{position value, ...}}, with positions below {len(values)}.")
    for at, value in zip(positions, words[1::2], strict=True):
        values[int(at)] = _unquoted(value)
    return values


def _values(tokens: list[str]) -> list[str]:
    """Return the values between commas or, in a line without commas, between spaces."""
    if "," not in tokens:
        return [_unquoted(token) for token in tokens]
    values: list[list[str]] = [[]]
    for token in tokens:
        if token == ",":
            values.append([])
        else:
            values[-1].append(_unquoted(token))
    return [" ".join(words) for words in values]


def _tokens(line: str) -> list[str]:
    return [token for token in _TOKEN.findall(line) if not token.startswith("%")]


def _unquoted(token: str) -> str:
    if len(token) < 2 or token[0] not in "'\"" or token[-1] != token[0]:
        return token
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), token[1:-1])
